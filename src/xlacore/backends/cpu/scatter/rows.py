"""Emits the updates of one row of a scatter: lists of its windows, and their application."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.masks import can_compress, compressed, mask_bits
from xlacore.backends.cpu.scatter.groups import ScatterGroups
from xlacore.backends.cpu.scatter.scheduler import ScatterSchedule
from xlacore.backends.cpu.strips import nested, strips, unrolled_strips
from xlacore.codegen.addressing import LINE_BYTES, advance, bound, evaluate
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, intrinsic, minimum
from xlacore.element_type import S32, S64, ElementType
from xlacore.hlo.index import ZERO, Index, Point, lane_index, unflatten
from xlacore.hlo.ir import HloComputation
from xlacore.hlo.ops.rules import pick

# A list has a column of the windows' offsets; then one of their numbers in the block, or else those of their updates.
Columns = Sequence[Pointer]

_SAMPLED_OFFSETS = 8  # So many are seldom equal by chance.


def column_types(groups: ScatterGroups) -> list[ElementType]:
    return [groups.offset_type, *([S32] if groups.window else groups.types)]


def combine_into(reducer: HloComputation, targets: Sequence[Pointer], terms: Sequence[Value]) -> None:
    olds = [target.load(terms[0].lanes) for target in targets]
    for target, value in zip(targets, apply_computation(reducer, [*olds, *terms]), strict=True):
        target.store(value)


class Row:
    """A row of the kernel's results, or of `copies` of them. With a band, it updates only that part of each window."""

    def __init__(
        self,
        kernel: Kernel,
        groups: ScatterGroups,
        schedule: ScatterSchedule,
        row: Index = ZERO,
        copies: Sequence[Pointer] = (),
        band: Index | None = None,
    ) -> None:
        self.function, self.elements, self.reducer = kernel.function, kernel.elements(), groups.hero["to_apply"]
        self.groups, self.schedule, self.row, self.band = groups, schedule, row, band
        results = copies or [kernel.result(number).pointer for number in range(len(groups.updates))]
        self.targets = [advance(x, groups.displacement(groups.point(row, ZERO), groups.rows)) for x in results]

    def update(self, first: Value | int, last: Value | int, owned: tuple[Value, Value] | None = None) -> None:
        """Applies the windows `first..last`: all, or those whose offset is within the owned bounds."""
        function, block = self.function, self.schedule.block
        if not block:
            with function.loop(first, last) as number:
                self._update_unlisted(bound(number, 0, self.groups.count - 1))
            return
        columns = self.new_list()
        with function.loop(first, last, block) as begin:
            self.apply_list(columns, begin, self.fill_list(columns, begin, minimum(last - begin, block), owned))

    def _update_unlisted(self, position: Index) -> None:
        groups, point = self.groups, self.groups.point(self.row, position)
        offset, is_inside = groups.locate(self.elements, point, self.function.constant(0, groups.offset_type))
        with self.function.when(is_inside):
            if groups.window:
                self._apply_window(offset, position)
            else:
                self._apply_element(offset, [self.elements.at(update, point) for update in groups.updates])

    def new_list(self) -> Columns:
        schedule = self.schedule
        capacity = min(self.groups.count, schedule.block) + schedule.index_lanes + schedule.prefetch_distance
        return [self.function.stack(element_type, capacity) for element_type in column_types(self.groups)]

    def fill_list(
        self, columns: Columns, begin: Value, length: Value, owned: tuple[Value, Value] | None = None
    ) -> Value:
        """Lists those of the windows from `begin` on that are in range. Gives their count."""
        function, groups, lanes = self.function, self.groups, self.schedule.index_lanes
        listed = Variable(begin.like(0))
        with function.loop(0, length, lanes, at_least_once=True) as done:
            start = minimum(begin + done, groups.count - lanes)  # The last vector overlaps the one before it.
            point = groups.point(self.row, bound(start, 0, groups.count - lanes) + lane_index(lanes))
            offset, keep = groups.locate(self.elements, point, function.constant(0, groups.offset_type))
            numbers = function.lane_numbers(lanes) + (start - begin).cast(S32)
            keep &= (numbers >= done.cast(S32)) & (numbers < length.cast(S32))
            if owned:
                keep &= (offset >= owned[0].cast(offset.type)) & (offset < owned[1].cast(offset.type))
            entries = [numbers] if groups.window else [self.elements.at(update, point) for update in groups.updates]
            _append(
                columns, [value.spread(lanes) for value in (offset, *entries)], keep, listed, drops_many=bool(owned)
            )
        return listed.get()

    def apply_list(self, columns: Columns, begin: Value, length: Value) -> None:
        """`begin` is the first window of the list's block."""
        if not self.schedule.holds_repeats:
            self._apply_each(columns, begin, length)
            return
        sample = columns[0].load(_SAMPLED_OFFSETS)
        repeats = Variable(length >= _SAMPLED_OFFSETS)
        with self.function.when(repeats.get()):  # Else some of the sample is undefined.
            repeats.set(~(sample != sample.lane(0)).any())
        for does_repeat in self.function.cases(repeats.get(), 2):
            if does_repeat:
                self._apply_holding(columns, begin, length)
            else:
                self._apply_each(columns, begin, length)

    def _apply_each(self, columns: Columns, begin: Value, length: Value) -> None:
        function, unrolled = self.function, self.schedule.unrolled
        whole = length & -unrolled if unrolled > 1 else length.like(0)
        if unrolled > 1:
            with function.loop(0, whole, unrolled) as slot:
                for step in range(unrolled):
                    self._apply_entry([column + slot + step for column in columns], begin)
        with function.loop(whole, length) as slot:
            self._apply_entry([column + slot for column in columns], begin)

    def _apply_holding(self, columns: Columns, begin: Value, length: Value) -> None:
        """Loads a window, which is one run, only when the offset changes."""
        function, groups, lanes = self.function, self.groups, self.schedule.window_lanes
        previous, pieces = Variable(function.constant(-1, columns[0].type)), unrolled_strips(groups.run, lanes)
        held = [[Variable(function.constant(0, x.type, width)) for x in self.targets] for _, width in pieces]
        with function.loop(0, length, at_least_once=True) as slot:
            offset, *terms = ((column + slot).load() for column in columns)
            with function.when(offset != previous.get(), unlikely=True):
                previous.set(offset)
                for (start, width), variables in zip(pieces, held, strict=True):
                    for variable, target in zip(variables, self.targets, strict=True):
                        variable.set((target + offset + start).load(width))
            position = self._position(begin, terms[0]) if groups.window else ZERO
            for (start, width), variables in zip(pieces, held, strict=True):
                if groups.window:
                    terms = self._terms(position, (), Index.of(start), width)
                news = apply_computation(self.reducer, [*(variable.get() for variable in variables), *terms])
                for variable, target, new in zip(variables, self.targets, news, strict=True):
                    variable.set(new)
                    (target + offset + start).store(new)

    def _position(self, begin: Value, number: Value) -> Index:
        """In the batch, of a window with that number in its block."""
        return bound(begin + number.cast(S64), 0, self.groups.count - 1)

    def _terms(self, position: Index, outer: Point, start: Index, lanes: int) -> list[Value]:
        """A vector of each update, from `start` in one of a window's runs."""
        groups = self.groups
        within = unflatten(start + lane_index(lanes), pick(groups.sizes, groups.window[groups.run_start :]))
        point = groups.point(self.row, position, (*outer, *within))
        return [self.elements.at(update, point).spread(lanes) for update in groups.updates]

    def _apply_entry(self, entry: Columns, begin: Value) -> None:
        groups, schedule = self.groups, self.schedule
        offset, *values = (field.load() for field in entry)
        if not groups.window:
            self._apply_element(offset, values)
            return
        if schedule.prefetched_bytes:
            ahead = (entry[0] + schedule.prefetch_distance).load()
            for target in self.targets:
                size = target.type.itemsize
                start = target + ahead if self.band is None else advance(target + ahead, self.band * schedule.share)
                for line in range(0, min(groups.window_size * size, schedule.prefetched_bytes), LINE_BYTES):
                    (start + line // size).prefetch(for_writing=True)
        self._apply_window(offset, self._position(begin, values[0]))

    def _apply_element(self, offset: Value, terms: Sequence[Value]) -> None:
        places = [target + offset for target in self.targets]
        if not self.schedule.skips_unchanged:
            combine_into(self.reducer, places, terms)
            return
        (place,), (term,) = places, terms
        old = place.load()
        with self.function.when(term > old if self.reducer.root.opcode == "maximum" else term < old, unlikely=True):
            place.store(term)

    def _apply_window(self, offset: Value, position: Index) -> None:
        groups, spanning = self.groups, self.groups.window[: self.groups.run_start]
        with nested(self.function, pick(groups.sizes, spanning)) as outer:
            inside = groups.displacement(groups.point(self.row, position, outer), spanning)
            for start, lanes in self._strips_of_run():
                places = [advance(target + offset, inside + start) for target in self.targets]
                combine_into(self.reducer, places, self._terms(position, outer, start, lanes))

    def _strips_of_run(self) -> Iterator[tuple[Index, int]]:
        function, run, lanes, share = self.function, self.groups.run, self.schedule.window_lanes, self.schedule.share
        if self.schedule.unrolls_run:
            yield from ((Index.of(start), width) for start, width in unrolled_strips(run, lanes))
            return
        if self.band is None:
            yield from strips(function, run, lanes)
            return
        first, whole = evaluate(function, self.band * (share // lanes)), run // lanes
        with function.loop(first, minimum(first + share // lanes, whole)) as strip:
            yield bound(strip, 0, whole - 1) * lanes, lanes
        if run % lanes:
            with function.when(evaluate(function, self.band) == self.band.high):
                for start, fewer in unrolled_strips(run % lanes, lanes):
                    yield Index.of(start + whole * lanes), fewer


def _append(columns: Columns, values: Sequence[Value], keep: Value, length: Variable, drops_many: bool) -> None:
    """Adds the kept lanes to the end of a list, without a branch for each. Writes up to a vector past it."""
    function, lanes, end = keep.function, keep.lanes, length.get()
    bits = mask_bits(keep)
    # Without AVX-512 it takes several instructions, and a branch around them is cheaper while nearly all are kept.
    compresses = can_compress(function.target, lanes) and (drops_many or function.target.has_avx512)
    for column, value in zip(columns, values, strict=True):
        (column + end).store(compressed(value, keep) if compresses else value)
    length.set(end + (intrinsic("ctpop", bits) if compresses else lanes))
    if not compresses:
        with function.when(bits != (1 << lanes) - 1):
            length.set(end)
            with function.loop(0, lanes) as lane:
                slot = length.get()
                for column in columns:
                    (column + slot).store((column + end + lane).load())
                length.set(slot + (bits >> lane & 1))
