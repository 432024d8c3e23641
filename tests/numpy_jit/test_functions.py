"""Every supported function against NumPy, over random types, shapes, axes and keywords.

XLACORE_NUMPY_CASES sets how many calls of each.
"""

import os
import pathlib
import subprocess
import sys

import pytest
from support.numpy_cases import CASES, SUPPORTED, check_case

COUNT = int(os.environ.get("XLACORE_NUMPY_CASES", "3"))


def test_every_supported_function_has_cases():
    assert sorted(CASES) == SUPPORTED


@pytest.mark.parametrize("name", SUPPORTED)
def test_a_function_agrees_with_numpy(name):
    for seed in range(COUNT):
        check_case(name, seed)


def test_the_docs_list_the_supported_functions():
    root = pathlib.Path(__file__).parents[2]
    table = subprocess.check_output([sys.executable, root / "tools" / "numpy_functions.py"], text=True)
    assert table in (root / "docs" / "numpy.md").read_text("utf-8")
