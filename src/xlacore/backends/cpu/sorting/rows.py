"""Quicksorts the words of a row, or of a range of one; and the kernel whose tasks do that for whole rows."""

from __future__ import annotations

from xlacore.backends.cpu.kernel import piece_start, pieces
from xlacore.backends.cpu.masks import lowest_bit, mask_bits
from xlacore.backends.cpu.sorting.quicksort import Quicksort, Range
from xlacore.backends.cpu.sorting.scheduler import (
    QuicksortSchedule,
    RowsSchedule,
)
from xlacore.backends.cpu.sorting.words import Coding
from xlacore.codegen.addressing import advance, bound, counted
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, minimum, select
from xlacore.element_type import S64
from xlacore.hlo.index import Index, lane_index
from xlacore.integer_math import ceil_div, floor_power_of_two, round_up


def emit_by_rows(coding: Coding, schedule: RowsSchedule) -> None:
    kernel, rows, batch, sorter = coding.kernel, coding.rows, schedule.batch, RowSorter(coding, schedule)
    pitch, count = round_up(rows.length, schedule.lanes), sorter.count
    with kernel.tasks(schedule.sections[0]) as task:
        function, lost = kernel.function, coding.cleared_flag()
        buffer = function.stack(coding.word, batch * pitch + schedule.lanes)
        first = piece_start(function, task, batch, rows.count)
        with counted(function, batch) as member, counted(function, sorter.strips) as strip:
            sorter.encode(advance(buffer, member * pitch), first + member, strip, lost)
        with counted(function, batch) as member:
            whole = Range.of(advance(buffer, member * pitch), function.constant(rows.length, S64))
            sorter.sort(whole, first + member, function.constant(count, S64))
        lanes = min(schedule.lanes, floor_power_of_two(count))
        with counted(function, batch) as member, pieces(function, lanes, count) as start:
            sorter.decode(advance(buffer, member * pitch), first + member, start, lanes)
        if lost:
            with function.when(lost.load(), unlikely=True), counted(function, batch) as member:
                coding.restore(first + member, schedule.strip)


class RowSorter:
    def __init__(self, coding: Coding, schedule: QuicksortSchedule) -> None:
        self.coding, self.kernel, self.rows, self.count = coding, coding.kernel, coding.rows, coding.hero["count"]
        self.quicksort = Quicksort(self.kernel.target, coding.word, self.rows.length)
        self.lanes, self.step = schedule.lanes, schedule.strip
        self.strips = ceil_div(self.rows.length, self.step)

    def encode(self, words: Pointer, row: Index, strip: Index, lost: Pointer | None) -> None:
        """The last strip overlaps the one before it."""
        start = piece_start(self.kernel.function, strip, self.step, self.rows.length)
        point = self.rows.point(row, start + lane_index(self.step))
        advance(words, start).store(self.coding.encode(self.kernel.elements(), point, 0, lost).spread(self.step))

    def decode(self, words: Pointer, row: Index, start: Index, lanes: int) -> None:
        value = self.coding.decode(advance(words, start).load(lanes))
        self.kernel.result().store(self.rows.point(row, start + lane_index(lanes)), value)

    def sort(self, part: Range, row: Index, wanted: Value) -> None:
        """Puts the `wanted` least words first, in the order of all their digits."""
        function, count = self.kernel.function, part.size
        if self.coding.digits == 1 or self.count == self.rows.length or self.rows.length <= self.quicksort.leaf:
            self.quicksort.sort(function, part, wanted)
        else:
            # Words beyond the wanted ones that tie with the last of those are brought next to it.
            ordered = select(count - wanted > self.quicksort.leaf, wanted, count)
            self.quicksort.sort(function, part, ordered)
            kept = Variable(count)
            with function.when(ordered < count):
                limit = (part.words + (ordered - 1)).load() | (1 << self.coding.position_bits) - 1
                kept.set(ordered + self.quicksort.partition(part.words + ordered, count - ordered, limit))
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
                self.quicksort.sort(function, Range.of(words + begin, length), length)
                if digit + 1 < coding.digits:
                    self._break_ties(words + begin, length, row, length, digit + 1)
