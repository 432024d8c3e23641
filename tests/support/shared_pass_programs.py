"""Random stencils, and reductions over both rows and columns, whose kernels merge where arrays count as large.

Their arithmetic is on integers or is elementwise, so platforms must agree bit for bit.
"""

import functools
import operator
import random

import numpy as np
from support.platforms import Output, Program, build, counted_loop, reducer

import xlacore as xc
from xlacore import ops


def _program(choose, function, arguments):
    computation = build(function, *map(xc.Shape.of, arguments))
    outputs = [Output(f"result {n}") for n in range(len(computation.hlo.root.shape.elements))]
    donate = [n for n in range(len(arguments)) if choose.random() < 0.3]
    return Program(computation, arguments, outputs, donate, counts_as_large=True)


def _window(x, starts, sizes):
    return x[tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))]


def _stencil(choose, x):
    """A weighted sum of neighbours, which shrinks the array, or pads it first, or wraps around."""
    reach = [choose.choice((0, 1, 2, 2, 4)) if size > 8 else 0 for size in x.shape.dimensions]
    border = choose.choice(("shrink", "pad", "pad", "wrap", "keep"))
    original = x
    if border == "pad":
        lows = [choose.randint(0, n) for n in reach]
        x = ops.pad(x, 3, [(low, n - low, 0) for low, n in zip(lows, reach, strict=True)])
    elif border == "wrap" and any(reach):
        d = choose.choice([d for d, n in enumerate(reach) if n])
        x = ops.concatenate([x, x[(*[slice(None)] * d, slice(reach[d]))]], d)
    sizes = [size - n for size, n in zip(x.shape.dimensions, reach, strict=True)]
    taps = [_window(x, [choose.randint(0, n) for n in reach], sizes) * k for k in range(2, choose.randint(4, 12))]
    result = functools.reduce(operator.sub, taps)
    if border == "keep":
        return ops.dynamic_update_slice(original, result, [np.int32(n // 2) for n in reach])
    return result


def stencil_program(seed):
    choose = random.Random(f"stencils {seed}")
    sizes = choose.choice(((3001,), (4096,), (61, 150), (40, 300), (200, 33), (90, 40, 3), (20, 21, 22)))
    dtype = choose.choice((np.int32, np.int32, np.int8, np.float64))
    arguments = [np.random.default_rng([seed, n]).integers(-9, 9, sizes).astype(dtype) for n in range(2)]

    def chain(*values):
        values = list(values)
        for _ in range(choose.randint(2, 7)):
            x, other = _stencil(choose, choose.choice(values[-2:])), choose.choice(values)
            if choose.random() < 0.4:
                common = list(map(min, x.shape.dimensions, other.shape.dimensions))
                starts = [choose.randint(0, n - m) for n, m in zip(other.shape.dimensions, common, strict=True)]
                x = _window(x, [0] * len(common), common) + _window(other, starts, common)
            elif choose.random() < 0.1:
                x = ops.rev(x, [choose.randrange(x.shape.rank)])
            values.append(x)
        return [values[-1], *(x for x in values[2:-1] if choose.random() < 0.2)]

    return _program(choose, chain, arguments)


def rows_and_columns_program(seed):
    choose = random.Random(f"rows and columns {seed}")
    sizes = choose.choice((1024, 1100, 1031, 2049)), *choose.choice(((8,), (20,), (70,), (3, 7)))
    if choose.random() < 0.3:
        sizes = choose.choice(((70_001,), (65_536,), (5000, 15), (1030, 70), (300, 16, 16)))
    arguments = [np.random.default_rng([seed, n]).integers(-9, 9, sizes).astype(np.int32) for n in range(2)]

    every = list(range(len(sizes)))
    reduced = [[0], [0], every, *[every[1:]] * 2] if len(sizes) > 1 else [every]

    def over(x, dimensions):
        combine, initial = choose.choice(((ops.add, 5), (ops.add, 0), (ops.max, -3)))
        total = ops.reduce(x, initial, reducer(combine, "s32"), dimensions)
        return total, ops.broadcast_in_dim(total, sizes, [d for d in range(len(sizes)) if d not in dimensions])

    def steps(*matrices):
        matrices, results = list(matrices), []
        for _ in range(choose.randint(2, 6)):
            total, spread = over(choose.choice(matrices[-3:]), choose.choice(reduced))
            results.append(total)
            if choose.random() < 0.7:
                x = choose.choice(matrices)
                matrices.append(choose.choice((x * spread, x / (spread | 1), ops.rev(x, [0]) + spread)))
        return [*results, *(x for x in matrices[2:] if choose.random() < 0.3)]

    def looped(a, b):
        def step(_, a, b):
            first, *rest = steps(a, b)
            corner = [np.int32(1)] * len(sizes)
            a = ops.dynamic_update_slice(a, _window(b, [2] + [0] * (len(sizes) - 1), [1] * len(sizes)), corner)
            everything = sum(ops.reduce(x, 0, reducer(ops.add, "s32"), range(x.shape.rank)) for x in (first, *rest))
            return [a, b + everything]

        return counted_loop(2, step, a, b)

    return _program(choose, looped if choose.random() < 0.3 else steps, arguments)


FAMILIES = {"stencils": stencil_program, "rows-and-columns": rows_and_columns_program}
