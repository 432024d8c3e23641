"""Scatter, in place and in index order.

Indices become flat offsets a block at a time, in vectors; the windows are then applied one after another. Threads
share the work only in ways that keep the order of each element's updates, or where that order cannot matter.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.movement.strips import nested, strips, work
from xlacore.codegen.addressing import advance, bound, evaluate, split_lanes
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.memory import Pointer, Variable
from xlacore.codegen.values import Value, minimum, select
from xlacore.element_type import PRED, S32, S64
from xlacore.hlo.index import ZERO, Index, Point, lane_index, unflatten
from xlacore.hlo.ops.rules import other_dimensions, pick
from xlacore.hlo.reducers import identity, is_order_free, monoids

_BLOCK = 256  # Windows whose offsets are worked out together.
_PREFETCH_DISTANCE = 12
_CACHED_BYTES = 512 * 1024  # A larger target is worth prefetching.
_LINE_BYTES = 64
_ENOUGH_ROWS = 4
_MOST_PARTS = 16


def emit_scatter(kernel: Kernel) -> None:
    _Scatter(kernel).emit()


class _Scatter:
    """The updates' dimensions fall into three groups: independent `rows`, the `batch` of windows, and the `window`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, hero = kernel, kernel.hero
        self.hero, count = hero, len(hero.operands) // 2
        self.indices, self.updates = hero.operands[count], hero.operands[count + 1 :]
        self.shape, self.sizes = hero.operands[0].shape, self.updates[0].shape.dimensions
        self.indexed, spanned = hero["scatter_dims_to_operand_dims"], hero["update_window_dims"]
        self.scattered = other_dimensions(len(self.sizes), spanned)
        kept = other_dimensions(self.shape.rank, hero["inserted_window_dims"], hero["input_batching_dims"])
        # The dimension of the result that a dimension of the updates runs along.
        self.runs_along = dict(zip(spanned, kept, strict=True))
        self.extents = {d: self.sizes[u] for u, d in self.runs_along.items()}
        for d, paired in zip(hero["input_batching_dims"], hero["scatter_indices_batching_dims"], strict=True):
            self.runs_along[self.scattered[paired - (paired > hero["index_vector_dim"])]] = d
        first_indexed = min(self.indexed, default=0)
        self.rows = [u for u, d in sorted(self.runs_along.items()) if u not in spanned or d < first_indexed]
        self.batch = [u for u in self.scattered if u not in self.rows]
        self.window = [u for u in spanned if u not in self.rows and self.sizes[u] > 1]
        self.count, self.window_size = (math.prod(pick(self.sizes, group)) for group in (self.batch, self.window))
        self.offset_type = S32 if self.shape.size < 2**31 else S64
        self.lanes = min(kernel.target.lanes(self.offset_type), self.count)
        self.itemsize = max(update.shape.element_type.itemsize for update in self.updates)

    def emit(self) -> None:
        kernel, rows = self.kernel, math.prod(pick(self.sizes, self.rows))
        vectors = -(-self.window_size * self.itemsize // kernel.target.vector_bytes)
        cycles = rows * self.count * (2 + (vectors * work(kernel) if self.window else 0))
        is_narrow = rows < _ENOUGH_ROWS
        copies = min(self.updates[0].shape.size // (8 * self.shape.size), self.count // _BLOCK, _MOST_PARTS)
        owners = min(self.window_size * self.itemsize // _LINE_BYTES, _MOST_PARTS)
        if is_narrow and copies > 1 and cycles > 100_000 and is_order_free(self.hero["to_apply"]):
            self._emit_with_copies(copies, cycles)
        elif is_narrow and self.hero["unique_indices"]:
            parts = -(-self.count // (share := max(_BLOCK // vectors, self.lanes)))
            with kernel.parallel(rows * parts, cycles) as item:
                row, part = divmod(item, parts)
                self._apply(self._results(), row, *self._share(part, share))
        elif rows == 1 and owners > 1 and all(self.extents.get(d, 1) == 1 for d in self.indexed):
            # Windows either coincide or are disjoint, so each thread can take those that start in its own range.
            with kernel.parallel_range(owners, cycles) as (begin, end):
                span = -(-self.shape.size // owners)
                self._apply(self._results(), ZERO, 0, self.count, (begin * span, (end - begin) * span))
        else:
            with kernel.parallel(rows, cycles) as row:
                self._apply(self._results(), row, 0, self.count)

    def _results(self) -> list[Pointer]:
        return [self.kernel.result(number).pointer for number in range(len(self.updates))]

    def _share(self, part: Index, share: int) -> tuple[Value, Value]:
        first = evaluate(self.kernel.function, part * share)
        return first, minimum(first + share, self.count)

    def _emit_with_copies(self, copies: int, cycles: float) -> None:
        """Each part of the batch goes into a blank copy of the result, and the copies are combined."""
        kernel, size, reducer = self.kernel, self.shape.size, self.hero["to_apply"]
        stride = -(-size // 128) * 128  # Keeps threads off one another's cache lines.
        tables = [kernel.temporary(update.shape.element_type, copies * stride) for update in self.updates]
        lanes = kernel.target.vector_bytes // self.itemsize
        with kernel.parallel(copies, cycles) as part:
            function = kernel.function
            own = [advance(kernel.here(table), part * stride) for table in tables]
            with function.loop(0, stride, lanes) as position:
                for table, opcode in zip(own, monoids(reducer) or (), strict=True):
                    (table + position).store(function.constant(identity(opcode, table.type), table.type, lanes))
            with nested(function, [math.prod(pick(self.sizes, self.rows))]) as (row,):
                self._apply(own, row, *self._share(part, -(-self.count // copies)))
        function = kernel.function
        with function.loop(0, copies * stride, stride) as start:
            for strip in strips(function, size, lanes):
                first = split_lanes(strip)[0]
                terms = [advance(table + start, first).load(strip.lanes) for table in tables]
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

    def _displacement(self, point: Point, group: Sequence[int]) -> Index:
        return sum((point[u] * self.shape.strides[self.runs_along[u]] for u in group), ZERO)

    def _offsets(self, elements: Elements, point: Point) -> Value:
        """Where each lane's window starts in its row of the result, or -1 if any of it would lie outside."""
        function, vector = self.kernel.function, self.hero["index_vector_dim"]
        batch = [point[u] for u in self.scattered]
        offset, inside = function.constant(0, self.offset_type), function.constant(True, PRED)
        for component, d in enumerate(self.indexed):
            where = [Index.of(component)] if vector < self.indices.shape.rank else []
            start = elements.at(self.indices, (*batch[:vector], *where, *batch[vector:]))
            start = start.cast(S64 if start.type.bits == 64 else self.offset_type)
            inside &= start.bitcast(start.type.unsigned) <= self.shape.dimensions[d] - self.extents.get(d, 1)
            offset += start.cast(self.offset_type) * self.shape.strides[d]
        return select(inside, offset, -1).spread(self.lanes)

    def _apply(
        self,
        results: Sequence[Pointer],
        row: Index,
        first: Value | int,
        last: Value | int,
        owned: tuple[Value, Value] | None = None,
    ) -> None:
        """Applies the windows `first..last` of a row: all, or those whose offset is in an owned start and length."""
        function, elements, lanes = self.kernel.function, self.kernel.elements(), self.lanes
        targets = [advance(result, self._displacement(self._point(row, ZERO), self.rows)) for result in results]
        # The last vector of indices may reach back before its block, and prefetching looks past it.
        room = min(self.count, _BLOCK) + 2 * lanes + _PREFETCH_DISTANCE
        offsets = function.stack(self.offset_type, room) + lanes
        terms = [function.stack(u.shape.element_type, room) + lanes for u in self.updates if not self.window]
        with function.loop(first, last, _BLOCK) as begin:
            length = minimum(last - begin, _BLOCK)
            with function.loop(begin, begin + length, lanes, at_least_once=True) as wanted:
                start = minimum(wanted, self.count - lanes)
                point = self._point(row, bound(start, 0, self.count - lanes) + lane_index(lanes))
                (offsets + (start - begin)).store(self._offsets(elements, point))
                for buffer, update in zip(terms, self.updates, strict=False):
                    (buffer + (start - begin)).store(elements.at(update, point).spread(lanes))
            if self.window:
                self._apply_windows(elements, targets, row, begin, offsets, length, owned)
            else:
                with function.loop(0, length, at_least_once=True) as number:
                    self._prefetch(targets, offsets + number)
                    offset = (offsets + number).load()
                    with function.when(offset >= 0):
                        self._combine([t + offset for t in targets], [(term + number).load() for term in terms])

    def _prefetch(self, targets: Sequence[Pointer], offset: Pointer) -> None:
        if self.shape.size // math.prod(pick(self.sizes, self.rows)) * self.itemsize > _CACHED_BYTES:
            ahead = (offset + _PREFETCH_DISTANCE).load()
            for target in targets:
                for line in range(0, min(self.window_size * target.type.itemsize, 4 * _LINE_BYTES), _LINE_BYTES):
                    (target + ahead + line // target.type.itemsize).prefetch(for_writing=True)

    def _apply_windows(
        self,
        elements: Elements,
        targets: Sequence[Pointer],
        row: Index,
        begin: Value,
        offsets: Pointer,
        length: Value,
        owned: tuple[Value, Value] | None,
    ) -> None:
        function, numbers = self.kernel.function, None
        if owned:  # A branch on ownership would be a coin toss, so the thread's own windows are listed first.
            numbers, kept = function.stack(S64, _BLOCK), Variable(begin.like(0))
            with function.loop(0, length, at_least_once=True) as number:
                offset, slot = (offsets + number).load(), kept.get()
                (offsets + slot).store(offset)
                (numbers + slot).store(number)
                distance = offset.cast(S64) - owned[0]
                kept.set(slot + ((distance >= 0) & (distance < owned[1])).cast(S64))
            length = kept.get()
        # The last dimensions of a window make one run, as far as they are contiguous in the result.
        split, run = len(self.window), 1
        while split and self.shape.strides[self.runs_along[self.window[split - 1]]] == run:
            split -= 1
            run *= self.sizes[self.window[split]]
        extents = pick(self.sizes, self.window)
        with function.loop(0, length) as slot:
            self._prefetch(targets, offsets + slot)
            offset = (offsets + slot).load()
            position = bound(begin + ((numbers + slot).load() if numbers else slot), 0, self.count - 1)
            with function.when(offset >= 0), nested(function, extents[:split]) as outer:
                for strip in strips(function, run, self.kernel.target.vector_bytes // self.itemsize):
                    point = self._point(row, position, (*outer, *unflatten(strip, extents[split:])))
                    inside = self._displacement(point, self.window[:split]) + split_lanes(strip)[0]
                    terms = [elements.at(update, point).spread(strip.lanes) for update in self.updates]
                    self._combine([advance(target + offset, inside) for target in targets], terms)
