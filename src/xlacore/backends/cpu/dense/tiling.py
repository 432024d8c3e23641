"""Chooses the tile: which axes its rows, columns and lanes run along, and which operands are staged for it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from xlacore.backends.cpu.dense.contraction import Access, Axis, Contraction, overlap, volume
from xlacore.backends.cpu.dense.staging import shared_windows
from xlacore.codegen.addressing import MAX_INTERLEAVED_STRIDE
from xlacore.codegen.target import Target
from xlacore.integer_math import ceil_div, ceil_power_of_two, floor_power_of_two

# Costs are in cycles of a core that starts two loads and two multiply-adds in each.
_LATENCY = 5
CALL_CYCLES = 16
_COPY_CYCLES = 2.0  # To stage a vector.
_TRANSPOSE_CYCLES = 5.0
_GATHER_CYCLES = 1.2  # For each element.
MAX_ROWS = 8  # More would evict each other from the nearest cache, and their addresses from the registers.
_MAX_NARROW_ROWS = 14  # But a tile of one vector needs more to keep the multipliers busy.
_STANDARD_BONUS = 0.97  # Near ties go to one tile, which is then compiled once for many kernels.
_MAX_SHUFFLED_STRIDE = 4
# An operand is staged for the sake of the caches only if it is larger than this, and each copy is read this often.
_NEAR_BYTES = 24 * 1024
_MIN_REUSE = 6
_CONFLICTING_STRIDE = 2048
_FAR_BYTES = 1024 * 1024


class Tiling(NamedTuple):
    """A tile of `rows` by `columns` sums. `lane_axis` is the column axis or a summed one."""

    cycles: float
    store_cycles: float  # For one register's sums.
    row_axis: Axis
    rows: int
    column_axis: Axis
    columns: int
    lane_axis: Axis
    lanes: int
    staged: tuple[bool, ...]

    @property
    def sum_lanes(self) -> int:
        """The length of the vectors that the sums are stored in."""
        return ceil_power_of_two(self.columns) if self.lane_axis.is_summed else self.lanes

    @property
    def registers(self) -> int:
        return self.rows * (self.columns if self.lane_axis.is_summed else ceil_div(self.columns, self.lanes))


def choose_tiling(contraction: Contraction, target: Target) -> Tiling:
    return min(_candidates(contraction, target), key=lambda tiling: tiling.cycles)


def copy_cycles(access: Access, lane_axis: Axis, width: int) -> float:
    """What staging one element costs."""
    effort = 2 if access.is_guarded else 1
    if lane_axis not in access.strides:
        return effort * _COPY_CYCLES / width
    stride, lanes = abs(access.strides[lane_axis]), min(width, lane_axis.size)
    stride //= next((window.ratio for window in shared_windows(access, lane_axis) if window.coarse is lane_axis), 1)
    across = max([axis.size for axis, step in access.strides.items() if step == access.unit], default=0)
    if stride <= access.unit or (stride <= _MAX_SHUFFLED_STRIDE and across < 4):
        return effort * _COPY_CYCLES * max(stride, 1) / lanes
    if across >= 4 or (across and not access.is_guarded):  # Short runs of an unpadded array merge with the next.
        return effort * _TRANSPOSE_CYCLES / min(lanes, max(2 * across, 8))
    return effort * _GATHER_CYCLES


def _staged_size(access: Access, lane_axis: Axis) -> int:
    """How many elements staging the whole operand writes."""
    extents, _ = overlap(shared_windows(access, lane_axis), {axis: axis.size for axis in access.strides})
    return math.prod(extents.values())


def _candidates(contraction: Contraction, target: Target) -> Iterator[Tiling]:
    kept = [axis for axis in contraction.kept if axis not in contraction.phases and not axis.is_pooled] or [Axis(1)]
    accesses = (*contraction.operands, contraction.result)
    longest = max(kept, key=lambda axis: axis.size)
    for column in kept:
        if column in (longest, kept[-1]) or any(_is_close(access, column) for access in accesses):
            yield from _shapes(contraction, target, kept, column, column)
    if not contraction.ordered:
        for axis in contraction.summed:
            if axis.size >= 4 and not axis.limit and any(_is_close(access, axis) for access in contraction.operands):
                yield from _shapes(contraction, target, kept, kept[-1], axis)


def _is_close(access: Access, axis: Axis) -> bool:
    return 0 < abs(access.strides.get(axis, 0)) <= _MAX_SHUFFLED_STRIDE


def _row_axes(contraction: Contraction, kept: list[Axis], column: Axis) -> list[Axis]:
    """The axes along which an operand's vectors can be used again, or failing that any. Inner ones come first."""
    others = [axis for axis in reversed(kept) if axis is not column]
    sharing = [
        axis
        for axis in others
        if any(column in access.strides and axis not in access.strides for access in contraction.operands)
    ]
    return (sharing or others)[:3] or [Axis(1)]


def _store_cycles(contraction: Contraction, target: Target, column: Axis, lanes: int) -> float:
    stride = contraction.result.strides.get(column, 1)
    if stride == 1 or (target.has_avx512 and lanes >= 8 and 0 < stride <= MAX_INTERLEAVED_STRIDE):
        return 2.0 * stride
    return 1.5 * lanes + 2


def _shapes(contraction: Contraction, target: Target, kept: list[Axis], column: Axis, lane: Axis) -> Iterator[Tiling]:
    """The best tiles with these columns and lanes."""
    width = target.lanes(contraction.type)
    outputs, terms = volume(contraction.kept), volume(contraction.summed)
    if lane.is_summed:
        # A lone sum takes vectors of several registers, to keep several additions under way.
        lanes = min(width * (4 if outputs == 1 else 1), floor_power_of_two(lane.size))
        steps, most, per_column = terms // lane.size * ceil_div(lane.size, lanes), min(column.size, lanes, MAX_ROWS), 1
    else:
        lanes = min(width, ceil_power_of_two(lane.size))
        if lane.size < lanes and target.vector_bytes == 16:  # Without masked loads, two halves are cheaper.
            lanes //= 2
        steps, most, per_column = terms, min(ceil_div(column.size, lanes), 16), lanes
    product_cycles = 0.5 if contraction.type.is_float and target.has_fma else 1.0
    store_cycles = _store_cycles(contraction, target, column, per_column) + 1.0 * lane.is_summed
    spare = target.vector_registers - (1 if product_cycles < 1 else 2)
    standard = None if lane.is_summed else ((spare - 2) // 2, 2 * width) if spare < 16 else (6, 4 * width)

    vector_cycles = 1.1 if lanes * contraction.type.itemsize >= 64 else 0.65
    fixed_cycles, load_cycles, must_stage = 0.0, [], []
    for access in contraction.operands:
        stride, size = abs(access.strides.get(lane, 0)), _staged_size(access, lane)
        is_reused = outputs * terms > 2 * size
        stages = not access.conversions or (stride > 1 and (is_reused or stride > _MAX_SHUFFLED_STRIDE))
        must_stage.append(stages)
        fixed_cycles += size * copy_cycles(access, lane, width) if stages else 0
        if stages:  # In a window, its vectors keep their stride, and straddle cache lines.
            windows = [window for window in shared_windows(access, lane) if lane in window[:2]]
            effort = 0.5 + windows[0].ratio if windows and lane is windows[0].coarse else 1 + len(windows) / 2
        else:
            effort = 2 * stride - 1
        load_cycles.append(vector_cycles * effort if stride else 0.55)

    for row in _row_axes(contraction, kept, column):
        varies = [(row in a.strides, column in a.strides) for a in contraction.operands]
        planes = outputs // (row.size * column.size)
        best = None
        for vectors in range(1, most + 1):
            columns = min(vectors * per_column, column.size)
            across = planes * ceil_div(column.size, columns)
            tallest = max((spare - vectors) // vectors, min(spare // (vectors + 1), vectors))
            tallest = min(tallest, row.size, MAX_ROWS if vectors > 1 else _MAX_NARROW_ROWS)
            for rows in range(tallest, tallest // 2, -1):
                loads = 0.0
                for (by_row, by_column), cost in zip(varies, load_cycles, strict=True):
                    loads += (rows if by_row else 1) * (vectors if by_column else 1) * cost
                step = max(rows * vectors * product_cycles, loads, _LATENCY) + loads / 5
                step *= _STANDARD_BONUS if (rows, columns) == standard else 1
                cycles = (
                    across * ceil_div(row.size, rows) * (steps * step + rows * vectors * store_cycles + CALL_CYCLES)
                )
                if best is None or cycles < best[0]:
                    best = cycles, rows, columns
        assert best is not None
        tiling = Tiling(best[0] + fixed_cycles, store_cycles, row, best[1], column, best[2], lane, lanes, ())
        staged = [
            must or _gains_from_staging(contraction, access, tiling)
            for must, access in zip(must_stage, contraction.operands, strict=True)
        ]
        yield tiling._replace(staged=tuple(staged))


def _gains_from_staging(contraction: Contraction, access: Access, tiling: Tiling) -> bool:
    """Whether to copy an operand that could be read in place, to have it converted, aligned and close together."""
    reuse = volume(axis for axis in contraction.kept if axis not in access.strides)
    for axis, extent in ((tiling.row_axis, tiling.rows), (tiling.column_axis, tiling.columns)):
        if axis not in access.strides:
            reuse = ceil_div(reuse, extent)
    is_vector = access.strides.get(tiling.lane_axis, 0) != 0
    if len(access.conversions) > 1:
        return reuse >= 3 or not is_vector
    itemsize = contraction.type.itemsize
    if volume(access.strides) * itemsize <= _NEAR_BYTES or tiling.lane_axis.is_summed:
        return False
    step = min([abs(access.strides[axis]) for axis in contraction.summed], default=0)
    if is_vector:
        return reuse >= (_MIN_REUSE if step > tiling.columns else 4 * _MIN_REUSE)
    # Lines this far apart share few sets of the caches, and a narrow tile does too little with each to hide that.
    is_narrow = tiling.columns * itemsize <= 128
    return is_narrow and step > 0 and step * itemsize % _CONFLICTING_STRIDE == 0 and reuse >= 4 * _MIN_REUSE


def gains_from_prefetching(access: Access, tiling: Tiling, step: int) -> bool:
    """Whether a tile that reads this operand in place, with that stride between terms, would outrun the hardware.

    A tile of few rows has so many loads under way that more would only get in their way.
    """
    return (
        access.strides.get(tiling.lane_axis) == 1
        and tiling.row_axis not in access.strides
        and tiling.rows >= 3
        and step > 2 * tiling.columns
        and volume(access.strides) * access.conversions[0].itemsize > _FAR_BYTES
    )
