"""Long reductions with a reducer that is not recognised."""

import functools

import numpy as np
import pytest
from support.platforms import build, client_for, reducer

import xlacore as xc
from xlacore import ops


@pytest.mark.parametrize(("sizes", "dimensions"), [((10_007,), [0]), ((3, 5000), [1]), ((70, 2, 71), [0, 2])])
def test_fast_math_keeps_the_order_of_an_associative_reducer(sizes, dimensions):
    compose = reducer(lambda a, b, c, d: [a * c, b * c + d], np.uint32, np.uint32)  # Of maps x -> a * x + b.
    scales, shifts = np.random.default_rng(0).integers(1 << 32, size=(2, *sizes), dtype=np.uint32) | 1
    computation = build(lambda *xs: ops.reduce(xs, [1, 0], compose, dimensions), *[xc.Shape.of(scales)] * 2)
    client = client_for("cpu")
    fast, exact = (client.compile(computation, fast_math=flag) for flag in (True, False))
    assert fast.hlo_text().count(" reduce(") == 2
    np.testing.assert_array_equal(fast(scales, shifts), exact(scales, shifts))


def test_by_default_any_reducer_folds_in_order():
    x = np.random.default_rng(0).integers(100, size=10_007, dtype=np.int32)
    computation = build(lambda x: ops.reduce(x, 5, reducer(lambda a, b: b - a, np.int32), [0]), xc.Shape.of(x))
    assert client_for("cpu").compile(computation)(x) == functools.reduce(lambda a, b: b - a, x, 5)
