"""Runs Python source in a new process."""

import os
import pathlib
import subprocess
import sys
import textwrap

_TESTS = pathlib.Path(__file__).parent.parent


def run_python(source, *, path=(), check=True, timeout=120, **environment):
    """The finished process. It can import `support`, and has `np` and `xc` already."""
    folders = [*map(str, path), str(_TESTS), *filter(None, [os.environ.get("PYTHONPATH")])]
    process = subprocess.run(
        [sys.executable, "-c", "import numpy as np, xlacore as xc\n" + textwrap.dedent(source)],
        env={**os.environ, "XLACORE_PLATFORM": "cpu", "PYTHONPATH": os.pathsep.join(folders), **environment},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert process.returncode == 0 or not check, process.stderr
    return process
