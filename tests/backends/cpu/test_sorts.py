"""Every sorting algorithm against NumPy, bit for bit, on each processor."""

import numpy as np
import pytest
from support.movement_cases import (
    CPUS,
    F64,
    REAL_TYPES,
    Case,
    on_each_cpu,
    random_sort_case,
    scalar_function,
    sort_case,
    top_k_case,
)

from xlacore import ElementType, ops


@pytest.mark.parametrize(
    ("sizes", "types", "options"),
    [
        ((1001, 4), ["f32"], {}),
        ((37, 7, 2), ["f64", "s32"], {"axis": 1}),
        ((100, 37), ["f32"], {"axis": 0, "descending": True}),
        ((33, 21), ["s8", "f64", "s32"], {"axis": 0, "keys": 2, "pattern": "few"}),
        ((501, 9), ["f32"], {}),
        ((7, 1000), ["f32", "s32"], {"pattern": "close"}),
        ((3001, 3), ["f64"], {"axis": 0, "canonical": False}),
        ((100_003,), ["f32"], {"descending": True}),
        ((100_003,), ["s64"], {"pattern": "few"}),
        ((2, 40_001), ["f64", "s32"], {"pattern": "close"}),
        ((20_011,), ["u16", "s64", "f32", "pred"], {"keys": 3, "pattern": "few"}),
        ((50_021,), ["f64", "s32"], {"pattern": "close", "part": slice(20_000)}),
        ((5, 3001), ["f32"], {"part": slice(-900, None)}),
        ((5, 3001), ["f32", "s32"], {"pattern": "few", "part": slice(None, -6, -1)}),
    ],
)
@on_each_cpu
def test_keyed_sorts(cpu, rng, sizes, types, options):
    sort_case(rng, sizes, types, **options).check(cpu)


@pytest.mark.parametrize("element_type", REAL_TYPES, ids=str)
def test_every_type(rng, element_type):
    cpu = CPUS[REAL_TYPES.index(element_type) % len(CPUS)]
    sort_case(rng, (3, 777), [str(element_type)]).check(cpu)
    top_k_case(rng, (3, 777), 5, element_type).check(cpu)


@pytest.mark.parametrize(
    ("sizes", "k", "options"),
    [
        ((100, 8), 2, {}),
        ((100, 17), 1, {"largest": False}),
        ((3, 5003), 64, {"pattern": "rising"}),
        ((3, 5003), 16, {"pattern": "few", "dtype": F64}),
        ((2, 30_011), 100, {"pattern": "few"}),
        ((600_011,), 3, {}),
        ((3, 1001), 700, {"pattern": "close"}),
        ((3, 50), 50, {}),
    ],
)
@on_each_cpu
def test_top_k(cpu, rng, sizes, k, options):
    top_k_case(rng, sizes, k, **options).check(cpu)


@pytest.mark.parametrize("seed", range(15))
def test_random_sorts(seed):
    random_sort_case(np.random.default_rng(seed)).check(CPUS[seed % len(CPUS)])


@on_each_cpu
def test_orderly_and_extreme_inputs(cpu):
    size = 1 << 16
    rising, limits = np.arange(size, dtype=np.int32), np.iinfo(np.int32)
    rows = [rising, -rising, np.minimum(rising, rising[::-1]), rising % 511, 1 << rising % 31]
    rows += [np.full(size, limits.max), np.full(size, limits.min), np.where(rising % 3, limits.max, limits.min)]
    x = np.array(rows, np.int32)
    Case("patterns", ops.sort, (x,), np.sort(x)).check(cpu)


@pytest.mark.parametrize(("sizes", "axis"), [((20_011,), 0), ((5, 70, 3), 1), ((9, 2), 1), ((4097, 2), 0)])
def test_any_other_comparator_sorts_stably(rng, sizes, axis):
    keys, payload = rng.integers(0, 500, sizes, np.int32), rng.random(sizes)
    less = scalar_function(lambda a, b, _, __: a - b < 0, "s32", "s32", "f64", "f64")
    order = np.argsort(keys, axis, kind="stable")
    expected = tuple(np.take_along_axis(x, order, axis) for x in (keys, payload))
    Case("merge", lambda *xs: ops.sort(xs, less, axis, True), (keys, payload), expected).check()


@pytest.mark.parametrize("less", [lambda a, b: a != b, lambda a, b: (a * 31 ^ b) & 4 == 0, lambda a, _: a < 9000])
def test_an_inconsistent_comparator_loses_nothing(rng, less):
    x, comparator = rng.permutation(20_011).astype(np.int32), scalar_function(less, "s32", "s32")
    result = Case("inconsistent", lambda x: ops.sort(x, comparator), (x,)).compile()(x)
    np.testing.assert_array_equal(np.sort(result), np.arange(x.size))


@on_each_cpu
def test_keys_may_be_any_function_of_an_element(cpu, rng):
    x = rng.integers(-50, 50, (3, 2001)).astype(np.float32)
    less = scalar_function(lambda a, b: abs(b) < abs(a), "f32", "f32")
    expected = np.take_along_axis(x * 2, np.argsort(-abs(x), kind="stable"), -1)
    Case("by size", lambda x: ops.sort(x * 2, less, is_stable=True), (x,), expected).check(cpu)


@on_each_cpu
def test_complex_numbers_sort_by_their_parts(cpu, rng):
    z = (rng.integers(0, 9, 999) + 1j * rng.random(999)).astype(np.complex64)

    def less(a, b):
        before, equal = (ops.compare(ops.real(a), ops.real(b), direction, True) for direction in ("LT", "EQ"))
        return ops.select(equal, ops.imag(a) < ops.imag(b), before)

    comparator = scalar_function(less, ElementType.C64, ElementType.C64)
    Case("complex", lambda z: ops.sort(z, comparator), (z,), np.sort(z)).check(cpu)
