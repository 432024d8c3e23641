"""Chooses what a microkernel prefetches.

Without that, the first tile to read each line, or the packing, waits for it while the multipliers idle, and the later
tiles leave the memory idle. So the lines that come next are asked for one at a time, in the steps of the tiles before.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xlacore.backends.cpu.dense.blocking import Blocking
from xlacore.backends.cpu.dense.contraction import Axis, AxisMap, Contraction, volume
from xlacore.backends.cpu.dense.panels import Extents, Panel
from xlacore.backends.cpu.dense.tiling import PANEL_VECTORS, Tiling, prefetches_blocks
from xlacore.backends.cpu.machine import Machine
from xlacore.codegen.addressing import LINE_BYTES
from xlacore.integer_math import ceil_div, floor_power_of_two

_LEAST_ROWS = 3  # With fewer, so many loads are under way that more would only get in their way.
_TILES_AHEAD = 2  # One tile of short rows takes less time than memory does to answer.
_MOST_LINE_CYCLES = 250  # Of work on one line. Beyond this, waiting for it costs less than a prefetch in each step.


class NextBlock(NamedTuple):
    """A tile prefetches part of what its counterpart in the operand's next block will need.

    The tiles along the `sharing` axes read the same lines, and take `turns`. Each turn is `turn_bytes` further on: the
    next line of every term, or else, where the terms follow each other in memory, the next part of their run.
    """

    operand: AxisMap
    sharing: tuple[Axis, ...]
    turns: int
    turn_bytes: int
    steps: Mapping[Axis, int]  # Of the prefetched address along each axis, in bytes.
    distance: int | None = None  # In elements, if it is the same from every block.


def _size(operand: AxisMap) -> int:
    return volume(operand.strides) * operand.conversions[0].itemsize


def prefetches_columns(operand: AxisMap, tiling: Tiling, step: int, machine: Machine) -> bool:
    """Whether a tile that reads this operand in place, with that stride between terms, would outrun the hardware."""
    return (
        operand.strides.get(tiling.column_axis) == 1
        and not tiling.lane_axis.is_summed
        and tiling.row_axis not in operand.strides
        and tiling.rows >= _LEAST_ROWS
        and step > PANEL_VECTORS * tiling.lanes
        and _size(operand) > machine.caches.second
    )


def choose_next_block(
    contraction: Contraction, tiling: Tiling, blocking: Blocking, panels: Sequence[Panel | None], machine: Machine
) -> NextBlock | None:
    """Of the operand whose vectors are loaded, if that does not fit the nearest cache; or else of a tall lhs."""
    for operand, panel in zip(contraction.operands, panels, strict=True):
        strides = operand.strides
        if not prefetches_blocks(contraction, operand, tiling):
            continue
        step = math.prod([strides[axis] for axis in contraction.summed[-1:]])
        if panel is None and prefetches_columns(operand, tiling, step, machine):
            continue
        sharing = tuple(axis for axis in blocking.order if axis not in strides)
        is_cut = any(blocking.block[axis] < axis.size for axis in strides)
        is_resident = all(blocking.block[axis] == axis.size for axis in contraction.summed)
        extents = {axis: axis.size if is_resident else blocking.block[axis] for axis in sharing}
        tiles = tiling.register_tiles * math.prod([ceil_div(extents[axis], blocking.tile[axis]) for axis in sharing])
        line_cycles = (
            math.prod(extents.values()) * LINE_BYTES / (machine.vector_bytes * machine.throughput.multiply_adds)
        )
        if tiles > 1 and is_cut and line_cycles < _MOST_LINE_CYCLES and _size(operand) > machine.caches.first:
            return _dealt(operand, sharing, tiles, tiling.columns, blocking.block)
    return None if panels[0] else _later_rows(contraction, tiling, blocking, machine)


def _later_rows(contraction: Contraction, tiling: Tiling, blocking: Blocking, machine: Machine) -> NextBlock | None:
    """Of a tall lhs, whose rows are too short for the hardware to follow. A tile's rows are asked for as one run."""
    lhs, row, terms = contraction.operands[0], tiling.row_axis, volume(contraction.summed)
    if len(contraction.summed) != 1 or tiling.lane_axis.is_summed or _size(lhs) <= machine.caches.second:
        return None
    (term,), itemsize = contraction.summed, lhs.conversions[0].itemsize
    if lhs.strides != {row: terms, term: 1} or blocking.block[term] < terms:
        return None
    steps = {row: terms * itemsize, term: tiling.rows * itemsize}
    return NextBlock(lhs, (), turns=1, turn_bytes=0, steps=steps, distance=_TILES_AHEAD * tiling.rows * terms)


def _dealt(operand: AxisMap, sharing: tuple[Axis, ...], tiles: int, columns: int, block: Extents) -> NextBlock:
    """A run is dealt to as many tiles as can be, since memory is too slow to fill the cache during one."""
    itemsize = operand.conversions[0].itemsize
    steps, term_bytes = {axis: stride * itemsize for axis, stride in operand.strides.items()}, columns * itemsize
    run, run_bytes = [], term_bytes
    for axis in sorted((axis for axis in steps if axis.is_summed), key=steps.__getitem__):
        if steps[axis] == run_bytes:
            run.append(axis)
            run_bytes *= block[axis]
    turns, lines = math.gcd(floor_power_of_two(tiles), term_bytes), ceil_div(term_bytes, LINE_BYTES)
    if not run or turns < lines:
        return NextBlock(operand, sharing, lines, LINE_BYTES, steps)
    return NextBlock(operand, sharing, turns, run_bytes // turns, steps | {axis: steps[axis] // turns for axis in run})


def prefetches_epilogue(contraction: Contraction, tiling: Tiling, machine: Machine) -> bool:
    """Whether a tile first asks for its lines of the result, and of the epilogue's operands of the same dimensions."""
    result = contraction.result
    is_far = result.instruction.shape.nbytes > machine.caches.second
    return is_far and bool(result.conversions) and result.strides.get(tiling.column_axis) == 1
