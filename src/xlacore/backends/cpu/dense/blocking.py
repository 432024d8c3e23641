"""Groups register tiles into blocks, for the caches, the stack and the threads.

A task computes one block of the result, from one block of the summed axes after another. A larger block packs and
fetches its operands less often, but must fit the second-level cache, and leaves fewer tasks to balance the threads
with. So a block starts as one tile, and doubles along whichever axis lowers the estimated time most, until none does.
For f32[1024,1024] times itself on two cores with 1 MiB each, tiles of 6 x 64 grow to blocks of 18 x 64 over all
1,024 terms. That makes 912 tasks, of which 57 in a row use the same panel, and so pack it once.

A small result with a long sum has too few blocks for the threads. Its summed blocks are dealt into *shares*, which
are separate tasks, and a second section adds those up.

The summed blocks and the shares fix the order of each sum, so they are chosen without looking at the cores. Only the
kept axes are then blocked again, for the cores that the machine has.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xlacore.backends.cpu.dense.contraction import Axis, AxisMap, Contraction, fold_overlaps, volume
from xlacore.backends.cpu.dense.panels import Extents, kept_overlaps, padded_row
from xlacore.backends.cpu.dense.tiling import CALL_CYCLES, Tiling, packing_cycles, prefetches_blocks, with_shorter_wraps
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import PARALLEL_CYCLES, STACK_BYTES
from xlacore.integer_math import ceil_div, ceil_power_of_two, floor_power_of_two, round_up

# The most terms that one register adds in a row. Longer sums add up such chains, which bounds their error.
MAX_CHAIN = 384
_MAX_CHAINS_IN_A_ROW = 64  # Beyond this, shares add a third level, for the same reason.
_CACHE_SHARE = 3 / 4  # Of the second level, for a block. A cache that is not fully associative cannot be filled.
_LEAST_CACHE_BYTES = 48 * 1024  # The largest pooled tile, over one term, fits in this.

_MINOR_RATIO = 4  # Every core then fetches all of an operand, which must cost less than half the others would.
_BLOCK_CYCLES = 60  # To find a block's corner, and start its loops.
_SECTION_CYCLES = 4000  # For threads that are awake to meet, and begin adding up the shares.
_JUMP_CYCLES = 12  # To begin reading or writing at a new place beyond the core's caches.

_PLANNED_THREAD_CYCLES = 100_000  # The work that makes it worth planning for one more thread.
# Code may be saved and run elsewhere, so it is planned as if one run in three had at least this many threads.
_OTHER_THREADS, _OTHER_RUNS = 8, 3
_LEAST_CORES = 2
# A long sum gets enough shares for this many threads, each with a few tiles. It cannot depend on the machine's own.
_SHARING_THREADS, _TILES_PER_TASK = 64, 4
_IMBALANCE = 0.4  # Tasks' worth of time that threads wait at the end, even if the work divides evenly.
# Partial sums may take an eighth of the operands' memory, or else a little scratch.
_WORKSPACE_SHARE, _LEAST_WORKSPACE_BYTES = 8, 64 * 1024


class Blocking(NamedTuple):
    """`block` and `tile` give each axis its extent. Along a summed axis, the tile's is that of one chain."""

    cycles: float
    packing_cycles: float
    block: Extents
    tile: Extents
    order: Sequence[Axis]  # Of the kept axes' blocks among the tasks, outermost first.
    shares: int


def choose_blocking(contraction: Contraction, tiling: Tiling, packed: Sequence[bool], machine: Machine) -> Blocking:
    """For two cores, whatever the machine has."""
    return _Blocker(contraction, tiling, packed, machine, _LEAST_CORES).choose()


def for_all_cores(
    blocking: Blocking, contraction: Contraction, tiling: Tiling, packed: Sequence[bool], machine: Machine
) -> tuple[Tiling, Blocking]:
    if machine.cores <= _LEAST_CORES or blocking.cycles < 2 * _LEAST_CORES * _PLANNED_THREAD_CYCLES:
        return tiling, blocking
    blocked = {
        each: with_same_sums(blocking, contraction, each, packed, machine) for each in with_shorter_wraps(tiling)
    }
    fitting = [(each, blocks) for each, blocks in blocked.items() if blocks]
    return min(fitting, key=lambda pair: pair[1].cycles, default=(tiling, blocking))


def with_same_sums(
    other: Blocking, contraction: Contraction, tiling: Tiling, packed: Sequence[bool], machine: Machine
) -> Blocking | None:
    """The best blocking that adds the terms in the other's order, if any fits."""
    blocker = _Blocker(contraction, tiling, packed, machine, max(machine.cores, _LEAST_CORES), other.shares)
    return blocker.choose_around({axis: other.block[axis] for axis in blocker.summed})


def _even_piece(extent: int, most: int, unit: int) -> int:
    """The length of the fewest equal pieces, of whole units and about `most` at most, that cover an extent."""
    units = ceil_div(extent, unit)
    count = ceil_div(units, max(most // unit, 1))
    return min(ceil_div(units, count) * unit, extent)


class _Traffic:
    """What one array's part in a block takes and costs."""

    def __init__(
        self, array: AxisMap, tiling: Tiling, is_packed: bool, machine: Machine, is_prefetched: bool = False
    ) -> None:
        self.is_prefetched = is_prefetched
        element_type = array.instruction.shape.element_type
        self.axes = list(array.strides)
        self.itemsize: int = element_type.itemsize if is_packed else array.conversions[0].itemsize
        self.size: int = min(volume(self.axes), array.instruction.shape.size)
        self.packing_cycles = packing_cycles(array, tiling.lane_axis, machine.lanes(element_type)) if is_packed else 0.0
        self._is_packed = is_packed
        self._element_cycles = self.itemsize / machine.throughput.fetched_bytes
        self._overlaps = kept_overlaps(array, tiling.lane_axis)
        self._lane_axis, self._lanes = tiling.lane_axis, tiling.lanes
        self._contiguous: list[Axis] = []  # Innermost first.
        reach = 1
        for axis in sorted(self.axes, key=lambda axis: (abs(array.strides[axis]), -axis.size)):
            if abs(array.strides[axis]) == reach:
                self._contiguous.append(axis)
                reach *= axis.size

    def elements(self, block: Extents) -> int:
        return math.prod(fold_overlaps(self._overlaps, {axis: block[axis] for axis in self.axes})[0].values())

    def panel_bytes(self, elements: int, block: Extents) -> int:
        if not self._is_packed:
            return 0
        if self._lane_axis in self.axes:
            extent = block[self._lane_axis]
            elements = elements * padded_row(extent, self._lanes) // extent
        return elements * self.itemsize

    def fetch_cycles(self, elements: int, block: Extents) -> float:
        """From beyond the core's caches."""
        stretch = 1
        for axis in self._contiguous:
            stretch *= block[axis]
            if block[axis] < axis.size:
                break
        return elements * (self._element_cycles + _JUMP_CYCLES / stretch)


class _Estimate(NamedTuple):
    cycles: float  # With the threads' idle time. It is infinite if the block does not fit.
    shares: int
    resident: _Traffic  # The operand whose block a thread had best keep from one task to the next.


class _Blocker:
    """Searches the blocks for one tiling and a number of cores. Unless they are given, it chooses the shares too."""

    def __init__(
        self,
        contraction: Contraction,
        tiling: Tiling,
        packed: Sequence[bool],
        machine: Machine,
        cores: int,
        shares: int | None = None,
    ) -> None:
        self._tiling, self._machine, self._cores = tiling, machine, cores
        self.kept, self.summed = list(contraction.kept), list(contraction.summed)
        self.kept += [axis for axis in (tiling.row_axis, tiling.column_axis) if axis not in self.kept]
        if tiling.lane_axis.is_summed:  # Its lanes need the innermost loop.
            self.summed.sort(key=lambda axis: axis is tiling.lane_axis)
        # What a block's extent along each axis is a multiple of.
        self._units = {axis: axis.size if axis.is_pooled else 1 for axis in self.kept + self.summed}
        self._units |= {tiling.lane_axis: tiling.lanes, **tiling.row_extents, tiling.column_axis: tiling.columns}
        self._one_tile = {axis: self._units[axis] for axis in self.kept}
        self._operands = [
            _Traffic(x, tiling, p, machine, prefetches_blocks(contraction, x, tiling))
            for x, p in zip(contraction.operands, packed, strict=True)
        ]
        self._result = _Traffic(contraction.result, tiling, not contraction.result.conversions, machine)
        self._cache_bytes = max(machine.caches.second * _CACHE_SHARE, _LEAST_CACHE_BYTES)
        self._tiles = math.prod(ceil_div(axis.size, self._units[axis]) for axis in self.kept)
        members = tiling.register_tiles * volume(contraction.pooled)
        sums_in_tile = members * tiling.rows * max(tiling.columns, tiling.sum_lanes)
        self._tile_bytes = sums_in_tile * contraction.type.itemsize
        self._spans = [*contraction.tile_spans, *tiling.clipped]
        self._terms = volume(self.summed)
        self._chain = MAX_CHAIN * (tiling.lanes if tiling.lane_axis.is_summed else 1)
        self._least_shares, self._most_shares = (shares, shares) if shares else self._bounds_on_shares(contraction)

    def _bounds_on_shares(self, contraction: Contraction) -> tuple[int, int]:
        chains = self._terms // self._chain
        for_accuracy = math.isqrt(chains) if chains > _MAX_CHAINS_IN_A_ROW and contraction.type.is_float else 1
        threads = min(int(self._tiling.cycles) // _PLANNED_THREAD_CYCLES, _SHARING_THREADS)
        tiles = self._tiles * self._tiling.register_tiles
        for_threads = min(threads * _TILES_PER_TASK // tiles, threads, chains) if threads > _OTHER_THREADS else 1
        operand_bytes = sum(operand.size * operand.itemsize for operand in self._operands)
        room = max(operand_bytes // _WORKSPACE_SHARE, _LEAST_WORKSPACE_BYTES)
        least = max(for_accuracy, floor_power_of_two(max(for_threads, 1)))
        return least, max(room // (self._tiles * self._tile_bytes), 1)

    def choose(self) -> Blocking:
        whole = {axis: axis.size for axis in self._units}
        if self._estimate(whole).cycles < PARALLEL_CYCLES:
            return self._blocking(whole)
        # A block over all the terms never stores partial sums. One over a chain's terms leaves room for more tiles.
        first_terms = [self._terms] if self._least_shares == 1 else []
        first_terms += [ceil_power_of_two(self._chain) // 2] if self._terms > self._chain else []
        terms = min(self._terms, self._chain)
        while True:
            grown = [self._grown(self._one_tile | self._innermost(whole, count), self._units) for count in first_terms]
            cycles, block = min(grown, key=lambda pair: pair[0])
            if cycles < math.inf:
                return self._blocking(block)
            terms //= 2
            first_terms = [terms]

    def choose_around(self, summed_block: Extents) -> Blocking | None:
        cycles, block = self._grown(self._one_tile | dict(summed_block), self.kept)
        return self._blocking(block) if cycles < math.inf else None

    def _innermost(self, extents: Extents, terms: int) -> dict[Axis, int]:
        """Extents of the summed axes, within the given ones, that hold about this many terms."""
        chosen = {}
        for axis in reversed(self.summed):
            chosen[axis] = _even_piece(extents[axis], terms, self._units[axis])
            terms = terms // chosen[axis] if chosen[axis] == extents[axis] else 1
        return dict(reversed(chosen.items()))

    def _grown(self, block: dict[Axis, int], axes: Sequence[Axis] | Extents) -> tuple[float, dict[Axis, int]]:
        """Enlarges the block along whichever of the axes gains most, until none does."""
        cycles = self._estimate(block).cycles
        growing = [axis for axis in axes if block[axis] < axis.size] if cycles < math.inf else []
        while growing:
            trials = {axis: block | {axis: self._doubled(axis, block[axis])} for axis in growing}
            times = {axis: self._estimate(trial).cycles for axis, trial in trials.items()}
            best = min(times, key=times.__getitem__)
            if times[best] >= cycles:
                break
            cycles, block = times[best], trials[best]
            growing = [axis for axis in growing if block[axis] < axis.size and times[axis] < math.inf]
        return cycles, block

    def _doubled(self, axis: Axis, extent: int) -> int:
        """The extent that cuts the axis into half as many pieces."""
        unit, count = self._units[axis], ceil_div(axis.size, extent) // 2
        return _even_piece(axis.size, ceil_div(axis.size, unit * count) * unit, unit)

    def _estimate(self, block: Extents) -> _Estimate:
        counts = {axis: ceil_div(axis.size, extent) for axis, extent in block.items()}
        kept_blocks = summed_blocks = tiles_in_block = 1
        for axis in self.kept:
            kept_blocks *= counts[axis]
            tiles_in_block *= ceil_div(block[axis], self._units[axis])
        for axis in self.summed:
            summed_blocks *= counts[axis]
        cycles = self._tiling.cycles + kept_blocks * summed_blocks * _BLOCK_CYCLES
        # Between summed blocks, each tile's sums are stored and loaded again.
        register_tiles = self._tiles * self._tiling.register_tiles
        cycles += (summed_blocks - 1) * register_tiles * (CALL_CYCLES + 2 * self._tiling.registers)
        cycles += kept_blocks * self._result.fetch_cycles(self._result.elements(block), block)
        stack_bytes = cache_bytes = self._tile_bytes * (tiles_in_block if summed_blocks > 1 else 1)
        saving, resident = 0.0, self._operands[1]
        uses = kept_blocks * summed_blocks * math.prod([span.share(block) for span in self._spans])
        for operand in self._operands:
            elements = operand.elements(block)
            stack_bytes += operand.panel_bytes(elements, block)
            fetching, packing = operand.fetch_cycles(elements, block), elements * operand.packing_cycles
            stays_cached = self._stays_cached(operand)
            is_doubled = operand.is_prefetched and not stays_cached  # Its next block arrives beside this one.
            cache_bytes += elements * operand.itemsize * (2 if is_doubled else 1)
            again = packing if stays_cached else packing + fetching
            first_uses = min(math.prod([counts[axis] for axis in operand.axes]), uses)
            later_uses = uses - first_uses
            counted_by_tiling = operand.size * operand.packing_cycles
            cycles += first_uses * (fetching + packing) + later_uses * again - counted_by_tiling
            # A block that the next task uses too is still there, except where a thread begins.
            saved = max(later_uses - max(self._cores, _OTHER_THREADS), 0) * again
            if summed_blocks == 1 and saved > saving:
                saving, resident = saved, operand
        cycles, shares = self._with_idle_time(cycles - saving, block, kept_blocks, summed_blocks)
        fits = stack_bytes <= STACK_BYTES and cache_bytes <= self._cache_bytes
        return _Estimate(cycles if fits else math.inf, shares, resident)

    def _with_idle_time(self, cycles: float, block: Extents, kept_blocks: int, summed_blocks: int) -> tuple[float, int]:
        """The cycles of all threads until the last one ends, and the number of shares that makes those fewest."""
        most = min(summed_blocks, self._most_shares)
        shares = min(self._least_shares, most)
        if self._tiling.cycles < PARALLEL_CYCLES:
            return cycles, shares
        worthwhile = floor_power_of_two(max(math.ceil(cycles / _PLANNED_THREAD_CYCLES) - 1, _LEAST_CORES))
        threads, other_threads = min(self._cores, worthwhile), min(max(self._cores, _OTHER_THREADS), worthwhile)
        kept_part = math.prod([block[axis] / axis.size for axis in self.kept])
        summed_part = math.prod([block[axis] for axis in self.summed]) / self._terms
        options: list[tuple[float, int]] = []
        while not options or (shares <= most and kept_blocks * shares <= 2 * other_threads):
            tasks = kept_blocks * shares
            part = kept_part * min(ceil_div(summed_blocks, shares) * summed_part, 1)  # Of the work, in any task.
            slowdown = (_OTHER_RUNS - 1) * _slowdown(tasks, part, threads) + _slowdown(tasks, part, other_threads)
            total = cycles * (slowdown / _OTHER_RUNS + _IMBALANCE * part)
            if shares > 1:
                moved_bytes = 2 * shares * self._tiles * self._tile_bytes
                total += _SECTION_CYCLES + moved_bytes / self._machine.throughput.fetched_bytes
            options.append((total, shares))
            shares *= 2
        return min(options)

    def _is_minor(self, operand: _Traffic) -> bool:
        """Whether it is read in place, and so small that a thread had better keep to the same rows in every layer."""
        others = sum(array.size for array in (*self._operands, self._result) if array is not operand)
        return not operand.packing_cycles and self._stays_cached(operand) and operand.size * _MINOR_RATIO < others

    def _stays_cached(self, operand: _Traffic) -> bool:
        return operand.size * operand.itemsize <= self._cache_bytes / 2

    def _blocking(self, block: Extents) -> Blocking:
        cycles, shares, resident = self._estimate(block)
        # Tasks that use the same block of the resident operand are neighbours, so that one thread takes them.
        order = self.kept
        is_reused = any(block[axis] < axis.size for axis in self.kept if axis not in resident.axes)
        if is_reused and not self._is_minor(resident):
            order = sorted(self.kept, key=lambda axis: axis not in resident.axes)
        counts = {axis: ceil_div(axis.size, extent) for axis, extent in block.items()}
        packing = sum(
            math.prod([counts[axis] for axis in (operand.axes if operand is resident else counts)])
            * (operand.elements(block) * operand.packing_cycles)
            for operand in self._operands
        )
        return Blocking(cycles, packing, block, self._one_tile | self._innermost(block, self._chain), order, shares)


def _slowdown(tasks: int, part: float, threads: int) -> float:
    """The threads' time over the work's, if no task has more than that part of it."""
    in_rounds, ending_on_one_task = round_up(tasks, threads) * part, 1 + threads * part
    return min(in_rounds, ending_on_one_task)
