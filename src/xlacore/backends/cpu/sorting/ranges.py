"""Sorts long rows, by first cutting each into ranges of words that tasks can sort apart."""

from __future__ import annotations

import abc

from xlacore.backends.cpu.sorting.networks import greatest
from xlacore.backends.cpu.sorting.quicksort import Range
from xlacore.backends.cpu.sorting.rows import RowSorter
from xlacore.backends.cpu.sorting.scheduler import (
    HalvingSchedule,
    RangesSchedule,
    SampleSortSchedule,
)
from xlacore.backends.cpu.sorting.words import Coding
from xlacore.backends.cpu.strips import parallel_nest
from xlacore.codegen.addressing import advance, bound, counted, evaluate
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, minimum, select
from xlacore.element_type import PRED, S64, U64
from xlacore.hlo.index import Index

_RESTORING_CYCLES = 4  # For each element, at worst: up to four passes, and a store.
_GOLDEN_RATIO = 0x9E3779B9  # Over 2³². Its multiples spread evenly, and fall in with no period of the data.


class _LongRows(abc.ABC):
    """What both ways of cutting share: the memory of the words, and the sorting of a range."""

    def __init__(self, coding: Coding, schedule: RangesSchedule) -> None:
        self.coding, self.kernel, self.rows, self.ranges = coding, coding.kernel, coding.rows, schedule.ranges
        self.sorter, self.quicksort = (sorter := RowSorter(coding, schedule)), sorter.quicksort
        self.sections = schedule.sections
        self.buffer = self.kernel.result().pointer.to(coding.word) if schedule.is_in_result else self.new_buffer()
        self._flags = self.kernel.temporary(PRED, self.rows.count)  # Whether a row's words have lost anything.
        # Words that differ only in these bits must end in one range, where the next digit will order them.
        self.tie_bits = (1 << coding.position_bits) - 1 if coding.digits > 1 else 0

    @abc.abstractmethod
    def cut_and_sort(self) -> None: ...

    def emit(self) -> None:
        function, rows = self.kernel.function, self.rows
        with counted(function, rows.count) as row:
            advance(self._flags, row).store(function.constant(False, PRED))
        self.cut_and_sort()
        if self.coding.may_lose:
            with (
                function.polling(_RESTORING_CYCLES * rows.count * rows.length),
                counted(function, rows.count) as row,
                function.when(advance(self._flags, row).load(), unlikely=True),
            ):
                self.coding.restore(row, self.sorter.step)

    def new_buffer(self) -> Pointer:
        return self.kernel.temporary(self.coding.word, self.rows.count * self.rows.length + self.sorter.lanes)

    def row_in(self, buffer: Pointer, row: Index) -> Pointer:
        return advance(self.kernel.here(buffer), row * self.rows.length)

    def encode(self, buffer: Pointer, row: Index, strip: Index) -> None:
        lost = advance(self.kernel.here(self._flags), row) if self.coding.may_lose else None
        self.sorter.encode(self.row_in(buffer, row), row, strip, lost)

    def finish_range(self, row: Index, start: Value, part: Range) -> None:
        """Sorts a range that begins at `start` in its row of the buffer, and decodes what the result has of it."""
        function, count, lanes = self.kernel.function, self.sorter.count, self.sorter.lanes
        wanted = minimum(count - start, part.size)
        with function.when(wanted > 0):
            self.sorter.sort(part, row, wanted)
            middle, end = start + (wanted & -lanes), start + wanted
            for first, last, width in ((start, middle, lanes), (middle, end, 1)):
                if width <= count:
                    with function.loop(first, last, width) as position:
                        self.sorter.decode(self.row_in(self.buffer, row), row, bound(position, 0, count - width), width)


class Halving(_LongRows):
    """In place. A table has each range's start, size and bounds; halving one fills the entry half-way to the next."""

    _FIELDS = 4

    def __init__(self, coding: Coding, schedule: HalvingSchedule) -> None:
        super().__init__(coding, schedule)
        self._table = self.kernel.temporary(S64, self.rows.count * self.ranges * self._FIELDS)

    def cut_and_sort(self) -> None:
        kernel, function, rows, ranges = self.kernel, self.kernel.function, self.rows, self.ranges
        encoding, *halvings, sorting = self.sections
        with counted(function, rows.count) as row:
            whole = Range.of(self.buffer, function.constant(rows.length, S64))
            self._save(row * ranges, function.constant(0, S64), whole)
        with parallel_nest(kernel, (rows.count, self.sorter.strips), encoding) as (row, strip):
            self.encode(self.buffer, row, strip)
        if halvings:  # They share the code of the last, and in the earlier ones most of its tasks do nothing.
            with function.loop(0, len(halvings)) as level:
                half = function.constant(ranges // 2, S64) >> level
                with kernel.tasks(halvings[-1]) as task:
                    distance = kernel.here(half)
                    with kernel.function.when(evaluate(kernel.function, task) & distance - 1 == 0):
                        self._halve(task * 2, bound(distance, 1, ranges))
        with kernel.tasks(sorting) as number:
            self.finish_range(number // ranges, *self._load(number))

    def _save(self, number: Index, start: Value, part: Range) -> None:
        for field, value in enumerate((start, part.size, part.low, part.high)):
            advance(self.kernel.here(self._table), number * self._FIELDS + field).store(value.cast(S64))

    def _load(self, number: Index) -> tuple[Value, Range]:
        entry, word = advance(self.kernel.here(self._table), number * self._FIELDS), self.coding.word
        start, size, low, high = ((entry + field).load() for field in range(self._FIELDS))
        return start, Range(
            self.row_in(self.buffer, number // self.ranges) + start, size, low.cast(word), high.cast(word)
        )

    def _halve(self, number: Index, distance: Index) -> None:
        """The second half is empty where there is nothing to gain."""
        start, whole = self._load(number)
        size, high = Variable(whole.size), Variable(whole.high)
        is_worth_it = (whole.size > self.quicksort.leaf) & (whole.low < whole.high) & (start < self.sorter.count)
        with self.kernel.function.when(is_worth_it):
            limit, split = self.quicksort.split(whole, self.tie_bits)
            size.set(split)
            high.set(limit)
        split, limit = size.get(), high.get()
        self._save(number, start, Range(whole.words, split, whole.low, limit))
        self._save(
            number + distance, start + split, Range(whole.words + split, whole.size - split, limit + 1, whole.high)
        )


class SampleSort(_LongRows):
    """A sample gives the ranges' limits. Each piece of a row is partitioned by those into buckets, in a second buffer,
    and each range then collects its bucket from every piece.
    """

    def __init__(self, coding: Coding, schedule: SampleSortSchedule) -> None:
        super().__init__(coding, schedule)
        self._schedule, temporary, count = schedule, self.kernel.temporary, self.rows.count
        self._partitioned = self.new_buffer()
        # A range holds the words above its own limit, up to the next one. The first limit wraps around.
        self._limits = temporary(coding.word, count * (self.ranges + 1))
        self._edges = temporary(S64, count * schedule.pieces * (self.ranges + 1))  # Where buckets begin in a row.

    def cut_and_sort(self) -> None:
        sampling, partitioning, sorting = self.sections
        with self.kernel.tasks(sampling) as row:
            self._choose_limits(row)
        with self.kernel.tasks(partitioning) as task:
            self._partition_piece(*divmod(task, self._schedule.pieces))
        with self.kernel.tasks(sorting) as task:
            self._collect_and_sort(*divmod(task, self.ranges))

    def _limits_of(self, row: Index) -> Pointer:
        return advance(self.kernel.here(self._limits), row * (self.ranges + 1))

    def _edges_of(self, row: Index, piece: Index) -> Pointer:
        return advance(self.kernel.here(self._edges), (row * self._schedule.pieces + piece) * (self.ranges + 1))

    def _choose_limits(self, row: Index) -> None:
        function, schedule, length = self.kernel.function, self._schedule, self.rows.length
        sample, limits = function.stack(self.coding.word, schedule.samples), self._limits_of(row)
        spacing = length // schedule.samples
        with function.loop(0, schedule.samples) as number:
            jitter = ((number * _GOLDEN_RATIO & 0xFFFFFFFF).bitcast(U64) % spacing).bitcast(S64)
            point = self.rows.point(row, bound(number * spacing + jitter, 0, length - 1))
            (sample + number).store(self.coding.encode(self.kernel.elements(), point))
        size = function.constant(schedule.samples, S64)
        self.quicksort.sort(function, Range.of(sample, size), size)
        with function.loop(1, self.ranges) as number:
            (limits + number).store((sample + number * schedule.useful_samples // self.ranges).load() | self.tie_bits)
        for end in (0, self.ranges):
            (limits + end).store(function.constant(greatest(self.coding.word), self.coding.word))

    def _partition_piece(self, row: Index, piece: Index) -> None:
        """The last piece takes what the others leave over."""
        function, schedule, sorter = self.kernel.function, self._schedule, self.sorter
        words, limits, edges = self.row_in(self._partitioned, row), self._limits_of(row), self._edges_of(row, piece)
        share = self.rows.length // (schedule.pieces * sorter.step)  # In strips.
        first = evaluate(function, piece * share)
        last = select(first == (schedule.pieces - 1) * share, first.like(sorter.strips), first + share)
        with function.loop(first, last, at_least_once=True) as strip:
            self.encode(self._partitioned, row, bound(strip, 0, sorter.strips - 1))
        edges.store(first * sorter.step)
        (edges + self.ranges).store(minimum(last * sorter.step, self.rows.length))
        with function.loop(0, self.ranges.bit_length() - 1) as level:
            half = level.like(self.ranges // 2) >> level
            with function.loop(0, level.like(1) << level, at_least_once=True) as number:
                middle = (number * 2 + 1) * half
                begin, end = (edges + (middle - half)).load(), (edges + (middle + half)).load()
                lows = self.quicksort.partition_any(words + begin, end - begin, (limits + middle).load())
                (edges + middle).store(begin + lows)

    def _collect_and_sort(self, row: Index, number: Index) -> None:
        function, pieces = self.kernel.function, self._schedule.pieces
        words, limits = self.row_in(self.buffer, row), advance(self._limits_of(row), number)
        cursor = Variable(function.constant(0, S64))
        with counted(function, pieces) as piece:
            edges = self._edges_of(row, piece)
            cursor.set(cursor.get() + (advance(edges, number).load() - edges.load()))
        start = cursor.get()
        with function.when(start < self.sorter.count):
            with counted(function, pieces) as piece:
                edge, place = advance(self._edges_of(row, piece), number), cursor.get()
                begin, end = edge.load(), (edge + 1).load()
                (words + place).copy_from(self.row_in(self._partitioned, row) + begin, end - begin)
                cursor.set(place + (end - begin))
            part = Range(words + start, cursor.get() - start, limits.load() + 1, (limits + 1).load())
            self.finish_range(row, start, part)
