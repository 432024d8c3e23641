"""Every row of the benchmark runs at tiny sizes, and its workloads agree with jaxlib."""

import pathlib
import subprocess
import sys

import pytest
from support.gpu import simulator

BENCH = pathlib.Path(__file__).parents[3] / "bench" / "gpu.py"


def test_the_benchmark_runs():
    pytest.importorskip("flax")
    script = [simulator.__file__] * simulator.is_simulated()
    names = ["loops", "softmax", "adam", "segment_sum", "top_k", "depthwise_conv", "mlp_train_step", "transformer_8"]
    finished = subprocess.run([sys.executable, *script, BENCH, "--tiny", *names], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert len(finished.stdout.split("\n\n")[-1].splitlines()) == 13, finished.stdout
