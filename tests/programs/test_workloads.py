"""The benchmark's programs agree with jaxlib. They run in a process of their own, since they switch JAX to 64 bits."""

import pathlib
import subprocess
import sys

import pytest

PROGRAMS = pathlib.Path(__file__).parents[2] / "bench" / "programs.py"


@pytest.mark.parametrize(("families", "count"), [(["loops", "fusion"], 14), (["movement", "dense", "models"], 18)])
def test_workloads_agree_with_jaxlib(families, count):
    finished = subprocess.run([sys.executable, PROGRAMS, "--check", *families], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("agrees") == count
