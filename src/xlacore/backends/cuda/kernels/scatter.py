"""Scatter, in place, with each element's updates in index order.

Where the order can matter, windows are sorted by where they land, and one thread applies each element's updates.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlacore.backends.cuda.kernels.kernel import UNROLLED_OPERATIONS, Kernel, Temporary
from xlacore.backends.cuda.kernels.sort import Sorter, keys_precede
from xlacore.backends.cuda.kernels.threads import State, select_state, value_of
from xlacore.codegen.addressing import bound, counted, evaluate
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.scatters import ScatterGeometry
from xlacore.codegen.values import Value, maximum, minimum, select
from xlacore.hlo.index import ZERO, Index, Point, unflatten
from xlacore.hlo.ops.rules import pick
from xlacore.hlo.reducers import monoids
from xlacore.integer_math import ceil_div, ceil_power_of_two

_FEW_WINDOWS, _MOST_AT_ONCE = 32, 16
_ATOMICS = {"add": "add", "and": "and", "or": "or", "xor": "xor", "maximum": "max", "minimum": "min"}


def emit_scatter(kernel: Kernel) -> None:
    _Scatter(kernel).emit()


class _Scatter(ScatterGeometry):
    """The updates are `count` windows of `size` elements, and two windows either coincide or are disjoint.

    If the op's own windows can overlap in part, each element is a window here.
    """

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.hero)
        self._kernel = kernel
        may_overlap = any(1 < extent < self.shape.dimensions[d] for d, extent in self.indexed.items())
        self._outer, self._inner = (
            (self.scattered + self.spanned, ()) if may_overlap else (self.scattered, self.spanned)
        )
        self._count, self._size = (math.prod(pick(self.sizes, group)) for group in (self._outer, self._inner))

    def emit(self) -> None:
        kernel, hero = self._kernel, self.hero
        # Windows at different places along the batching dimensions cannot meet.
        rivals = math.prod(self.sizes[u] for u in self.scattered if u not in self.runs_along)
        is_unique = hero["unique_indices"] or rivals == 1
        if is_unique or (atomic := self._atomic()):
            with kernel.items(self._count * self._size) as item:
                self._apply(*divmod(item, self._size), None if is_unique else atomic)
        elif self._count <= _FEW_WINDOWS:
            with kernel.items(self._size) as element, counted(kernel.function, self._count) as window:
                self._apply(window, element, None)
        else:
            self._emit_sorted()

    def _atomic(self) -> str | None:
        """The instruction for an integer op, whose order cannot show."""
        opcodes, element_type = monoids(self.hero["to_apply"]), self.shape.element_type
        if opcodes is None or len(opcodes) > 1 or not element_type.is_integer or element_type.bits < 32:
            return None
        name = _ATOMICS.get(opcodes[0])
        return f"u{name}" if name in ("max", "min") and not element_type.is_signed else name

    def _point(self, window: Index, element: Index) -> Point:
        parts: dict[int, Index] = {}
        for group, flat in ((self._outer, window), (self._inner, element)):
            parts.update(zip(group, unflatten(flat, pick(self.sizes, group)), strict=True))
        return tuple([parts[u] for u in range(len(self.sizes))])

    def _distance(self, point: Point, group: Sequence[int]) -> Value:
        return evaluate(self._kernel.function, self.displacement(point, group), self.offset_type)

    def _offset(self, elements: Elements, window: Index) -> Value:
        """Where a window starts in the result, or -1 if any of the op's own window would lie outside."""
        point = self._point(window, ZERO)
        offset, is_inside = self.locate(elements, point, self._distance(point, self._outer))
        return select(is_inside, offset, -1)

    def _targets(self, offset: Value, element: Index) -> list[Pointer]:
        position = offset + self._distance(self._point(ZERO, element), self._inner)
        return [self._kernel.result(number).pointer + position for number in range(len(self.updates))]

    def _terms(self, elements: Elements, window: Index, element: Index) -> State:
        return [elements.at(update, self._point(window, element)) for update in self.updates]

    def _apply(self, window: Index, element: Index, atomic: str | None) -> None:
        function, elements = self._kernel.function, self._kernel.elements()
        offset = self._offset(elements, window)
        with function.when(offset >= 0):
            targets, terms = self._targets(offset, element), self._terms(elements, window, element)
            if atomic:
                function.define(
                    f'atomicrmw {atomic} {targets[0].typed}, {terms[0].typed} syncscope("device") monotonic'
                )
                return
            values = apply_computation(self.hero["to_apply"], [*(target.load() for target in targets), *terms])
            for target, value in zip(targets, values, strict=True):
                target.store(value)

    def _emit_sorted(self) -> None:
        kernel, count = self._kernel, self._count
        sorter = Sorter(
            kernel, 1, count, [self.offset_type], lambda _, k: [self._offset(kernel.elements(), k)], keys_precede
        )
        tables = [kernel.temporary(t, count) for t in (self.offset_type, sorter.position_type)]

        def keep(_: Index, position: Index, item: State) -> None:
            for table, value in zip(tables, item, strict=True):
                (kernel.memory(table) + value_of(kernel.function, position)).store(value)

        sorter.sort(keep, count)
        # A thread takes several windows at a time, so that their loads overlap: more where many must coincide.
        crowding = ceil_power_of_two(ceil_div(count * self._size, self.shape.size))
        at_once = max(min(crowding, _MOST_AT_ONCE, UNROLLED_OPERATIONS // kernel.operations), 4)
        # A run is the sorted windows that land on one place. Its thread stops at a multiple of `span`. What is left
        # of such runs goes in a second phase, a span in each stretch.
        span = kernel.most_steps * at_once

        def offset_at(position: Value) -> Value:
            """-1 before the first window, and the last one's beyond that."""
            loaded = (kernel.memory(tables[0]) + minimum(maximum(position, 0), count - 1)).load()
            return select(position >= 0, loaded, -1)

        with kernel.items(count * self._size) as item:
            function, (position, element) = kernel.function, divmod(item, self._size)
            first = evaluate(function, position)
            end = (
                minimum(evaluate(function, (position // span + 1) * span), count) if span < count else first.like(count)
            )
            with function.when((offset_at(first) >= 0) & (offset_at(first - 1) != offset_at(first))):
                self._apply_run(tables, first, end, element, at_once)
        if crossings := (count - 1) // span:
            with kernel.items(crossings * self._size, steps=crossings * kernel.most_steps) as item:
                function, (crossing, element) = kernel.function, divmod(item, self._size)
                start = evaluate(function, (crossing + 1) * span)
                first, offset = start + evaluate(function, kernel.stretch * span), offset_at(start)
                first_crosses_here = (offset_at(start - 1) == offset) & (offset_at(start - span - 1) != offset)
                with function.when((offset >= 0) & first_crosses_here & (first < count) & (offset_at(first) == offset)):
                    self._apply_run(tables, first, minimum(first + span, count), element, at_once)

    def _apply_run(self, tables: Sequence[Temporary], first: Value, end: Value, element: Index, at_once: int) -> None:
        """Applies an element of the sorted windows from `first`, while they land where that does, up to `end`."""
        function, elements = self._kernel.function, self._kernel.elements()
        offsets, windows = map(self._kernel.memory, tables)
        offset, first_window = (offsets + first).load(), (windows + first).load()
        targets = self._targets(offset, element)
        totals, cursor = [Variable(target.load()) for target in targets], Variable(first)
        with function.forever() as leave:
            start = cursor.get()
            state: State = [total.get() for total in totals]
            for k in range(at_once):
                current = minimum(start + k, self._count - 1)
                is_own = (start + k < end) & ((offsets + current).load() == offset)
                # Past its last window, it reads its first again, which is cached.
                window = select(is_own, (windows + current).load(), first_window)
                terms = self._terms(elements, bound(window, 0, self._count - 1), element)
                values = apply_computation(self.hero["to_apply"], [*state, *terms])
                state = select_state(is_own, values, state)
            for total, value in zip(totals, state, strict=True):
                total.set(value)
            cursor.set(start + at_once)
            leave.when(~is_own)
        for target, total in zip(targets, totals, strict=True):
            target.store(total.get())
