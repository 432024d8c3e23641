"""The StableHLO project's own test files, on the default platform's generated code and on the interpreter."""

import os

import mpmath
import numpy as np
import pytest
from support import conformance
from support.platforms import client_for

FILES = conformance.files()
PLATFORM = os.environ.get("XLACORE_PLATFORM", "cpu")
SHARES = 24

pytestmark = pytest.mark.skipif(not FILES, reason=f"{conformance.FOLDER_VARIABLE} names no folder of test files")


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("platform", dict.fromkeys([PLATFORM, "interpreter"]))
def test_files_pass(platform, share):
    assert dict(conformance.failures(platform, dict(list(FILES.items())[share::SHARES]))) == {}


def _outcome(name):
    if name not in FILES:
        pytest.skip(f"{name} is not in the folder")
    module, (x,), ((check, expected),) = conformance.prepare(FILES[name].read_text())
    (actual,) = conformance.run(client_for(PLATFORM), module, [x])
    return x, check, actual, expected


@pytest.mark.parametrize("function", ["cosh", "sinh"])
def test_the_correctly_rounded_result_fails_this_file(function):
    x, check, actual, expected = _outcome(f"testdata/{function}_float32_20_20_chlo")
    with mpmath.workprec(200):
        exact = np.float32([float(getattr(mpmath, function)(float(value))) for value in x.ravel()])
    assert conformance.misses(check, exact.reshape(x.shape), expected).any()
    assert conformance.ulp_distance(actual.ravel(), exact).max() <= 3


@pytest.mark.parametrize("element_type", ["complex64", "complex128"])
def test_only_the_corners_of_the_complex_exponential_differ(element_type):
    """The files expect NaN for exp(±inf ± inf j), where C99 and NumPy give a zero or an infinity."""
    x, check, actual, expected = _outcome(f"math/exponential_{element_type}")
    corners = np.isinf(x.real) & np.isinf(x.imag)
    assert not conformance.misses(check, actual[~corners], expected[~corners]).any()
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(abs(actual[corners]), abs(np.exp(x[corners])))
