"""Emits a select-and-scatter."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.strips import nested
from xlacore.backends.cpu.windows.scheduler import SelectAndScatterSchedule
from xlacore.backends.cpu.windows.taps import fold_taps
from xlacore.codegen.addressing import bound, evaluate
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, maximum, minimum, select
from xlacore.codegen.windows import Selection
from xlacore.hlo.index import Index, unflatten
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.windows import Window


def emit_select_and_scatter(kernel: Kernel, schedule: SelectAndScatterSchedule) -> None:
    hero, tiling, leading = kernel.hero, schedule.tiling, schedule.plane_rank
    (_, source, initial), sizes = hero.operands, hero.shape.dimensions
    extent, inner = math.prod(sizes[leading : leading + 1]), math.prod(sizes[leading + 1 :])
    with kernel.tasks(schedule.sections[0]) as task:
        function, elements, result = kernel.function, kernel.elements(), kernel.result()
        (plane, band), share = divmod(task, schedule.bands), extent // schedule.bands
        begin = evaluate(function, band * share)
        end = (
            select(begin == (schedule.bands - 1) * share, begin.like(extent), begin + share)
            if band.terms
            else begin.like(extent)
        )
        low, high = (evaluate(function, plane * (extent * inner)) + edge * inner for edge in (begin, end))
        _fill(
            result.pointer,
            low,
            high,
            elements.at(initial, ()),
            min(kernel.target.lanes(result.pointer.type), share * inner),
        )
        with (
            _tiles_reaching(hero, schedule, begin, end) as outer,
            nested(function, tiling.counts[leading + 1 :]) as rest,
        ):
            tile = (*unflatten(plane, sizes[:leading]), outer, *rest)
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
                with function.when((position >= low.cast(position.type)) & (position < high.cast(position.type))):
                    target = result.pointer + position
                    target.store(apply_computation(hero["scatter"], [target.load(), (terms + lane).load()])[0])


@contextmanager
def _tiles_reaching(hero: Instruction, schedule: SelectAndScatterSchedule, begin: Value, end: Value) -> Iterator[Index]:
    """A loop along a plane's first dimension, over the tiles with a window that reaches `begin..end`."""
    tiling, d = schedule.tiling, schedule.plane_rank
    first, last = begin.like(0), begin.like(tiling.counts[d])
    if schedule.bands > 1:
        window = Window.of(hero.attributes)
        size, stride, low, step = (
            window.sizes[d],
            window.strides[d],
            window.low[d],
            tiling.step if d == tiling.dimension else 1,
        )
        first = maximum(begin + (low - size + stride), 0) // (stride * step)
        last = minimum(maximum(end + (low - 1), 0) // (stride * step) + 1, last)
    with begin.function.loop(first, last) as tile:
        yield bound(tile, 0, tiling.counts[d] - 1)


def _fill(elements: Pointer, begin: Value, end: Value, value: Value, lanes: int) -> None:
    """At least a vector of them."""
    with elements.function.loop(begin, end, lanes, at_least_once=True) as position:
        (elements + minimum(position, end - lanes)).store(value.spread(lanes))
