"""Cuts a kernel of loops into tiles, each of which is one task.

Neighbouring stages that read each other only at their own point form a *run*, and each run is one nest.

With one nest, a tile is just a share of the work: the kept axes are taken whole from the inside out until it holds
enough. `exp(x)` on f32[4096,256] is one axis of a million points, cut into 512 tiles.

With several, a tile is a few positions along the dimensions that the stages share, and all of the rest. The nests
run one after another on each tile, so what one writes is still in the first-level cache for the next, and a stage that
is no result needs only a tile's worth of stack. `x / sum(x, axis=1)` on f32[4096,256] takes 16 rows at a time: their
16 KiB are read from memory for the sums, and from the cache for the quotients.

Fusion has chosen the tile of a chain of stencils already, and there each nest covers its own halo too. Where some
stages sum blocks of rows, a task is all the tiles of one block, which add to those sums in turn.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlacore.backends.cpu.loops.live_points import live_updates
from xlacore.backends.cpu.loops.nest import Nest
from xlacore.backends.cpu.loops.vectorising import Box, Preference, pointwise_nest, reduction_nest
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import PARALLEL_CYCLES, STRETCH_CYCLES, Schedule, Section
from xlacore.hlo.index import ZERO, Point
from xlacore.hlo.indexing import free_point
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.hlo.reducers import results_of
from xlacore.integer_math import ceil_div, floor_power_of_two, round_up
from xlacore.passes.fusion.column_blocks import is_column_block
from xlacore.passes.fusion.groups import stage_dimensions
from xlacore.passes.fusion.overlapped_tiles import Extent, Stencils, box_origin, box_sizes
from xlacore.passes.fusion.rules import is_long_reduce
from xlacore.passes.fusion.runs import loop_runs
from xlacore.shape import Dimensions

_LEAST_TASK_CYCLES = 2_000  # Finding a tile's bounds and starting its loops then takes a few hundredths of its time.
# With this many tasks, in all and for each core, the threads end within a few hundredths of each other.
_LEAST_TASKS, _TASKS_PER_CORE = 512, 8
# A transposing tile reads runs of this many vectors and writes runs of that many, which the prefetchers can follow.
_TRANSPOSED_RUNS, _LONG_WRITTEN_RUNS = (8, 4), (1, 64)
_CROWDING_BYTES = 1024  # Rows that lie a multiple of this apart share few sets of a cache.
_ROW_MULTIPLE = 16  # A stage with one element for each row of a tile then fills whole vectors.
_SUMMED_ROWS = 4  # A tile has so many, even beyond the first-level cache, to repay loading and storing their sums.
_DIVISORS_TRIED = 1024  # Bounds the search for a tile that divides an axis.


@dataclass(frozen=True, eq=False, repr=False)
class LoopSchedule(Schedule):
    """Tiles of lengths `tile` cover `sizes`: the kept axes of a lone nest, or else the first shared dimensions."""

    sizes: Sequence[int]
    tile: Sequence[int]
    nests: Sequence[Nest]
    extents: Sequence[Sequence[Extent]] = ()  # Of each nest, if the tiles overlap.
    block_rows: int = 0  # Of a task, if that is several tiles.

    def describe(self) -> Iterator[str]:
        if self.sections[0].tasks > 1:
            tiles = f"tiles of {' x '.join(map(str, self.tile))} in {' x '.join(map(str, self.sizes))}"
            yield "overlapped " * bool(self.extents) + tiles
        if self.block_rows:
            yield f"a task sums the columns of {self.block_rows} rows"
        for nest in self.nests:
            yield from nest.describe()


class _Variation(NamedTuple):
    preference: Preference = Preference()
    tile_scale: float = 1
    flips_streaming: bool = False


_ALTERNATIVES = (
    *(_Variation(Preference(registers=count)) for count in (1, 2, 4)),
    _Variation(Preference(rank=1)),
    _Variation(tile_scale=4),
    _Variation(tile_scale=1 / 4),
    _Variation(flips_streaming=True),
)


def _default(fusion: Instruction) -> _Variation:
    return _Variation(Preference(is_repeated=fusion["is_repeated"]))


def schedule_loops(fusion: Instruction, machine: Machine) -> Iterator[LoopSchedule]:
    computation: HloComputation = fusion["computation"]
    stages = [computation.instructions[position] for position in fusion["stages"]]
    runs = loop_runs(computation, stages, results_of(computation))

    def schedule(variation: _Variation) -> LoopSchedule:
        if fusion["overlapped_tile"]:
            return _overlapped_tiles(machine, fusion, stages, variation)
        if len(runs) > 1:
            return _shared_tiles(machine, fusion, runs, variation)
        box = _whole(stage_dimensions(stages[0]))
        nest = _nest(machine, runs[0], set(computation.parameters), box, variation.preference)
        return _own_tiles(machine, _with_streaming(machine, nest, variation), variation)

    yield (default := schedule(_default(fusion)))
    orders = [nest.order_of_terms for nest in default.nests]
    yield from (each for each in map(schedule, _ALTERNATIVES) if [n.order_of_terms for n in each.nests] == orders)


def schedule_update(fusion: Instruction, machine: Machine) -> Iterator[LoopSchedule]:
    """A dynamic-update-slice is a nest over its update, which writes into the larger array."""
    hero, sources = hero_of(fusion), set(fusion["computation"].parameters)
    update = hero.operands[1]
    for variation in (_default(fusion), *_ALTERNATIVES):
        box = _whole(update.shape.dimensions)
        nest = pointwise_nest(machine, [update], sources, box, variation.preference, hero.shape.dimensions)
        if len(nest.axes.sizes) == 1 and nest.vectors.axis is not None:
            nest = nest._replace(live=live_updates(hero))
        yield _own_tiles(machine, nest, variation)


def _whole(sizes: Dimensions) -> Box:
    return Box((ZERO,) * len(sizes), sizes)


def _nest(
    machine: Machine, run: Sequence[Instruction], sources: Container[Instruction], box: Box, preference: Preference
) -> Nest:
    if is_long_reduce(run[0]):
        return reduction_nest(machine, run[0], sources, box, preference)
    return pointwise_nest(machine, run, sources, box, preference)


def _with_streaming(machine: Machine, nest: Nest, variation: _Variation) -> Nest:
    traffic = nest.bytes_per_point * math.prod(nest.kept_sizes)
    streams = machine.should_stream(traffic)
    if variation.flips_streaming and traffic > machine.caches.second:
        streams = machine.can_stream and not streams
    if nest.is_reduction or not streams:
        return nest
    return nest._replace(streams=True, masks_every_vector=False)  # A masked store cannot stream.


def _schedule(sizes: Sequence[int], tile: Sequence[int], nests: Sequence[Nest], cycles: float) -> LoopSchedule:
    return LoopSchedule((Section(math.prod(map(ceil_div, sizes, tile)), cycles),), sizes, tile, nests)


def _own_tiles(machine: Machine, nest: Nest, variation: _Variation) -> LoopSchedule:
    sizes, order = nest.kept_sizes, nest.loop_order
    if nest.cycles < PARALLEL_CYCLES:
        return _schedule(sizes, sizes, [nest], nest.cycles)
    tasks = max(_LEAST_TASKS, _TASKS_PER_CORE * machine.cores)
    task_cycles = min(variation.tile_scale * max(_LEAST_TASK_CYCLES, nest.cycles / tasks), STRETCH_CYCLES)
    wanted_points = math.prod(sizes) * task_cycles / nest.cycles
    tile = [min(_tile_multiple(nest, axis), size) if axis in order else size for axis, size in enumerate(sizes)]
    for axis in reversed(order):
        others = math.prod(tile) // tile[axis]
        tile[axis] = _length_near(sizes[axis], int(wanted_points / others), _tile_multiple(nest, axis))
        if tile[axis] < sizes[axis]:
            break
    return _schedule(sizes, tile, [nest], nest.cycles)


def _tile_multiple(nest: Nest, axis: int) -> int:
    """What a tile's length along an axis must be a multiple of."""
    _, vector_axis, lanes, transposed_axis, _ = nest.vectors
    if axis not in (vector_axis, transposed_axis):
        return 1
    if transposed_axis is None:
        return lanes
    if nest.is_reduction:
        return lanes * (_TRANSPOSED_RUNS[0] if axis == transposed_axis else 1)
    # Few rows are written at a time where many would evict each other, or where the reads are one stream anyway.
    row_bytes = (nest.axes.writes[0].strides[transposed_axis] or 0) * nest.stages[0].shape.element_type.itemsize
    is_short = nest.axes.sizes[transposed_axis] <= _TRANSPOSED_RUNS[0] * lanes
    read, written = (
        _LONG_WRITTEN_RUNS if nest.streams or is_short or row_bytes % _CROWDING_BYTES == 0 else _TRANSPOSED_RUNS
    )
    return lanes * (read if axis == transposed_axis else written)


def _shared_tiles(
    machine: Machine, fusion: Instruction, runs: Sequence[Sequence[Instruction]], variation: _Variation
) -> LoopSchedule:
    computation: HloComputation = fusion["computation"]
    block_rows, results = fusion["block_rows"], results_of(computation)
    stages = [stage for run in runs for stage in run]
    rows = max(stage.shape.dimensions[0] for stage in stages)
    column_sums = [stage for stage in stages if block_rows and is_column_block(stage, rows, block_rows)]
    stages = [stage for stage in stages if stage not in column_sums]
    largest_bytes = max((stage.operands[0] if stage.opcode == "reduce" else stage).shape.nbytes for stage in stages)
    stack_bytes = sum(stage.shape.nbytes for stage in stages if stage not in results)
    # The largest array's part takes at most half the cache, which leaves room for the other operands and results.
    cached_bytes = variation.tile_scale * floor_power_of_two(machine.caches.first // 2)
    if block_rows and largest_bytes / rows * _SUMMED_ROWS > cached_bytes:
        cached_bytes = min(largest_bytes / rows * _SUMMED_ROWS, variation.tile_scale * machine.far_bytes)
    least_tiles = max(largest_bytes / cached_bytes, stack_bytes / machine.tile_buffer_bytes)
    sizes, tile = _cut_leading(stages[0].shape.dimensions[: fusion["shared_rank"]], least_tiles)
    if block_rows:
        tile = (max(n for n in range(1, tile[0] + 1) if block_rows % n == 0),)

    # The nests are chosen for any tile, so the corner is a symbol along each axis.
    *outer, number = free_point([*sizes[:-1], ceil_div(sizes[-1], tile[-1])])
    corner, is_ragged = (*outer, number * tile[-1]), sizes[-1] % tile[-1] != 0
    nests, sources = [], set(computation.parameters)
    for run in runs:
        if run[0] in column_sums:
            block, turn = free_point([ceil_div(rows, block_rows), block_rows // tile[0]])
            box = Box(tile_origin((block,), run[0]), tile_sizes((1,), run[0]), first_term=turn * tile[0], terms=tile[0])
        else:
            box = Box(tile_origin(corner, run[0]), tile_sizes(tile, run[0]), is_ragged)
        nests.append(_nest(machine, run, set(sources), box, variation.preference))
        sources.update(run)

    # Memory is idle while a nest computes from the cache, so the longest such nest fetches the next tile.
    if largest_bytes > machine.caches.second:
        able = [number for number, nest in enumerate(nests) if not nest.is_reduction]
        if (longest := max(able, key=lambda number: nests[number].cycles, default=None)) is not None:
            nests[longest] = nests[longest]._replace(prefetches=True)
    cycles = sum(nest.cycles for nest in nests) * math.prod(sizes) / tile[-1]
    if block_rows:
        return LoopSchedule((Section(ceil_div(rows, block_rows), cycles),), sizes, tile, nests, block_rows=block_rows)
    return _schedule(sizes, tile, nests, cycles)


def _overlapped_tiles(
    machine: Machine, fusion: Instruction, stages: Sequence[Instruction], variation: _Variation
) -> LoopSchedule:
    computation: HloComputation = fusion["computation"]
    tile, results, sources = fusion["overlapped_tile"], results_of(computation), set(computation.parameters)
    stencils = Stencils(stages, computation.parameters, results)
    extents = stencils.extents(tile)
    corner = tuple(map(operator.mul, free_point(list(map(ceil_div, stencils.sizes, tile))), tile))
    nests = []
    for run in loop_runs(computation, stages, results, extents.__getitem__):
        box = Box(box_origin(run[0], extents[run[0]], corner), box_sizes(run[0], extents[run[0]]))
        nests.append(pointwise_nest(machine, run, set(sources), box, variation.preference))
        sources.update(run)
    section = Section(tiles := stencils.tiles(tile), tiles * sum(nest.cycles for nest in nests))
    return LoopSchedule((section,), stencils.sizes, tile, nests, [extents[nest.stages[0]] for nest in nests])


def _cut_leading(shared: Dimensions, least_tiles: float) -> tuple[Dimensions, Dimensions]:
    """The fewest leading dimensions that give so many tiles, and the tile: a stretch of the last, and 1 of the rest."""
    rank = next((rank for rank in range(1, len(shared)) if math.prod(shared[:rank]) >= least_tiles), len(shared))
    wanted = int(math.prod(shared[:rank]) / least_tiles)
    length = _length_near(shared[rank - 1], wanted, _ROW_MULTIPLE if wanted >= _ROW_MULTIPLE else 1)
    return shared[:rank], (1,) * (rank - 1) + (length,)


def tile_origin(corner: Point, stage: Instruction) -> Point:
    """Where a stage's part of a shared tile begins."""
    return corner + (ZERO,) * (stage.shape.rank - len(corner))


def tile_sizes(tile: Sequence[int], stage: Instruction) -> Dimensions:
    """The dimensions of a stage's part of a shared tile."""
    return (*tile, *stage.shape.dimensions[len(tile) :])


def _length_near(size: int, wanted: int, multiple: int) -> int:
    """A tile's length, within a factor of two of `wanted`. One that divides the size is best: it needs no tail."""
    wanted = round_up(max(wanted, 1), multiple)
    if size <= 1.5 * wanted:
        return size
    fewest = size // (2 * wanted)
    counts = range(max(fewest, 1), min(2 * size // wanted, fewest + _DIVISORS_TRIED) + 1)
    exact = (size // count for count in counts if size % (count * multiple) == 0)
    return min(exact, key=lambda length: abs(length - wanted), default=wanted)
