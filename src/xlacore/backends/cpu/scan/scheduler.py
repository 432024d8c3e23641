"""Schedules a scan.

The array is seen as `[outer, length, inner]`. A vector holds as much of `inner` as fits, and where there is room,
several steps of the scan, which it combines by doubling. `inner` is cut into bands of neighbouring strips, and one band
of one outer position is a line. Lines are independent, so each is a task.

If there are few lines, each is cut into chunks that depend on its shape alone: one section totals the chunks, and a
second scans each from the totals before it. With 16 lanes, [300000, 3] along its first dimension is one line of 60,000
vectors, each of 5 steps and 3 columns, in 29 chunks.

A scan that must keep its order has one step in a vector and one chunk in a line.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from xlacore.backends.cpu.heroes import vector_lanes, work
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import Schedule, Section
from xlacore.codegen.addressing import PAGE_BYTES
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.lowered import hero_of
from xlacore.hlo.reducers import is_float_sum, is_order_free, monoids
from xlacore.integer_math import ceil_div

_BAND_BYTES = PAGE_BYTES  # The prefetchers stop at the end of a page, so a wider band gains nothing.
_LEAST_BAND_STRIPS = 8  # Narrower bands would share cache lines, and the prefetchers' neighbours of those.
_BLOCK = 8  # Rows that a strip goes down before the next strip follows: as many streams as the prefetchers track.
_SUM_BLOCK = 16  # Vectors that a float sum adds up plainly, before it pays for a compensated addition.
_ENOUGH_LINES = 4  # Chunks read the operands twice, which is worth it only below this.
_CHUNK_VECTORS = 2048  # Enough to hide the totals that a chunk begins with.
_LEAST_CHUNKS, _MOST_CHUNKS = 4, 64
_MEMORY_INSTRUCTIONS = 2  # A load and a store.


@dataclass(frozen=True, eq=False, repr=False)
class ScanSchedule(Schedule):
    width: int  # The columns of a vector.
    depth: int  # The steps of a vector.
    bands: int
    band_strips: int
    block: int  # Vectors that a strip goes down before its total is put away.
    chunks: int
    chunk_vectors: int
    is_compensated: bool  # Whether totals keep what rounding takes from them, and blocks start afresh.
    commutes: bool  # Whether a total may be gathered lane by lane.
    streams: bool

    def describe(self) -> Iterator[str]:
        yield f"vectors of {self.depth} steps and {self.width} columns; {self.bands} bands of {self.band_strips} strips"
        yield f"blocks of {self.block:,} vectors" + (", added to a compensated total" if self.is_compensated else "")
        if self.chunks > 1:
            yield f"{self.chunks} chunks of {self.chunk_vectors:,} vectors in each line, totalled first"
        if self.streams:
            yield "streaming stores"


def schedule_scan(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    hero = hero_of(fusion)
    sizes, dimension, reducer = hero.operands[0].shape.dimensions, hero["dimension"], hero["to_apply"]
    outer, length, inner = math.prod(sizes[:dimension]), sizes[dimension], math.prod(sizes[dimension + 1 :])
    in_order = hero["in_order"] or (length <= MAX_ORDERED_TERMS and not is_order_free(reducer))
    is_compensated = is_float_sum(reducer) and not in_order

    lanes = vector_lanes(hero, machine)
    width = min(inner, lanes)
    depth = 1 if in_order else min(lanes // width, length)
    vectors, strips = length // depth, ceil_div(inner, width)
    band_strips = _band_strips(outer, strips, machine)
    bands = ceil_div(strips, band_strips)
    lines = outer * bands

    chunk_vectors = vectors if in_order or lines >= _ENOUGH_LINES else _chunk_vectors(vectors, band_strips)
    chunks = ceil_div(vectors, chunk_vectors)
    block = _BLOCK if band_strips > 1 else _SUM_BLOCK if is_compensated else chunk_vectors
    cycles = lines * band_strips * vectors * (work(fusion) + _MEMORY_INSTRUCTIONS) * depth.bit_length()
    totalling = [Section(lines * (chunks - 1), cycles)] if chunks > 1 else []
    default = ScanSchedule(
        sections=(*totalling, Section(lines * chunks, cycles)),
        width=width,
        depth=depth,
        bands=bands,
        band_strips=band_strips,
        block=block,
        chunks=chunks,
        chunk_vectors=chunk_vectors,
        is_compensated=is_compensated,
        commutes=monoids(reducer) is not None,
        streams=machine.should_stream(2 * fusion.shape.nbytes),
    )
    yield default
    if machine.can_stream and fusion.shape.nbytes > machine.caches.second:
        yield replace(default, streams=not default.streams)


def _band_strips(outer: int, strips: int, machine: Machine) -> int:
    bands = ceil_div(strips * machine.vector_bytes, _BAND_BYTES)
    if outer * bands < _ENOUGH_LINES:
        bands = max(bands, min(_ENOUGH_LINES, strips // _LEAST_BAND_STRIPS))
    return ceil_div(strips, bands)


def _chunk_vectors(vectors: int, band_strips: int) -> int:
    chunks = min(vectors * band_strips // _CHUNK_VECTORS, _MOST_CHUNKS, vectors)
    return ceil_div(vectors, chunks) if chunks >= _LEAST_CHUNKS else vectors
