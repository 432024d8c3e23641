"""Windows, scans and select-and-scatter, against the interpreter and against higher precision."""

import ml_dtypes
import numpy as np
import pytest
from support.movement_cases import (
    CPUS,
    F64,
    S32,
    Case,
    affine,
    binary,
    cumulative_case,
    on_each_cpu,
    random_select_and_scatter_case,
    random_window_case,
    scalar_function,
    select_and_scatter_case,
    window_case,
)

from xlacore import ElementType, ops


def cumulative(x, reducer=ops.add, initial=0.0, axis=0):
    window = [size if d == axis else 1 for d, size in enumerate(x.shape.dimensions)]
    return ops.reduce_window(x, initial, binary(reducer, x.element_type), window, None, [(n - 1, 0) for n in window])


@pytest.mark.parametrize(
    ("sizes", "axis", "options"),
    [
        ((150_001,), 0, {}),
        ((150_001,), 0, {"reverse": True, "reducer": "affine"}),
        ((50_021, 3), 0, {"reducer": "max", "dtype": F64}),
        ((4099, 41), 0, {"reverse": True}),
        ((3, 19, 1201), 1, {"reducer": "affine"}),
        ((70, 33), 1, {"reducer": "add3", "dtype": S32}),
        ((70, 16), 1, {"dtype": ElementType.F16}),
        ((70, 13), 1, {"reverse": True}),
        ((5, 300), 1, {"reducer": "max", "dtype": ElementType.PRED}),
    ],
)
@on_each_cpu
def test_scans(cpu, rng, sizes, axis, options):
    cumulative_case(rng, sizes, axis, **options).check(cpu)


@pytest.mark.parametrize(
    ("sizes", "window", "options"),
    [
        ((2, 19, 19, 37), (1, 3, 3, 1), {"strides": (1, 2, 2, 1), "padding": "SAME", "reducer": "max"}),
        ((2, 5, 19, 41), (1, 1, 3, 3), {"strides": (1, 1, 2, 2), "padding": "SAME"}),
        ((2, 20, 21, 3), (1, 2, 2, 1), {"strides": (1, 2, 2, 1), "reducer": "add3"}),
        ((9, 7, 7), (1, 7, 7), {"reducer": "add3"}),
        ((60, 71), (15, 15), {"padding": "SAME", "reducer": "affine"}),
        ((5003,), (300,), {"padding": "SAME", "reducer": "min"}),
        ((2001, 3), (100, 1), {"gaps": (3, 1), "base": (2, 1), "reducer": "affine"}),
        ((500,), (500,), {"padding": [(500, -1)]}),
        ((3, 999), (1, 23), {"padding": "SAME", "reducer": "affine"}),
        ((999,), (32,), {"reducer": "add3"}),
        ((3, 404), (1, 400), {"reducer": "affine"}),
        ((5,), (400,), {"padding": "SAME", "reducer": "add3"}),
        ((2, 999), (2, 3), {"padding": [(1, 0), (3, 2)], "strides": (1, 2), "gaps": (1, 2)}),
        ((3, 999), (2, 50), {"strides": (1, 11), "padding": "SAME", "reducer": "affine"}),
        ((3, 999), (1, 10), {"strides": (1, 10), "dtype": ElementType.F16}),
        ((), (), {}),
    ],
)
@on_each_cpu
def test_windows(cpu, rng, sizes, window, options):
    window_case(rng, sizes, window, **options).check(cpu)


@pytest.mark.parametrize(
    ("window", "interior"), [((2, 3, 1), (1, 2, 0)), ((1, 2, 2), (0, 1, 1)), ((3, 3, 1), (1, 1, 0))]
)
@on_each_cpu
def test_gradients_of_average_pools(cpu, rng, window, interior):
    def spread(x):
        zero = x.builder.constant(np.float32(0))
        padded = ops.pad(x, zero, [(n - 1, n, gap) for n, gap in zip(window, interior, strict=True)])
        return ops.reduce_window(padded, zero, binary(ops.add, "f32"), window)

    x = rng.standard_normal((5, 6, 19), np.float32)
    Case("spread", spread, (np.where(x > 1, np.float32(-0.0), x),)).check(cpu)


@on_each_cpu
def test_max_pool_gradients(cpu, rng):
    select_and_scatter_case(rng, (9, 19, 37), (1, 3, 3), (1, 2, 2), [(0, 0), (1, 1), (1, 1)]).check(cpu)
    select_and_scatter_case(rng, (3, 9, 9, 21), (1, 2, 2, 1), (1, 1, 1, 1), [(0, 0)] * 4).check(cpu)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("make_case", [random_window_case, random_select_and_scatter_case])
def test_random_windows(make_case, seed):
    make_case(np.random.default_rng(seed)).check(CPUS[seed % len(CPUS)])


@pytest.mark.parametrize(
    ("dtype", "sizes"), [(np.float32, (2_000_003,)), (np.float32, (100_003, 20)), (np.float64, (500_009,))]
)
def test_the_error_of_a_long_sum_does_not_grow(dtype, sizes):
    x = np.full(sizes, 0.1, dtype)
    steps = np.arange(1, sizes[0] + 1, dtype=np.longdouble).reshape(-1, *[1] * (x.ndim - 1))
    Case("tenths", cumulative, (x,), (x * steps).astype(dtype), ulps=4).check()


def test_halves_accumulate_in_f32():
    x = np.ones(3001, ml_dtypes.bfloat16)
    Case("ones", cumulative, (x,), np.arange(1, 3002).astype(x.dtype)).check()


def test_infinities_and_negative_zeros_survive():
    x = np.ones(200_003, np.float32)
    x[[1000, 150_000]] = np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        Case("infinite", cumulative, (x,), np.cumsum(x)).check()
    zeros = np.full(1001, -0.0, np.float32)
    Case("zeros", lambda x: cumulative(x, initial=-0.0), (zeros,), zeros).check()


@on_each_cpu
def test_a_scan_fuses_with_its_neighbours_and_takes_any_reducer(cpu, rng):
    def log_add_exp(a, b):
        return ops.max(a, b) + ops.log1p(ops.exp(-abs(ops.select(a == b, 0.0, a - b))))

    x = rng.random((3, 1001), np.float32)
    expected = (np.logaddexp.accumulate(np.exp(x.astype(float)), 1) + x).astype(np.float32)
    Case("logs", lambda x: cumulative(ops.exp(x), log_add_exp, -np.inf, 1) + x, (x,), expected, ulps=24).check(cpu)


@pytest.mark.parametrize(("window", "padding"), [(999, (0, 998)), (999, (998, 0)), (300, (40, 7))])
def test_an_associative_reducer_takes_any_initial_value_in_linear_time(rng, window, padding):
    compose_maps = scalar_function(affine, *["u32"] * 4)

    def function(a, b, first, second):
        return ops.reduce_window([a, b], [first, second], compose_maps, [1, window], None, [(0, 0), padding])

    odd = rng.integers(0, 2**31, (2, 3, 999), np.uint32) * 2 + 1
    case = Case("maps", function, (*odd, np.uint32(3), np.uint32(5)))
    assert " reduce-window(" not in case.compile().hlo_text()
    case.check()


@pytest.mark.parametrize(("sizes", "reducer"), [((301, 7), "add"), ((301, 4, 2), "affine"), ((301, 5), "max")])
def test_scans_of_short_rows_are_elementwise(rng, sizes, reducer):
    case = cumulative_case(rng, sizes, 1, reverse=reducer == "max", reducer=reducer)
    assert " scan(" not in case.compile().hlo_text()
    case.check()
