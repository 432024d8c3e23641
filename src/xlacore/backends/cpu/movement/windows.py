"""Reduce-window and select-and-scatter, one window to a lane. `passes.algorithms` has taken the long ones apart."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from xlacore.backends.cpu.kernel import Kernel, piece_start
from xlacore.backends.cpu.movement.strips import VectorTiling, nested, parallel_nest, store_results, vector_lanes, work
from xlacore.backends.cpu.schedule import Section
from xlacore.codegen.addressing import Array, bound, evaluate
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function
from xlacore.codegen.values import Value, concatenate
from xlacore.codegen.windows import Selection, under
from xlacore.element_type import S32
from xlacore.hlo.associativity import is_associative
from xlacore.hlo.index import Index, Point, lane_index, unflatten
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.windows import Window
from xlacore.integer_math import ceil_div
from xlacore.passes.algorithms.windows import window_base

# The most instructions that the unrolled taps of a window should come to.
_UNROLLED_WORK = 48
_DOUBLED_VECTORS = 4

State = Sequence[Value]


def _fold_taps(kernel: Kernel, window: Window, state: State, step: Callable[[State, Point], State]) -> State:
    """Passes the state through each tap in index order. The last dimensions unroll, as far as that stays small."""
    function, sizes, most = kernel.function, window.sizes, _UNROLLED_WORK // work(kernel)
    if not kernel.target.has_avx512 and state[0].type.itemsize < 4 and any(window.low + window.high):
        most //= 8  # A masked load of such elements becomes a branch for each lane.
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


def emit_reduce_window(kernel: Kernel) -> None:
    hero, lanes = kernel.hero, vector_lanes(kernel)
    count, window = len(hero.operands) // 2, Window.of(hero.attributes)
    initials, sizes = hero.operands[count:], next(hero.shape.leaves()).dimensions
    bases = [window_base(window, x, initial) for x, initial in zip(hero.operands, initials, strict=False)]
    if sizes and (2 * sizes[-1] <= lanes or window.strides[-1] > 2 or window.base_dilations[-1] > 1):
        lanes = min(lanes, 16)  # Lanes that are not neighbours in memory may each cost instructions of their own.
    doubles = _suits_doubling(window, sizes, lanes) and (
        kernel.function.module.fast_math or is_associative(hero["to_apply"])
    )
    tiling = VectorTiling(sizes, lanes * _DOUBLED_VECTORS if doubles else lanes)
    with parallel_nest(kernel, tiling.counts, math.prod(tiling.counts + window.sizes) * work(kernel)) as tile:
        function = kernel.function
        for start in _inside_or_not(kernel, window, tiling, tiling.start(function, tile)):
            elements, point = kernel.elements(), tiling.point(tile, start)
            totals: State = [elements.at(initial, ()).spread(tiling.lanes) for initial in initials]
            if doubles:
                first = (*point[:-1], start)
                runs = [_run(elements, base, first, tiling.lanes + window.sizes[-1] - 1, lanes) for base in bases]
                totals = _by_doubling(hero["to_apply"], totals, runs, window.sizes[-1])
            else:
                step = functools.partial(_add_tap, hero["to_apply"], elements, bases, window, point)
                totals = _fold_taps(kernel, window, totals, step)
            store_results(kernel, elements, point, totals)


def _add_tap(
    reducer: HloComputation,
    elements: Elements,
    bases: Sequence[Instruction],
    window: Window,
    point: Point,
    totals: State,
    tap: Point,
) -> State:
    return apply_computation(reducer, [*totals, *(elements.at(base, under(window, point, tap)) for base in bases)])


def _inside_or_not(kernel: Kernel, window: Window, tiling: VectorTiling, start: Index) -> Iterator[Index]:
    """Yields a vector's start. Where it pays, it does so in two branches: one knows that no lane meets padding."""
    if not window.sizes:
        yield start
        return
    size, stride, low, high, base_dilation, dilation = (field[tiling.dimension] for field in window)
    extent = kernel.hero.operands[0].shape.dimensions[tiling.dimension]
    first = max(ceil_div(low, stride), 0)
    last = min((extent + low - 1 - (size - 1) * dilation) // stride - tiling.step + 1, start.high)
    # AVX-512 masks a contiguous load for nearly nothing.
    least = tiling.step * (8 if kernel.target.has_avx512 and stride == 1 else 1)
    if max(low, high) <= 0 or base_dilation > 1 or last - first < least:
        yield start
        return
    value = evaluate(kernel.function, start)
    for is_inside in kernel.function.cases((value >= first) & (value <= last), 2):
        yield bound(value, first, last) if is_inside else start


def _suits_doubling(window: Window, sizes: Sequence[int], lanes: int) -> bool:
    """Whether it is a long window that moves one step at a time along the last dimension alone."""
    return (
        MAX_ORDERED_TERMS < math.prod(window.sizes) == window.sizes[-1] <= 2 * _DOUBLED_VECTORS * lanes
        and max(*window.strides, *window.dilations) == 1
        and sizes[-1] >= _DOUBLED_VECTORS * lanes
    )


def _run(elements: Elements, base: Instruction, first: Point, length: int, lanes: int) -> Value:
    """One long vector of the elements from a point on, along the last dimension."""
    starts = [min(start, length - lanes) for start in range(0, length, lanes)]
    parts = [elements.at(base, (*first[:-1], first[-1] + start + lane_index(lanes))).spread(lanes) for start in starts]
    repeated = -length % lanes
    return concatenate([*parts[:-1], parts[-1].shuffle([min(repeated + lane, lanes - 1) for lane in range(lanes)])])


def _by_doubling(reducer: HloComputation, totals: State, runs: State, size: int) -> State:
    """Joins runs of 1, 2, 4, ... neighbours, and takes one run for each bit of the window's size."""

    def shifted(distance: int, lanes: int) -> list[Value]:
        return [run.shuffle([min(distance + lane, run.lanes - 1) for lane in range(lanes)]) for run in runs]

    for level in range(size.bit_length()):
        if level:
            runs = apply_computation(reducer, [*runs, *shifted(1 << level - 1, runs[0].lanes)])
        if size >> level & 1:
            totals = apply_computation(reducer, [*totals, *shifted(size % (1 << level), totals[0].lanes)])
    return totals


def emit_select_and_scatter(kernel: Kernel) -> None:
    """Windows choose their element a vector at a time, and then add to it one by one, which keeps their order."""
    hero = kernel.hero
    (_, source, initial), window, sizes = hero.operands, Window.of(hero.attributes), hero.shape.dimensions
    tiling = VectorTiling(source.shape.dimensions, min(vector_lanes(kernel), kernel.target.lanes(S32)))
    # Leading dimensions that the window neither spans nor moves in separate the array into independent planes.
    geometry = list(zip(window.sizes, window.strides, window.low, window.high, strict=True))
    leading = next((d for d in range(tiling.dimension) if geometry[d] != (1, 1, 0, 0)), tiling.dimension)
    cycles = math.prod(tiling.counts + window.sizes) * work(kernel) + 2 * source.shape.size
    with kernel.tasks(Section(math.prod(sizes[:leading]), cycles)) as plane:
        function, elements, result = kernel.function, kernel.elements(), kernel.result()
        _fill(function, result, plane, math.prod(sizes[leading:]), elements.at(initial, ()))
        with nested(function, tiling.counts[leading:]) as inner:
            tile = (*unflatten(plane, sizes[:leading]), *inner)
            start = tiling.start(function, tile)
            point = tiling.point(tile, start)
            selection = Selection(hero, kernel.elements(), point, tiling.lanes)
            _, chosen = _fold_taps(kernel, window, selection.start(), selection.step)
            positions = function.stack(chosen.type, tiling.lanes)
            terms = function.stack(source.shape.element_type, tiling.lanes)
            positions.store(chosen)
            terms.store(elements.at(source, point).spread(tiling.lanes))
            repeated = evaluate(function, (tile[-1] * tiling.step - start) * tiling.block)
            with function.loop(repeated, tiling.lanes, at_least_once=True) as lane:
                position = (positions + lane).load()
                with function.when(position >= 0):
                    target = result.pointer + position
                    target.store(apply_computation(hero["scatter"], [target.load(), (terms + lane).load()])[0])


def _fill(function: Function, array: Array, plane: Index, size: int, value: Value) -> None:
    lanes = min(function.target.lanes(value.type), size)
    with nested(function, [ceil_div(size, lanes)]) as (strip,):
        position = plane * size + piece_start(function, strip, lanes, size) + lane_index(lanes)
        Array(array.pointer, [array.size]).store((position,), value)
