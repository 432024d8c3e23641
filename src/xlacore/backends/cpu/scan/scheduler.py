"""Schedules a scan.

The array is seen as `[outer, length, inner]`. A vector holds as much of `inner` as fits, and where there is room,
several steps of the scan, which it combines by doubling. `inner` is cut into bands of neighbouring strips, and one band
of one outer position is a line. Lines are independent, so each is a task.

If there are too few lines for the cores, each is cut into parts: one section totals the parts, and a second scans each
from the totals before it. That groups the terms differently, which must not show:

- Integers, maxima and minima come out the same in any grouping.
- A float sum is always grouped in chunks that depend on its shape alone, and a part is a run of whole chunks. With 16
  lanes, [4, 16M] has 362 chunks in each line: one part on 2 cores, and 61 parts of 6 chunks on 64.
- Any other reducer is cut as its shape alone says, whatever the cores.

A scan that must keep its order has one step in a vector and one chunk in a line.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from xlacore.backends.cpu.balancing import by_expected_time, costly_tasks
from xlacore.backends.cpu.heroes import vector_lanes, work
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import Schedule, Section
from xlacore.codegen.addressing import PAGE_BYTES
from xlacore.hlo.associativity import is_associative
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.lowered import hero_of
from xlacore.hlo.reducers import is_float_sum, is_order_free, monoids
from xlacore.integer_math import ceil_div, round_up

_BAND_BYTES = PAGE_BYTES  # The prefetchers stop at the end of a page, so a wider band gains nothing.
_LEAST_BAND_STRIPS = 8  # Narrower bands would share cache lines, and the prefetchers' neighbours of those.
_BANDS_FOR_EACH_CORE = 2  # Narrow bands stream worse, so there are only just enough.
_BLOCK = 8  # Rows that a strip goes down before the next strip follows: as many streams as the prefetchers track.
_SUM_BLOCK = 16  # Vectors that a float sum adds up plainly, before it pays for a compensated addition.
_LEAST_CHUNK_VECTORS = 1024  # Over the narrowest band. Less work is not worth a task.
_CHUNK_TO_TOTALS = 8  # A part begins by adding the totals of the chunks before it. A chunk is this many times as long.
_ENOUGH_LINES_FOR_ANY = 256  # Cores. A sum of this many lines is never cut, so it needs no chunks.
_ENOUGH_LINES_FOR_FEW = 4  # A cut that few cores cannot avoid doubles their work, so it is made only below this.
_MEMORY_INSTRUCTIONS = 2  # A load and a store.


@dataclass(frozen=True, eq=False, repr=False)
class ScanSchedule(Schedule):
    """The last section scans. If lines have several parts, one before it totals the chunks of all but the last part."""

    width: int  # The columns of a vector.
    depth: int  # The steps of a vector.
    bands: int
    band_strips: int
    block: int  # Vectors that a strip goes down before its total is put away.
    chunks: int  # Of a line.
    chunk_vectors: int
    part_chunks: int
    is_compensated: bool  # Whether totals keep what rounding takes from them, and blocks and chunks start afresh.
    commutes: bool  # Whether a total may be gathered lane by lane.
    streams: bool

    @property
    def parts(self) -> int:
        return ceil_div(self.chunks, self.part_chunks)

    def describe(self) -> Iterator[str]:
        yield f"vectors of {self.depth} steps and {self.width} columns; {self.bands} bands of {self.band_strips} strips"
        yield f"blocks of {self.block:,} vectors" + (", added to a compensated total" if self.is_compensated else "")
        if self.chunks > 1:
            manner = f"in {self.parts} parts, totalled first" if self.parts > 1 else "in one pass"
            yield f"{self.chunks} chunks of {self.chunk_vectors:,} vectors in each line, {manner}"
        if self.streams:
            yield "streaming stores"


def schedule_scan(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    default, *others = by_expected_time(_Scheduler(fusion, machine).candidates(), machine, lambda s: s.parts > 1)
    yield from (default, *others)
    if machine.can_stream and fusion.shape.nbytes > machine.caches.second:
        yield replace(default, streams=not default.streams)


class _Scheduler:
    def __init__(self, fusion: Instruction, machine: Machine) -> None:
        self.fusion, self.machine, self.hero = fusion, machine, hero_of(fusion)
        sizes, dimension = self.hero.operands[0].shape.dimensions, self.hero["dimension"]
        self.outer, length, inner = math.prod(sizes[:dimension]), sizes[dimension], math.prod(sizes[dimension + 1 :])
        reducer, lanes = self.hero["to_apply"], vector_lanes(self.hero, machine)
        self.in_order = self.hero["in_order"] or (length <= MAX_ORDERED_TERMS and not is_order_free(reducer))
        has_floats = any(x.shape.element_type.is_float for x in self.hero.operands)
        self.is_exact = is_order_free(reducer) or (not has_floats and is_associative(reducer))
        self.is_compensated = is_float_sum(reducer) and not self.in_order
        self.width = min(inner, lanes)
        self.depth = 1 if self.in_order else min(lanes // self.width, length)
        self.vectors, self.strips = length // self.depth, ceil_div(inner, self.width)

        most_bands = max(self.strips // _LEAST_BAND_STRIPS, 1)
        wanted_bands = min(ceil_div(_BANDS_FOR_EACH_CORE * machine.cores, self.outer), most_bands)
        bands = max(ceil_div(self.strips * machine.vector_bytes, _BAND_BYTES), wanted_bands)
        self.band_strips = ceil_div(self.strips, bands)
        self.bands = ceil_div(self.strips, self.band_strips)
        self.most_lines = self.outer * most_bands  # On any machine.

    def candidates(self) -> Iterator[ScanSchedule]:
        shortest = self._shortest_chunk()
        most_parts = 1 if self.in_order else max(self.vectors // shortest, 1)
        parts = min(ceil_div(costly_tasks(self.machine), self.outer * self.bands), most_parts)
        if self.is_exact:
            yield self._schedule(self.vectors, 1)
            yield self._schedule(ceil_div(self.vectors, parts), 1)
        elif self.is_compensated and self.most_lines < _ENOUGH_LINES_FOR_ANY and most_parts > 1:
            chunks = ceil_div(self.vectors, shortest)
            yield self._schedule(shortest, chunks)
            yield self._schedule(shortest, ceil_div(chunks, parts))
        elif self.most_lines < _ENOUGH_LINES_FOR_FEW <= most_parts:
            yield self._schedule(shortest, 1)
        else:
            yield self._schedule(self.vectors, 1)

    def _shortest_chunk(self) -> int:
        """From the shape alone."""
        worth_a_task = _LEAST_CHUNK_VECTORS // min(self.strips, _LEAST_BAND_STRIPS)
        return round_up(max(worth_a_task, math.isqrt(_CHUNK_TO_TOTALS * self.vectors)), _SUM_BLOCK)

    def _schedule(self, chunk_vectors: int, part_chunks: int) -> ScanSchedule:
        lines, chunks = self.outer * self.bands, ceil_div(self.vectors, chunk_vectors)
        parts, commutes = ceil_div(chunks, part_chunks), monoids(self.hero["to_apply"]) is not None
        lane_cycles = lines * self.band_strips * self.vectors * (work(self.fusion) + _MEMORY_INSTRUCTIONS)
        scan_cycles = lane_cycles * self.depth.bit_length()
        sections = [Section(lines * parts, scan_cycles)]
        if totalled := (parts - 1) * part_chunks:
            # Lane by lane it needs neither doubling nor stores.
            total_cycles = (lane_cycles if self.depth > 1 else lane_cycles / 2) if commutes else scan_cycles
            sections.insert(0, Section(lines * totalled, total_cycles * totalled / chunks))
        return ScanSchedule(
            sections=tuple(sections),
            width=self.width,
            depth=self.depth,
            bands=self.bands,
            band_strips=self.band_strips,
            block=_BLOCK if self.strips > 1 else _SUM_BLOCK if self.is_compensated else chunk_vectors,
            chunks=chunks,
            chunk_vectors=chunk_vectors,
            part_chunks=part_chunks,
            is_compensated=self.is_compensated,
            commutes=commutes,
            streams=self.machine.should_stream(2 * self.fusion.shape.nbytes),
        )
