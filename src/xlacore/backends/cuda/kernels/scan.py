"""Scans. A block takes a chunk of some rows; longer rows first have their chunks' totals scanned, the same way."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xlacore.backends.cuda.kernels.arrays import DeviceArray
from xlacore.backends.cuda.kernels.entry import WARP
from xlacore.backends.cuda.kernels.kernel import Kernel, Temporary
from xlacore.backends.cuda.kernels.reduction import split_rank
from xlacore.backends.cuda.kernels.threads import State, below, clamped, holding, select_state, value_of
from xlacore.codegen.addressing import bound, evaluate, mask_of
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.rows import Rows
from xlacore.codegen.values import minimum
from xlacore.hlo.index import Guard, Index, Point
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.integer_math import ceil_div, ceil_power_of_two

_RUN = 8  # The elements that a thread scans by itself.

# Both take a row and positions in the order of the scan. A read is arbitrary where its guard fails.
Reader = Callable[[Index, Sequence[Index], Guard], list[State]]
Writer = Callable[[Index, Sequence[Index], Sequence[State]], None]


def emit_scan(kernel: Kernel) -> None:
    if kernel.hero["in_order"]:
        _emit_in_order(kernel)
    else:
        _Scan(kernel).emit()


def _emit_in_order(kernel: Kernel) -> None:
    """A thread takes a row. A long one takes several launches, each of which goes on from the last one's result."""
    hero, rows = kernel.hero, Rows(kernel.hero)
    count = len(hero.operands) // 2
    with kernel.items(rows.count, steps=rows.length) as row:
        function, elements, results = kernel.function, kernel.elements(), list(map(kernel.result, range(count)))
        totals = [Variable(elements.at(initial, ())) for initial in hero.operands[count:]]
        stretch = min(kernel.most_steps, rows.length)
        first = evaluate(function, kernel.stretch * stretch)
        if stretch < rows.length:
            with function.when(first > 0):
                for total, result in zip(totals, results, strict=True):
                    total.set(result.load(rows.point(row, bound(first - 1, 0, rows.length - 1))))
        with function.loop(first, minimum(first + stretch, rows.length), at_least_once=True) as step:
            point = rows.point(row, bound(step, 0, rows.length - 1))
            terms = [elements.at(x, point) for x in hero.operands[:count]]
            values = apply_computation(hero["to_apply"], [*(total.get() for total in totals), *terms])
            for total, result, value in zip(totals, results, values, strict=True):
                total.set(value)
                result.store([point], [value])


class _Scan:
    """The initial values may come in any number of times, so they serve as the identity."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._hero = kernel, kernel.hero
        count = len(self._hero.operands) // 2
        self._inputs, self._initials = self._hero.operands[:count], self._hero.operands[count:]
        self._rows = Rows(self._hero)
        self._minor = min(ceil_power_of_two(self._rows.stride), WARP)

    def emit(self) -> None:
        kernel, is_reversed = self._kernel, self._hero["reverse"]

        def point(row: Index, position: Index) -> Point:
            return self._rows.point(row, self._rows.length - 1 - position if is_reversed else position)

        def read(row: Index, positions: Sequence[Index], guard: Guard) -> list[State]:
            elements = kernel.elements(_RUN if self._minor == 1 else 1)
            return [[elements.at(x, point(row, position), guard) for x in self._inputs] for position in positions]

        def write(row: Index, positions: Sequence[Index], states: Sequence[State]) -> None:
            order = -1 if is_reversed else 1
            points = [point(row, position) for position in positions[::order]]
            for number, values in enumerate(zip(*states[::order], strict=True)):
                kernel.result(number).store(points, values)

        self._scan(self._rows.length, read, write)

    def _combine(self, earlier: State, later: State) -> State:
        operands = [*later, *earlier] if self._hero["reverse"] else [*earlier, *later]
        return apply_computation(self._hero["to_apply"], operands)

    def _scan(self, length: int, read: Reader, write: Writer) -> None:
        kernel = self._kernel
        run = length if length <= MAX_ORDERED_TERMS else _RUN
        lanes = min(ceil_power_of_two(ceil_div(length, run)), kernel.threads // self._minor)
        chunks = ceil_div(length, lanes * run)
        if chunks == 1:
            self._pass(length, run, lanes, read, write, None)
            return
        totals = [kernel.temporary(x.shape.element_type, self._rows.count * chunks) for x in self._inputs]
        read_totals, write_totals = self._access(totals, chunks)
        self._pass(length, run, lanes, read, write_totals, None, only_totals=True)
        self._scan(chunks, read_totals, write_totals)
        self._pass(length, run, lanes, read, write, read_totals)

    def _access(self, tables: Sequence[Temporary], length: int) -> tuple[Reader, Writer]:
        def arrays() -> list[DeviceArray]:
            return [DeviceArray(self._kernel.memory(table), (length, self._rows.count)) for table in tables]

        def read(row: Index, positions: Sequence[Index], guard: Guard) -> list[State]:
            return [[array.load((position, row), guard) for array in arrays()] for position in positions]

        def write(row: Index, positions: Sequence[Index], states: Sequence[State]) -> None:
            for array, values in zip(arrays(), zip(*states, strict=True), strict=True):
                array.store([(position, row) for position in positions], values)

        return read, write

    def _pass(
        self,
        length: int,
        run: int,
        lanes: int,
        read: Reader,
        write: Writer,
        read_carry: Reader | None,
        only_totals: bool = False,
    ) -> None:
        """What lies beyond a row's end comes last in its scan, so it may be anything."""
        kernel, chunks = self._kernel, ceil_div(length, lanes * run)
        together = kernel.threads // lanes
        with kernel.phase(ceil_div(self._rows.count, together) * chunks) as block:
            function, (band, chunk) = kernel.function, divmod(block, chunks)
            lane, number = split_rank(function.thread, kernel.threads, lanes, self._minor)
            is_row = below(band * together + number, self._rows.count)
            row = clamped(function, band * together + number, self._rows.count)
            positions = [(chunk * lanes + lane) * run + k for k in range(run)]

            total: State
            before: State
            total = before = [kernel.elements().at(initial, ()) for initial in self._initials]
            partials = []
            for terms in read(row, positions, below(positions[-1], length)):
                total = self._combine(total, terms)
                partials.append(total)
            for level in range(lanes.bit_length() - 1):
                other = function.exchange(total, self._minor << level)
                is_later = value_of(function, lane) & 1 << level != 0
                before = select_state(is_later, self._combine(other, before), before)
                total = self._combine(select_state(is_later, other, total), select_state(is_later, total, other))

            if only_totals:
                with holding(function, is_row + below(lane, 1)):
                    write(row, [chunk], [total])
                return
            if read_carry is not None:
                (carry,), has_carry = read_carry(row, [chunk - 1], (chunk - 1,)), mask_of(function, (chunk - 1,))
                assert has_carry is not None
                before = select_state(has_carry, self._combine(carry, before), before)
            if lanes > 1:
                partials = [self._combine(before, partial) for partial in partials]
            whole = math.gcd(run, length)  # So many are inside together, or outside together.
            for first in range(0, run, whole):
                with holding(function, is_row + below(positions[first], length)):
                    write(row, positions[first : first + whole], partials[first : first + whole])
