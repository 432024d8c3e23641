"""Random dots and convolutions."""

import math

from support.arrays import types_of
from support.program_pool import step
from support.program_reductions import random_window

from xlacore import ops


def _product_type(pool, t):
    wider = [other for other in types_of(t.kind) if other.bits > t.bits]
    return pool.random.choice(wider) if wider and pool.chance(0.2) else t


@step(5)
def dot(pool):
    lhs = pool.pick(min_rank=1)
    roles = [pool.random.choice("ccfffb") for _ in lhs.shape.dimensions]
    if pool.chance(0.5):
        roles = ["f"] * (lhs.shape.rank - 1) + ["c"]
    contracting, batch = (pool.shuffled(d for d, role in enumerate(roles) if role == name) for name in "cb")
    shared = [(d, lhs.shape.dimensions[d]) for d in batch + contracting]
    terms = math.prod(lhs.shape.dimensions[d] for d in contracting)
    room = min(pool.limit // (math.prod(n for _, n in shared) + 1), pool.limit * terms // (lhs.shape.size + 1), 130) + 1
    sizes = pool.shuffled(shared + [(None, n) for n in pool.sizes(pool.random.choice((0, 1, 1, 1, 2)), room)])
    rhs, sources = pool.value(lhs.element_type, [n for _, n in sizes]), [d for d, _ in sizes]
    numbers = [(dimensions, [sources.index(d) for d in dimensions]) for dimensions in (contracting, batch)]
    result = ops.dot_general(
        pool.summable(lhs), pool.summable(rhs), numbers, "DEFAULT", _product_type(pool, lhs.element_type)
    )
    pool.add(result + False)  # The sign of a zero sum is free.


@step(2)
def convolution(pool):
    choose, t = pool.random.choice, pool.element_type()
    spatial = choose((0, 1, 1, 2, 2, 2, 3))
    window, strides, base_gaps, gaps, padding = random_window(pool, spatial)
    feature_groups, batch_groups = choose(((1, 1), (1, 1), (1, 1), (2, 1), (17, 1), (1, 2), (1, 3)))
    inputs, outputs = (choose((1, 1, 2, 3) + (8, 19) * (feature_groups < 17)) for _ in range(2))
    layouts = [pool.shuffled(range(spatial + 2)) for _ in range(3)]
    if pool.chance(0.5):
        last = spatial + 1
        layouts = [[0, last, *range(1, last)], [last, spatial, *range(spatial)], [0, last, *range(1, last)]]
    sizes = (
        (choose((1, 2, 3)) * batch_groups, inputs * feature_groups, *pool.sizes(spatial, pool.limit // 50 + 30)),
        (outputs * feature_groups * batch_groups, inputs, *window),
    )
    lhs, rhs = (
        pool.summable(pool.value(t, [own[layout.index(d)] for d in range(spatial + 2)]))
        for own, layout in zip(sizes, layouts, strict=False)
    )
    groups, flips = (feature_groups, batch_groups), [pool.chance(0.2) for _ in window]
    options = "DEFAULT", _product_type(pool, t), flips
    pool.add(ops.conv_general_dilated(lhs, rhs, strides, padding, base_gaps, gaps, layouts, *groups, *options) + False)


def _weights(pool, t, sizes):
    """Most often a constant, which is then packed."""
    array = pool.numpy().integers(0 if t.kind in "bu" else -1, 2, sizes).astype(t.dtype)
    return pool.builder.constant(array) if pool.chance(0.7) else pool.given(array)


@step(0.5)
def linear_layer(pool):
    t, (rows,) = pool.element_type(), pool.sizes(1, 60)
    terms, columns = pool.random.choice((20, 70, 400)), pool.random.choice((23, 64, 96, 128))
    x = pool.summable(pool.value(t, [rows, terms]))
    weights = pool.random.choice((x, _weights(pool, t, [columns, terms])))
    pool.add(ops.dot_general(x, weights, (([1], [1]), ([], [])), "DEFAULT", _product_type(pool, t)) + False)


@step(0.3)
def convolution_layers(pool):
    t, features = pool.element_type(), pool.random.choice((16, 24, 32))
    x = pool.summable(pool.value(t, [pool.random.choice((1, 7)), features, *pool.sizes(2, 30)]))
    for _ in range(2):
        groups, taps = pool.random.choice((1, features)), pool.random.choice((1, 3))
        weights = _weights(pool, t, [features, features // groups, taps, taps])
        y = ops.conv_general_dilated(x, weights, [1, 1], "SAME", feature_group_count=groups)
        x = pool.summable(y + pool.random.choice((x, False)))
    pool.add(x + False)


@step(0.5)
def csr_dot(pool):
    dense = pool.pick("iufc", min_rank=1)
    dense = pool.summable(pool.fitted(dense, dense.shape.dimensions[:2]))
    (count,), (rows,) = pool.sizes(1, 100), pool.sizes(1, 30)
    values, columns = pool.value(dense.element_type, [count]), pool.indices([count], dense.shape.dimensions[0])
    pool.add(ops.csr_dot(pool.summable(values), columns, pool.indices([rows + 1], count), dense) + False)


@step(0.3)
def ragged_dot(pool):
    t, (m, k, n), groups = pool.element_type(), pool.sizes(3, 2000), pool.random.randint(1, 5)
    lhs, rhs = (pool.summable(pool.value(t, sizes)) for sizes in ((m, k), (groups, k, n)))
    pool.add(
        ops.ragged_dot(lhs, rhs, pool.indices([groups], 2 * m // groups), "DEFAULT", _product_type(pool, t)) + False
    )
