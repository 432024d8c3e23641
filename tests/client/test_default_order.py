"""The order of `ops.sort` without a comparator, and of `ops.top_k`."""

import ml_dtypes
import numpy as np
import pytest

import xlacore as xc
from xlacore import ops


def with_nans(dtype, length):
    choices = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -2, 3]).astype(dtype)
    return np.random.default_rng(length).choice(choices, (3, length))


@pytest.mark.parametrize(("dtype", "length"), [(np.float32, 7), (np.float64, 300), (ml_dtypes.bfloat16, 40)])
def test_sort_puts_every_nan_last_as_numpy_does(local, dtype, length):
    values = with_nans(dtype, length)
    b = xc.ComputationBuilder(local, "sorts")
    x = b.parameter(0, xc.Shape.of(values))
    both = ops.sort([x, b.constant(np.indices(values.shape)[1])], is_stable=True)
    ordered, positions = local.compile(b.build(ops.tuple(ops.sort(x, is_stable=True), both[1])))(values)
    wanted = np.argsort(values.astype(float), kind="stable")
    assert np.array_equal(positions, wanted)
    assert ordered.tobytes() == np.take_along_axis(values, wanted, 1).tobytes()


def test_the_default_order_sorts_values_directly(cpu):
    b = xc.ComputationBuilder(cpu, "sort")
    executable = cpu.compile(b.build(ops.sort(b.parameter(0, "f32[4]") / b.parameter(1, "f32[4]"))))
    assert " sort-values(" in executable.hlo_text()
    np.testing.assert_array_equal(executable(np.float32([3, 0, 2, 1]), np.float32([1, 0, 1, 1])), [1, 2, 3, np.nan])


@pytest.mark.parametrize("largest", [True, False])
def test_top_k_ranks_every_nan_above_infinity(local, largest):
    values = np.float32([3, -np.nan, np.inf, np.nan, 1, -np.inf])
    b = xc.ComputationBuilder(local, "top")
    best, positions = local.compile(b.build(ops.top_k(b.parameter(0, "f32[6]"), 3, largest)))(values)
    assert positions.tolist() == ([1, 3, 2] if largest else [5, 4, 0])
    np.testing.assert_array_equal(best, values[positions])
