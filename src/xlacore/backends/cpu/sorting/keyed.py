"""Emits `order` and `sort-values`: encodes elements as words, sorts the words, and decodes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.sorting.networks import comparisons
from xlacore.backends.cpu.sorting.ranges import Halving, SampleSort
from xlacore.backends.cpu.sorting.rows import emit_by_rows
from xlacore.backends.cpu.sorting.scheduler import (
    HalvingSchedule,
    KeyedSortSchedule,
    NetworkSchedule,
    RowsSchedule,
    SelectionSchedule,
)
from xlacore.backends.cpu.sorting.selection import emit_selection
from xlacore.backends.cpu.sorting.words import Coding, Positions, Values
from xlacore.backends.cpu.strips import parallel_nest
from xlacore.codegen.addressing import advance, counted
from xlacore.codegen.function import Function
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, concatenate, maximum, minimum, select
from xlacore.element_type import S64, U8
from xlacore.hlo.index import ZERO, Index, flatten


def emit_keyed_sort(kernel: Kernel, schedule: KeyedSortSchedule) -> None:
    if isinstance(schedule, SelectionSchedule):
        emit_selection(kernel, schedule)
        return
    coding = (Positions if kernel.hero.opcode == "order" else Values)(kernel, schedule.words)
    if isinstance(schedule, NetworkSchedule):
        _emit_across_lanes(coding, schedule)
    elif isinstance(schedule, RowsSchedule):
        emit_by_rows(coding, schedule)
    elif isinstance(schedule, HalvingSchedule):
        Halving(coding, schedule).emit()
    else:
        SampleSort(coding, schedule).emit()


def _steps(function: Function, count: int, unrolled: bool) -> Iterator[Index]:
    if unrolled:
        yield from map(Index.of, range(count))
    else:
        with counted(function, count) as step:
            yield step


def _emit_across_lanes(coding: Coding, schedule: NetworkSchedule) -> None:
    kernel, rows, count = coding.kernel, coding.rows, coding.hero["count"]
    network, unrolled = comparisons(rows.length, count), schedule.is_unrolled
    tiling, sizes, lanes = schedule.tiling, schedule.tiling.sizes, schedule.tiling.lanes
    with parallel_nest(kernel, tiling.counts, schedule.sections[0]) as tile:
        function, elements, lost = kernel.function, kernel.elements(), coding.cleared_flag()
        start = tiling.start(function, tile)
        row = flatten(tiling.point(tile, start), sizes)
        first_row = flatten((*tile[:-1], start, ZERO)[:2], sizes)
        buffers = [function.stack(coding.word, rows.length * lanes) for _ in range(coding.digits)]
        for position in _steps(function, rows.length, unrolled):
            for digit, buffer in enumerate(buffers):
                word = coding.encode(elements, rows.point(row, position), digit, lost).spread(lanes)
                is_last = digit == coding.digits - 1  # Positions settle only what all the digits leave equal.
                advance(buffer, position * lanes).store(word if is_last else word >> coding.position_bits)
        if unrolled:
            for pair in network:
                _exchange(buffers, pair, lanes)
        else:
            table = function.table(f".network.{rows.length}.{count}", [p for pair in network for p in pair], U8)
            with function.loop(0, 2 * len(network), 2) as entry:
                _exchange(buffers, [(table + entry + side).load().cast(S64) for side in range(2)], lanes)
        if schedule.stores_whole_rows:
            columns = concatenate([(buffers[-1] + position * lanes).load(lanes) for position in range(count)])
            groups = [range(first, first + rows.stride) for first in range(0, lanes, rows.stride)]
            woven = columns.shuffle([p * lanes + lane for group in groups for p in range(count) for lane in group])
            advance(kernel.result().pointer, first_row * count).store(coding.decode(woven))
        else:
            for position in _steps(function, count, unrolled):
                word = advance(buffers[-1], position * lanes).load(lanes)
                kernel.result().store(rows.point(row, position), coding.decode(word))
        if lost:
            with function.when(lost.load(), unlikely=True), counted(function, lanes) as lane:
                coding.restore(first_row + lane, 1)


def _exchange(buffers: Sequence[Pointer], positions: Sequence[Value | int], lanes: int) -> None:
    """Orders the elements at two positions. Each has a word in every buffer."""
    lower, upper = ([buffer + position * lanes for buffer in buffers] for position in positions)
    pairs = [(first.load(lanes), second.load(lanes)) for first, second in zip(lower, upper, strict=True)]
    swap = pairs[-1][1] < pairs[-1][0]
    for a, b in reversed(pairs[:-1]):
        swap = select(a == b, swap, b < a)
    for first, second, (a, b) in zip(lower, upper, pairs, strict=True):
        first.store(minimum(a, b) if len(pairs) == 1 else select(swap, b, a))
        second.store(maximum(a, b) if len(pairs) == 1 else select(swap, a, b))
