"""Random programs whose values all have related shapes and many users, to strain fusion and memory planning.

They compute in integers, so every order of evaluation gives the same bits.
"""

import random

import numpy as np
from support.platforms import Output, Program, build, client_for

import xlacore as xc
from xlacore import ops

_SIZES = [
    (40, 40),
    (130, 130),
    (1009, 37),
    (9, 3001),
    (4099, 3),
    (67, 5, 33),
    (3, 67, 300),
    (24, 24, 24),
    (300, 12),
    (70_001,),
]


def _step(choose, values, counter):
    x, y = choose.choice(values[-4:]), choose.choice(values)
    sizes, rank, element_type = x.shape.dimensions, x.shape.rank, x.shape.element_type
    axis, kind = choose.choice([rank - 1, choose.randrange(rank)]), choose.randrange(12)
    size, before = sizes[axis], (slice(None),) * axis
    if kind < 3:
        return choose.choice([ops.add, ops.mul, ops.sub, ops.xor, ops.max])(x, y)
    if kind == 3:
        return (x * x + y) / 7
    if kind < 7:
        axes = choose.choice([[axis], [*range(axis, rank)], [*range(axis + 1)]])
        reducer = build(choose.choice([ops.add, ops.max]), f"{element_type}[]", f"{element_type}[]")
        kept = [d for d in range(rank) if d not in axes]
        return y + ops.broadcast_in_dim(ops.reduce(x, 0, reducer, axes) * 3, sizes, kept)
    if kind == 7:
        order = choose.sample(range(rank), rank)
        return y - choose.choice([ops.reshape(ops.transpose(x, order), sizes), ops.rev(x, [axis])])
    cut = choose.choice([1, size // 2, size - 1])
    head, tail = x[(*before, slice(cut))], y[(*before, slice(cut, None))]
    if kind == 8:
        return ops.concat_in_dim([tail, head + 1] if choose.random() < 0.5 else [tail, head], axis)
    if kind == 9:
        return y + ops.pad(head, 5, [(size - cut if d == axis else 0, 0, 0) for d in range(rank)])
    starts = [counter if d == axis else counter * 0 for d in range(rank)]
    window = ops.dynamic_slice(choose.choice([x, y]), starts, head.shape.dimensions)
    return ops.dynamic_update_slice(x, window + head if kind == 10 else window, [start + 1 for start in starts])


def _grow(choose, values, counter, steps, depth):
    """As many values as it was given, from among those that it adds and those that it was given."""
    values, count = list(values), len(values)
    for _ in range(steps):
        if depth and choose.random() < 0.12:
            values += _region(choose, choose.choices(values, k=choose.randint(1, 3)), counter, depth - 1)
        else:
            values.append(_step(choose, values, counter))
    return [choose.choice(values[-3:] if choose.random() < 0.7 else values) for _ in range(count)]


def _region(choose, values, counter, depth):
    state = ops.tuple(counter, *values)

    def body(whole):
        counter, *inner = (whole[k] for k in range(len(values) + 1))
        return counter + 1, *_grow(choose, inner, counter, choose.randint(0, 5), depth)

    if choose.random() < 0.5:
        stop = choose.randint(2, 5)
        result = ops.while_(build(lambda whole: whole[0] < stop, state.shape), build(body, state.shape), state)
    else:
        result = ops.conditional((counter & 1) == 1, state, build(body, state.shape), state, build(body, state.shape))
    return [result[k + 1] for k in range(len(values))]


def entangled_program(seed):
    choose, generator = random.Random(seed), np.random.default_rng(seed)
    sizes, dtype = choose.choice(_SIZES), choose.choice([np.int8, np.int32, np.int32, np.int64])
    arrays = [generator.integers(-99, 99, sizes, dtype) for _ in range(choose.randint(1, 3))]
    arguments = [np.int32(choose.randint(0, 3)), *arrays]
    builder = xc.ComputationBuilder(client_for("interpreter"), "entangled")
    counter, *values = (builder.parameter(number, xc.Shape.of(x)) for number, x in enumerate(arguments))
    results = _grow(choose, values, counter, choose.randint(3, 16), depth=2)
    donate = [number for number in range(len(arguments)) if choose.random() < 0.7]
    return Program(builder.build(ops.tuple(*results)), arguments, [Output(f"seed {seed}")] * len(results), donate)
