"""Scatter, in place and in index order.

Indices become flat offsets a block at a time, in vectors; the windows are then applied one after another. Threads
share the work only in ways that keep the order of each element's updates, or where that order cannot matter.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.movement.masks import compressed, mask_bits
from xlacore.backends.cpu.movement.strips import nested, strips, work
from xlacore.backends.cpu.schedule import Section
from xlacore.codegen.addressing import LINE_BYTES, advance, bound, evaluate
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.scatters import ScatterGeometry
from xlacore.codegen.values import Value, intrinsic, minimum
from xlacore.element_type import S32, S64
from xlacore.hlo.index import ZERO, Index, Point, lane_index, unflatten
from xlacore.hlo.ops.rules import pick
from xlacore.hlo.reducers import identity, is_order_free, monoids
from xlacore.integer_math import ceil_div, floor_power_of_two, round_up

_BLOCK = 384  # Windows whose offsets are worked out together.
_UNROLLED = 4
_PREFETCH_DISTANCE = 12
_CACHED_BYTES = 512 * 1024  # A larger target is worth prefetching.
_ENOUGH_ROWS = 4
_LIGHT_WORK = 16
_MOST_PARTS = 16


def emit_scatter(kernel: Kernel) -> None:
    _Scatter(kernel).emit()


class _Scatter(ScatterGeometry):
    """The updates' dimensions fall into three groups: independent `rows`, the `batch` of windows, and the `window`."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.hero)
        self.kernel = kernel
        first_indexed = min(self.indexed, default=0)
        self.rows = [u for u, d in sorted(self.runs_along.items()) if u not in self.spanned or d < first_indexed]
        self.batch = [u for u in self.scattered if u not in self.rows]
        self.window = [u for u in self.spanned if u not in self.rows and self.sizes[u] > 1]
        self.count, self.window_size = (math.prod(pick(self.sizes, group)) for group in (self.batch, self.window))
        self.itemsize = max(update.shape.element_type.itemsize for update in self.updates)
        widest = max(self.offset_type.itemsize, 1 if self.window else self.itemsize)
        self.lanes = min(kernel.target.vector_bytes // widest, floor_power_of_two(self.count))

    def emit(self) -> None:
        kernel, rows = self.kernel, math.prod(pick(self.sizes, self.rows))
        vectors = ceil_div(self.window_size * self.itemsize, kernel.target.vector_bytes)
        # Single elements have their indices and updates computed in vectors, so only a heavy kernel adds to their cost.
        cycles = rows * self.count * (2 + (vectors * work(kernel) if self.window else work(kernel) // _LIGHT_WORK))
        is_narrow = rows < _ENOUGH_ROWS
        copies = min(self.updates[0].shape.size // (8 * self.shape.size), self.count // _BLOCK, _MOST_PARTS)
        # Every owner reads all the indices, which is cheap beside a wide window, or with an instruction to list them.
        owners = max(self.window_size * self.itemsize // (2 * LINE_BYTES), 1 + kernel.target.has_avx512)
        owners = min(owners, self.shape.size * self.itemsize // 1024, _MOST_PARTS) if cycles > 100_000 else 1
        if is_narrow and copies > 1 and cycles > 100_000 and is_order_free(self.hero["to_apply"]):
            self._emit_with_copies(copies, cycles)
        elif is_narrow and self.hero["unique_indices"]:
            parts = ceil_div(self.count, (share := max(_BLOCK // vectors, self.lanes)))
            with kernel.tasks(Section(rows * parts, cycles)) as item:
                row, part = divmod(item, parts)
                self._apply(self._results(), row, *self._share(part, share))
        elif rows == 1 and owners > 1 and all(extent == 1 for extent in self.indexed.values()):
            # Windows either coincide or are disjoint, so each thread can take those that start in its own range.
            with kernel.task_ranges(Section(owners, cycles)) as (begin, end):
                span = ceil_div(self.shape.size, owners * 64) * 64
                owned = (minimum(begin * span, self.shape.size), minimum(end * span, self.shape.size))
                self._apply(self._results(), ZERO, 0, self.count, owned)
        else:
            with kernel.tasks(Section(rows, cycles)) as row:
                self._apply(self._results(), row, 0, self.count)

    def _results(self) -> list[Pointer]:
        return [self.kernel.result(number).pointer for number in range(len(self.updates))]

    def _share(self, part: Index, share: int) -> tuple[Value, Value]:
        first = evaluate(self.kernel.function, part * share)
        return first, minimum(first + share, self.count)

    def _emit_with_copies(self, copies: int, cycles: float) -> None:
        """Each part of the batch goes into a blank copy of the result, and the copies are combined."""
        kernel, size, reducer = self.kernel, self.shape.size, self.hero["to_apply"]
        stride = round_up(size, 128)  # Keeps threads off one another's cache lines.
        tables = [kernel.temporary(update.shape.element_type, copies * stride) for update in self.updates]
        lanes = kernel.target.vector_bytes // self.itemsize
        with kernel.tasks(Section(copies, cycles)) as part:
            function = kernel.function
            own = [advance(kernel.here(table), part * stride) for table in tables]
            with function.loop(0, stride, lanes) as position:
                for table, opcode in zip(own, monoids(reducer) or (), strict=True):
                    (table + position).store(function.constant(identity(opcode, table.type), table.type, lanes))
            with nested(function, [math.prod(pick(self.sizes, self.rows))]) as (row,):
                self._apply(own, row, *self._share(part, ceil_div(self.count, copies)))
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
        function, elements, lanes = self.kernel.function, self.kernel.elements(), self.lanes
        targets = [advance(result, self.displacement(self._point(row, ZERO), self.rows)) for result in results]
        # A block's list has each window's offset, and its number in the block or else its one update.
        types = [self.offset_type, *([S32] if self.window else [u.shape.element_type for u in self.updates])]
        columns = [function.stack(t, min(self.count, _BLOCK) + lanes + _PREFETCH_DISTANCE) for t in types]
        with function.loop(first, last, _BLOCK) as begin:
            length, listed = minimum(last - begin, _BLOCK), Variable(begin.like(0))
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
            whole = length & -_UNROLLED if not self.window and self.count > _BLOCK else length.like(0)
            if whole.constant is None:
                with function.loop(0, whole, _UNROLLED) as slot:
                    for step in range(_UNROLLED):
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
        if self.shape.size // math.prod(pick(self.sizes, self.rows)) * self.itemsize > _CACHED_BYTES:
            ahead = (entry[0] + _PREFETCH_DISTANCE).load()
            for target in targets:
                for line in range(0, min(self.window_size * target.type.itemsize, 8 * LINE_BYTES), LINE_BYTES):
                    (target + ahead + line // target.type.itemsize).prefetch(for_writing=True)
        # The last dimensions of a window make one run, as far as they are contiguous in the result.
        split, run = len(self.window), 1
        while split and self.shape.strides[self.runs_along[self.window[split - 1]]] == run:
            split -= 1
            run *= self.sizes[self.window[split]]
        extents, position = pick(self.sizes, self.window), bound(begin + values[0].cast(S64), 0, self.count - 1)
        with nested(function, extents[:split]) as outer:
            for start, lanes in strips(function, run, self.kernel.target.vector_bytes // self.itemsize):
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
