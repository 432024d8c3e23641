"""Random programs that are one long chain of one kind of step, where indices grow and passes go deep.

Every step has exactly one right answer, so platforms must agree bit for bit.
"""

import math
import random

import numpy as np
from support.arrays import types_of
from support.platforms import Output, Program, build, client_for, counted_loop

import xlacore as xc
from xlacore import ops

_SIZES = (6, 16, 52, 60, 64, 210, 360, 1001, 1024, 4096, 6000, 60_000)


def _factors(choose, size):
    """Up to four dimensions with that many elements, or as many of length 2 as there can be."""
    sizes, all_twos = [], choose.random() < 0.05
    for _ in range(12 if all_twos else choose.randint(0, 3)):
        divisors = [n for n in range(2, 3 if all_twos else 400) if size % n == 0 and n < size]
        if divisors:
            sizes.append(choose.choice(divisors))
            size //= sizes[-1]
    return choose.sample([*sizes, size], len(sizes) + 1)


def _along(x, axis, key):
    return x[(*[slice(None)] * axis, key)]


def _pad(x, axis, low, high, interior=0):
    return ops.pad(x, 1, [(low, high, interior) if d == axis else (0, 0, 0) for d in range(x.shape.rank)])


def _axis(choose, x):
    axis = choose.randrange(x.shape.rank)
    return axis, x.shape.dimensions[axis]


def _starts(x, axis, start):
    return [start if d == axis else start * 0 for d in range(x.shape.rank)]


# Each link takes the chooser, the array and a small run-time integer, and gives an array of as many elements.


def _riffle(choose, x, _):
    x = x.reshape(_factors(choose, x.shape.size))
    return x.transpose(choose.sample(range(x.shape.rank), x.shape.rank))


def _reverse(choose, x, _):
    return ops.rev(x, [_axis(choose, x)[0]])


def _shift(choose, x, _):
    axis, size = _axis(choose, x)
    by = choose.choice([-1, 1, 1, size // 7])
    return _pad(x, axis, by, -by)


def _spread(choose, x, _):
    """Far out of range wherever the pad's guard fails, and further with each link."""
    axis, size = _axis(choose, x)
    stride, gap = choose.choice([(2, 0), (3, 0), (2, 1), (3, 2), (2, 3), (1000, 0)])
    stride = min(stride, 2 + 200_000 // x.shape.size)
    low = choose.choice([0, 1, size // 2]) * stride
    padded = _pad(x, axis, low, size * stride - low - (size - 1) * (gap + 1) - 1, gap)
    return _along(padded, axis, slice(None, None, stride))


def _window(choose, x, k):
    axis, _ = _axis(choose, x)
    return ops.dynamic_slice(_pad(x, axis, 2, 3), _starts(x, axis, k), x.shape.dimensions)


def _permute(choose, x, _):
    """A gather, whose indices are now and then the chain itself."""
    flat = x.reshape([x.shape.size])
    order = x.builder.constant(np.random.default_rng(choose.getrandbits(32)).permutation(flat.shape.size))
    table, indices = (order.astype(x.element_type), flat.astype("s32")) if choose.random() < 0.5 else (flat, order)
    return ops.gather(table, indices, ops.GatherDimensionNumbers([], [0], [0], 1), [1]).reshape(x.shape.dimensions)


def _count(choose, x, _):
    return x + ops.iota(x.builder, x.shape, _axis(choose, x)[0])


def _update(choose, x, k):
    axis, size = _axis(choose, x)
    part = _along(x, axis, slice(choose.choice([1, max(size // 2, 1), max(size - 1, 1)])))
    start = (
        k + choose.randrange(size) if choose.random() < 0.5 else x.builder.constant(np.int32(choose.randrange(size)))
    )
    return ops.dynamic_update_slice(x, part + 1, _starts(x, axis, start))


def _scatter(choose, x, k):
    flat, count = x.reshape([x.shape.size]), choose.choice([1, 1, 5])
    indices = x.builder.constant(np.int32([[choose.randrange(x.shape.size)] for _ in range(count)])) + k
    add = build(ops.add, f"{x.element_type}[]", f"{x.element_type}[]")
    numbers = ops.ScatterDimensionNumbers([], [0], [0], 1)
    return ops.scatter([flat], indices, [flat[:count]], add, numbers).reshape(x.shape.dimensions)


def _roll(choose, x, _):
    axis, size = _axis(choose, x)
    cut = choose.choice([1, size // 2, size - 1])
    return ops.concat_in_dim([_along(x, axis, slice(cut, None)), _along(x, axis, slice(cut))], axis)


def _deal(choose, x, _):
    axis, _ = _axis(choose, x)
    hands = choose.choice([2, 2, 3, 5])
    return ops.concat_in_dim([_along(x, axis, slice(hand, None, hands)) for hand in range(hands)], axis)


def _append(choose, x, _):
    axis, size = _axis(choose, x)
    for _ in range(count := choose.choice([1, 1, 8])):
        x = ops.concat_in_dim([x, _along(x, axis, slice(-1, None)) + 1], axis)
    start = choose.choice([0, 1, count])
    return _along(x, axis, slice(start, start + size))


def _convert(choose, x, _):
    return x.astype(choose.choice(types_of("iuf")))


def _reinterpret(choose, x, _):
    """Between integers of any two widths, and back."""
    if not x.element_type.is_integer:
        return x.astype("s32")
    other = ops.bitcast_convert_type(x, choose.choice([t for t in types_of("iu") if t.bits <= x.element_type.bits]))
    return ops.bitcast_convert_type(other + 1, x.element_type)


def _barrier(choose, x, k):
    return ops.optimization_barrier(ops.tuple(x, k))[0]


def _links(*links):
    def chain(choose, x, k, length):
        kinds = choose.sample(links, choose.randint(1, 3))
        for _ in range(length):
            x = choose.choice(kinds if choose.random() < 0.95 else links)(choose, x, k)
        return x

    return chain


def _nested(choose, x, k, depth):
    """Calls, branches and loops, each inside the last. Few of the loops take two steps, which double the work."""
    shape = xc.Shape.tuple(x.shape, k.shape)

    def moved(state):
        link = choose.choice([_riffle, _shift, _update, _roll, _count, _barrier])
        return link(choose, state[0], state[1]).reshape(x.shape.dimensions)

    def around(inner, state):
        state, kind = ops.tuple(moved(state), state[1]), choose.randrange(4)
        if kind == 0:
            return ops.call(inner, state)
        if kind == 1:
            return ops.conditional(state[1] < 9, state, inner, state, build(moved, shape))
        if kind == 2:
            return ops.conditional(state[1] / 9 + 1, [build(moved, shape), inner, build(moved, shape)], [state] * 3)
        if choose.random() < 4 / depth:
            return counted_loop(2, lambda _, y, j: [ops.call(inner, ops.tuple(y, j)), j], state[0], state[1])[0]
        once = build(lambda s: [ops.call(inner, ops.tuple(s[0], s[1] - 9)), s[1] - 9], shape)
        return ops.while_(build(lambda s: s[1] > 8, shape), once, ops.tuple(state[0], state[1] + 9))[0]

    inner = build(moved, shape)
    for _ in range(depth):
        inner = build(lambda state, inner=inner: around(inner, state), shape)
    return ops.call(inner, ops.tuple(x, k))


FAMILIES = {
    "movement": _links(_riffle, _riffle, _reverse, _shift, _spread, _window, _permute, _count),
    "updates": _links(_update, _update, _scatter, _riffle, _barrier),
    "concatenations": _links(_roll, _deal, _append, _riffle, _count),
    "conversions": _links(_convert, _convert, _reinterpret, _riffle),
    "nesting": _nested,
}


def chain_program(family, seed, longest=200):
    choose = random.Random(f"{family} {seed}")
    length, size = int(math.exp(choose.uniform(math.log(4), math.log(longest)))), choose.choice(_SIZES)
    dtype = choose.choice([np.int32, np.int32, np.int8, np.int64, np.float32])
    x = np.random.default_rng(seed).permutation(size).astype(dtype).reshape(_factors(choose, size))
    arguments = [x, np.int32(choose.randint(0, 3))]
    builder = xc.ComputationBuilder(client_for("interpreter"), family)
    x, k = (builder.parameter(number, xc.Shape.of(argument)) for number, argument in enumerate(arguments))
    start = ops.iota(builder, x.shape, 0) if choose.random() < 0.1 else x
    result = ops.tuple(FAMILIES[family](choose, start, k, length))
    return Program(builder.build(result), arguments, [Output(f"{family} {seed}")], [0] * (choose.random() < 0.5))
