"""Chooses the register tile: which axes its rows, columns and lanes run along, and which operands are packed for it.

A tile of sums stays in registers while the microkernel runs down the summed axes. In each step it loads a vector for
each of its columns of vectors and a number for each of its rows, and does a multiply-add for each pair. A step takes
as long as the slowest of its multiply-adds, its loads, and the latency of one multiply-add. So the best tile is nearly
square, and as large as the registers allow. With 32 registers, and two multiply-adds in a cycle:

    6 rows of 4 vectors:   24 multiply-adds take 12 cycles, and 10 loads take 8: the multipliers are always busy
    1 row of 8 vectors:     8 multiply-adds take 4 cycles, but 9 loads take 9

Every shape is priced in that way, for each axis that lanes could run along, with the time to store the sums and to
pack an operand that cannot be read where it lies. Lanes may also run along a summed axis, as in a matrix times a
vector; each register is then one sum, whose lanes are added at the end.

A row of 7 pixels would waste most of a second tile of 6. So a tile's rows may *wrap* from the end of one row of the
image to the start of the next. 7 x 7 pixels then take ten tiles of 5, which together stand for one tile of 7 x 7.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlacore.backends.cpu.dense.contraction import IRREGULAR, Axis, AxisMap, Contraction, fold_overlaps, volume
from xlacore.backends.cpu.dense.panels import LEAST_VECTOR, kept_overlaps
from xlacore.backends.cpu.dense.products import Product
from xlacore.backends.cpu.dense.spans import Span
from xlacore.backends.cpu.dense.weight_check import checking_cycles
from xlacore.backends.cpu.machine import Machine
from xlacore.codegen.addressing import LINE_BYTES, MAX_INTERLEAVED_STRIDE
from xlacore.integer_math import ceil_div, ceil_power_of_two, floor_power_of_two

# Prices in cycles, fitted to x86 cores that start two loads in each.
CALL_CYCLES = 16  # Of the microkernel, with the mispredicted end of its loop.
_BROADCAST_CYCLES, _LOAD_CYCLES = 0.55, 0.65
_LINE_LOAD_CYCLES = 1.1  # A vector as long as a cache line mostly straddles two.
_LOAD_INTERFERENCE = 5  # Even where they are not the limit, a fifth of the loads' time shows.
_STORE_CYCLES, _SCATTERED_LANE_CYCLES = 2.0, 1.5
_CONFLICTING_LANE_CYCLES = 5.0  # Where the lanes' lines evict each other before the next row can use them.
_COPY_CYCLES, _TRANSPOSE_CYCLES = 2.0, 5.0  # To pack a vector.
_GATHER_CYCLES = 1.2  # To pack one element.
_CLIPPING_CYCLES = 20  # To find a tile's taps, and for the loops whose lengths then vary.
_WORTH_CLIPPING = 0.95  # A smaller gain is lost again, since loops over taps no longer merge.
_WRAPPING_CYCLES = 20  # To find the place of each row.
_STANDARD_BONUS = 0.97  # Near ties go to one tile, which is then compiled once for many kernels.

MAX_ROWS = 8  # More would evict each other from the nearest cache, and their addresses from the registers.
_MAX_NARROW_ROWS = 14  # But a tile of one vector needs more to keep the multipliers busy.
_MAX_VECTORS = 16  # In a row. Each needs a register for its sum, and another to be loaded.
_MAX_SHUFFLED_STRIDE = 4  # Elements further apart are packed rather than shuffled out of whole vectors.
_LONE_SUM_REGISTERS = 4  # One sum takes vectors of several registers, to keep several additions under way.
_LONG_SUM = 64  # Lanes along a shorter one spend their time on adding up each other, so no packing is tried for them.
_ROW_AXES_TRIED = 3  # Outer axes seldom win, and each costs compile time.
_MOST_WRAPPED_ROWS = 128  # More would gain under 2%, and leave too few tasks.
_LEAST_TRANSPOSED_ELEMENTS = 8  # Short stretches are transposed several at a time.

# An operand that could be read in place is packed if each copy is read this often: to convert it once; to make it
# contiguous; and merely to align it or to spread it over the cache's sets.
_CONVERTED_REUSE, _SCATTERED_REUSE, _CONTIGUOUS_REUSE = 3, 6, 24
_PREFETCHED_REUSE = 12  # With less, the product waits for memory either way.
PANEL_VECTORS = 4  # An operand whose rows are whole vectors, and no more than these, is as good as a panel.
_CONFLICTING_BYTES = 2048  # Lines this far apart share two sets of a first-level cache.
_NARROW_BYTES = 2 * LINE_BYTES  # A tile so narrow does too little with each line to hide a miss.


class Wrap(NamedTuple):
    """So many register tiles cover the whole of the row axis, at `extent` positions along an outer axis."""

    axis: Axis
    extent: int
    tiles: int

    @property
    def all_tiles(self) -> int:
        """That cover the whole of the outer axis."""
        return ceil_div(self.axis.size, self.extent) * self.tiles


class Tiling(NamedTuple):
    """A register tile of `rows` by `columns` sums. `lane_axis` is the column axis or a summed one."""

    cycles: float  # Of the whole contraction, if everything is in the nearest cache.
    store_cycles: float  # For one register's sums.
    row_axis: Axis
    rows: int
    column_axis: Axis
    columns: int
    lane_axis: Axis
    lanes: int
    must_pack: tuple[bool, ...]  # For each operand.
    clipped: tuple[Span, ...]  # Each tile passes over the taps that lie outside these for all its sums.
    saved_cycles: float  # By that.
    wrap: Wrap | None

    @property
    def row_extents(self) -> dict[Axis, int]:
        """Of the rows that are finished together, outermost first."""
        if self.wrap is None:
            return {self.row_axis: self.rows}
        return {self.wrap.axis: self.wrap.extent, self.row_axis: self.row_axis.size}

    @property
    def register_tiles(self) -> int:
        """That cover those rows."""
        return self.wrap.tiles if self.wrap else 1

    @property
    def sum_lanes(self) -> int:
        """The length of the vectors that the sums are stored in."""
        return ceil_power_of_two(self.columns) if self.lane_axis.is_summed else self.lanes

    @property
    def registers(self) -> int:
        return self.rows * (self.columns if self.lane_axis.is_summed else ceil_div(self.columns, self.lanes))


def without_clipping(tiling: Tiling) -> Tiling:
    return tiling._replace(cycles=tiling.cycles + tiling.saved_cycles, clipped=(), saved_cycles=0)


def with_shorter_wraps(tiling: Tiling) -> Iterator[Tiling]:
    """The tiling, and then those that wrap over half as many rows each time. They waste more, but give more tasks."""
    yield tiling
    while (wrap := tiling.wrap) and wrap.extent > 1:
        extent = ceil_div(wrap.extent, 2)
        shorter = Wrap(wrap.axis, extent, ceil_div(extent * tiling.row_axis.size, tiling.rows))
        yield (tiling := tiling._replace(cycles=tiling.cycles * shorter.all_tiles / wrap.all_tiles, wrap=shorter))


def ranked_tilings(contraction: Contraction, machine: Machine) -> list[Tiling]:
    """The fastest first."""
    kept = [axis for axis in contraction.kept if axis not in contraction.phases and not axis.is_pooled] or [Axis(1)]
    tilings: list[Tiling] = []
    for column, lane in _column_and_lane_axes(contraction, kept):
        prices = _Prices(contraction, machine, column, lane)
        for row in _row_axes(contraction, kept, column):
            tilings += prices.best_of_each_width(row, None)
            if not lane.is_summed and (outer := _axis_to_wrap_along(contraction, kept, row, column)):
                tilings += prices.best_of_each_width(row, outer)
    return sorted(tilings, key=lambda tiling: tiling.cycles)


def _column_and_lane_axes(contraction: Contraction, kept: Sequence[Axis]) -> Iterator[tuple[Axis, Axis]]:
    arrays = (*contraction.operands, contraction.result)
    longest = max(kept, key=lambda axis: axis.size)
    for column in kept:
        if column in (longest, kept[-1]) or any(_is_close(array, column) for array in arrays):
            yield column, column
    if not contraction.ordered:
        for axis in contraction.summed:
            is_worth_packing = axis.size > max(_LONG_SUM, longest.size)
            is_close = any(_is_close(x, axis) for x in contraction.operands)
            if axis.size >= LEAST_VECTOR and not axis.limit and (is_close or is_worth_packing):
                yield kept[-1], axis


def _is_close(array: AxisMap, axis: Axis) -> bool:
    return 0 < abs(array.strides.get(axis, 0)) <= _MAX_SHUFFLED_STRIDE


def _row_axes(contraction: Contraction, kept: Sequence[Axis], column: Axis) -> list[Axis]:
    """The axes along which an operand's vectors can be used again, or failing that any. Inner ones come first."""
    others = [axis for axis in reversed(kept) if axis is not column]
    sharing = [
        axis for axis in others if any(column in x.strides and axis not in x.strides for x in contraction.operands)
    ]
    return (sharing or others)[:_ROW_AXES_TRIED] or [Axis(1)]


def _axis_to_wrap_along(contraction: Contraction, kept: Sequence[Axis], row: Axis, column: Axis) -> Axis | None:
    """The innermost other one that just the same operands have, if these do not have the columns."""
    having = [x for x in contraction.operands if row in x.strides]
    if any(column in x.strides for x in having) or contraction.pooled or contraction.tile_spans:
        return None
    others = [axis for axis in reversed(kept) if axis not in (row, column) and 2 * row.size <= _MOST_WRAPPED_ROWS]
    return next((axis for axis in others if [x for x in contraction.operands if axis in x.strides] == having), None)


def _best_wrap(outer: Axis, row: Axis, rows: int) -> Wrap:
    extents = range(2, min(outer.size, _MOST_WRAPPED_ROWS // row.size) + 1)
    wraps = [Wrap(outer, extent, ceil_div(extent * row.size, rows)) for extent in extents]
    return min(wraps, key=lambda wrap: wrap.all_tiles)


class _Load(NamedTuple):
    """Whether an operand is loaded again for each row and for each column of vectors, and what one load takes."""

    by_row: bool
    by_column: bool
    cycles: float


class _Prices:
    """What tiles cost whose columns and lanes run along these axes."""

    def __init__(self, contraction: Contraction, machine: Machine, column: Axis, lane: Axis) -> None:
        self._contraction, self._column, self._lane = contraction, column, lane
        self._outputs, terms = volume(contraction.kept), volume(contraction.summed)
        width = machine.lanes(contraction.type)
        self._lanes = lanes = _lanes_along(lane, width, self._outputs, machine)
        if lane.is_summed:
            self._steps = terms // lane.size * ceil_div(lane.size, lanes)
            self._columns_per_register, self._most_vectors = 1, min(column.size, lanes, MAX_ROWS)
        else:
            self._steps = terms
            self._columns_per_register, self._most_vectors = lanes, min(ceil_div(column.size, lanes), _MAX_VECTORS)
        self._store_cycles = _store_cycles(contraction, machine, column, self._columns_per_register) + lane.is_summed

        # Without a fused multiply-add, a product takes two instructions, and a register of its own.
        instructions = 1 if contraction.type.is_float and machine.target.has_fma else 2
        self._product_cycles = instructions / machine.throughput.multiply_adds
        self._latency = machine.throughput.multiply_add_latency
        self._registers = machine.vector_registers - instructions  # For the sums and one step's vectors.
        self._standard = None if lane.is_summed else _standard_tile(self._registers, width)

        packed_sizes = [_packed_size(operand, lane) for operand in contraction.operands]
        self._must_pack = tuple(
            _must_pack(operand, lane, reuse=self._outputs * terms / size)
            for operand, size in zip(contraction.operands, packed_sizes, strict=True)
        )
        self._clippable = _clippable_spans(contraction, lane)
        self._checking_cycles = checking_cycles(contraction, machine)
        self._packing_cycles, self._load_cycles = 0.0, []
        for operand, size, is_packed in zip(contraction.operands, packed_sizes, self._must_pack, strict=True):
            self._packing_cycles += size * packing_cycles(operand, lane, width) if is_packed else 0
            self._load_cycles.append(_load_cycles(operand, lane, lanes * contraction.type.itemsize, is_packed))

    def best_of_each_width(self, row: Axis, outer: Axis | None) -> Iterator[Tiling]:
        """With an outer axis, the rows wrap along that."""
        column, pairs = self._column, zip(self._contraction.operands, self._load_cycles, strict=True)
        loads = [_Load(row in operand.strides, column in operand.strides, cycles) for operand, cycles in pairs]
        planes = self._outputs // (row.size * column.size)
        for vectors in range(1, self._most_vectors + 1):
            columns = min(vectors * self._columns_per_register, column.size)
            strips = planes * ceil_div(column.size, columns)
            tallest = min(self._most_rows(vectors), row.size if outer is None else min(row.size * outer.size, MAX_ROWS))
            # A shorter tile may divide the rows more evenly. One of half the height would only do so in two calls.
            wraps = {rows: _best_wrap(outer, row, rows) if outer else None for rows in range(tallest, tallest // 2, -1)}
            priced = [self._tiling(row, rows, wrap, columns, vectors, strips, loads) for rows, wrap in wraps.items()]
            if priced:
                yield min(priced, key=lambda tiling: tiling.cycles)

    def _tiling(
        self, row: Axis, rows: int, wrap: Wrap | None, columns: int, vectors: int, strips: int, loads: Sequence[_Load]
    ) -> Tiling:
        extents, tiles = {row: rows, self._column: columns}, float(strips * ceil_div(row.size, rows))
        unwrapped = 1.0  # The share of tiles that lie within one row. The others have nearly every tap.
        if wrap:
            extents[row], tiles = row.size, strips / wrap.axis.size * wrap.all_tiles
            unwrapped = row.size // rows * rows / row.size
        for span in self._contraction.tile_spans:
            tiles *= span.share(extents)
        summing = tiles * self._steps * self._step_cycles(rows, vectors, columns, loads)
        clipped = tuple(span for span in self._clippable if span.share(extents) < 1)
        left = 1 - unwrapped * (1 - math.prod([span.share(extents) for span in clipped]))
        clipping = summing * left + tiles * _CLIPPING_CYCLES + self._checking_cycles
        saved, clipped = (summing - clipping, clipped) if clipping < _WORTH_CLIPPING * summing else (0, ())
        around = rows * vectors * self._store_cycles + CALL_CYCLES + (_WRAPPING_CYCLES if wrap else 0)
        cycles = summing - saved + tiles * around + self._packing_cycles
        shape = row, rows, self._column, columns, self._lane, self._lanes
        return Tiling(cycles, self._store_cycles, *shape, self._must_pack, clipped, saved, wrap)

    def _most_rows(self, vectors: int) -> int:
        """Beside the sums, registers hold one step's vectors, or else its broadcast numbers if those are fewer."""
        if self._contraction.product.is_biased:  # Either each row or each column has one more sum.
            return min(
                (self._registers - 2 * vectors) // vectors, (self._registers - vectors) // (vectors + 1), MAX_ROWS
            )
        holding_vectors = (self._registers - vectors) // vectors
        holding_numbers = min(self._registers // (vectors + 1), vectors)
        return min(max(holding_vectors, holding_numbers), MAX_ROWS if vectors > 1 else _MAX_NARROW_ROWS)

    def _step_cycles(self, rows: int, vectors: int, columns: int, loads: Sequence[_Load]) -> float:
        loading = sum([(rows if x.by_row else 1) * (vectors if x.by_column else 1) * x.cycles for x in loads])
        step = max(rows * vectors * self._product_cycles, loading, self._latency) + loading / _LOAD_INTERFERENCE
        return step * _STANDARD_BONUS if (rows, columns) == self._standard else step


def _clippable_spans(contraction: Contraction, lane: Axis) -> list[Span]:
    if contraction.ordered or contraction.product is Product.BF16_PAIRS:  # Its words are not numbers to test.
        return []
    return [span for span in contraction.tap_spans if span.tap is not lane]


def _lanes_along(axis: Axis, width: int, outputs: int, machine: Machine) -> int:
    if axis.is_summed:
        return min(width * (_LONE_SUM_REGISTERS if outputs == 1 else 1), floor_power_of_two(axis.size))
    lanes = min(width, ceil_power_of_two(axis.size))
    # Without masked loads, two overlapping halves are cheaper than a partial vector.
    return lanes // 2 if axis.size < lanes and not machine.target.has_masked_loads else lanes


def _standard_tile(registers: int, width: int) -> tuple[int, int]:
    """The rows and columns that suit a large product: two vectors wide with 16 registers, and four with 32."""
    vectors = 2 if registers < 16 else 4
    return (registers - vectors) // vectors, vectors * width


def _store_cycles(contraction: Contraction, machine: Machine, column: Axis, lanes: int) -> float:
    stride = contraction.result.strides.get(column, 1)
    is_interleaved = machine.target.has_avx512 and lanes >= 8 and 0 < stride <= MAX_INTERLEAVED_STRIDE
    if stride == 1 or is_interleaved:
        return _STORE_CYCLES * stride
    conflicts = stride != IRREGULAR and stride * contraction.type.itemsize % (_CONFLICTING_BYTES // 2) == 0
    return _STORE_CYCLES + (_CONFLICTING_LANE_CYCLES if conflicts else _SCATTERED_LANE_CYCLES) * lanes


def _packed_size(operand: AxisMap, lane_axis: Axis) -> int:
    """How many elements packing the whole operand writes."""
    extents, _ = fold_overlaps(kept_overlaps(operand, lane_axis), {axis: axis.size for axis in operand.strides})
    return math.prod(extents.values())


def _must_pack(operand: AxisMap, lane_axis: Axis, reuse: float) -> bool:
    """Whether its elements have to be computed, or lie so far apart that shuffling them at each use costs more."""
    stride = abs(operand.strides.get(lane_axis, 0))
    return not operand.conversions or stride > _MAX_SHUFFLED_STRIDE or (stride > 1 and reuse > 2)


def _load_cycles(operand: AxisMap, lane_axis: Axis, vector_bytes: int, is_packed: bool) -> float:
    """For one of the microkernel's loads."""
    stride = abs(operand.strides.get(lane_axis, 0))
    if not stride:
        return _BROADCAST_CYCLES
    one_load = _LINE_LOAD_CYCLES if vector_bytes >= LINE_BYTES else _LOAD_CYCLES
    if not is_packed:
        return one_load * (2 * stride - 1)  # A load for each vector that it spans, and shuffles between them.
    # Where a panel keeps an overlap, its vectors keep their stride, and are not aligned.
    overlaps = [each for each in kept_overlaps(operand, lane_axis) if lane_axis in (each.coarse, each.fine)]
    if overlaps and lane_axis is overlaps[0].coarse:
        return one_load * (0.5 + overlaps[0].ratio)
    return one_load * (1 + len(overlaps) / 2)


def packing_cycles(operand: AxisMap, lane_axis: Axis, width: int) -> float:
    """For one element, where a register holds `width` of them."""
    effort = 2 if operand.is_guarded else 1
    if set(operand.strides.values()) == {IRREGULAR}:
        return effort * _GATHER_CYCLES
    if lane_axis not in operand.strides:
        return effort * _COPY_CYCLES / width
    stride, lanes = abs(operand.strides[lane_axis]), min(width, lane_axis.size)
    stride //= next((each.ratio for each in kept_overlaps(operand, lane_axis) if each.coarse is lane_axis), 1)
    contiguous = max([axis.size for axis, step in operand.strides.items() if step == operand.unit], default=0)
    if stride <= operand.unit or (stride <= _MAX_SHUFFLED_STRIDE and contiguous < LEAST_VECTOR):
        return effort * _COPY_CYCLES * max(stride, 1) / lanes
    # Short stretches of an unpadded array merge with the next.
    if contiguous >= LEAST_VECTOR or (contiguous and not operand.is_guarded):
        return effort * _TRANSPOSE_CYCLES / min(lanes, max(2 * contiguous, _LEAST_TRANSPOSED_ELEMENTS))
    return effort * _GATHER_CYCLES


def packed_operands(contraction: Contraction, tiling: Tiling, machine: Machine) -> tuple[bool, ...]:
    return tuple(
        must or _gains_from_packing(contraction, operand, tiling, machine)
        for must, operand in zip(tiling.must_pack, contraction.operands, strict=True)
    )


def _gains_from_packing(contraction: Contraction, operand: AxisMap, tiling: Tiling, machine: Machine) -> bool:
    """Whether to copy an operand that could be read in place, to have it converted, aligned and close together."""
    reuse = volume(axis for axis in contraction.kept if axis not in operand.strides)  # By different tiles.
    for axis, extent in ((tiling.row_axis, tiling.rows), (tiling.column_axis, tiling.columns)):
        if axis not in operand.strides:
            reuse = ceil_div(reuse, extent)
    is_vector = operand.strides.get(tiling.lane_axis, 0) != 0
    if len(operand.conversions) > 1:
        return reuse >= _CONVERTED_REUSE or not is_vector
    itemsize = contraction.type.itemsize
    if volume(operand.strides) * itemsize <= machine.caches.first // 2 or tiling.lane_axis.is_summed:
        return False
    steps = [abs(operand.strides[axis]) for axis in contraction.summed] or [0]
    if is_vector:
        step = steps[-1]  # Of the innermost loop.
        if step % tiling.lanes == 0 and step <= PANEL_VECTORS * tiling.lanes:
            return False
        return reuse >= (_SCATTERED_REUSE if step > tiling.columns else _CONTIGUOUS_REUSE)
    conflicts = min(steps) > 0 and min(steps) * itemsize % _CONFLICTING_BYTES == 0
    return conflicts and tiling.columns * itemsize <= _NARROW_BYTES and reuse >= _CONTIGUOUS_REUSE


def prefetches_blocks(contraction: Contraction, operand: AxisMap, tiling: Tiling) -> bool:
    """Whether its vectors are loaded from whole lines, and used so often that the next ones can arrive meanwhile."""
    is_loaded = bool(operand.conversions) and operand.strides.get(tiling.lane_axis) == 1
    reuse = volume(axis for axis in contraction.kept if axis not in operand.strides)
    return is_loaded and not tiling.lane_axis.is_summed and reuse >= _PREFETCHED_REUSE
