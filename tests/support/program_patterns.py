"""Steps with the shapes and idioms that the compiler has special algorithms for, which chance would seldom hit."""

import math

import numpy as np
from support.platforms import build
from support.program_elementwise import exact_op
from support.program_pool import step
from support.program_reductions import reduction

import xlacore as xc
from xlacore import ops
from xlacore.element_type import F32, S8, S16, S32, U8


def _long_array(pool, element_type, most):
    """An array with one long dimension, and that dimension."""
    length = pool.random.randint(1, min(pool.limit, pool.random.choice((300, 3000, most))))
    sizes = list(pool.sizes(pool.random.choice((0, 0, 1, 1, 2)), min(pool.limit, most) // length + 1))
    d = pool.random.choice((len(sizes), pool.random.randint(0, len(sizes))))
    sizes.insert(d, length)
    return pool.value(element_type, sizes), d


@step(2)
def long_window(pool):
    (x, d), choose = _long_array(pool, pool.element_type(), 30_000), pool.random.choice
    rank, length = x.shape.rank, x.shape.dimensions[d]
    sizes, strides, base_gaps, gaps, padding = *([1] * rank for _ in range(4)), [(0, 0)] * rank
    for axis in {d, pool.random.randrange(rank)}:
        size = sizes[axis] = choose((2, 3, 8, 17, 50, 130, length, length + 3) if axis == d else (1, 2, 7, 20))
        strides[axis] = choose((1, 1, 1, 2, 9, size, size, size + 2))
        base_gaps[axis], gaps[axis] = (choose((1,) * 7 + (2,)) for _ in range(2))
        padding[axis] = tuple(choose((0, 0, size - 1, size // 2, 1, -2)) for _ in range(2))
    pool.add(
        ops.reduce_window_with_general_padding(
            *reduction(pool, x, math.prod(sizes)), sizes, strides, base_gaps, gaps, padding
        )
    )


@step(1)
def pooling_gradient(pool):
    x = pool.pick(min_rank=1)
    if x.shape.size <= pool.limit // 4 + 8:
        moving = pool.shuffled(range(x.shape.rank))[:2]
        sizes = [pool.random.choice((2, 2, 3)) if d in moving else 1 for d in range(x.shape.rank)]
        config = [(n - pool.random.randint(0, 1), n - 1, max(n - pool.random.choice((1, 1, 2)), 0)) for n in sizes]
        x, initial, reducer = reduction(pool, x, math.prod(sizes))
        pool.add(ops.reduce_window(ops.pad(x, initial, config), initial, reducer, sizes))


@step(1)
def long_sort(pool):
    x, d = _long_array(pool, pool.element_type("iuf"), 40_000)
    t, direction = x.element_type, pool.random.choice(("LT", "GT"))
    style = pool.random.choice(("total", "plain", "like JAX")) if t.is_float else "plain"
    x = ops.select(x == x, x, 0) if style == "plain" else pool.canonical(x)
    inputs = [x, *pool.subset([ops.iota(pool.builder, x.shape.with_type(S32), d)])]

    def comparator(a, b, *_):
        if style == "like JAX":
            a, b = (ops.select(v != v, math.nan, ops.select(v == 0, 0, v)) for v in (a, b))
        return ops.compare(a, b, direction, total_order=style != "plain")

    result = ops.sort(inputs, pool.scalar_function(comparator, t, t, *[S32, S32] * (len(inputs) - 1)), d, True)
    ordered = [result[0], result[1]] if len(inputs) > 1 else [result]
    count = pool.random.choice((x.shape.dimensions[d],) * 2 + (min(x.shape.dimensions[d], 5),))
    pool.add(*(ops.slice_in_dim(each, 0, count, 1, d) for each in pool.subset(ordered, 0.8)))


@step(1)
def long_top_k(pool):
    x, _ = _long_array(pool, pool.element_type("iuf"), 200_000)
    k = min(x.shape.dimensions[-1], pool.random.choice((1, 2, 5, 16, 17, 50, 100, 700)))
    pool.add(ops.top_k(pool.canonical(x), k, pool.chance(0.7)))


@step(1)
def histogram(pool):
    t, choose = pool.element_type(), pool.random.choice
    width = choose((1, 1, 1, 3, 16, 130))
    count = pool.random.randint(1, pool.limit // width + 1)
    unique, combine = pool.chance(0.25), choose((ops.add, ops.add, ops.max))
    bins = count + 5 if unique else choose((40, 300, 5000)) if combine is ops.add or count < 9000 else 5000
    at = (
        pool.given(pool.numpy().permutation(bins)[:count].astype(np.int32) - 2)
        if unique
        else pool.indices([count], bins)
    )
    operands = pool.value(t, (bins, width)), at, pool.value(t, (count, width)), pool.scalar_function(combine, t, t)
    pool.add(ops.scatter(*operands, ops.ScatterDimensionNumbers([1], [0], [0], 1), False, unique))


@step(1)
def layers(pool):
    """Products with slices of stacked weights, of narrow integers too."""
    t, (rows, width) = pool.random.choice((pool.element_type(), S8, U8, S16)), pool.sizes(2, min(pool.limit, 9000))
    width = min(width, 130)
    x, weights = pool.value(t, (rows, width)), pool.summable(pool.value(t, (3, width, width)))
    for layer in range(3):
        x = (ops.dot(pool.summable(x), weights[layer], "DEFAULT", S32 if t.is_integer else t) + False).astype(t)
    pool.add(x)


@step(0.7)
def recurrence(pool):
    """A scan that multiplies each input row by a fixed matrix."""
    t, choose = pool.random.choice((F32, S32)), pool.random.choice
    length, rows, inner, outer = choose((1, 2, 7)), choose(((), (1,), (3,))), choose((17, 64)), choose((33, 130))
    state = [pool.summable(pool.value(t, sizes)) for sizes in ((length, *rows, inner), (inner, outer), (*rows, outer))]
    shape, shift, flipped = xc.Shape.tuple("s32[]", *(x.shape for x in state)), choose((0, 0, 1)), pool.chance(0.3)

    def body(s):
        x = ops.dynamic_slice(s[1], [s[0] + shift, *[0] * (len(rows) + 1)], (1, *rows, inner))[0]
        product = ops.dot_general(s[2], x, (([0], [len(rows)]), ((), ()))) if flipped else x @ s[2]
        return [
            s[0] + 1,
            s[1],
            s[2],
            s[3] * 2 + (product.transpose(range(product.shape.rank)[::-1]) if flipped else product),
        ]

    pool.add(ops.while_(build(lambda s: s[0] < length, shape), build(body, shape), ops.tuple(0, *state))[3] + 0)


@step(0.3)
def long_line(pool):
    """Thousands of ops on tiny arrays."""
    if not pool.depth and pool.limit <= 20:
        values, sizes = pool.values, pool.sizes(limit=6)
        pool.values = [pool.fresh(t, sizes) for t in (F32, S32, F32)]
        states = list(pool.values[-3:])
        for n in range(700):
            x = states[n % 3]
            states[n % 3] = (
                x
                + exact_op(pool, states[n % 3 - 1]).astype(x.element_type) * 3
                - states[n % 3 - 2].astype(x.element_type)
            )
            pool.values = [ops.select(abs(states[n % 3]) < 100, states[n % 3], n % 7), *pool.values[:2]]
            states[n % 3] = pool.values[0]
        pool.values = values + states
