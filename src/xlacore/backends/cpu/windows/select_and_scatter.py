"""Emits a select-and-scatter."""

from __future__ import annotations

import math

from xlacore.backends.cpu.kernel import Kernel, piece_start
from xlacore.backends.cpu.strips import nested
from xlacore.backends.cpu.windows.scheduler import SelectAndScatterSchedule
from xlacore.backends.cpu.windows.taps import fold_taps
from xlacore.codegen.addressing import Array, evaluate
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.function import Function
from xlacore.codegen.values import Value
from xlacore.codegen.windows import Selection
from xlacore.hlo.index import Index, lane_index, unflatten
from xlacore.integer_math import ceil_div


def emit_select_and_scatter(kernel: Kernel, schedule: SelectAndScatterSchedule) -> None:
    hero, tiling, leading = kernel.hero, schedule.tiling, schedule.plane_rank
    (_, source, initial), sizes = hero.operands, hero.shape.dimensions
    with kernel.tasks(schedule.sections[0]) as plane:
        function, elements, result = kernel.function, kernel.elements(), kernel.result()
        _fill(function, result, plane, math.prod(sizes[leading:]), elements.at(initial, ()))
        with nested(function, tiling.counts[leading:]) as inner:
            tile = (*unflatten(plane, sizes[:leading]), *inner)
            start = tiling.start(function, tile)
            point = tiling.point(tile, start)
            selection = Selection(hero, kernel.elements(), point, tiling.lanes)
            _, chosen = fold_taps(function, schedule.taps, selection.start(), selection.step)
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
