import os
import pathlib
import subprocess
import sys

import pytest

INSIDE = pathlib.Path(__file__).with_name("inside")


@pytest.mark.skipif(os.environ["JAX_PLATFORMS"] == "xlacore", reason="they are collected directly")
def test_everything_that_needs_the_plugin_as_its_backend():
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(INSIDE)],
        env={**os.environ, "JAX_PLATFORMS": "xlacore"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stdout + process.stderr
