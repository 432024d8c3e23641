"""Scans, in time linear in their length.

The array is seen as `[outer, length, inner]`. A vector holds as much of `inner` as fits, and where there is room,
several steps of the scan, which it combines by doubling. If there are few independent lines, each is cut into
chunks that depend on its shape alone: one pass totals the chunks, and a second scans each from the totals before it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlacore.backends.cpu.kernel import Kernel, counted
from xlacore.backends.cpu.movement.strips import overlapping, store_results, vector_lanes, work
from xlacore.codegen.addressing import bound, evaluate
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.memory import Pointer, Variable
from xlacore.codegen.values import Value, minimum, select
from xlacore.hlo.index import ZERO, Index, lane_index, unflatten
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.reducers import is_float_sum, is_order_free

_BLOCK = 8  # Vectors that are scanned in registers before the running total is put away.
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
        in_order = self.length <= MAX_ORDERED_TERMS and not is_order_free(self.hero["to_apply"])
        self.depth = 1 if in_order else min(lanes // self.width, self.length)  # Steps in a vector.
        self.vectors = self.length // self.depth
        self.strips = -(-self.inner // self.width)
        self.tiles = -(-self.strips * kernel.target.vector_bytes // _TILE_BYTES)
        if math.prod(self.before) * self.tiles < _ENOUGH_LINES:
            self.tiles = max(self.tiles, min(_ENOUGH_LINES, self.strips // 8))
        self.tile_strips = -(-self.strips // self.tiles)
        self.tiles = -(-self.strips // self.tile_strips)
        self.lines = math.prod(self.before) * self.tiles
        chunks = min(self.vectors * self.tile_strips // _CHUNK_VECTORS, _MOST_CHUNKS, self.vectors)
        self.chunk_vectors = -(-self.vectors // (chunks if self.lines < _ENOUGH_LINES and chunks >= 4 else 1))
        self.chunks = -(-self.vectors // self.chunk_vectors)
        self.is_sum = is_float_sum(self.hero["to_apply"]) and not in_order

    def emit(self) -> None:
        kernel = self.kernel
        cycles = self.lines * self.tile_strips * self.vectors * (work(kernel) + 2) * self.depth.bit_length()
        size = self.tile_strips * self.width
        totals = [kernel.temporary(t, self.lines * (self.chunks - 1) * size) for t in self.types]
        for is_final in (False, True) if self.chunks > 1 else (True,):
            chunks = self.chunks if is_final else self.chunks - 1
            with kernel.parallel(self.lines * chunks, cycles) as item:
                line, chunk = divmod(item, chunks)
                first = evaluate(kernel.function, line * ((self.chunks - 1) * size))
                self._run_chunk(line, chunk, [kernel.here(total) + first for total in totals], is_final)

    def _run_chunk(self, line: Index, chunk: Index, totals: Sequence[Pointer], is_final: bool) -> None:
        function, elements, size = self.kernel.function, self.kernel.elements(), self.tile_strips * self.width
        number = evaluate(function, chunk)
        initials = [elements.at(initial, ()).spread(self.width) for initial in self.initials]
        # The running total of each column and, for a float sum, what rounding has taken from it.
        carried = [function.stack(t, size) for t in self.types * (1 + self.is_sum)]
        with function.loop(0, size, self.width) as column:
            for place, initial in zip(carried, initials * (1 + self.is_sum), strict=True):
                (place + column).store(initial)
            if is_final and self.chunks > 1:
                with function.loop(0, number) as earlier:
                    terms = [(total + earlier * size + column).load(self.width) for total in totals]
                    self._carry([place + column for place in carried], terms)
        first = number * self.chunk_vectors if self.chunks > 1 else number
        last = minimum(first + self.chunk_vectors, self.vectors) if self.chunks > 1 else first.like(self.vectors)
        outer, tile = divmod(line, self.tiles)
        block = _BLOCK if self.is_sum or self.tile_strips > 1 else self.chunk_vectors
        with (
            function.loop(first, last, block, at_least_once=True) as begin,
            counted(function, self.tile_strips) as strip,
        ):
            column_start = overlapping(function, tile * self.tile_strips + strip, self.width, self.inner)
            places = [place + evaluate(function, strip * self.width) for place in carried]
            bases = self._totals(places)
            running = [Variable(self._repeated(v, self.depth)) for v in (initials if self.is_sum else bases)]
            with function.loop(begin, minimum(begin + block, last), at_least_once=True) as vector:
                start = bound(vector, 0, self.vectors - 1) * self.depth
                latest = self._step(
                    elements, (outer, start, column_start), self.depth, [r.get() for r in running], bases, is_final
                )
                for variable, value in zip(running, latest, strict=True):
                    variable.set(self._last_step(value, self.depth))
            sums = [variable.get().shuffle(range(self.width)) for variable in running]
            if self.is_sum:
                self._carry(places, sums)
            else:
                _store_all(places, sums)
        if not is_final:
            with function.loop(0, size, self.width) as column:
                sums = self._totals([place + column for place in carried])
                _store_all([total + number * size + column for total in totals], sums)
        elif rest := self.length % self.depth:
            with function.when(number == self.chunks - 1):
                bases = self._totals(carried)
                previous = [self._repeated(value, rest) for value in (initials if self.is_sum else bases)]
                self._step(elements, (outer, Index.of(self.length - rest), ZERO), rest, previous, bases, True)

    def _step(
        self, elements: Elements, corner: Sequence[Index], depth: int, previous: Values, bases: Values, stores: bool
    ) -> Values:
        """Scans one vector of `depth` steps on from the previous totals. A float sum's results add the bases too."""
        (outer, start, column), lanes, reverse = corner, depth * self.width, self.hero["reverse"]
        step, offset = divmod(lane_index(lanes), self.width)
        along = (self.length - depth - start if reverse else start) + step
        point = (*unflatten(outer, self.before), along, *unflatten(column + offset, self.after))
        values: Values = [elements.at(x, point).spread(lanes) for x in self.inputs]
        for level in range((depth - 1).bit_length()):
            shift = self.width << level if reverse else -self.width << level
            has_partner = [0 <= lane + shift < lanes for lane in range(lanes)]
            partners = [lane + shift if has else lane for lane, has in enumerate(has_partner)]
            joined = self._combine([value.shuffle(partners) for value in values], values)
            blend = [lane + lanes * has for lane, has in enumerate(has_partner)]
            values = [value.shuffle(blend, new) for value, new in zip(values, joined, strict=True)]
        results = values = self._combine(previous, values)
        if stores:
            if self.is_sum:
                results = self._combine([self._repeated(base, depth) for base in bases], values)
            store_results(self.kernel, elements, point, results)
        return values

    def _combine(self, earlier: Values, later: Values) -> Values:
        arguments = [*later, *earlier] if self.hero["reverse"] else [*earlier, *later]
        return apply_computation(self.hero["to_apply"], arguments)

    def _repeated(self, row: Value, depth: int) -> Value:
        return row.shuffle([*range(self.width)] * depth)

    def _last_step(self, value: Value, depth: int) -> Value:
        """The step that was scanned last, in the place of every step."""
        first = 0 if self.hero["reverse"] else (depth - 1) * self.width
        return value.shuffle([*range(first, first + self.width)] * depth)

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
