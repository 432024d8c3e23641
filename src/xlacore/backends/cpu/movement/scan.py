"""Scans, in time linear in their length.

The array is seen as `[outer, length, inner]`. A vector holds as much of `inner` as fits, and where there is room,
several steps of the scan, which it combines by doubling. If there are few independent lines, each is cut into
chunks that depend on its shape alone: one pass totals the chunks, and a second scans each from the totals before it.
A scan that must keep its order does neither.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlacore.backends.cpu.kernel import Kernel, piece_start
from xlacore.backends.cpu.movement.strips import store_results, vector_lanes, work
from xlacore.backends.cpu.schedule import Section
from xlacore.codegen.addressing import bound, counted, evaluate
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, minimum, select
from xlacore.hlo.index import ZERO, Index, Point, lane_index, unflatten
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.reducers import is_float_sum, is_order_free, monoids
from xlacore.integer_math import ceil_div

_BLOCK = 8  # Rows that a strip goes down before its total is put away and the next strip follows.
_SUM_BLOCK = 16  # Vectors that a float sum adds up before it carries.
_TILE_BYTES = 4096  # The most of a row that one item sweeps: enough for the prefetcher.
_ENOUGH_LINES = 4
_CHUNK_VECTORS = 2048
_MOST_CHUNKS = 64

Values = Sequence[Value]


def emit_scan(kernel: Kernel) -> None:
    _Scan(kernel).emit()


class _Scan:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.hero = kernel, kernel.hero
        count, dimension = len(self.hero.operands) // 2, self.hero["dimension"]
        self.inputs, self.initials = self.hero.operands[:count], self.hero.operands[count:]
        self.types = [x.shape.element_type for x in self.inputs]
        sizes = self.inputs[0].shape.dimensions
        self.before, self.length, self.after = sizes[:dimension], sizes[dimension], sizes[dimension + 1 :]
        self.inner, lanes = math.prod(self.after), vector_lanes(kernel)
        self.width = min(self.inner, lanes)
        is_short = self.length <= MAX_ORDERED_TERMS
        in_order = self.hero["in_order"] or (is_short and not is_order_free(self.hero["to_apply"]))
        self.depth = 1 if in_order else min(lanes // self.width, self.length)  # Steps in a vector.
        self.vectors = self.length // self.depth
        self.strips = ceil_div(self.inner, self.width)
        self.tiles = ceil_div(self.strips * kernel.target.vector_bytes, _TILE_BYTES)
        if math.prod(self.before) * self.tiles < _ENOUGH_LINES:
            self.tiles = max(self.tiles, min(_ENOUGH_LINES, self.strips // 8))
        self.tile_strips = ceil_div(self.strips, self.tiles)
        self.tiles = ceil_div(self.strips, self.tile_strips)
        self.lines = math.prod(self.before) * self.tiles
        chunks = min(self.vectors * self.tile_strips // _CHUNK_VECTORS, _MOST_CHUNKS, self.vectors)
        is_cut = self.lines < _ENOUGH_LINES and chunks >= 4 and not in_order
        self.chunk_vectors = ceil_div(self.vectors, chunks if is_cut else 1)
        self.chunks = ceil_div(self.vectors, self.chunk_vectors)
        self.is_sum = is_float_sum(self.hero["to_apply"]) and not in_order
        self.commutes = monoids(self.hero["to_apply"]) is not None
        self.streams = kernel.machine.should_stream(2 * kernel.fusion.shape.nbytes)

    def emit(self) -> None:
        kernel = self.kernel
        cycles = self.lines * self.tile_strips * self.vectors * (work(kernel) + 2) * self.depth.bit_length()
        size = self.tile_strips * self.width
        totals = [kernel.temporary(t, self.lines * (self.chunks - 1) * size) for t in self.types]
        for is_final in (False, True) if self.chunks > 1 else (True,):
            chunks = self.chunks if is_final else self.chunks - 1
            with kernel.tasks(Section(self.lines * chunks, cycles)) as item:
                line, chunk = divmod(item, chunks)
                first = evaluate(kernel.function, line * ((self.chunks - 1) * size))
                self._run_chunk(line, chunk, [kernel.here(total) + first for total in totals], is_final)
                if is_final and self.streams:
                    kernel.function.call("llvm.x86.sse.sfence")

    def _run_chunk(self, line: Index, chunk: Index, totals: Sequence[Pointer], is_final: bool) -> None:
        function, elements, size = self.kernel.function, self.kernel.elements(), self.tile_strips * self.width
        number = evaluate(function, chunk)
        initials = [elements.at(initial, ()).spread(self.width) for initial in self.initials]
        # The running total of each column and, for a float sum, what rounding has taken from it.
        carried = [function.stack(t, size) for t in self.types * (1 + self.is_sum)]
        with function.loop(0, size, self.width) as column:
            _store_all([place + column for place in carried], initials * (1 + self.is_sum))
            if is_final and self.chunks > 1:
                with function.loop(0, number) as earlier:
                    chunk_totals = [(total + earlier * size + column).load(self.width) for total in totals]
                    self._carry([place + column for place in carried], chunk_totals)
        first = number * self.chunk_vectors if self.chunks > 1 else number
        last = minimum(first + self.chunk_vectors, self.vectors) if self.chunks > 1 else first.like(self.vectors)
        outer, tile = divmod(line, self.tiles)
        block = _BLOCK if self.tile_strips > 1 else _SUM_BLOCK if self.is_sum else self.chunk_vectors
        with (
            function.loop(first, last, block, at_least_once=True) as begin,
            counted(function, self.tile_strips) as strip,
        ):
            column_start = piece_start(function, tile * self.tile_strips + strip, self.width, self.inner)
            places = [place + evaluate(function, strip * self.width) for place in carried]
            bases = self._totals(places)
            # A float sum starts each block afresh. Where only the total is wanted and order is free, lanes stay apart.
            by_lane = self.commutes and not is_final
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
            with function.when(number == self.chunks - 1):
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
            store_results(self.kernel, elements, point, results, self.streams)
        # One more cheap op keeps the shuffle out of the chain from each vector to the next.
        return self._combine(previous, self._last_step(prefixes)) if self.commutes else self._last_step(values)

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
