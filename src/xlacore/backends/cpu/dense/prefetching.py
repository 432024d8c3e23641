"""Chooses what a microkernel prefetches of an operand that it reads in place.

Without that, the first tile to read each line waits for it while the multipliers idle, and the later ones leave the
memory idle. So the lines that come next are asked for a few at a time, in every step of the tiles before.
"""

from __future__ import annotations

from typing import NamedTuple

from xlacore.backends.cpu.dense.blocking import Blocking
from xlacore.backends.cpu.dense.contraction import Axis, AxisMap, volume
from xlacore.backends.cpu.dense.microkernel import Prefetch, Size
from xlacore.backends.cpu.dense.tiling import MAX_ROWS, PANEL_VECTORS, Tiling
from xlacore.backends.cpu.machine import Machine
from xlacore.codegen.addressing import LINE_BYTES
from xlacore.integer_math import ceil_div

_LEAST_ROWS = 3  # With fewer, so many loads are under way that more would only get in their way.
_LEAST_REGISTERS = 12  # A step of fewer multiply-adds has no time to spare for finding a row's address.


class NextBlock(NamedTuple):
    """How far ahead to prefetch: by the `distance` to the next block, and then to one of a tile's `lines` there.

    The tiles along the `sharing` axes read the same elements, and take those lines in turn.
    """

    distance: int
    sharing: tuple[Axis, ...]
    lines: int
    line: int  # In elements.


def choose_prefetch(
    operand: AxisMap, tiling: Tiling, blocking: Blocking, step: int, machine: Machine
) -> tuple[Prefetch, Size]:
    """The kind, and a factor's `ahead`. The operand has that `step` between terms."""
    strides, itemsize = operand.strides, operand.conversions[0].itemsize
    size = volume(strides) * itemsize
    if size <= machine.caches.first or tiling.lane_axis.is_summed:
        return Prefetch.NOTHING, 0
    is_far = size > machine.caches.second
    if tiling.column_axis not in strides:
        has_time = tiling.rows <= MAX_ROWS and tiling.registers >= _LEAST_REGISTERS
        gains = is_far and has_time and step == 1 and tiling.row_axis in strides
        return Prefetch.NEXT_ROWS if gains else Prefetch.NOTHING, 0
    if strides[tiling.column_axis] != 1:
        return Prefetch.NOTHING, 0
    is_panel = step <= PANEL_VECTORS * tiling.lanes
    if is_far and not is_panel and tiling.row_axis not in strides and tiling.rows >= _LEAST_ROWS:
        return Prefetch.NEXT_COLUMNS, 0  # No hardware follows a stride so long.
    sharing = tuple(axis for axis in blocking.order if axis not in strides and blocking.tile[axis] < axis.size)
    visited = [*blocking.order, *(axis for axis in blocking.tile if axis.is_summed)]
    cut = [axis for axis in visited if axis in strides and blocking.block[axis] < axis.size]
    if not (is_panel and sharing and cut):
        return Prefetch.NOTHING, 0
    distance, line = blocking.block[cut[-1]] * strides[cut[-1]], LINE_BYTES // itemsize
    return Prefetch.AHEAD, NextBlock(distance, sharing, ceil_div(tiling.columns, line), line)
