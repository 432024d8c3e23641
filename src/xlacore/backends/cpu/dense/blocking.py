"""Chooses the blocks that tiles are grouped in, for the caches, the stack and the threads.

Nothing here depends on the number of threads, so neither does the order of any sum.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from xlacore.backends.cpu.dense.contraction import Access, Axis, Contraction, overlap, volume
from xlacore.backends.cpu.dense.staging import Extents, padded_row, shared_windows
from xlacore.backends.cpu.dense.tiling import CALL_CYCLES, Tiling, copy_cycles
from xlacore.backends.cpu.schedule import PARALLEL_CYCLES, STACK_BYTES
from xlacore.codegen.target import Target
from xlacore.integer_math import ceil_div, ceil_power_of_two, round_up

# The most terms that one register adds in a row. Longer sums add up such chains, which bounds their error.
MAX_CHAIN = 384
_MAX_CHAINS_IN_A_ROW = 64
_WANTED_ITEMS = 8
_BLOCK_CYCLES = 60
_SECTION_CYCLES = 4000
_FETCH_CYCLES_PER_BYTE = 1 / 24  # From beyond the core's own caches.
_RUN_CYCLES = 12  # To begin reading or writing at a new place there.
_THREAD_CYCLES = 100_000  # The work that makes it worth planning for one more thread.
_IMBALANCE = 0.4  # Items' worth of time that threads wait at the end, even if the work divides evenly.
_MIN_WORKSPACE_BYTES = 64 * 1024


class Blocking(NamedTuple):
    """`block` and `tile` give each axis its extent. The blocks of the summed axes are dealt into `splits` shares.

    A work item is one block of the kept axes, taken in `order`, and one share.
    """

    cycles: float
    staging_cycles: float
    block: Extents
    tile: Extents
    order: list[Axis]
    splits: int


def even_piece(extent: int, most: int, unit: int = 1) -> int:
    """The length of the fewest equal pieces, of whole units and about `most` at most, that cover an extent."""
    units = ceil_div(extent, unit)
    count = ceil_div(units, max(most // unit, 1))
    return min(ceil_div(units, count) * unit, extent)


class _Traffic:
    """What one array's part in a block takes and costs."""

    def __init__(self, access: Access, tiling: Tiling, is_staged: bool, target: Target) -> None:
        element_type = access.instruction.shape.element_type
        self.axes = list(access.strides)
        self.is_staged = is_staged
        self.itemsize: int = element_type.itemsize if is_staged else access.conversions[0].itemsize
        self.bytes: int = min(volume(self.axes), access.instruction.shape.size) * self.itemsize
        self.copy_cycles = copy_cycles(access, tiling.lane_axis, target.lanes(element_type)) if is_staged else 0.0
        self._windows = shared_windows(access, tiling.lane_axis)
        self._lane_axis, self._lanes = tiling.lane_axis, tiling.lanes
        self._contiguous: list[Axis] = []
        reach = 1
        for axis in sorted(self.axes, key=lambda axis: (abs(access.strides[axis]), -axis.size)):
            if abs(access.strides[axis]) == reach:
                self._contiguous.append(axis)
                reach *= axis.size

    def elements(self, block: Extents) -> int:
        return math.prod(overlap(self._windows, {axis: block[axis] for axis in self.axes})[0].values())

    def stack_bytes(self, elements: int, block: Extents) -> int:
        if not self.is_staged:
            return 0
        if self._lane_axis in self.axes:
            extent = block[self._lane_axis]
            elements = elements * padded_row(extent, self._lanes) // extent
        return elements * self.itemsize

    def fetch_cycles(self, elements: int, block: Extents) -> float:
        run = 1
        for axis in self._contiguous:
            run *= block[axis]
            if block[axis] < axis.size:
                break
        return elements * (self.itemsize * _FETCH_CYCLES_PER_BYTE + _RUN_CYCLES / run)


class _Planner:
    def __init__(self, contraction: Contraction, tiling: Tiling, target: Target) -> None:
        self.tiling = tiling
        self.kept, self.summed = list(contraction.kept), list(contraction.summed)
        self.kept += [axis for axis in (tiling.row_axis, tiling.column_axis) if axis not in self.kept]
        self.units = {axis: axis.size if axis.is_pooled else 1 for axis in self.kept + self.summed}
        self.units |= {tiling.lane_axis: tiling.lanes, tiling.row_axis: tiling.rows, tiling.column_axis: tiling.columns}
        if tiling.lane_axis.is_summed:  # Its lanes need the innermost loop.
            self.summed.sort(key=lambda axis: axis is tiling.lane_axis)
        self.operands = [
            _Traffic(access, tiling, is_staged, target)
            for access, is_staged in zip(contraction.operands, tiling.staged, strict=True)
        ]
        result = contraction.result
        self.result = _Traffic(result, tiling, not result.conversions, target)
        self.cache_bytes = 768 * 1024 if target.has_avx512 else 384 * 1024
        self.tile_bytes = tiling.rows * max(tiling.columns, tiling.sum_lanes) * contraction.type.itemsize
        self.tile_bytes *= volume(contraction.pooled)
        self.tiles = math.prod(ceil_div(axis.size, self.units[axis]) for axis in self.kept)
        self.terms = volume(self.summed)
        self.chain = MAX_CHAIN * (tiling.lanes if tiling.lane_axis.is_summed else 1)
        room = max(sum(operand.bytes for operand in self.operands) // 8, _MIN_WORKSPACE_BYTES)
        self.most_splits = max(room // (self.tiles * self.tile_bytes), 1)
        chains = self.terms // self.chain
        self.least_splits = math.isqrt(chains) if chains > _MAX_CHAINS_IN_A_ROW and contraction.type.is_float else 1

    def innermost(self, extents: Extents, terms: int) -> dict[Axis, int]:
        """Extents of the summed axes, within the given ones, that hold about this many terms."""
        chosen = {}
        for axis in reversed(self.summed):
            chosen[axis] = even_piece(extents[axis], terms, self.units[axis])
            terms = terms // chosen[axis] if chosen[axis] == extents[axis] else 1
        return dict(reversed(chosen.items()))

    def estimate(self, block: Extents) -> tuple[float, int, _Traffic]:
        """The cycles, or infinity if the block does not fit; the splits; and the operand to keep between items."""
        counts = {axis: ceil_div(axis.size, extent) for axis, extent in block.items()}
        items = depth = tiles = 1
        for axis in self.kept:
            items *= counts[axis]
            tiles *= ceil_div(block[axis], self.units[axis])
        for axis in self.summed:
            depth *= counts[axis]
        cycles = self.tiling.cycles + items * depth * _BLOCK_CYCLES
        cycles += (depth - 1) * self.tiles * (CALL_CYCLES + 2 * self.tiling.registers)
        cycles += items * self.result.fetch_cycles(self.result.elements(block), block)
        stack = cache = self.tile_bytes * (tiles if depth > 1 else 1)
        saving, resident = 0.0, self.operands[1]
        for operand in self.operands:
            elements = operand.elements(block)
            stack += operand.stack_bytes(elements, block)
            cache += elements * operand.itemsize
            distinct = math.prod([counts[axis] for axis in operand.axes])
            fetch, copy = operand.fetch_cycles(elements, block), elements * operand.copy_cycles
            again = copy + (fetch if operand.bytes > self.cache_bytes // 2 else 0.0)
            repeats = items * depth - distinct
            cycles += (
                distinct * (fetch + copy) + repeats * again - operand.bytes / operand.itemsize * operand.copy_cycles
            )
            if depth == 1 and (saved := (repeats - min(repeats, _WANTED_ITEMS)) * again) > saving:
                saving, resident = saved, operand
        cycles -= saving
        cycles, splits = self._shared_out(cycles, block, items, depth)
        return cycles if stack <= STACK_BYTES and cache <= self.cache_bytes else math.inf, splits, resident

    def _shared_out(self, cycles: float, block: Extents, items: int, depth: int) -> tuple[float, int]:
        """The cycles with the time that threads stand idle, and the number of splits that makes that least."""
        most = min(depth, self.most_splits)
        splits = min(self.least_splits, most)
        if self.tiling.cycles < PARALLEL_CYCLES:
            return cycles, splits
        largest = math.prod([block[axis] / axis.size for axis in self.kept])
        many = 8 if cycles > 8 * _THREAD_CYCLES else 4 if cycles > 4 * _THREAD_CYCLES else 2
        options: list[tuple[float, int]] = []
        while not options or (splits <= most and items * splits <= 2 * many):
            share = largest * (1 if splits == 1 else min(ceil_div(depth, splits) * self._terms(block) / self.terms, 1))
            spans = [min(round_up(items * splits, n) * share, 1 + n * share) for n in (2, 2, many)]
            adding = _SECTION_CYCLES + splits * self.tiles * self.tile_bytes * 2 * _FETCH_CYCLES_PER_BYTE
            options.append((cycles * (sum(spans) / 3 + _IMBALANCE * share) + adding * (splits > 1), splits))
            splits *= 2
        return min(options)

    def _terms(self, block: Extents) -> int:
        return math.prod([block[axis] for axis in self.summed])

    def grown(self, block: dict[Axis, int]) -> tuple[float, dict[Axis, int]]:
        """Enlarges the block along whichever axis gains most, until none does."""
        cycles = self.estimate(block)[0]
        growing = [axis for axis in block if block[axis] < axis.size] if cycles < math.inf else []
        while growing:
            trials = []
            for axis in list(growing):
                count = ceil_div(axis.size, block[axis])
                trial = block | {axis: even_piece(axis.size, self._piece(axis, count // 2), self.units[axis])}
                trials.append((self.estimate(trial)[0], trial))
                if trials[-1][0] == math.inf:
                    growing.remove(axis)
            least, trial = min(trials, key=lambda pair: pair[0])
            if least >= cycles:
                break
            cycles, block = least, trial
            growing = [axis for axis in growing if block[axis] < axis.size]
        return cycles, block

    def _piece(self, axis: Axis, count: int) -> int:
        unit = self.units[axis]
        return ceil_div(axis.size, unit * count) * unit

    def plan(self) -> Blocking:
        whole = {axis: axis.size for axis in self.units}
        one_tile = {axis: self.units[axis] for axis in self.kept}
        block = whole
        if self.estimate(whole)[0] >= PARALLEL_CYCLES:
            starts = [self.terms] if self.least_splits == 1 else []
            starts += [ceil_power_of_two(self.chain) // 2] if self.terms > self.chain else []
            options = [self.grown(one_tile | self.innermost(whole, terms)) for terms in starts]
            terms = min(self.terms, self.chain)
            while min(cycles for cycles, _ in options) == math.inf:
                terms //= 2
                options = [self.grown(one_tile | self.innermost(whole, terms))]
            block = min(options, key=lambda option: option[0])[1]
        cycles, splits, resident = self.estimate(block)
        order = sorted(self.kept, key=lambda axis: axis not in resident.axes)
        if not any(block[axis] < axis.size for axis in self.kept if axis not in resident.axes):
            order = self.kept
        blocks = {axis: ceil_div(axis.size, extent) for axis, extent in block.items()}
        staging_cycles = sum(
            math.prod([blocks[axis] for axis in (operand.axes if operand is resident else blocks)])
            * (operand.elements(block) * operand.copy_cycles)
            for operand in self.operands
        )
        return Blocking(cycles, staging_cycles, block, one_tile | self.innermost(block, self.chain), order, splits)


def choose_blocking(contraction: Contraction, tiling: Tiling, target: Target) -> Blocking:
    return _Planner(contraction, tiling, target).plan()
