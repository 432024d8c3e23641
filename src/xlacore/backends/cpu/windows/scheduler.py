"""Schedules reduce-window and select-and-scatter.

The windows are cut into tiles of one vector, and each lane takes its own window's taps (the elements under it) in
index order. With 16 lanes, a 3×3 pool that gives [8, 64, 28, 28] has tiles [1, 1, 1, 16], each of nine unrolled taps.

A long window that slides along the last dimension is summed by doubling instead: a window of 20 is a run of 4 and a
run of 16, and runs of 2, 4, 8 and 16 each take one op. That regroups the terms, so it is never an alternative.

The windows of a select-and-scatter choose a vector at a time, and then add to their choices one by one, in order.
Each task owns a band of the result, and takes every window that reaches it, so those on an edge choose twice.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from xlacore.backends.cpu.balancing import costly_tasks, outer_loops
from xlacore.backends.cpu.heroes import vector_lanes, work
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import Schedule, Section
from xlacore.backends.cpu.strips import VectorTiling
from xlacore.codegen.addressing import PAGE_BYTES
from xlacore.element_type import S32
from xlacore.hlo.associativity import is_associative
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.lowered import hero_of
from xlacore.hlo.ops.windows import Window
from xlacore.integer_math import ceil_div

_UNROLLED_WORK = 48  # More instructions than this hide a loop's overhead no better, and take longer to compile.
# Without AVX-512, a masked load of narrow elements becomes a branch for each lane: this many times the code.
_NARROW_MASK_FACTOR = 8
_MOST_SCATTERED_LANES = 16  # Lanes that are not neighbours in memory may each cost instructions of their own.
_MOST_SHUFFLED_STRIDE = 2  # Up to this stride, two loads and a shuffle make a vector of any type.
# Doubling also computes the runs that begin past a tile's end, so the tile is several registers long.
_DOUBLED_VECTORS = 4
_LEAST_INTERIOR_TILES = 8  # That pay for a second copy of the code, where masks cost nearly nothing.
_BAND_TO_EDGE = 6  # A band is this many times as long as the edge whose windows choose twice.
_SCATTER_CYCLES = 2  # For each window, to add to the element that it chose.


class Taps(NamedTuple):
    """The window's sizes: the first ones are loops, and the last ones are unrolled."""

    looped: tuple[int, ...]
    unrolled: tuple[int, ...]

    def __str__(self) -> str:
        return f"tap by tap: {math.prod(self.looped)} times {math.prod(self.unrolled)} unrolled"


class Doubling(NamedTuple):
    lanes: int  # Of each load.

    def __str__(self) -> str:
        return f"by doubling, from loads of {self.lanes} lanes"


@dataclass(frozen=True, eq=False, repr=False)
class ReduceWindowSchedule(Schedule):
    tiling: VectorTiling
    method: Taps | Doubling
    interior: range | None  # The starts of the tiles that meet no padding, if they have code of their own.

    def describe(self) -> Iterator[str]:
        yield f"a window in each lane: {self.tiling}"
        yield str(self.method)
        if self.interior is not None:
            yield f"no masks along dimension {self.tiling.dimension} from {self.interior[0]} to {self.interior[-1]}"


@dataclass(frozen=True, eq=False, repr=False)
class SelectAndScatterSchedule(Schedule):
    tiling: VectorTiling
    taps: Taps
    plane_rank: int  # No window crosses these first dimensions, so each position in them is a plane of its own.
    bands: int  # Of a plane, along its first dimension. The last takes what the others leave over.

    def describe(self) -> Iterator[str]:
        yield f"a window in each lane: {self.tiling}"
        yield str(self.taps)
        yield f"{self.bands} tasks for each position in the first {self.plane_rank} dimensions"


def schedule_reduce_window(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    hero = hero_of(fusion)
    window, sizes = Window.of(hero.attributes), next(hero.shape.leaves()).dimensions
    lanes = vector_lanes(hero, machine)
    if sizes and not _lanes_are_neighbours(window, sizes[-1], lanes):
        lanes = min(lanes, _MOST_SCATTERED_LANES)
    doubles = _suits_doubling(window, sizes, lanes) and is_associative(hero["to_apply"])
    tiling = VectorTiling.of(sizes, lanes * _DOUBLED_VECTORS if doubles else lanes)
    section = outer_loops(tiling.counts, math.prod(tiling.counts + window.sizes) * work(fusion), machine)
    interior = _interior(window, hero.operands[0].shape.dimensions, tiling)
    masks_are_free = machine.target.has_avx512 and interior is not None and window.strides[tiling.dimension] == 1
    pays = interior is not None and len(interior) > tiling.step * (_LEAST_INTERIOR_TILES if masks_are_free else 1)
    method = Doubling(lanes) if doubles else _taps(fusion, window, machine, _UNROLLED_WORK)
    yield (default := ReduceWindowSchedule((section,), tiling, method, interior if pays else None))
    yield replace(default, interior=None if pays else interior)
    if not doubles:
        yield replace(default, method=_taps(fusion, window, machine, 4 * _UNROLLED_WORK))


def schedule_select_and_scatter(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    hero = hero_of(fusion)
    window, source = Window.of(hero.attributes), hero.operands[1].shape
    tiling = VectorTiling.of(source.dimensions, min(vector_lanes(hero, machine), machine.lanes(S32)))
    geometry = list(zip(window.sizes, window.strides, window.low, window.high, strict=True))
    plane_rank = next((d for d in range(tiling.dimension) if geometry[d] != (1, 1, 0, 0)), tiling.dimension)
    cycles = math.prod(tiling.counts + window.sizes) * work(fusion) + _SCATTER_CYCLES * source.size
    planes = math.prod(source.dimensions[:plane_rank])
    bands = min(ceil_div(costly_tasks(machine), planes), _most_bands(hero, window, tiling, plane_rank))
    sections = (Section(planes * bands, cycles),)
    for unrolled_work in (_UNROLLED_WORK, 4 * _UNROLLED_WORK):
        yield SelectAndScatterSchedule(
            sections, tiling, _taps(fusion, window, machine, unrolled_work), plane_rank, bands
        )


def _most_bands(hero: Instruction, window: Window, tiling: VectorTiling, dimension: int) -> int:
    sizes = hero.shape.dimensions
    if not sizes:
        return 1
    tile_span = (tiling.step - 1 if dimension == tiling.dimension else 0) * window.strides[dimension]
    shortest = _BAND_TO_EDGE * (tile_span + window.sizes[dimension] - 1)
    plane_bytes = math.prod(sizes[dimension:]) * hero.shape.element_type.itemsize
    return max(min(sizes[dimension] // max(shortest, 1), plane_bytes // PAGE_BYTES), 1)


def _lanes_are_neighbours(window: Window, last_size: int, lanes: int) -> bool:
    return 2 * last_size > lanes and window.strides[-1] <= _MOST_SHUFFLED_STRIDE and window.base_dilations[-1] == 1


def _suits_doubling(window: Window, sizes: Sequence[int], lanes: int) -> bool:
    """Whether it is a long window that moves one step at a time along the last dimension alone."""
    return (
        MAX_ORDERED_TERMS < math.prod(window.sizes) == window.sizes[-1] <= 2 * _DOUBLED_VECTORS * lanes
        and max(*window.strides, *window.dilations) == 1
        and sizes[-1] >= _DOUBLED_VECTORS * lanes
    )


def _taps(fusion: Instruction, window: Window, machine: Machine, unrolled_work: int) -> Taps:
    """Unrolls as many last dimensions as stay within that many instructions."""
    most, sizes = unrolled_work // work(fusion), window.sizes
    is_narrow = hero_of(fusion).operands[0].shape.element_type.itemsize < 4
    if is_narrow and any(window.low + window.high) and not machine.target.has_avx512:
        most //= _NARROW_MASK_FACTOR
    looped = next(d for d in range(len(sizes) + 1) if math.prod(sizes[d:]) <= max(most, 1))
    return Taps(sizes[:looped], sizes[looped:])


def _interior(window: Window, operand_sizes: Sequence[int], tiling: VectorTiling) -> range | None:
    """The starts of the tiles that meet no padding along the dimension that is cut, if some do and some do not."""
    if not window.sizes:
        return None
    size, stride, low, high, base_dilation, dilation = (field[tiling.dimension] for field in window)
    if max(low, high) <= 0 or base_dilation > 1:
        return None
    last_window = (operand_sizes[tiling.dimension] + low - 1 - (size - 1) * dilation) // stride
    last = min(last_window + 1, tiling.extent) - tiling.step
    return range(max(ceil_div(low, stride), 0), last + 1) or None
