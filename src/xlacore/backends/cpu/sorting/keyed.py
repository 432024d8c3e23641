"""Emits `order` and `sort-values`: encodes elements as words, sorts the words, and decodes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xlacore.backends.cpu.kernel import Kernel, piece_start, pieces
from xlacore.backends.cpu.masks import lowest_bit, mask_bits
from xlacore.backends.cpu.sorting.networks import comparisons
from xlacore.backends.cpu.sorting.quicksort import Quicksort, Range
from xlacore.backends.cpu.sorting.scheduler import (
    NetworkSchedule,
    QuicksortSchedule,
    RangesSchedule,
    RowsSchedule,
    SelectionSchedule,
)
from xlacore.backends.cpu.sorting.selection import emit_selection
from xlacore.backends.cpu.sorting.words import Coding, Positions, Values
from xlacore.backends.cpu.strips import parallel_nest
from xlacore.codegen.addressing import advance, bound, counted, evaluate
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, concatenate, maximum, minimum, select
from xlacore.element_type import PRED, S64, U8
from xlacore.hlo.index import ZERO, Index, flatten, lane_index
from xlacore.integer_math import ceil_div, floor_power_of_two, round_up

_RESTORING_CYCLES = 8  # For each element: up to four scalar passes.


def emit_keyed_sort(
    kernel: Kernel, schedule: SelectionSchedule | NetworkSchedule | RowsSchedule | RangesSchedule
) -> None:
    if isinstance(schedule, SelectionSchedule):
        emit_selection(kernel, schedule)
        return
    coding = (Positions if kernel.hero.opcode == "order" else Values)(kernel, schedule.words)
    if isinstance(schedule, NetworkSchedule):
        _emit_across_lanes(coding, schedule)
    elif isinstance(schedule, RowsSchedule):
        _RowSort(coding, schedule).emit_on_stack(schedule)
    else:
        _RowSort(coding, schedule).emit_in_ranges(schedule)


def _cleared_flag(coding: Coding) -> Pointer | None:
    if not coding.may_lose:
        return None
    function = coding.kernel.function
    flag = function.stack(PRED, 1)
    flag.store(function.constant(False, PRED))
    return flag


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
        function, elements, lost = kernel.function, kernel.elements(), _cleared_flag(coding)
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
                coding.restore(first_row + lane)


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


class _RowSort:
    def __init__(self, coding: Coding, schedule: QuicksortSchedule) -> None:
        self.coding, self.kernel, self.rows, self.count = coding, coding.kernel, coding.rows, coding.hero["count"]
        self.sorter = Quicksort(self.kernel.target, coding.word, self.rows.length)
        self.lanes, self.step = schedule.lanes, schedule.strip
        self.strips = ceil_div(self.rows.length, self.step)

    def _encode(self, words: Pointer, row: Index, strip: Index, lost: Pointer | None) -> None:
        start = piece_start(self.kernel.function, strip, self.step, self.rows.length)
        point = self.rows.point(row, start + lane_index(self.step))
        advance(words, start).store(self.coding.encode(self.kernel.elements(), point, 0, lost).spread(self.step))

    def _decode(self, words: Pointer, row: Index, start: Index, lanes: int) -> None:
        value = self.coding.decode(advance(words, start).load(lanes))
        self.kernel.result().store(self.rows.point(row, start + lane_index(lanes)), value)

    def emit_on_stack(self, schedule: RowsSchedule) -> None:
        kernel, rows, batch = self.kernel, self.rows, schedule.batch
        pitch = round_up(rows.length, self.lanes)
        with kernel.tasks(schedule.sections[0]) as task:
            function, lost = kernel.function, _cleared_flag(self.coding)
            buffer = function.stack(self.coding.word, batch * pitch + self.lanes)
            first = piece_start(function, task, batch, rows.count)
            with counted(function, batch) as member, counted(function, self.strips) as strip:
                self._encode(advance(buffer, member * pitch), first + member, strip, lost)
            with counted(function, batch) as member:
                whole = Range.of(advance(buffer, member * pitch), function.constant(rows.length, S64))
                self._sort(whole, first + member, function.constant(self.count, S64))
            lanes = min(self.lanes, floor_power_of_two(self.count))
            with counted(function, batch) as member, pieces(function, lanes, self.count) as start:
                self._decode(advance(buffer, member * pitch), first + member, start, lanes)
            if lost:
                with function.when(lost.load(), unlikely=True), counted(function, batch) as member:
                    self.coding.restore(first + member)

    def emit_in_ranges(self, schedule: RangesSchedule) -> None:
        kernel, coding, rows = self.kernel, self.coding, self.rows
        encoding, *partitions, sorting = schedule.sections
        levels, ranges = len(partitions), 1 << len(partitions)
        if schedule.is_in_result:
            buffer = kernel.result().pointer.to(coding.word)
        else:
            buffer = kernel.temporary(coding.word, rows.count * rows.length + self.lanes)
        table, flags = kernel.temporary(S64, rows.count * ranges * 4), kernel.temporary(PRED, rows.count)

        def words_of(row: Index) -> Pointer:
            return advance(kernel.here(buffer), row * rows.length)

        def save(number: Index, start: Value, part: Range) -> None:
            for field, value in enumerate((start, part.size, part.low, part.high)):
                advance(kernel.here(table), number * 4 + field).store(value.cast(S64))

        def load(number: Index) -> tuple[Value, Range]:
            start, count, low, high = (advance(kernel.here(table), number * 4 + field).load() for field in range(4))
            return start, Range(
                words_of(number // ranges) + start, count, low.cast(coding.word), high.cast(coding.word)
            )

        function = kernel.function
        with counted(function, rows.count) as row:
            advance(flags, row).store(function.constant(False, PRED))
            save(row * ranges, function.constant(0, S64), Range.of(buffer, function.constant(rows.length, S64)))
        with parallel_nest(kernel, (rows.count, self.strips), encoding) as (row, strip):
            self._encode(words_of(row), row, strip, advance(kernel.here(flags), row) if coding.may_lose else None)
        if levels:
            with function.loop(0, levels) as level:
                half = function.constant(ranges // 2, S64) >> level
                with kernel.tasks(partitions[0]) as number:
                    distance = kernel.here(half)
                    with kernel.function.when(evaluate(kernel.function, number) & distance * 2 - 1 == 0):
                        start, whole = load(number)
                        lows, highs = self._split(whole, self.count - start)
                        save(number, start, lows)
                        save(number + bound(distance, 1, ranges), start + lows.size, highs)
        with kernel.tasks(sorting) as number:
            (start, part), row = load(number), number // ranges
            wanted = minimum(self.count - start, part.size)
            with kernel.function.when(wanted > 0):
                self._sort(part, row, wanted)
                middle, end = start + (wanted & -self.lanes), start + wanted
                for first, last, lanes in ((start, middle, self.lanes), (middle, end, 1)):
                    if lanes <= self.count:
                        with kernel.function.loop(first, last, lanes) as position:
                            self._decode(words_of(row), row, bound(position, 0, self.count - lanes), lanes)
        if coding.may_lose:
            with (
                function.polling(_RESTORING_CYCLES * rows.count * rows.length),
                counted(function, rows.count) as row,
                function.when(advance(flags, row).load(), unlikely=True),
            ):
                coding.restore(row)

    def _split(self, whole: Range, wanted: Value) -> tuple[Range, Range]:
        """Two ranges that can be sorted apart. The second is empty where there is nothing to gain."""
        function = self.kernel.function
        count, high = Variable(whole.size), Variable(whole.high)
        with function.when((whole.size > self.sorter.leaf) & (whole.low < whole.high) & (wanted > 0)):
            limit, split = self.sorter.split(
                whole, (1 << self.coding.position_bits) - 1 if self.coding.digits > 1 else 0
            )
            count.set(split)
            high.set(limit)
        split, limit = count.get(), high.get()
        lows = Range(whole.words, split, whole.low, limit)
        return lows, Range(whole.words + split, whole.size - split, limit + 1, whole.high)

    def _sort(self, part: Range, row: Index, wanted: Value) -> None:
        function, count = self.kernel.function, part.size
        if self.coding.digits == 1 or self.count == self.rows.length or self.rows.length <= self.sorter.leaf:
            self.sorter.sort(function, part, wanted)
        else:
            # Words beyond the wanted ones that tie with the last of those are brought next to it.
            ordered = select(count - wanted > self.sorter.leaf, wanted, count)
            self.sorter.sort(function, part, ordered)
            kept = Variable(count)
            with function.when(ordered < count):
                limit = (part.words + (ordered - 1)).load() | (1 << self.coding.position_bits) - 1
                kept.set(ordered + self.sorter.partition(part.words + ordered, count - ordered, limit))
            count = kept.get()
        if self.coding.digits > 1:
            self._break_ties(part.words, count, row, wanted, 1)

    def _break_ties(self, words: Pointer, count: Value, row: Index, wanted: Value, digit: int) -> None:
        """Finds each run of equal digits that starts among the wanted words, and sorts it by the given digit."""
        function, coding, lanes = self.kernel.function, self.coding, self.lanes

        def ties(first: Value, second: Value) -> Value:
            return (first ^ second).bitcast(coding.word.unsigned) < 1 << coding.position_bits

        cursor, stop = Variable(count.like(0)), minimum(wanted, count - 1)
        with function.forever() as done:
            start = cursor.get()
            done.when(start >= stop)
            found = mask_bits(ties((words + start).load(lanes), (words + start + 1).load(lanes)))
            cursor.set(start + lanes)
            with function.when(found != 0):
                begin = start + lowest_bit(found)
                done.when(begin >= stop)
                first = (words + begin).load()
                cursor.set(begin)
                with function.forever() as ended:
                    place = cursor.get()
                    ended.when(place == count)
                    word = (words + place).load()
                    ended.when(~ties(word, first))
                    position = bound(coding.decode(word).cast(S64), 0, self.rows.length - 1)
                    (words + place).store(coding.encode(self.kernel.elements(), self.rows.point(row, position), digit))
                    cursor.set(place + 1)
                length = cursor.get() - begin
                self.sorter.sort(function, Range.of(words + begin, length), length)
                if digit + 1 < coding.digits:
                    self._break_ties(words + begin, length, row, length, digit + 1)
