"""Lays out a *panel*: a copy of an operand's block on the stack, converted, padded, and in the order of its reading."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from xlacore.backends.cpu.dense.contraction import Axis, AxisMap, AxisOverlap, fold_overlaps
from xlacore.integer_math import ceil_div, floor_power_of_two

Extents = Mapping[Axis, int]

# Shorter stretches than this are not worth a vector of their own: they merge with the next, and are not transposed.
LEAST_VECTOR = 4
_MAX_TRANSPOSED_LANES = 8  # A wider register tile reads more rows at once than the nearest cache has ways.
_MAX_LANE_RATIO = 2  # One shuffle of two vectors takes every other element.
# Rows that are a multiple of this many vectors apart would compete for a few sets of the cache.
_CONFLICT_VECTORS = 16


class CopyLoop(NamedTuple):
    """A loop of the copy, over one or more of the panel's dimensions."""

    axes: tuple[Axis, ...]
    extents: tuple[int, ...]
    source_stride: int
    stride: int

    @property
    def extent(self) -> int:
        return math.prod(self.extents)


class Panel(NamedTuple):
    """Its dimensions keep the source's order, except that the one along the microkernel's lanes comes last."""

    strides: Mapping[Axis, int]
    size: int
    loops: tuple[CopyLoop, ...]  # Innermost first. The first is read in vectors.
    lanes: int
    transposes: bool  # Whether those vectors are transposed with their neighbours along the second loop.


def kept_overlaps(operand: AxisMap, lane_axis: Axis) -> list[AxisOverlap]:
    """The overlaps that a panel can keep, and so hold each element once. Lanes need their elements close together."""
    return [each for each in operand.overlaps if each.coarse is not lane_axis or each.ratio <= _MAX_LANE_RATIO]


def padded_row(extent: int, lanes: int) -> int:
    """The room for a panel's row of vectors."""
    vectors = ceil_div(extent, lanes)
    return (vectors + (vectors % _CONFLICT_VECTORS == 0)) * lanes


def lay_out_panel(operand: AxisMap, block: Extents, lane_axis: Axis, lanes: int, register_lanes: int) -> Panel:
    """For a microkernel that reads so many `lanes` along the axis. The copy may use all of a register's."""
    extents, overlaps = fold_overlaps(kept_overlaps(operand, lane_axis), {a: block[a] for a in operand.strides})
    last = next((overlap.fine for overlap in overlaps if overlap.coarse is lane_axis), lane_axis)
    strides, size, loops = {}, 1, list[CopyLoop]()
    for axis in sorted(extents, key=lambda axis: (axis is not last, abs(operand.strides[axis]) or math.inf)):
        strides[axis] = size
        if extents[axis] > 1:
            _add_loop(loops, CopyLoop((axis,), (extents[axis],), operand.strides[axis], size), operand, lanes)
        is_aligned = axis is last and not any(overlap.fine is last for overlap in overlaps)
        size *= padded_row(extents[axis], lanes) if is_aligned else extents[axis]
    for coarse, fine, ratio in overlaps:
        strides[coarse] = strides[fine] * ratio

    written, *outer = loops or [CopyLoop((), (), 0, 1)]
    copied = min(register_lanes, floor_power_of_two(written.extent)) if written.stride == 1 else 1
    read = next((loop for loop in outer if loop.source_stride == operand.unit and loop.extent >= LEAST_VECTOR), None)
    if read is None or copied == 1 or abs(written.source_stride) <= operand.unit:
        return Panel(strides, size, (written, *outer), copied, transposes=False)
    outer.remove(read)
    copied = min(copied, _MAX_TRANSPOSED_LANES, floor_power_of_two(read.extent))
    return Panel(strides, size, (read, written, *outer), copied, transposes=True)


def _add_loop(loops: list[CopyLoop], outer: CopyLoop, operand: AxisMap, lanes: int) -> None:
    """A loop that continues the one inside it joins that, unless the padding's tests would then need divisions."""
    if loops:
        inner = loops[-1]
        follows_on = (outer.source_stride, outer.stride) == (
            inner.source_stride * inner.extent,
            inner.stride * inner.extent,
        )
        if follows_on and (not operand.is_guarded or inner.extent < min(lanes, LEAST_VECTOR)):
            loops[-1] = inner._replace(axes=outer.axes + inner.axes, extents=outer.extents + inner.extents)
            return
    loops.append(outer)
