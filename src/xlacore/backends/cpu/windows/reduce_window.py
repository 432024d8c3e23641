"""Emits a reduce-window, tap by tap or by doubling."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from xlacore.backends.cpu.heroes import store_results
from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.strips import parallel_nest
from xlacore.backends.cpu.windows.scheduler import Doubling, ReduceWindowSchedule
from xlacore.backends.cpu.windows.taps import State, fold_taps
from xlacore.codegen.addressing import bound, evaluate
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.function import Function
from xlacore.codegen.values import Value, concatenate
from xlacore.codegen.windows import under
from xlacore.hlo.index import Index, Point, lane_index
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.windows import Window
from xlacore.passes.algorithms.windows import window_base


def emit_reduce_window(kernel: Kernel, schedule: ReduceWindowSchedule) -> None:
    hero, tiling, method = kernel.hero, schedule.tiling, schedule.method
    window, reducer = Window.of(hero.attributes), hero["to_apply"]
    initials = hero.operands[len(hero.operands) // 2 :]
    bases = [window_base(window, x, initial) for x, initial in zip(hero.operands, initials, strict=False)]
    with parallel_nest(kernel, tiling.counts, schedule.sections[0]) as tile:
        function = kernel.function
        for start in _interior_or_not(function, schedule.interior, tiling.start(function, tile)):
            elements, point = kernel.elements(), tiling.point(tile, start)
            totals: State = [elements.at(initial, ()).spread(tiling.lanes) for initial in initials]
            if isinstance(method, Doubling):
                first, length = (*point[:-1], start), tiling.lanes + window.sizes[-1] - 1
                runs = [_run(elements, base, first, length, method.lanes) for base in bases]
                totals = _by_doubling(reducer, totals, runs, window.sizes[-1])
            else:
                step = functools.partial(_add_tap, reducer, elements, bases, window, point)
                totals = fold_taps(function, method, totals, step)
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


def _interior_or_not(function: Function, interior: range | None, start: Index) -> Iterator[Index]:
    """Yields a tile's start; with an interior, in two branches, one of which knows that no lane meets padding."""
    if interior is None:
        yield start
        return
    value, first, last = evaluate(function, start), interior[0], interior[-1]
    for is_inside in function.cases((value >= first) & (value <= last), 2):
        yield bound(value, first, last) if is_inside else start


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
