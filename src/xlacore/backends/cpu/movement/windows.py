"""Reduce-window and select-and-scatter, one window to a lane. `passes.algorithms` has taken the long ones apart."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.movement.strips import (
    Tiling,
    nested,
    overlapping,
    parallel_nest,
    store_results,
    vector_lanes,
    work,
)
from xlacore.codegen.addressing import Array, evaluate, mask_of
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.function import Function
from xlacore.codegen.memory import Variable
from xlacore.codegen.values import Value, select
from xlacore.element_type import S32, S64
from xlacore.hlo.index import Guard, Index, Point, flatten, lane_index, never_holds, unflatten, within
from xlacore.hlo.ops.windows import Window
from xlacore.passes.algorithms.windows import window_base

# The most instructions that the unrolled taps of a window should come to.
_UNROLLED_WORK = 48

State = Sequence[Value]


def _fold_taps(kernel: Kernel, window: Window, state: State, step: Callable[[State, Point], State]) -> State:
    """Passes the state through each tap in index order. The last dimensions unroll, as far as that stays small."""
    function, sizes, most = kernel.function, window.sizes, _UNROLLED_WORK // work(kernel)
    looped = next(d for d in range(len(sizes) + 1) if math.prod(sizes[d:]) <= max(most, 1))

    def unrolled(state: State, outer: Point) -> State:
        for inner in itertools.product(*map(range, sizes[looped:])):
            state = step(state, (*outer, *map(Index.of, inner)))
        return state

    if math.prod(sizes[:looped]) == 1:
        return unrolled(state, (Index.of(0),) * looped)
    variables = [Variable(value) for value in state]
    with nested(function, sizes[:looped]) as outer:
        for variable, value in zip(variables, unrolled([v.get() for v in variables], outer), strict=True):
            variable.set(value)
    return [variable.get() for variable in variables]


def _under(window: Window, point: Point, tap: Point) -> Point:
    """Where a tap of the window at a point falls, in the padded operand."""
    steps = zip(point, window.strides, tap, window.dilations, strict=True)
    return tuple([place * stride + offset * dilation for place, stride, offset, dilation in steps])


def emit_reduce_window(kernel: Kernel) -> None:
    hero = kernel.hero
    count, window = len(hero.operands) // 2, Window.of(hero.attributes)
    inputs, initials = hero.operands[:count], hero.operands[count:]
    bases = [window_base(window, x, initial) for x, initial in zip(inputs, initials, strict=True)]
    tiling = Tiling(next(hero.shape.leaves()).dimensions, vector_lanes(kernel))
    with parallel_nest(kernel, tiling.counts, math.prod(tiling.counts + window.sizes) * work(kernel)) as tile:
        elements, point = kernel.elements(), tiling.point(kernel.function, tile)

        def combine(totals: State, tap: Point) -> State:
            terms = [elements.at(base, _under(window, point, tap)) for base in bases]
            return apply_computation(hero["to_apply"], [*totals, *terms])

        totals = [elements.at(initial, ()).spread(tiling.lanes) for initial in initials]
        store_results(kernel, elements, point, _fold_taps(kernel, window, totals, combine))


def emit_select_and_scatter(kernel: Kernel) -> None:
    """Windows choose their element a vector at a time, and then add to it one by one, which keeps their order."""
    hero = kernel.hero
    (_, source, initial), window, sizes = hero.operands, Window.of(hero.attributes), hero.shape.dimensions
    tiling = Tiling(source.shape.dimensions, min(vector_lanes(kernel), kernel.target.lanes(S32)))
    # Leading dimensions that the window neither spans nor moves in separate the array into independent planes.
    geometry = list(zip(window.sizes, window.strides, window.low, window.high, strict=True))
    leading = next((d for d in range(tiling.dimension) if geometry[d] != (1, 1, 0, 0)), tiling.dimension)
    cycles = math.prod(tiling.counts + window.sizes) * work(kernel) + 2 * source.shape.size
    with kernel.parallel(math.prod(sizes[:leading]), cycles) as plane:
        function, elements, result = kernel.function, kernel.elements(), kernel.result()
        _fill(function, result, plane, math.prod(sizes[leading:]), elements.at(initial, ()))
        with nested(function, tiling.counts[leading:]) as inner:
            tile = (*unflatten(plane, sizes[:leading]), *inner)
            point = tiling.point(function, tile)
            chosen = _choose(kernel, window, point, tiling.lanes)
            positions = function.stack(chosen.type, tiling.lanes)
            terms = function.stack(source.shape.element_type, tiling.lanes)
            positions.store(chosen)
            terms.store(elements.at(source, point).spread(tiling.lanes))
            repeated = evaluate(function, (tile[-1] * tiling.step - tiling.start(function, tile)) * tiling.block)
            with function.loop(repeated, tiling.lanes, at_least_once=True) as lane:
                position = (positions + lane).load()
                with function.when(position >= 0):
                    target = result.pointer + position
                    target.store(apply_computation(hero["scatter"], [target.load(), (terms + lane).load()])[0])


def _fill(function: Function, array: Array, plane: Index, size: int, value: Value) -> None:
    lanes = min(function.target.lanes(value.type), size)
    with nested(function, [-(-size // lanes)]) as (strip,):
        position = plane * size + overlapping(function, strip, lanes, size) + lane_index(lanes)
        Array(array.pointer, [array.size]).store((position,), value)


def _choose(kernel: Kernel, window: Window, point: Point, lanes: int) -> Value:
    """The flat position of the element that each lane's window selects, or -1 if it lies wholly in the padding."""
    function, hero, elements = kernel.function, kernel.hero, kernel.elements()
    x, sizes = hero.operands[0], hero.shape.dimensions
    position_type = S32 if hero.shape.size < 2**31 else S64

    def compare(state: State, tap: Point) -> State:
        (best, chosen), guard = state, Guard()
        place = tuple([index - low for index, low in zip(_under(window, point, tap), window.low, strict=True)])
        for index, size in zip(place, sizes, strict=True):
            guard += within(index, 0, size - 1)
        if never_holds(guard):
            return state
        value = elements.at(x, place, guard).spread(lanes)
        replace = (chosen < 0) | ~apply_computation(hero["select"], [best, value])[0]
        if (inside := mask_of(function, guard)) is not None:
            replace &= inside
        position = evaluate(function, flatten(place, sizes), position_type)
        return [select(replace, value, best), select(replace, position, chosen)]

    nothing = [function.constant(0, x.shape.element_type, lanes), function.constant(-1, position_type, lanes)]
    return _fold_taps(kernel, window, nothing, compare)[1]
