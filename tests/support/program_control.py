"""The steps of random programs that hold further random steps: loops, branches, calls and maps."""

import numpy as np
from support.program_elementwise import exact_op
from support.program_movement import scattered, updated
from support.program_pool import random_step, step

import xlacore as xc
from xlacore import ops
from xlacore.element_type import PRED, S32


def _body(pool, shapes, results):
    """A computation from a tuple of those shapes, with some random steps. `results` gets its pool and its inputs."""
    inner = pool.nested("body")
    state = inner.builder.parameter(0, xc.Shape.tuple(*shapes))
    inputs = [state[index] for index in range(len(shapes))]
    inner.add(*pool.shuffled(inputs))
    for _ in range(pool.random.randint(0, 4)):
        random_step(inner)
    return inner.builder.build(ops.tuple(*results(inner, inputs)))


def _successor(pool, x):
    """What a carried value becomes: itself, an update of it, or any value of its shape."""
    makers = [lambda: x, lambda: updated(pool, x), lambda: pool.like(x), lambda: x + pool.like(x)]
    makers += [lambda: x * pool.like(x) + x, lambda: ops.rev(x, range(x.shape.rank)) + x]
    return pool.random.choice(makers + [lambda: scattered(pool, [x])] * (x.shape.rank > 0))()


def _carried(pool):
    first = pool.pick()
    return [first, *(pool.like(first) if pool.chance(0.4) else pool.pick() for _ in range(pool.random.randint(0, 3)))]


@step(3)
def while_(pool):
    if pool.depth >= 2:
        return
    trips = pool.random.choice((0, 1, 2, 3, 3, 5))
    state = [pool.builder.constant(0), pool.given(np.array(trips, np.int32)), *_carried(pool)]
    shapes = [x.shape for x in state]
    body = _body(pool, shapes, lambda inner, xs: [xs[0] + 1, xs[1], *(_successor(inner, x) for x in xs[2:])])
    test = pool.builder.create_sub_builder("condition")
    carried = test.parameter(0, xc.Shape.tuple(*shapes))
    going = carried[0] < (carried[1] if pool.chance(0.5) else trips)
    if pool.chance(0.2):
        going &= ops.reduce_all(carried[2] == carried[2], False, pool.scalar_function(ops.or_, PRED, PRED))
    final = ops.while_(test.build(going), body, ops.tuple(*state))
    pool.add(*(final[index] for index in pool.shuffled(range(len(state))) if index >= 2 or pool.chance(0.2)))


@step(2)
def scan(pool):
    """A loop that reads one slice of an array in each step, and writes one."""
    xs = pool.pick(min_rank=1)
    length, *row = xs.shape.dimensions
    if pool.depth >= 2 or not 0 < length <= (8 if pool.depth else 70):
        return
    state = [pool.builder.constant(0), xs, pool.like(xs), pool.value(xs.element_type, row)]
    shapes, backward, shift = [x.shape for x in state], pool.chance(0.3), pool.random.choice((0, 0, 0, 1, -1))

    def results(inner, inputs):
        count, source, written, carry = inputs
        at = length - 1 - count if backward else count
        read = inner.random.choice((source, source, written))
        x = ops.dynamic_slice(read, [at + shift, *[0] * len(row)], [1, *row])[0]
        inner.add(carry, x)
        new = _successor(inner, carry) + x
        written = ops.dynamic_update_slice(written, inner.random.choice((new, carry))[None], [at, *[0] * len(row)])
        return [count + 1, source, written, new]

    test = pool.builder.create_sub_builder("condition")
    going = test.build(test.parameter(0, xc.Shape.tuple(*shapes))[0] < length)
    final = ops.while_(going, _body(pool, shapes, results), ops.tuple(*state))
    pool.add(final[2], final[3])


@step(2)
def conditional(pool):
    if pool.depth >= 2:
        return
    state, count = _carried(pool), pool.random.choice((1, 2, 2, 2, 3))
    operands = [ops.tuple(*state, *pool.subset([pool.pick()])) for _ in range(count)]
    branches = [
        _body(pool, operand.shape.elements, lambda inner, xs: [_successor(inner, x) for x in xs[: len(state)]])
        for operand in operands
    ]
    selector = pool.value(PRED, ()) if count == 2 and pool.chance(0.7) else pool.indices((), count - 1, S32)
    pool.add(ops.conditional(selector, branches, operands))


@step(1)
def call(pool):
    if pool.depth >= 2:
        return
    state = _carried(pool)
    callee = _body(pool, [x.shape for x in state], lambda inner, xs: [_successor(inner, x) for x in xs])
    once = ops.call(callee, ops.optimization_barrier(ops.tuple(*state)))
    pool.add(ops.call(callee, once) if pool.chance(0.5) else once)


@step(1)
def map_(pool):
    x = pool.pick()
    inputs, inner = [x, pool.value(pool.element_type(), x.shape.dimensions)], pool.nested("mapped")
    inner.add(*(inner.builder.parameter(n, xc.Shape.array(each.element_type, ())) for n, each in enumerate(inputs)))
    for _ in range(3):
        inner.add(exact_op(inner, inner.random.choice(inner.values)))
    if x.shape.size < 50 and pool.depth < 2 and pool.chance(0.3):
        inner.limit = 10
        pool.random.choice((while_, conditional))(inner)
    pool.add(ops.map(inputs, inner.builder.build(inner.fitted(inner.values[-1], ()))))
