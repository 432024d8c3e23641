"""Emits the microkernel, once for each form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from xlacore.backends.cpu.dense.microkernel import Factor, Microkernel, Size
from xlacore.backends.cpu.dense.products import FLIPPED_ZEROS, Product, add, add_product
from xlacore.codegen.addressing import LINE_BYTES, Array
from xlacore.codegen.conversion import convert
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.routines import require_routine
from xlacore.codegen.values import Value, select
from xlacore.element_type import PRED, S32, S64, ElementType
from xlacore.hlo.index import lane_index, within
from xlacore.integer_math import ceil_power_of_two


def _vector_starts(extent: int, lanes: int) -> list[int]:
    """Where the vectors that cover an extent begin. The last overlaps its neighbour rather than overrun."""
    return [max(min(start, extent - lanes), 0) for start in range(0, extent, lanes)]


def call_microkernel(microkernel: Microkernel, *pointers: Pointer) -> None:
    """Calls the microkernel's function, which serves every call that differs only in the sizes that it passes."""
    caller, types = pointers[0].function, [PointerTo(pointer.type) for pointer in pointers]
    passed: list[Value] = []
    form = microkernel.map_sizes(lambda size: passed.append(size) if isinstance(size, Value) else size)
    name = _name(form, len(pointers))
    parameters: list[ElementType | PointerTo] = [*types, *[S64] * len(passed)]

    def define(module: Module, linkage: str) -> None:
        function = module.function(name, parameters, prefix=linkage)
        sizes = iter(function.parameters[len(types) :])
        emitter = _Emitter(function, form.map_sizes(lambda size: next(sizes) if size is None else size))
        emitter.emit(*function.parameters[: len(types)])

    if microkernel.is_general:
        require_routine(caller.module, name, define)
    elif name not in caller.module.functions:  # These are short, and a call into another object can add a fifth.
        define(caller.module, "private")
    caller.call(name, *pointers, *passed)


def _name(form: Microkernel, pointers: int) -> str:
    """A symbol that spells out the whole form."""
    words: list[object] = [f"{form.rows}x{form.columns}", form.product.name, form.lanes, pointers]
    words += [form.row_stride, *form.counts, *form.ahead]
    words += [flag for flag in ("sums_lanes", "is_ragged", "may_be_empty", "is_general") if getattr(form, flag)]
    for factor in form.factors:
        words += [*factor.conversions, factor.row, factor.column, *factor.loops, *["prefetches"] * factor.prefetches]
        words += ["wraps"] * bool(factor.later_rows)
    return "xlacore.tile." + ".".join(map(str, words)).replace("None", "n").replace("-", "m").lower()


class _Emitter:
    def __init__(self, function: Function, form: Microkernel) -> None:
        self.function = function
        self.form = form
        self.starts = list(range(form.columns)) if form.sums_lanes else _vector_starts(form.columns, form.lanes)
        zero = function.constant(0, form.factors[0].conversions[-1], form.lanes)
        cells = [(row, start) for row in range(form.rows) for start in self.starts]
        if form.rows < len(self.starts):  # What varies fastest is held in registers, so that is the shorter side.
            cells.sort(key=lambda cell: cell[1])
        self.sums = {cell: Variable(zero) for cell in cells}
        # What the bias adds to the sums: one for each vector of lhs.
        self.biases = {key: Variable(zero) for key in dict.fromkeys(map(self._of_lhs, cells)) if form.product.is_biased}

    def _of_lhs(self, cell: tuple[int, int]) -> tuple[int, int]:
        """The first cell that has the same vector of lhs."""
        lhs = self.form.factors[0]
        return cell[0] if isinstance(lhs.row, Value) or lhs.row or lhs.later_rows else 0, cell[1] if lhs.column else 0

    def emit(self, lhs: Pointer, rhs: Pointer, *others: Pointer) -> None:
        function, form = self.function, self.form
        *outer_counts, count = form.counts
        first_sums = 1 if form.ahead else 0
        pointers = [lhs.read_only(), rhs.read_only(), *others[:first_sums]]
        with ExitStack() as loops:
            for level, outer_count in enumerate(outer_counts):
                term = loops.enter_context(function.loop(0, outer_count, at_least_once=not form.may_be_empty))
                pointers = self._moved(pointers, level, term)
            step = form.lanes if form.sums_lanes else 1
            whole = count & -step if form.is_ragged else count
            with function.loop(0, whole, step, at_least_once=not (form.may_be_empty or form.is_ragged)) as term:
                self._prefetch(moved := self._moved(pointers, -1, term))
                self._add_products(moved)
            if form.is_ragged:  # The last vector ends at the last term, and repeats some that are masked.
                repeated = function.constant(step, S64) + (whole - count)
                with function.when(repeated < step):
                    is_new = function.lane_numbers(step) >= repeated.cast(S32)
                    self._add_products(self._moved(pointers, -1, count - step), is_new)
        self._store(*others[first_sums:])

    def _moved(self, pointers: Sequence[Pointer], level: int, steps: Size) -> list[Pointer]:
        strides = [*(factor.loops for factor in self.form.factors), self.form.ahead]
        return [pointer + steps * each[level] for pointer, each in zip(pointers, strides, strict=False)]

    def _load(self, pointer: Pointer, factor: Factor) -> Value:
        form = self.form
        stride = factor.loops[-1] if form.sums_lanes else factor.column
        assert isinstance(stride, int)
        filled = form.lanes if form.sums_lanes else min(form.columns, form.lanes)
        if stride == 0 or form.lanes == 1:
            value = pointer.load()
        elif stride == 1:
            value = pointer.load(form.lanes, self._first_lanes(filled, form.lanes))
        else:
            # An array of exactly the elements wanted, so that no load strays beyond them.
            lane, span = lane_index(form.lanes), abs(stride) * (filled - 1)
            first = span if stride < 0 else 0
            value = Array(pointer + -first, (span + 1,)).load((lane * stride + first,), within(lane, 0, filled - 1))
        for element_type in factor.conversions[1:]:
            value = convert(value, element_type)
        return value.spread(form.lanes)

    def _first_lanes(self, count: int, lanes: int) -> Value | None:
        return None if count >= lanes else self.function.constants([lane < count for lane in range(lanes)], PRED)

    def _prefetch(self, pointers: Sequence[Pointer]) -> None:
        for pointer, factor in zip(pointers, self.form.factors, strict=False):
            if factor.prefetches:
                for start in range(0, self.form.columns, LINE_BYTES // pointer.type.itemsize):
                    (pointer + (self.form.columns + start)).prefetch()
        if self.form.ahead:
            pointers[-1].prefetch(locality=2)  # Into the second level, since the first is too small to keep it.

    def _add_products(self, pointers: Sequence[Pointer], mask: Value | None = None) -> None:
        loaded: dict[str, Value] = {}
        for (row, start), variable in self.sums.items():
            pair = []
            for pointer, factor in zip(pointers, self.form.factors, strict=False):
                down = row and (factor.later_rows[row - 1] if factor.later_rows else factor.row * row)
                place = pointer + down + start * factor.column
                if place.text not in loaded:
                    loaded[place.text] = self._load(place, factor)
                pair.append(loaded[place.text])
            self._add_product(variable, pair[0], pair[1], mask)
            if (row, start) in self.biases:
                zeros = self.function.constant(FLIPPED_ZEROS, S32, self.form.lanes)
                self._add_product(self.biases[row, start], pair[0], zeros, mask)

    def _add_product(self, variable: Variable, a: Value, b: Value, mask: Value | None) -> None:
        before = variable.get()
        after = add_product(before, a, b, self.form.product)
        variable.set(after if mask is None else select(mask, after, before))

    def _sum(self, cell: tuple[int, int]) -> Value:
        total = self.sums[cell].get()
        return total - self.biases[self._of_lhs(cell)].get() if self.biases else total

    def _vectors(self) -> Iterator[tuple[int, int, Value]]:
        """The finished vectors, each with its row and column."""
        for row in range(self.form.rows):
            vectors = [self._sum((row, start)) for start in self.starts]
            if self.form.sums_lanes:
                yield row, 0, _lane_totals(vectors, self.form.product)
            else:
                yield from zip([row] * len(vectors), self.starts, vectors, strict=True)

    def _store(self, sums: Pointer, addends: Pointer | None = None) -> None:
        """The addends are null, or a dense tile. That may be the sums themselves, so loads come before stores."""
        form = self.form
        totals = [(row, column, Variable(vector)) for row, column, vector in self._vectors()]
        if addends is not None:
            with self.function.when(addends.address() != 0):
                for row, column, total in totals:
                    addend = (addends + (row * max(form.columns, total.lanes) + column)).load(total.lanes)
                    total.set(add(total.get(), addend, form.product))
        for row, column, total in totals:
            place = sums + (row and form.row_stride * row) + column
            place.store(total.get(), self._first_lanes(form.columns, total.lanes))


def _lane_totals(vectors: Sequence[Value], product: Product) -> Value:
    """A vector whose first lanes are the totals of each of these."""
    count = ceil_power_of_two(len(vectors))
    level = [*vectors, *[vectors[-1]] * (count - len(vectors))]
    while len(level) > 1:
        even, odd = (range(first, 2 * level[0].lanes, 2) for first in (0, 1))
        pairs = zip(level[::2], level[1::2], strict=True)
        level = [add(a.shuffle(even, b), a.shuffle(odd, b), product) for a, b in pairs]
    (totals,) = level
    while totals.lanes > count:
        even, odd = (range(first, totals.lanes, 2) for first in (0, 1))
        totals = add(totals.shuffle(even), totals.shuffle(odd), product)
    return totals
