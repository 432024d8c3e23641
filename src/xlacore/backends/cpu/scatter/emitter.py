"""Emits a scatter: lists a block of windows in vectors, then applies them one after another."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.masks import compressed, mask_bits
from xlacore.backends.cpu.scatter.scheduler import ScatterGroups, ScatterSchedule, Sharing
from xlacore.backends.cpu.strips import nested, strips
from xlacore.codegen.addressing import LINE_BYTES, advance, bound, evaluate
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, intrinsic, minimum
from xlacore.element_type import S32, S64
from xlacore.hlo.index import ZERO, Index, Point, lane_index, unflatten
from xlacore.hlo.ops.rules import pick
from xlacore.hlo.reducers import identity, monoids
from xlacore.integer_math import round_up

_COPY_ALIGNMENT = 2 * LINE_BYTES  # In elements of any type. It keeps threads off one another's cache lines.


def emit_scatter(kernel: Kernel, schedule: ScatterSchedule) -> None:
    _Scatter(kernel, schedule).emit()


class _Scatter(ScatterGroups):
    def __init__(self, kernel: Kernel, schedule: ScatterSchedule) -> None:
        super().__init__(kernel.hero)
        self.kernel, self.schedule = kernel, schedule

    def emit(self) -> None:
        kernel, sharing, share, section = (
            self.kernel,
            self.schedule.sharing,
            self.schedule.share,
            self.schedule.sections[0],
        )
        if sharing is Sharing.COPIES:
            self._emit_with_copies()
        elif sharing is Sharing.UNIQUE:
            with kernel.tasks(section) as task:
                row, part = divmod(task, section.tasks // self.row_count)
                self._apply(self._results(), row, *self._share(part))
        elif sharing is Sharing.OWNERS:
            with kernel.task_ranges(section) as (begin, end):
                owned = (minimum(begin * share, self.shape.size), minimum(end * share, self.shape.size))
                self._apply(self._results(), ZERO, 0, self.count, owned)
        else:
            with kernel.tasks(section) as row:
                self._apply(self._results(), row, 0, self.count)

    def _results(self) -> list[Pointer]:
        return [self.kernel.result(number).pointer for number in range(len(self.updates))]

    def _share(self, part: Index) -> tuple[Value, Value]:
        """The first window of a part of the batch, and its end."""
        first = evaluate(self.kernel.function, part * self.schedule.share)
        return first, minimum(first + self.schedule.share, self.count)

    def _emit_with_copies(self) -> None:
        """Each part of the batch goes into a blank copy of the result, and the copies are combined."""
        kernel, size, reducer = self.kernel, self.shape.size, self.hero["to_apply"]
        section, lanes = self.schedule.sections[0], self.schedule.window_lanes
        copies, stride = section.tasks, round_up(size, _COPY_ALIGNMENT)
        tables = [kernel.temporary(update.shape.element_type, copies * stride) for update in self.updates]
        with kernel.tasks(section) as part:
            function = kernel.function
            own = [advance(kernel.here(table), part * stride) for table in tables]
            with function.loop(0, stride, lanes) as position:
                for table, opcode in zip(own, monoids(reducer) or (), strict=True):
                    (table + position).store(function.constant(identity(opcode, table.type), table.type, lanes))
            with nested(function, [self.row_count]) as (row,):
                self._apply(own, row, *self._share(part))
        function = kernel.function
        with function.loop(0, copies * stride, stride) as start:
            for first, width in strips(function, size, lanes):
                terms = [advance(table + start, first).load(width) for table in tables]
                self._combine([advance(result, first) for result in self._results()], terms)

    def _combine(self, targets: Sequence[Pointer], terms: Sequence[Value]) -> None:
        olds = [target.load(terms[0].lanes) for target in targets]
        for target, value in zip(targets, apply_computation(self.hero["to_apply"], [*olds, *terms]), strict=True):
            target.store(value)

    def _point(self, row: Index, position: Index, window: Point = ()) -> Point:
        """A point of the updates, from its flat row and position in the batch."""
        parts = dict(zip(self.window, window, strict=False))
        for group, flat in ((self.rows, row), (self.batch, position)):
            parts.update(zip(group, unflatten(flat, pick(self.sizes, group)), strict=True))
        return tuple([parts.get(u, ZERO) for u in range(len(self.sizes))])

    def _apply(
        self,
        results: Sequence[Pointer],
        row: Index,
        first: Value | int,
        last: Value | int,
        owned: tuple[Value, Value] | None = None,
    ) -> None:
        """Applies the windows `first..last` of a row: all, or those whose offset is within the owned bounds."""
        function, elements, lanes = self.kernel.function, self.kernel.elements(), self.schedule.index_lanes
        block, unrolled = self.schedule.block, self.schedule.unrolled
        targets = [advance(result, self.displacement(self._point(row, ZERO), self.rows)) for result in results]
        # A block's list has each window's offset, and its number in the block or else its one update.
        types = [self.offset_type, *([S32] if self.window else [u.shape.element_type for u in self.updates])]
        columns = [function.stack(t, min(self.count, block) + lanes + self.schedule.prefetch_distance) for t in types]
        with function.loop(first, last, block) as begin:
            length, listed = minimum(last - begin, block), Variable(begin.like(0))
            with function.loop(0, length, lanes, at_least_once=True) as done:
                start = minimum(begin + done, self.count - lanes)
                point = self._point(row, bound(start, 0, self.count - lanes) + lane_index(lanes))
                offset, keep = self.locate(elements, point, function.constant(0, self.offset_type))
                numbers = function.lane_numbers(lanes) + (start - begin).cast(S32)
                keep &= (numbers >= done.cast(S32)) & (numbers < length.cast(S32))
                if owned:
                    keep &= (offset >= owned[0].cast(offset.type)) & (offset < owned[1].cast(offset.type))
                entries = [numbers] if self.window else [elements.at(update, point) for update in self.updates]
                _append(columns, [value.spread(lanes) for value in (offset, *entries)], keep, listed)
            length = listed.get()
            whole = length & -unrolled if unrolled > 1 else length.like(0)
            if unrolled > 1:
                with function.loop(0, whole, unrolled) as slot:
                    for step in range(unrolled):
                        self._apply_one(elements, targets, row, begin, [column + slot + step for column in columns])
            with function.loop(whole, length) as slot:
                self._apply_one(elements, targets, row, begin, [column + slot for column in columns])

    def _apply_one(
        self, elements: Elements, targets: Sequence[Pointer], row: Index, begin: Value, entry: Sequence[Pointer]
    ) -> None:
        function = self.kernel.function
        offset, *values = (field.load() for field in entry)
        if not self.window:
            self._combine([target + offset for target in targets], values)
            return
        if self.schedule.prefetched_bytes:
            ahead = (entry[0] + self.schedule.prefetch_distance).load()
            for target in targets:
                for line in range(
                    0, min(self.window_size * target.type.itemsize, self.schedule.prefetched_bytes), LINE_BYTES
                ):
                    (target + ahead + line // target.type.itemsize).prefetch(for_writing=True)
        # The last dimensions of a window make one run, as far as they are contiguous in the result.
        split, run = len(self.window), 1
        while split and self.shape.strides[self.runs_along[self.window[split - 1]]] == run:
            split -= 1
            run *= self.sizes[self.window[split]]
        extents, position = pick(self.sizes, self.window), bound(begin + values[0].cast(S64), 0, self.count - 1)
        with nested(function, extents[:split]) as outer:
            for start, lanes in strips(function, run, self.schedule.window_lanes):
                point = self._point(row, position, (*outer, *unflatten(start + lane_index(lanes), extents[split:])))
                inside = self.displacement(point, self.window[:split]) + start
                terms = [elements.at(update, point).spread(lanes) for update in self.updates]
                self._combine([advance(target + offset, inside) for target in targets], terms)


def _append(columns: Sequence[Pointer], values: Sequence[Value], keep: Value, length: Variable) -> None:
    """Adds the kept lanes to the end of a list, without a branch for each. Writes up to a vector past it."""
    function, lanes, end = keep.function, keep.lanes, length.get()
    bits = mask_bits(keep)
    compresses = function.target.has_avx512 and lanes >= 4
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
