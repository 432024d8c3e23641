"""Emits the loop over a kernel's tiles, and gives each nest its arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.loops.nest import Nest
from xlacore.backends.cpu.loops.pointwise_emitter import emit_pointwise
from xlacore.backends.cpu.loops.reduction_emitter import emit_reduction
from xlacore.backends.cpu.loops.scheduler import LoopSchedule, tile_origin, tile_sizes
from xlacore.backends.cpu.loops.spans import Span, piece_of
from xlacore.codegen.addressing import Array
from xlacore.codegen.elements import Elements
from xlacore.hlo.index import ZERO, Point, flatten, unflatten
from xlacore.hlo.indexing import window_origin
from xlacore.hlo.ir import Instruction
from xlacore.hlo.reducers import results_of
from xlacore.integer_math import ceil_div
from xlacore.passes.fusion.groups import stage_dimensions


def emit_loops(kernel: Kernel, schedule: LoopSchedule) -> None:
    with _each_tile(kernel, schedule) as spans:
        if len(schedule.nests) == 1:
            _emit_lone_nest(kernel, schedule.nests[0], spans)
        else:
            _emit_nests_in_turn(kernel, schedule, spans)


def emit_update(kernel: Kernel, schedule: LoopSchedule) -> None:
    """Writes the update of a dynamic-update-slice into the result, which holds the rest already."""
    _, update, *starts = kernel.hero.operands
    sizes, whole = update.shape.dimensions, kernel.hero.shape.dimensions
    with _each_tile(kernel, schedule) as spans:
        elements = kernel.elements()
        corner = flatten(window_origin(starts, whole, sizes, elements.index), whole)
        window = Array(kernel.result().pointer, whole, corner * -1)
        emit_pointwise(schedule.nests[0], elements, (ZERO,) * len(sizes), spans, {update: window})


@contextmanager
def _each_tile(kernel: Kernel, schedule: LoopSchedule) -> Iterator[list[Span]]:
    sizes, tile = schedule.sizes, schedule.tile
    with kernel.tasks(*schedule.sections) as task:
        numbers = unflatten(task, list(map(ceil_div, sizes, tile)))
        yield [piece_of(kernel.function, Span.whole(n), k, t) for n, k, t in zip(sizes, numbers, tile, strict=True)]


def _emit_lone_nest(kernel: Kernel, nest: Nest, spans: Sequence[Span]) -> None:
    computation, origin = kernel.computation, (ZERO,) * len(stage_dimensions(nest.stages[0]))
    arrays = [kernel.result(number) for number in range(len(computation.root.shape.elements) or 1)]
    if nest.is_reduction:
        emit_reduction(nest, kernel.elements(), origin, spans, arrays)
        return
    for array in arrays:
        array.streams = nest.streams
    emit_pointwise(nest, kernel.elements(), origin, spans, dict(zip(results_of(computation), arrays, strict=True)))
    if nest.streams:
        kernel.function.call("llvm.x86.sse.sfence")


def _emit_nests_in_turn(kernel: Kernel, schedule: LoopSchedule, spans: Sequence[Span]) -> None:
    function, tile = kernel.function, schedule.tile
    corner = tuple([span.start for span in spans])
    arrays = {parameter: kernel.operand(parameter) for parameter in kernel.computation.parameters}
    for nest in schedule.nests:
        origin, elements_in_tile = tile_origin(corner, nest.stages[0]), math.prod(tile_sizes(tile, nest.stages[0]))
        outputs = _outputs(kernel, nest, origin, elements_in_tile)
        ahead = _next_tiles(kernel, nest, elements_in_tile) if nest.prefetches else []
        own_spans = [Span.whole(size) for size in nest.kept_sizes]
        if schedule.sizes[-1] % tile[-1]:  # The last tile is shorter, and so is the nest's first axis there.
            own_spans[0] = Span(ZERO, spans[-1].count * (nest.kept_sizes[0] // tile[-1]))
        with function.block():
            elements = Elements(function, {source: array.read_only() for source, array in arrays.items()})
            if nest.is_reduction:
                emit_reduction(nest, elements, origin, own_spans, list(outputs.values()))
            else:
                emit_pointwise(nest, elements, origin, own_spans, outputs, ahead)
        arrays.update(outputs)


def _outputs(kernel: Kernel, nest: Nest, origin: Point, elements_in_tile: int) -> Mapping[Instruction, Array]:
    """A stage is written to its result, or else to one tile's worth of stack."""
    results, outputs = results_of(kernel.computation), {}
    for stage in nest.stages:
        if stage in results:
            outputs[stage] = kernel.result(results.index(stage))
        else:
            buffer, sizes = kernel.function.stack(stage.shape.element_type, elements_in_tile), stage.shape.dimensions
            outputs[stage] = Array(buffer, sizes, flatten(origin, sizes), elements_in_tile)
    return outputs


def _next_tiles(kernel: Kernel, nest: Nest, elements_in_tile: int) -> list[Array]:
    """Each operand and result of the nest's dimensions, moved on by one tile."""
    sizes, computation = nest.stages[0].shape.dimensions, kernel.computation
    arrays = [*map(kernel.operand, computation.parameters), *map(kernel.result, range(len(results_of(computation))))]
    return [Array(array.pointer + elements_in_tile, sizes) for array in arrays if array.dimensions == sizes]
