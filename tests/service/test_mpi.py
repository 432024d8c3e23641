import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xlacore as xc

TESTS = Path(__file__).parents[1]
EXAMPLE = TESTS.parent / "examples" / "data_parallel.py"


def python(*arguments, ranks=None):
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks)] if ranks else []
    environment = {**os.environ, "MPIEXEC_TIMEOUT": "120"}
    environment.pop("XLACORE_NUM_THREADS", None)
    command = [*launcher, sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=TESTS, env=environment, stdin=subprocess.DEVNULL)


def test_collectives_feeds_and_concurrent_executions_on_four_ranks():
    job = python("-m", "support.mpi_ranks", "works", ranks=4)
    assert (job.returncode, job.stdout.count("done")) == (0, 4), job.stderr


def test_what_is_too_large_for_one_message_goes_in_parts():
    job = python("-m", "support.mpi_ranks", "has_narrow_counts", ranks=4)
    assert (job.returncode, job.stdout.count("done")) == (0, 4), job.stderr


def test_asynchronous_collectives_need_the_thread_level_multiple(monkeypatch):
    monkeypatch.setenv("MPI4PY_RC_THREAD_LEVEL", "serialized")
    job = python("-m", "support.mpi_ranks", "is_serialized", ranks=2)
    assert (job.returncode, job.stdout.count("done")) == (0, 2), job.stderr


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("custom_call_fails", "ZeroDivisionError"),
        ("wrong_argument", "InvalidArgumentError"),
        ("exits_early", "rank 1 exited without taking part"),
        ("finalizes_early", "rank 1 exited without taking part"),
        ("loops_differ", "rank 0 finished the program without taking part"),
        ("shapes_differ", "other shapes"),
    ],
)
def test_a_rank_that_fails_ends_the_job_with_its_error(scenario, message):
    job = python("-m", "support.mpi_ranks", scenario, ranks=2)
    assert job.returncode != 0 and message in job.stderr and "TIMED OUT" not in job.stdout, job.stderr


def test_the_example_trains_alike_on_ranks_on_local_replicas_and_alone(tmp_path):
    def train(name, *arguments, ranks=None):
        job = python(EXAMPLE, "-o", tmp_path / f"{name}.npz", "--steps", "60", *arguments, ranks=ranks)
        assert job.returncode == 0, job.stderr
        assert float(job.stdout.split("loss")[1].split()[0]) < 0.25  # It starts at 0.54.
        with np.load(tmp_path / f"{name}.npz") as weights:
            return np.concatenate(list(weights.values()), axis=None)

    on_ranks = train("ranks", ranks=4)
    np.testing.assert_array_equal(on_ranks, train("local", "--replicas", "4"))
    np.testing.assert_allclose(on_ranks, train("alone", "--replicas", "1"), atol=1e-5)


def test_a_communicator_must_be_one():
    code = "import xlacore as xc; xc.LocalService(xc.LocalClientOptions(communicator='world'))"
    assert f"{xc.InvalidArgumentError.__name__}: communicator must be" in python("-c", code).stderr
