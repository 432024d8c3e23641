"""Random steps that take a reducer or a comparator: reductions, windows and sorts."""

import math

import numpy as np
from support.program_pool import step

from xlacore import ops
from xlacore.element_type import S32, S64


def reduction(pool, x, terms):
    """An operand, an initial value and a reducer whose result the numerical rules fix."""
    t = x.element_type
    choices = [ops.add] * 3 + [ops.max, ops.min] * (not t.is_complex) + [ops.mul] * (t.kind in "biu" or terms <= 16)
    combine = pool.random.choice(choices + [ops.and_, ops.or_, ops.xor] * (t.kind in "biu"))
    initial = pool.value(t, ()) if pool.chance(0.3) else pool.builder.constant(np.array(combine is ops.mul, t.dtype))
    if combine is ops.add and terms > 16:
        x, initial = pool.summable(x), pool.summable(initial)
    swapped = pool.chance(0.2)
    return x, initial, pool.scalar_function(lambda a, b: combine(b, a) if swapped else combine(a, b), t, t)


def _reduced(pool, x):
    dimensions = pool.subset(range(x.shape.rank)) if pool.chance(0.6) else [x.shape.rank - 1]
    return ops.reduce(*reduction(pool, x, math.prod(x.shape.dimensions[d] for d in dimensions)), dimensions), dimensions


@step(6)
def reduce(pool):
    pool.add(_reduced(pool, pool.pick(min_rank=1))[0])


@step(4)
def normalise(pool):
    x = pool.pick(min_rank=1)
    total, dimensions = _reduced(pool, x)
    spread = ops.broadcast_in_dim(total, x.shape.dimensions, [d for d in range(x.shape.rank) if d not in dimensions])
    pool.add(*pool.subset([total]), pool.random.choice((ops.add, ops.mul, ops.max))(x, spread))


@step(2)
def reduce_several(pool):
    """One variadic reduction of plain reducers, over dimensions or over a window."""
    x = pool.pick(min_rank=1)
    dimensions, window = (
        pool.subset(range(x.shape.rank), 0.6),
        random_window(pool, x.shape.rank) if pool.chance(0.3) else None,
    )
    terms = math.prod(window[0] if window else (x.shape.dimensions[d] for d in dimensions))
    others = pool.value(pool.element_type(), x.shape.dimensions)
    inputs, initials, reducers = zip(*(reduction(pool, each, terms) for each in (x, others)), strict=True)
    if terms > 16 and any(each.element_type.is_narrow_float for each in inputs):
        return  # Whether such sums accumulate in f32 is open.
    both = pool.scalar_function(
        lambda *xs: [ops.call(reducer, *xs[n::2]) for n, reducer in enumerate(reducers)],
        *[each.element_type for each in inputs] * 2,
    )
    if window:
        pool.add(ops.reduce_window_with_general_padding(inputs, initials, both, *window))
    else:
        pool.add(ops.reduce(inputs, initials, both, dimensions))


@step(2)
def argmax(pool):
    x, better = pool.pick("iuf", min_rank=1), pool.random.choice((ops.gt, ops.lt))

    def reducer(best, at, value, position):
        keep = better(best, value) | (best != best)
        first = (best == value) | ((best != best) & (value != value))
        return [ops.select(keep, best, value), ops.select(ops.select(first, at < position, keep), at, position)]

    d, t, counter = pool.random.randrange(x.shape.rank), x.element_type, pool.random.choice((S32, S64))
    computation = pool.scalar_function(reducer, t, counter, t, counter)
    result = ops.reduce([x, ops.iota(pool.builder, x.shape.with_type(counter), d)], [0, -1], computation, [d])
    pool.add(result[1], result[0] + 0)  # Either zero may win a tie.


def random_window(pool, rank, dilate=True):
    """Sizes, strides, base dilations, window dilations and padding."""
    choose, moving = pool.random.choice, pool.shuffled(range(rank))[:2]
    options = ((1, 2, 2, 3, 3, 5), (1, 1, 2, 3), (1,) * 5 + (1 + dilate,), (1,) * 5 + (1 + dilate,))
    fields = [[choose(option) if d in moving else 1 for d in range(rank)] for option in options]
    return *fields, [(choose((0, 1, 2, -1)), choose((0, 0, 1, 2))) if d in moving else (0, 0) for d in range(rank)]


@step(2)
def reduce_window(pool):
    x = pool.pick(min_rank=1)
    window = random_window(pool, x.shape.rank)
    pool.add(ops.reduce_window_with_general_padding(*reduction(pool, x, math.prod(window[0])), *window))


@step(2)
def cumulative(pool):
    x = pool.pick(min_rank=1)
    d = pool.random.randrange(x.shape.rank)
    length, sizes, padding = max(x.shape.dimensions[d], 1), [1] * x.shape.rank, [(0, 0)] * x.shape.rank
    sizes[d], padding[d] = length, pool.random.choice(((length - 1, 0), (0, length - 1)))
    pool.add(ops.reduce_window(*reduction(pool, x, length), sizes, None, padding))


@step(1)
def select_and_scatter(pool):
    x = pool.pick("iufc", min_rank=1)
    x = pool.summable(x) if x.element_type.is_complex else x
    t, (sizes, strides, _, _, padding) = x.element_type, random_window(pool, x.shape.rank)
    add, select = pool.scalar_function(ops.add, t, t), pool.scalar_function(pool.random.choice((ops.ge, ops.lt)), t, t)
    source = pool.like(ops.reduce_window(x, 0, add, sizes, strides, padding))
    pool.add(ops.select_and_scatter(x, select, sizes, strides, padding, pool.summable(source), 0, add))


@step(2)
def sort(pool):
    x, style = pool.pick(min_rank=1), pool.random.choice(("total", "plain", "two keys", "custom"))
    inputs = [pool.canonical(x) if style == "total" and x.element_type.is_float else pool.summable(x)]
    inputs += [pool.value(pool.element_type(), x.shape.dimensions) for _ in range(pool.random.choice((0, 0, 1, 2)))]
    if style == "two keys":
        inputs.insert(1, pool.value(S32, x.shape.dimensions))
    direction = pool.random.choice(("LT", "GT"))

    def comparator(a, b, *others):
        if style == "custom":
            a, b = a * a + a, b * b + b
        before = ops.compare(a, b, direction, total_order=style == "total" and x.element_type.is_float)
        return before | ((a == b) & (others[0] < others[1])) if style == "two keys" else before

    computation = pool.scalar_function(comparator, *(each.element_type for each in inputs for _ in range(2)))
    stable = len(inputs) > 1 or style != "total" or pool.chance(0.5)
    if x.shape.size <= 20_000:  # The interpreter's sort is slow.
        pool.add(ops.sort(inputs, computation, pool.random.randrange(x.shape.rank), stable))


@step(1)
def top_k(pool):
    x = pool.pick("biuf", min_rank=1)
    pool.add(ops.top_k(pool.canonical(x), pool.part(min(x.shape.dimensions[-1], 40)), pool.chance(0.8)))
