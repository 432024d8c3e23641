"""Scatters against the interpreter. Float sums must match bit for bit, which shows that their order is kept."""

import numpy as np
import pytest
from support.movement_cases import CPUS, F64, S32, Case, on_each_cpu, random_scatter_case, scalar_function, scatter_case

from xlacore import ElementType, ops

ELEMENTS, ROWS = ([], [0], [0], 1), ([1], [0], [0], 1)


@pytest.mark.parametrize(
    ("sizes", "count", "update_sizes", "numbers", "options"),
    [
        ((1001,), 60_013, (60_013,), ELEMENTS, {}),
        ((1001,), 60_013, (60_013,), ELEMENTS, {"dtype": F64}),
        ((300,), 60_013, (60_013,), ELEMENTS, {"dtype": S32}),
        ((300,), 60_013, (60_013,), ELEMENTS, {"dtype": ElementType.U8, "combine": ops.max}),
        ((50, 5), 30_011, (30_011, 5), ROWS, {"combine": ops.min}),
        ((2003, 100), 9001, (9001, 100), ROWS, {}),
        ((500,), 9001, (9001, 70), ([1], [], [0], 1), {}),
        ((31, 500), 1001, (31, 1001), ([0], [1], [1], 1), {}),
    ],
)
@on_each_cpu
def test_large_scatters(cpu, rng, sizes, count, update_sizes, numbers, options):
    indices = rng.integers(-2, sizes[numbers[2][0]] + 2, count, np.int32)
    scatter_case(rng, sizes, indices, update_sizes, numbers, **options).check(cpu)


@on_each_cpu
def test_unique_indices(cpu, rng):
    scatter_case(rng, (9001, 9), rng.permutation(9011)[:7001], (7001, 9), ROWS, unique=True).check(cpu)


@pytest.mark.parametrize("seed", range(60))
def test_random_scatters(seed):
    random_scatter_case(np.random.default_rng(seed)).check(CPUS[seed % len(CPUS)])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_no_index_wraps_into_range(rng, dtype):
    wild = [0, 1, 127, 128, 199, 200, 255, -1, -128, 2**30, 2**31, 2**32 + 1, 2**62, -(2**63), -(2**32) + 1]
    scatter_case(rng, (200, 4), np.array(wild).astype(dtype), (len(wild), 4), ROWS).check()


@on_each_cpu
def test_several_inputs_update_together(cpu, rng):
    def keep_larger(best, tag, value, new_tag):
        return [ops.max(best, value), ops.select(value > best, new_tag, tag)]

    combine = scalar_function(keep_larger, "f64", "s8", "f64", "s8")

    def function(best, tags, indices, values, new_tags):
        return ops.scatter([best, tags], indices, [values, new_tags], combine, ops.ScatterDimensionNumbers(*ELEMENTS))

    updates = (rng.integers(-1, 41, 999), rng.random(999), rng.integers(1, 99, 999, np.int8))
    Case("argmax", function, (np.zeros(40), np.zeros(40, np.int8), *updates)).check(cpu)


@pytest.mark.parametrize("combine", [ops.max, ops.min])
@pytest.mark.parametrize("dtype", [ElementType.BF16, ElementType.F32, F64], ids=str)
def test_extremes_of_floats_keep_nans_and_the_order_of_zeros(rng, combine, dtype):
    case = scatter_case(rng, (50,), rng.integers(-1, 48, 9001), (9001,), ELEMENTS, combine, dtype)
    x, indices, updates = case.arguments
    x[[0, 1, 49]], updates[:] = (-0.0, 0.0, -np.nan), np.nan_to_num(updates.astype(float))
    updates[indices == 0], updates[indices == 1] = 0.0, -0.0
    indices[:4], updates[:4] = (2, 3, 4, 5), (np.nan, -np.nan, np.inf, -np.inf)
    case.check()
    assert case.compile()(*case.arguments)[49:].tobytes() == x[49:].tobytes()


@on_each_cpu
@pytest.mark.parametrize("window", [(), (3,), (2, 7)])
def test_long_runs_of_equal_indices(cpu, rng, window):
    indices = np.repeat(rng.integers(-1, 41, 300), rng.integers(1, 90, 300)).astype(np.int32)
    numbers = (range(1, 1 + len(window)), [0], [0], 1)
    scatter_case(rng, (40, *window), indices, (*indices.shape, *window), numbers).check(cpu)
