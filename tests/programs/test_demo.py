"""`make demo`'s program."""

import re
import runpy
from pathlib import Path


def test_the_demo_learns_and_agrees_with_numpy(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "demo.py"), run_name="__main__")
    output = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.05 * losses[0]
    assert float(re.search(r"at most (\S+)\.$", output, re.MULTILINE)[1]) < 1e-5
