"""Emits a scan."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from xlacore.backends.cpu.heroes import store_results
from xlacore.backends.cpu.kernel import Kernel, piece_start
from xlacore.backends.cpu.scan.scheduler import ScanSchedule
from xlacore.codegen.addressing import advance, bound, counted, evaluate
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, minimum, select
from xlacore.hlo.index import ZERO, Index, Point, lane_index, unflatten

Values = Sequence[Value]  # One for each input.
_Bases = Callable[[Value | int], Values]  # For a column: the total of all that comes before the block at hand.


def emit_scan(kernel: Kernel, schedule: ScanSchedule) -> None:
    _Scan(kernel, schedule).emit()


class _Totals:
    """A running total for each column of a band, on the stack. A float sum also keeps what rounding has taken."""

    def __init__(self, scan: _Scan) -> None:
        self._scan, stack = scan, scan.kernel.function.stack
        self._totals = [stack(element_type, scan.columns) for element_type in scan.types]
        self._errors = [stack(element_type, scan.columns) for element_type in scan.types if scan.is_sum]

    def _load(self, places: Sequence[Pointer], column: Value | int) -> Values:
        return [(place + column).load(self._scan.width) for place in places]

    def start(self, column: Value, initials: Values) -> None:
        """The errors start from the initial values too, which may come in any number of times."""
        _store_all(self._totals, column, initials)
        _store_all(self._errors, column, initials[: len(self._errors)])

    def get(self, column: Value | int) -> Values:
        totals = self._load(self._totals, column)
        return self._scan.combine(totals, self._load(self._errors, column)) if self._errors else totals

    def set(self, column: Value, values: Values) -> None:
        """Not for a float sum."""
        _store_all(self._totals, column, values)

    def add(self, column: Value, terms: Values) -> None:
        """A float sum keeps its error by Knuth's two-sum, so that it never grows."""
        olds = self._load(self._totals, column)
        news = self._scan.combine(olds, terms)
        _store_all(self._totals, column, news)
        for place, old, term, new in zip(self._errors, olds, terms, news, strict=False):
            taken, errors = new - old, (place + column).load(new.lanes)
            error = (old - (new - taken)) + (term - taken)
            (place + column).store(select(abs(error) > 0.0, errors + error, errors))  # Past an overflow it is NaN.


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
        *totalling, scanning = schedule.sections
        lines, totalled = scanning.tasks // schedule.parts, (schedule.parts - 1) * schedule.part_chunks
        scratch = [kernel.temporary(t, lines * totalled * self.columns) for t in self.types]

        def chunk_totals(line: Index, chunk: Index) -> list[Pointer]:
            return [advance(kernel.here(x), (line * totalled + chunk) * self.columns) for x in scratch]

        for section in totalling:
            with kernel.tasks(section) as task:
                line, chunk = divmod(task, totalled)
                self._total_chunk(line, chunk, chunk_totals(line, chunk))
        with kernel.tasks(scanning) as task:
            line, part = divmod(task, schedule.parts)
            self._scan_part(line, part, chunk_totals(line, ZERO))
            if schedule.streams:
                kernel.function.call("llvm.x86.sse.sfence")

    def _each_column(self) -> AbstractContextManager[Value]:
        return self.kernel.function.loop(0, self.columns, self.width)

    def _initial_values(self) -> Values:
        return [self.kernel.elements().at(initial, ()).spread(self.width) for initial in self.initials]

    def _new_totals(self) -> _Totals:
        totals, initials = _Totals(self), self._initial_values()
        with self._each_column() as column:
            totals.start(column, initials)
        return totals

    def _total_chunk(self, line: Index, chunk: Index, places: Sequence[Pointer]) -> None:
        totals = self._new_totals()
        self._run_chunk(line, evaluate(self.kernel.function, chunk), totals, None)
        with self._each_column() as column:
            _store_all(places, column, totals.get(column))

    def _scan_part(self, line: Index, part: Index, chunk_totals: Sequence[Pointer]) -> None:
        function, schedule, before = self.kernel.function, self.schedule, self._new_totals()
        first = evaluate(function, part * schedule.part_chunks)
        if schedule.parts > 1:
            with function.loop(0, first) as chunk, self._each_column() as column:
                before.add(column, [(x + chunk * self.columns + column).load(self.width) for x in chunk_totals])
        if not self.is_sum or schedule.chunks == 1:
            self._run_chunk(line, first, before, before.get)
            return
        # Each chunk of a float sum is totalled by itself, as the first section does it, wherever the part began.
        with function.loop(first, minimum(first + schedule.part_chunks, schedule.chunks), at_least_once=True) as chunk:
            own = self._new_totals()
            self._run_chunk(line, chunk, own, lambda column: self.combine(before.get(column), own.get(column)))
            with self._each_column() as column:
                before.add(column, own.get(column))

    def _run_chunk(self, line: Index, chunk: Value, totals: _Totals, bases_at: _Bases | None) -> None:
        """Takes a chunk's terms into the totals. With bases, it stores the results too."""
        function, elements, schedule = self.kernel.function, self.kernel.elements(), self.schedule
        (outer, band), initials = divmod(line, schedule.bands), self._initial_values()
        first, last = chunk.like(0), chunk.like(self.vectors)
        if schedule.chunks > 1:
            first = chunk * schedule.chunk_vectors
            last = minimum(first + schedule.chunk_vectors, last)
        with (
            function.loop(first, last, schedule.block, at_least_once=True) as begin,
            counted(function, schedule.band_strips) as strip,
        ):
            start = piece_start(function, band * schedule.band_strips + strip, self.width, math.prod(self.after))
            column = evaluate(function, strip * self.width)
            sums = self._run_block(
                elements,
                lambda vector: self._point(outer, vector * self.depth, start, self.depth),
                (begin, minimum(begin + schedule.block, last)),
                initials if self.is_sum else totals.get(column),
                bases_at(column) if bases_at else None,
            )
            (totals.add if self.is_sum else totals.set)(column, sums)
        if bases_at and (rest := self.length % self.depth):
            with function.when(chunk == schedule.chunks - 1):
                bases, point = bases_at(0), self._point(outer, Index.of(self.length - rest), ZERO, rest)
                previous = [self._repeated(value, rest) for value in (initials if self.is_sum else bases)]
                self._step(elements, point, previous, self._terms(elements, point, rest), bases)

    def _run_block(
        self,
        elements: Elements,
        point_of: Callable[[Index], Point],
        vectors: tuple[Value, Value],
        starts: Values,
        bases: Values | None,
    ) -> Values:
        """Goes down a strip, from some starting totals, and gives the totals at its end."""
        schedule, stores = self.schedule, bases is not None
        # Lane by lane is cheapest if only the total is wanted. A sum in chunks must round alike in both sections.
        by_lane = schedule.commutes and (not stores or (self.is_sum and schedule.chunks > 1 and self.depth > 1))
        running = [Variable(self._repeated(start, self.depth)) for start in starts if stores or not by_lane]
        apart = [Variable(self._repeated(start, self.depth)) for start in starts if by_lane]
        with self.kernel.function.loop(vectors[0], vectors[1], at_least_once=True) as vector:
            point = point_of(bound(vector, 0, self.vectors - 1))
            terms = self._terms(elements, point, self.depth)
            if running:
                _set_all(running, self._step(elements, point, _get_all(running), terms, bases))
            if apart:
                _set_all(apart, self.combine(_get_all(apart), terms))
        ends = self._last_step(self._prefixes(_get_all(apart))) if apart else _get_all(running)
        return [end.shuffle(range(self.width)) for end in ends]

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
            joined = self.combine([value.shuffle(partners) for value in values], values)
            blend = [lane + lanes * has for lane, has in enumerate(has_partner)]
            values = [value.shuffle(blend, new) for value, new in zip(values, joined, strict=True)]
        return values

    def _step(self, elements: Elements, point: Point, previous: Values, terms: Values, bases: Values | None) -> Values:
        """Gives the totals after a vector. With `bases`, which a float sum adds, it stores the results too."""
        prefixes = self._prefixes(terms)
        results = values = self.combine(previous, prefixes)
        if bases is not None:
            if self.is_sum:
                results = self.combine([self._repeated(base, terms[0].lanes // self.width) for base in bases], values)
            store_results(self.kernel, elements, point, results, self.schedule.streams)
        # One more cheap op keeps the shuffle out of the chain from each vector to the next. A sum's chains are short.
        if self.schedule.commutes and not self.is_sum:
            return self.combine(previous, self._last_step(prefixes))
        return self._last_step(values)

    def combine(self, earlier: Values, later: Values) -> Values:
        arguments = [*later, *earlier] if self.hero["reverse"] else [*earlier, *later]
        return apply_computation(self.hero["to_apply"], arguments)

    def _repeated(self, row: Value, depth: int) -> Value:
        return row.shuffle([*range(self.width)] * depth)

    def _last_step(self, values: Values) -> Values:
        """The step that was scanned last, in the place of every step."""
        lanes = values[0].lanes
        first = 0 if self.hero["reverse"] else lanes - self.width
        return [value.shuffle([*range(first, first + self.width)] * (lanes // self.width)) for value in values]


def _store_all(places: Sequence[Pointer], column: Value, values: Values) -> None:
    for place, value in zip(places, values, strict=True):
        (place + column).store(value)


def _get_all(variables: Sequence[Variable]) -> Values:
    return [variable.get() for variable in variables]


def _set_all(variables: Sequence[Variable], values: Values) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.set(value)
