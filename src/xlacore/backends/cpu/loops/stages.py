"""Runs the stages of a fusion: one nest over tiles of its own, or several over tiles that stay in cache."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.loops.nest import Nest
from xlacore.backends.cpu.loops.pointwise import PointwiseNest
from xlacore.backends.cpu.loops.reduction import ReduceNest
from xlacore.backends.cpu.loops.tiles import Span, block_near, tiles
from xlacore.backends.cpu.schedule import PARALLEL_CYCLES
from xlacore.codegen.addressing import Array
from xlacore.codegen.elements import Elements
from xlacore.codegen.target import Target
from xlacore.hlo.index import ZERO, Point, flatten
from xlacore.hlo.indexing import free_point, window_origin
from xlacore.hlo.ir import Instruction
from xlacore.integer_math import ceil_div
from xlacore.passes.fusion.groups import stage_dimensions
from xlacore.passes.fusion.rules import is_long_reduce
from xlacore.passes.fusion.runs import loop_runs
from xlacore.shape import Dimensions

# What a tile of the largest stage may take, so that the next nest finds it in the first-level cache.
_TILE_BYTES = 16 * 1024
_LOCAL_BYTES = 128 * 1024


def emit_loops(kernel: Kernel) -> None:
    computation = kernel.computation
    stages = [computation.instructions[position] for position in kernel.fusion["stages"]]
    results = computation.root.operands if computation.root.opcode == "tuple" else (computation.root,)
    runs = loop_runs(computation, stages, results)
    if len(runs) > 1:
        _emit_tiled(kernel, runs, results)
        return
    sizes = stage_dimensions(stages[0])
    origin = (ZERO,) * len(sizes)
    nest = _nest(kernel.target, runs[0], set(computation.parameters), origin, sizes)
    traffic = nest.bytes_per_point * math.prod(sizes)
    streams = isinstance(nest, PointwiseNest) and kernel.machine.should_stream(traffic)
    with tiles(kernel, *_cut(nest), nest.cycles()) as spans:
        arrays = [kernel.result(number) for number in range(len(computation.root.shape.elements) or 1)]
        for array in arrays:
            array.streams = streams
        leaves = iter(arrays)
        nest.emit(kernel.elements(), origin, spans, {r: [next(leaves) for _ in r.shape.leaves()] for r in results})
        if streams:
            kernel.function.call("llvm.x86.sse.sfence")


def emit_update(kernel: Kernel) -> None:
    """Writes the update of a dynamic-update-slice into the result, which holds the rest already."""
    _, update, *starts = kernel.hero.operands
    sizes, whole = update.shape.dimensions, kernel.hero.shape.dimensions
    origin = (ZERO,) * len(sizes)
    nest = PointwiseNest(kernel.target, [update], set(kernel.computation.parameters), origin, sizes, destination=whole)
    with tiles(kernel, *_cut(nest), nest.cycles()) as spans:
        elements = kernel.elements()
        corner = flatten(window_origin(starts, whole, sizes, elements.index), whole)
        nest.emit(elements, origin, spans, {update: [Array(kernel.result().pointer, whole, corner * -1)]})


def _cut(nest: Nest) -> tuple[list[int], list[int]]:
    sizes = nest.axes.sizes[: nest.axes.first_group]
    return sizes, nest.blocks() if nest.cycles() >= PARALLEL_CYCLES else sizes


def _nest(
    target: Target,
    stored: Sequence[Instruction],
    sources: Container[Instruction],
    origin: Point,
    box: Dimensions,
    is_ragged: bool = False,
) -> Nest:
    if is_long_reduce(stored[0]):
        return ReduceNest(target, stored[0], sources, origin, box, is_ragged)
    return PointwiseNest(target, stored, sources, origin, box, is_ragged)


def _emit_tiled(kernel: Kernel, runs: Sequence[Sequence[Instruction]], results: Sequence[Instruction]) -> None:
    """A tile is one position along the first dimensions, a block of the next, and all of the rest."""
    stored = [stage for run in runs for stage in run]
    shared = stored[0].shape.dimensions[: kernel.fusion["shared_rank"]]
    largest = max((stage.operands[0] if stage.opcode == "reduce" else stage).shape.nbytes for stage in stored)
    local = sum(stage.shape.nbytes for stage in stored if stage not in results)
    slices = max(largest / _TILE_BYTES, local / _LOCAL_BYTES)
    axis = next((d for d in range(len(shared)) if math.prod(shared[: d + 1]) >= slices), len(shared) - 1)
    shared = shared[: axis + 1]
    wanted = int(math.prod(shared) / slices)
    block = block_near(shared[axis], wanted, 16 if wanted >= 16 else 1)
    is_ragged = shared[axis] % block != 0

    def box(stage: Instruction) -> Dimensions:
        return (1,) * axis + (block,) + stage.shape.dimensions[axis + 1 :]

    def padded(corner: Point, stage: Instruction) -> Point:
        return corner + (ZERO,) * (stage.shape.rank - len(corner))

    nests = []
    sources = set(kernel.computation.parameters)
    *outer, number = free_point([*shared[:axis], ceil_div(shared[axis], block)])
    for run in runs:
        origin = padded((*outer, number * block), run[0])
        nests.append(_nest(kernel.target, run, set(sources), origin, box(run[0]), is_ragged))
        sources.update(run)
    heaviest = max(nests, key=lambda nest: (isinstance(nest, PointwiseNest), nest.cycles()))
    cycles = sum(nest.cycles() for nest in nests) * math.prod(shared) / block
    with tiles(kernel, shared, [1] * axis + [block], cycles) as spans:
        function, corner = kernel.function, tuple([span.start for span in spans])
        arrays = {parameter: kernel.operand(parameter) for parameter in kernel.computation.parameters}
        for run, nest in zip(runs, nests, strict=True):
            origin = padded(corner, run[0])
            outputs = {}
            for stage in run:
                sizes, size = stage.shape.dimensions, math.prod(box(stage))
                if stage in results:
                    outputs[stage] = kernel.result(results.index(stage))
                else:
                    outputs[stage] = Array(
                        function.stack(stage.shape.element_type, size), sizes, flatten(origin, sizes), size
                    )
            if nest is heaviest and isinstance(nest, PointwiseNest) and largest > kernel.machine.caches.second:
                nest.prefetched = _wanted_soon(kernel, run, results, math.prod(box(run[0])))
            own = [Span.whole(size) for size in nest.axes.sizes[: nest.axes.first_group]]
            if is_ragged:
                own[0] = Span(ZERO, spans[axis].count * (nest.axes.sizes[0] // block))
            with function.block():
                elements = Elements(function, {source: array.read_only() for source, array in arrays.items()})
                nest.emit(elements, origin, own, {stage: [array] for stage, array in outputs.items()})
            arrays.update(outputs)


def _wanted_soon(kernel: Kernel, run: Sequence[Instruction], results: Sequence[Instruction], tile: int) -> list[Array]:
    """The next tile of each array that is as large as the run's: memory is idle while the run computes."""
    sizes = run[0].shape.dimensions
    arrays = [*map(kernel.operand, kernel.computation.parameters), *map(kernel.result, range(len(results)))]
    return [Array(array.pointer + tile, sizes) for array in arrays if array.dimensions == sizes]
