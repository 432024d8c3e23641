"""Emits a scan."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlacore.backends.cpu.heroes import store_results
from xlacore.backends.cpu.kernel import Kernel, piece_start
from xlacore.backends.cpu.scan.scheduler import ScanSchedule
from xlacore.codegen.addressing import bound, counted, evaluate
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, minimum, select
from xlacore.hlo.index import ZERO, Index, Point, lane_index, unflatten

Values = Sequence[Value]


def emit_scan(kernel: Kernel, schedule: ScanSchedule) -> None:
    _Scan(kernel, schedule).emit()


class _Scan:
    def __init__(self, kernel: Kernel, schedule: ScanSchedule) -> None:
        self.kernel, self.hero, self.schedule = kernel, kernel.hero, schedule
        count, dimension = len(self.hero.operands) // 2, self.hero["dimension"]
        self.inputs, self.initials = self.hero.operands[:count], self.hero.operands[count:]
        self.types = [x.shape.element_type for x in self.inputs]
        sizes = self.inputs[0].shape.dimensions
        self.before, self.length, self.after = sizes[:dimension], sizes[dimension], sizes[dimension + 1 :]
        self.width, self.depth, self.is_sum = schedule.width, schedule.depth, schedule.is_compensated
        self.vectors = self.length // self.depth
        self.columns = schedule.band_strips * self.width  # Of a band.

    def emit(self) -> None:
        kernel, schedule = self.kernel, self.schedule
        lines, line_totals = schedule.sections[-1].tasks // schedule.chunks, (schedule.chunks - 1) * self.columns
        totals = [kernel.temporary(t, lines * line_totals) for t in self.types]
        for number, section in enumerate(schedule.sections):
            is_final = number == len(schedule.sections) - 1
            with kernel.tasks(section) as task:
                line, chunk = divmod(task, section.tasks // lines)
                first = evaluate(kernel.function, line * line_totals)
                self._run_chunk(line, chunk, [kernel.here(total) + first for total in totals], is_final)
                if is_final and schedule.streams:
                    kernel.function.call("llvm.x86.sse.sfence")

    def _run_chunk(self, line: Index, chunk: Index, totals: Sequence[Pointer], is_final: bool) -> None:
        function, elements, schedule, size = self.kernel.function, self.kernel.elements(), self.schedule, self.columns
        number = evaluate(function, chunk)
        initials = [elements.at(initial, ()).spread(self.width) for initial in self.initials]
        # The running total of each column and, for a float sum, what rounding has taken from it.
        carried = [function.stack(t, size) for t in self.types * (1 + self.is_sum)]
        with function.loop(0, size, self.width) as column:
            _store_all([place + column for place in carried], initials * (1 + self.is_sum))
            if is_final and schedule.chunks > 1:
                with function.loop(0, number) as earlier:
                    chunk_totals = [(total + earlier * size + column).load(self.width) for total in totals]
                    self._carry([place + column for place in carried], chunk_totals)
        first = number * schedule.chunk_vectors if schedule.chunks > 1 else number
        last = (
            minimum(first + schedule.chunk_vectors, self.vectors) if schedule.chunks > 1 else first.like(self.vectors)
        )
        outer, band = divmod(line, schedule.bands)
        block = schedule.block
        with (
            function.loop(first, last, block, at_least_once=True) as begin,
            counted(function, schedule.band_strips) as strip,
        ):
            column_start = piece_start(function, band * schedule.band_strips + strip, self.width, math.prod(self.after))
            places = [place + evaluate(function, strip * self.width) for place in carried]
            bases = self._totals(places)
            # A float sum starts each block afresh. Where only the total is wanted and order is free, lanes stay apart.
            by_lane = schedule.commutes and not is_final
            running = [Variable(self._repeated(v, self.depth)) for v in (initials if self.is_sum else bases)]
            with function.loop(begin, minimum(begin + block, last), at_least_once=True) as vector:
                point = self._point(outer, bound(vector, 0, self.vectors - 1) * self.depth, column_start, self.depth)
                previous, terms = [variable.get() for variable in running], self._terms(elements, point, self.depth)
                if by_lane:
                    latest = self._combine(previous, terms)
                else:
                    latest = self._step(elements, point, previous, terms, bases if is_final else None)
                for variable, value in zip(running, latest, strict=True):
                    variable.set(value)
            sums: Values = [variable.get() for variable in running]
            sums = self._last_step(self._prefixes(sums)) if by_lane else sums
            (self._carry if self.is_sum else _store_all)(places, [value.shuffle(range(self.width)) for value in sums])
        if not is_final:
            with function.loop(0, size, self.width) as column:
                sums = self._totals([place + column for place in carried])
                _store_all([total + number * size + column for total in totals], sums)
        elif rest := self.length % self.depth:
            with function.when(number == schedule.chunks - 1):
                bases, point = self._totals(carried), self._point(outer, Index.of(self.length - rest), ZERO, rest)
                previous = [self._repeated(value, rest) for value in (initials if self.is_sum else bases)]
                self._step(elements, point, previous, self._terms(elements, point, rest), bases)

    def _point(self, outer: Index, start: Index, column: Index, depth: int) -> Point:
        """A vector of `depth` steps, after `start` steps in the scan's direction."""
        step, offset = divmod(lane_index(depth * self.width), self.width)
        along = (self.length - depth - start if self.hero["reverse"] else start) + step
        return (*unflatten(outer, self.before), along, *unflatten(column + offset, self.after))

    def _terms(self, elements: Elements, point: Point, depth: int) -> Values:
        return [elements.at(x, point).spread(depth * self.width) for x in self.inputs]

    def _prefixes(self, values: Values) -> Values:
        """The scan of the steps within vectors."""
        lanes = values[0].lanes
        for level in range((lanes // self.width - 1).bit_length()):
            shift = self.width << level if self.hero["reverse"] else -self.width << level
            has_partner = [0 <= lane + shift < lanes for lane in range(lanes)]
            partners = [lane + shift if has else lane for lane, has in enumerate(has_partner)]
            joined = self._combine([value.shuffle(partners) for value in values], values)
            blend = [lane + lanes * has for lane, has in enumerate(has_partner)]
            values = [value.shuffle(blend, new) for value, new in zip(values, joined, strict=True)]
        return values

    def _step(self, elements: Elements, point: Point, previous: Values, terms: Values, bases: Values | None) -> Values:
        """Gives the totals after a vector. With `bases`, which a float sum adds, it stores the results too."""
        prefixes = self._prefixes(terms)
        results = values = self._combine(previous, prefixes)
        if bases is not None:
            if self.is_sum:
                results = self._combine([self._repeated(base, terms[0].lanes // self.width) for base in bases], values)
            store_results(self.kernel, elements, point, results, self.schedule.streams)
        # One more cheap op keeps the shuffle out of the chain from each vector to the next.
        return self._combine(previous, self._last_step(prefixes)) if self.schedule.commutes else self._last_step(values)

    def _combine(self, earlier: Values, later: Values) -> Values:
        arguments = [*later, *earlier] if self.hero["reverse"] else [*earlier, *later]
        return apply_computation(self.hero["to_apply"], arguments)

    def _repeated(self, row: Value, depth: int) -> Value:
        return row.shuffle([*range(self.width)] * depth)

    def _last_step(self, values: Values) -> Values:
        """The step that was scanned last, in the place of every step."""
        lanes = values[0].lanes
        first = 0 if self.hero["reverse"] else lanes - self.width
        return [value.shuffle([*range(first, first + self.width)] * (lanes // self.width)) for value in values]

    def _totals(self, places: Sequence[Pointer]) -> Values:
        values, count = [place.load(self.width) for place in places], len(self.types)
        return self._combine(values[:count], values[count:]) if self.is_sum else values

    def _carry(self, places: Sequence[Pointer], terms: Values) -> None:
        """Adds terms to the running totals. A float sum keeps its error by Knuth's two-sum, so that it never grows."""
        if not self.is_sum:
            _store_all(places, self._combine(self._totals(places), terms))
            return
        for place, lost, term in zip(places, places[len(terms) :], terms, strict=False):
            old, errors = place.load(self.width), lost.load(self.width)
            new = old + term
            taken = new - old
            error = (old - (new - taken)) + (term - taken)
            place.store(new)
            lost.store(select(abs(error) > 0.0, errors + error, errors))  # Past an overflow the error is NaN.


def _store_all(places: Sequence[Pointer], values: Values) -> None:
    for place, value in zip(places, values, strict=True):
        place.store(value)
