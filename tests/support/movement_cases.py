"""Scatters, windows, scans and sorts, chosen to reach each algorithm. Every case is a function with its arguments."""

import functools
import math
from typing import NamedTuple

import numpy as np
import pytest
from support.arrays import assert_matches, random_array, types_of
from support.platforms import build, client_for, interpret

import xlacore as xc
from xlacore import ElementType, ops
from xlacore.backends.cpu.targets import X86_LEVELS
from xlacore.codegen.llvm import host_target

# Each has instructions of its own in these kernels. A case is skipped for one that this processor cannot run.
CPUS = ["x86-64-v4", "x86-64", "x86-64-v3", *([] if host_target().is_x86 else ["native"])]
on_each_cpu = pytest.mark.parametrize("cpu", CPUS)
F32, F64, S32, U32 = (ElementType.of(name) for name in ("f32", "f64", "s32", "u32"))
REAL_TYPES = types_of("biuf")


class Case(NamedTuple):
    name: str
    function: object
    arguments: tuple
    expected: object = None  # The interpreter's result, unless one is given.
    ulps: float = 0

    def compile(self, **options):
        computation = build(self.function, *map(xc.Shape.of, self.arguments))
        return client_for("cpu").compile(computation, debug_options=xc.DebugOptions(**options))

    def check(self, cpu="native"):
        if cpu != "native" and not (host_target().is_x86 and X86_LEVELS[cpu] <= host_target().features):
            pytest.skip(f"this processor cannot run code for {cpu}")
        expected = interpret(self.function, *self.arguments) if self.expected is None else self.expected
        actual = self.compile(cpu=cpu, verify_passes=True)(*self.arguments)
        assert_matches(actual, expected, self.ulps, name=f"{self.name} for {cpu}")


def scalar_function(function, *types):
    return build(function, *(xc.Shape.array(ElementType.of(t).dtype, ()) for t in types))


def binary(function, element_type):
    return scalar_function(function, element_type, element_type)


# Windows


def affine(a, b, c, d):
    """Composes x -> a*x + b with x -> c*x + d: associative, with the identity (1, 0), and not commutative."""
    return [a * c, b * c + d]


def window_case(rng, sizes, window, strides=None, padding="VALID", base=None, gaps=None, reducer="add", dtype=F32):
    """A reducer is an op's name, or "affine". Long float sums take whole numbers, so that any order is exact."""
    initials = {"add": [0], "add3": [3], "max": [-2], "min": [100], "affine": [1, 0]}[reducer]
    if reducer == "affine":
        arguments = tuple(rng.integers(0, 2**31, sizes, np.uint32) * 2 + 1 for _ in range(2))
        computation = scalar_function(affine, U32, U32, U32, U32)
    else:
        x = random_array(rng, dtype, sizes, 0.002 * (reducer in ("max", "min")))
        arguments = (np.round(x).astype(x.dtype) if dtype.is_float and math.prod(window) > 16 else x,)
        computation = binary(getattr(ops, reducer[:3]), dtype)
    initials = [np.array(value).astype(arguments[0].dtype) for value in initials]

    def function(*xs):
        return ops.reduce_window_with_general_padding(xs, initials, computation, window, strides, base, gaps, padding)

    return Case(f"{reducer} {dtype}{sizes} {window=} {strides=} {padding=} {base=} {gaps=}", function, arguments)


def cumulative_case(rng, sizes, axis, reverse=False, **options):
    window = [size if d == axis else 1 for d, size in enumerate(sizes)]
    return window_case(rng, sizes, window, padding=[(0, n - 1) if reverse else (n - 1, 0) for n in window], **options)


def random_window_case(rng):
    rank = int(rng.integers(1, 5))
    longest = [0, 700, 70, 24, 12][rank]
    sizes = tuple(int(rng.choice([1, 2, 3, *rng.integers(1, longest, 4)])) for _ in range(rank))
    reducer = str(rng.choice(["add", "add3", "max", "min", "affine"]))
    options = {"reducer": reducer, "dtype": REAL_TYPES[rng.integers(len(REAL_TYPES))]}
    if rng.random() < 0.3:
        return cumulative_case(rng, sizes, int(rng.integers(rank)), rng.random() < 0.5, **options)

    def some(usual, *others):
        return [int(rng.choice(others)) if rng.random() < 0.35 else usual for _ in sizes]

    window = [int(rng.choice([1, 1, 2, 3, rng.integers(1, size + 3)])) for size in sizes]
    padding = [
        tuple(int(rng.choice([0, 0, 1, -(size > 3), n - 1, n])) for _ in range(2))
        for size, n in zip(sizes, window, strict=True)
    ]
    strides = [int(rng.choice([1, 1, 2, 3, n])) for n in window]
    return window_case(rng, sizes, window, strides, padding, some(1, 1, 2), some(1, 1, 2, 3), **options)


def select_and_scatter_case(rng, sizes, window, strides, padding, dtype=F32, select=ops.ge):
    counts = [max((n + sum(p) - w) // s + 1, 0) for n, w, s, p in zip(sizes, window, strides, padding, strict=True)]
    x = random_array(rng, S32, sizes).astype(dtype.dtype)  # With many ties.
    choose, add = binary(select, dtype), binary(ops.add, dtype)

    def function(x, source):
        return ops.select_and_scatter_with_general_padding(
            x, choose, window, strides, padding, source, np.ones((), dtype.dtype), add
        )

    return Case(
        f"select {dtype}{sizes} {window=} {strides=} {padding=}", function, (x, random_array(rng, dtype, counts))
    )


def random_select_and_scatter_case(rng):
    sizes = [int(rng.choice([1, 3, *rng.integers(1, 40, 2)])) for _ in range(rng.integers(1, 4))]
    window, strides = ([int(rng.choice([1, 1, 2, 3, 4])) for _ in sizes] for _ in range(2))
    padding = [tuple(int(rng.choice([0, 0, 0, 1, 3])) for _ in range(2)) for _ in sizes]
    dtype, select = REAL_TYPES[rng.integers(len(REAL_TYPES))], [ops.ge, ops.lt][rng.integers(2)]
    return select_and_scatter_case(rng, sizes, window, strides, padding, dtype, select)


# Scatters


def scatter_case(rng, sizes, indices, update_sizes, numbers, combine=ops.add, dtype=F32, unique=False):
    computation, numbers = binary(combine, dtype), ops.ScatterDimensionNumbers(*numbers)

    def function(x, indices, updates):
        return ops.scatter(x, indices, updates, computation, numbers, unique_indices=unique)

    arguments = (random_array(rng, dtype, sizes), indices, random_array(rng, dtype, update_sizes))
    return Case(f"scatter {dtype}{sizes} {indices.dtype}{indices.shape} {update_sizes} {numbers}", function, arguments)


def random_scatter_case(rng):
    sizes = [int(rng.choice([1, 3, *rng.integers(1, 40, 2)])) for _ in range(rng.integers(1, 4))]
    roles = rng.choice(["window", "window", "inserted", "batching"], len(sizes))
    inserted, batching, kept = (
        [d for d, r in enumerate(roles) if r == role] for role in ("inserted", "batching", "window")
    )
    indexed = [int(d) for d in rng.permutation(inserted + kept) if rng.random() < 0.7]
    batch = [(None, int(rng.choice([1, 2, 19, 300 // (n + 1) ** 4]))) for n in range(rng.integers(3))]
    batch += [(d, sizes[d]) for d in batching]
    batch = [batch[n] for n in rng.permutation(len(batch))]
    vector = int(rng.integers(len(batch) + 1))
    paired = [n + (n >= vector) for d in batching for n, (own, _) in enumerate(batch) if own == d]
    update_sizes = [size for _, size in batch]
    indices = rng.integers(-1, np.array([sizes[d] for d in indexed], int) + 1, [*update_sizes, len(indexed)])
    index_type = types_of("iu")[rng.integers(8)]
    indices = np.moveaxis(indices, -1, vector).astype(index_type.dtype)
    window = sorted(rng.permutation(len(batch) + len(kept))[: len(kept)].tolist())
    for position, d in zip(window, kept, strict=True):
        update_sizes.insert(position, int(rng.choice([sizes[d], rng.integers(1, sizes[d] + 1)])))
    combine = [ops.add, ops.max, lambda _, new: new][rng.integers(3)]
    numbers = (window, inserted, indexed, vector, batching, paired)
    return scatter_case(rng, sizes, indices, update_sizes, numbers, combine, REAL_TYPES[rng.integers(len(REAL_TYPES))])


# Sorts


def _canonical(x):
    return ops.select(x != x, math.nan, ops.select(x == 0.0, 0.0, x)) if x.element_type.is_float else x


def comparator(types, keys=1, descending=False, canonical=True):
    """JAX's comparator, or the same without its treatment of zeros and NaNs."""

    def less(*xs):
        result = None
        for a, b in reversed(list(zip(xs[: 2 * keys : 2], xs[1::2], strict=False))):
            a, b = (_canonical(a), _canonical(b)) if canonical else (a, b)
            compare = functools.partial(ops.compare, a, b, total_order=a.element_type.is_float)
            before = compare("GT" if descending else "LT")
            result = before if result is None else before | (compare("EQ") & result)
        return result

    return scalar_function(less, *(t for t in types for _ in range(2)))


def numpy_key(x, descending=False, canonical=False):
    if ElementType.of(x.dtype).is_float:
        if canonical:
            x = np.where(x != x, np.array(np.nan, x.dtype), np.where(x == 0, np.zeros((), x.dtype), x))
        bits = x.view(f"i{x.itemsize}")
        x = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    return ~x if descending else x


def sort_data(rng, dtype, sizes, pattern="random"):
    """Floats include both zeros, and NaNs of both signs."""
    x = random_array(rng, dtype, sizes, 0.03)
    if pattern == "random" and dtype.is_integer:
        x = np.frombuffer(rng.bytes(x.nbytes), x.dtype).reshape(sizes)
    elif pattern == "few":
        x = rng.choice(x.ravel()[:3], sizes)
    elif pattern == "close" and dtype.bits >= 32:  # Keys that differ only in their lowest bits.
        x = (np.ones(sizes, x.dtype).view(f"u{x.itemsize}") + rng.integers(0, 2**13, sizes, np.uint16)).view(x.dtype)
    elif pattern == "rising":
        x = np.take_along_axis(x, np.argsort(numpy_key(x), axis=-1), -1)
    return np.where(rng.random(sizes) < 0.5, -x, x) if dtype.is_float and pattern == "random" else x


def _bits(x):
    return x.view(f"u{x.itemsize}") if ElementType.of(x.dtype).is_float else x


def sort_case(rng, sizes, types, axis=-1, keys=1, descending=False, canonical=True, pattern="random", part=slice(None)):
    """Compares bits, so that the order of zeros and NaNs counts. With several types, positions are sorted too."""
    arguments = tuple(sort_data(rng, ElementType.of(t), sizes, pattern) for t in types)
    axis %= len(sizes)
    with_positions = types[-1:] == ["s32"] and len(types) > keys
    arguments = arguments[: len(types) - with_positions]
    order = np.lexsort([numpy_key(x, descending, canonical) for x in arguments[keys - 1 :: -1]], axis=axis)
    index = (*[slice(None)] * axis, part)
    expected = [_bits(np.take_along_axis(x, order, axis)) for x in arguments] + [
        order.astype(np.int32)
    ] * with_positions
    less = comparator(types, keys, descending, canonical)

    def function(*xs):
        xs += (ops.iota(xs[0].builder, xc.Shape.array(np.int32, sizes), axis),) * with_positions
        result = ops.sort(xs, less, axis, is_stable=True)
        parts = [ops.get_tuple_element(result, n) for n in range(len(xs))] if len(xs) > 1 else [result]
        return [ops.bitcast_convert_type(x[index], y.dtype) for x, y in zip(parts, expected, strict=True)]

    name = f"sort {types}{sizes} {axis=} {keys=} {descending=} {canonical=} {pattern} {part}"
    return Case(name, function, arguments, tuple(x[index] for x in expected))


def top_k_case(rng, sizes, k, dtype=F32, largest=True, pattern="random"):
    x = sort_data(rng, dtype, sizes, pattern)
    order = np.argsort(numpy_key(x, largest), kind="stable")[..., :k]
    expected = (np.take_along_axis(x, order, -1), order.astype(np.int32))
    name = f"top {k} of {dtype}{sizes} {largest=} {pattern}"
    return Case(name, lambda x: x.apply("topk", k=k, largest=largest), (x,), expected)  # In total order, as imported.


def random_sort_case(rng):
    length = int(2 ** rng.uniform(0, 17))
    others = [int(rng.choice([1, 2, 5, 37])) for _ in range(rng.integers(3 if length < 500 else 2))]
    others = [min(n, 5) for n in others] if length > 5000 else others
    pattern = str(rng.choice(["random", "random", "few", "close", "rising"]))
    types = [
        str(REAL_TYPES[rng.integers(len(REAL_TYPES))]) if rng.random() < 0.6 else "f32"
        for _ in range(rng.choice([1, 1, 2, 3]))
    ]
    count = int(length ** rng.random())
    if rng.random() < 0.25:
        return top_k_case(rng, (*others, length), count, ElementType.of(types[0]), rng.random() < 0.5, pattern)
    axis, keys = int(rng.integers(len(others) + 1)), int(rng.integers(len(types))) + 1
    part = [slice(None), slice(None), slice(count), slice(-count, None), slice(None, -count - 1, -1)][rng.integers(5)]
    sizes, types = (*others[:axis], length, *others[axis:]), types + ["s32"] * (rng.random() < 0.4)
    return sort_case(rng, sizes, types, axis, keys, rng.random() < 0.5, rng.random() < 0.7, pattern, part)
