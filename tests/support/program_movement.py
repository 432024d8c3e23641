"""Random steps that move elements, by fixed maps or by indices."""

import math

import numpy as np
from support.program_pool import step

from xlacore import ops


@step(4)
def broadcast(pool):
    x = pool.pick()
    sizes = [*x.shape.dimensions, *pool.sizes(pool.random.randint(1, 2), pool.limit // (x.shape.size + 1) + 1)]
    places = pool.shuffled(range(len(sizes)))
    pool.add(ops.broadcast_in_dim(x, [sizes[places.index(d)] for d in range(len(sizes))], places[: x.shape.rank]))


@step(5)
def reshape(pool):
    x = pool.pick()
    sizes = list(x.shape.dimensions)
    for _ in range(pool.random.randint(1, 3)):
        d = pool.random.randint(0, len(sizes))
        merged = math.prod(sizes[d : d + 2])
        factor = pool.random.choice([f for f in range(1, 18) if merged % f == 0])
        sizes[d : d + 2] = [merged] if pool.chance(0.4) else pool.shuffled([factor, merged // factor])
    pool.add(ops.reshape(x, sizes))


@step(5)
def transpose(pool):
    x = pool.pick(min_rank=2)
    pool.add(ops.transpose(x, pool.shuffled(range(x.shape.rank))))


@step(2)
def reverse(pool):
    x = pool.pick()
    pool.add(ops.rev(x, pool.subset(range(x.shape.rank), 0.7)))


@step(5)
def slice_(pool):
    x = pool.pick()
    lengths = [pool.part(size) for size in x.shape.dimensions]
    starts = [pool.random.randint(0, size - n) for size, n in zip(x.shape.dimensions, lengths, strict=True)]
    strides = [pool.random.choice((1, 1, 1, 2, 3)) for _ in starts]
    pool.add(ops.slice(x, starts, np.add(starts, lengths).astype(int), strides))


@step(3)
def pad(pool):
    x, choose = pool.pick(), pool.random.choice
    config = [(choose((0, 0, 1, 3, -1)), choose((0, 0, 1, 2, -1)), choose((0, 0, 0, 1, 2))) for _ in x.shape.dimensions]
    config = [(0, 1, 0) if size < 2 else row for size, row in zip(x.shape.dimensions, config, strict=True)]
    if x.shape.size <= pool.limit:
        pool.add(ops.pad(x, pool.value(x.element_type, ()), config))


@step(3)
def concatenate(pool):
    x = pool.pick(min_rank=1)
    d, parts = pool.random.randrange(x.shape.rank), [x]
    for _ in range(pool.random.choice((1, 1, 2, 3, 9))):
        sizes = [pool.part(size) if axis == d else size for axis, size in enumerate(x.shape.dimensions)]
        parts.append(pool.value(x.element_type, sizes))
    pool.add(ops.concat_in_dim(pool.shuffled(parts), d))


def _starts(pool, x):
    first = pool.indices((), 3)
    return pool.shuffled([first, *(pool.indices((), size, first.element_type) for size in x.shape.dimensions)])[1:]


@step(3)
def dynamic_slice(pool):
    x = pool.pick()
    pool.add(ops.dynamic_slice(x, _starts(pool, x), [pool.part(size) for size in x.shape.dimensions]))


def updated(pool, x):
    sizes = [pool.part(size) for size in x.shape.dimensions]
    update = ops.dynamic_slice(x, _starts(pool, x), sizes) if pool.chance(0.4) else pool.value(x.element_type, sizes)
    return ops.dynamic_update_slice(x, update + pool.like(update) if pool.chance(0.4) else update, _starts(pool, x))


@step(4)
def dynamic_update_slice(pool):
    pool.add(updated(pool, pool.pick()))


def _evenly_spaced(pool, sizes, highest):
    """Indices that follow from their positions. Most stay within `0..highest`, if they can."""
    strides = [pool.random.choice((0, 1, 1, 2, 3, -1, -2, math.prod(sizes[d + 1 :]))) for d in range(len(sizes))]
    reaches = [stride * (size - 1) for stride, size in zip(strides, sizes, strict=True)]
    start = pool.random.randint(0, max(highest - sum(map(abs, reaches)), 1)) - sum(min(k, 0) for k in reaches)
    indices = ops.broadcast(pool.builder.constant(np.int32(start)), sizes)
    for d, stride in enumerate(strides):
        indices += ops.iota(pool.builder, indices.shape, d) * stride
    return indices


def _windows_at_indices(pool, x):
    """Indices, the dimension numbers that gather and scatter share, the window's sizes and those of all windows."""
    sizes, choose = x.shape.dimensions, pool.random.choice
    roles = [choose(("window", "window", "collapsed", "collapsed", "batching")) if n else "window" for n in sizes]
    collapsed, batching = ([d for d, role in enumerate(roles) if role == name] for name in ("collapsed", "batching"))
    index_map = pool.shuffled(
        d for d, role in enumerate(roles) if pool.chance({"window": 0.3, "collapsed": 0.9}.get(role, 0))
    )
    window = [pool.part(size) if role == "window" else 1 for size, role in zip(sizes, roles, strict=True)]
    room = pool.limit // (math.prod(window) * math.prod(sizes[d] for d in batching) + 1) + 1
    batch = pool.shuffled(
        [(d, sizes[d]) for d in batching] + [(None, n) for n in pool.sizes(choose((0, 1, 1, 2)), min(room, 1100))]
    )
    vector = choose((len(batch), pool.random.randint(0, len(batch))))
    index_sizes = [size for _, size in batch]
    all_sizes = list(index_sizes)
    if len(index_map) != 1 or vector < len(batch) or pool.chance(0.7):
        index_sizes.insert(vector, len(index_map))
    partners = [place + (place >= vector) for d in batching for place, (source, _) in enumerate(batch) if source == d]
    kept = [size for size, role in zip(window, roles, strict=True) if role == "window"]
    rank = len(batch) + len(kept)
    offsets = sorted(pool.random.sample(range(rank), len(kept))) if pool.chance(0.4) else range(len(batch), rank)
    for place, size in zip(offsets, kept, strict=True):
        all_sizes.insert(place, size)
    highest = max((sizes[d] - window[d] for d in index_map), default=0)
    indices = _evenly_spaced(pool, index_sizes, highest) if pool.chance(0.25) else pool.indices(index_sizes, highest)
    return indices, (offsets, collapsed, index_map, vector, batching, partners), window, all_sizes


@step(3)
def gather(pool):
    x = pool.pick(min_rank=1)
    indices, numbers, window, _ = _windows_at_indices(pool, x)
    pool.add(ops.gather(x, indices, ops.GatherDimensionNumbers(*numbers), window))


def scattered(pool, inputs):
    indices, numbers, _, sizes = _windows_at_indices(pool, inputs[0])
    types = [x.element_type for x in inputs]
    combine = pool.random.choice(
        (ops.add, ops.add, ops.mul, ops.max, lambda _, new: new, lambda old, new: old + old * new)
    )
    computation = pool.scalar_function(
        lambda *xs: combine(*xs) if len(inputs) == 1 else [combine(*xs[::2]), combine(*xs[1::2])], *types, *types
    )
    updates = [pool.value(t, sizes) for t in types]
    return ops.scatter(inputs, indices, updates, computation, ops.ScatterDimensionNumbers(*numbers))


@step(3)
def scatter(pool):
    x = pool.pick(min_rank=1)
    pool.add(scattered(pool, [x, pool.value(pool.element_type(), x.shape.dimensions)] if pool.chance(0.15) else [x]))
