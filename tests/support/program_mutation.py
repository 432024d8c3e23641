"""The random step that gives another step's op extreme attributes."""

import contextlib

from support.program_movement import gather, pad, scatter, slice_
from support.program_pool import step
from support.program_products import convolution, dot
from support.program_reductions import reduce_window, select_and_scatter, top_k

import xlacore as xc
from xlacore.hlo.ops import make

_HOSTILE = (-(2**40), -(2**32) - 1, -2, -1, 0, 0, 1, 2, 3, 5, 2**31, 2**32, 2**32 + 1, 2**40, 2**63 - 1)


@step(3)
def mutate(pool):
    """Changes integers among an op's attributes. Whatever the shape rule lets through has to be right."""
    types, pool.types = pool.types, [pool.element_type("iu")]  # Sums of integers are exact at any length.
    values, pool.values = pool.values, [x for x in pool.values if x.element_type.is_integer]
    pool.random.choice((slice_, pad, gather, scatter, reduce_window, select_and_scatter, convolution, dot, top_k))(pool)
    found, pool.types, pool.values = pool.values[-1:], types, values
    for old in (i for x in found for i in (x.instruction, *x.instruction.operands[:1])):
        names = [name for name, value in old.attributes.items() if isinstance(value, tuple) and value]
        for _ in range(12 * bool(names)):
            changed, number, place = dict(old.attributes), pool.random.choice(_HOSTILE), pool.random.randrange(60)
            for name in pool.random.sample(names, min(len(names), pool.random.randint(1, 3))):
                changed[name] = list(changed[name])
                changed[name][place % len(changed[name])] = pool.random.choice((number, number, number, -number))
            with contextlib.suppress(xc.InvalidArgumentError, xc.ResourceExhaustedError):
                new = make(old.opcode, *old.operands, **changed)
                sizes = [size for leaf in new.shape.leaves() for size in (leaf.size, *leaf.dimensions)]
                if max(sizes) <= 4 * pool.limit and max(changed.get("window_dimensions", [0])) < 100:
                    pool.add(pool.builder.add(new))
