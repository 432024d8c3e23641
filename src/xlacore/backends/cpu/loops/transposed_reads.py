"""Reads an array along an axis where it is not contiguous, by transposing it a register tile at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from xlacore.backends.cpu.loops.nest import Nest
from xlacore.backends.cpu.loops.spans import Span, each_piece, lanes_within, steps
from xlacore.codegen import values
from xlacore.codegen.addressing import LINE_BYTES, MAX_SHUFFLED_VECTORS, Array, advance, evaluate, mask_of, split_lanes
from xlacore.codegen.elements import Elements, Source
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Scope
from xlacore.codegen.memory import Pointer
from xlacore.codegen.transposing import store_transposed
from xlacore.codegen.values import Value
from xlacore.hlo.index import Guard, Index, Point, Symbol, lane_index
from xlacore.hlo.ir import Instruction

_SHORT_COLUMN_VECTORS = 8  # Columns up to this long lie so close together that they are one stream.


@contextmanager
def each_transposed_row(elements: Elements, nest: Nest, columns: Span, span: Span) -> Iterator[tuple[Elements, Index]]:
    """Loops over the transposed axis, for one vector of columns. Yields an emitter that reads from register tiles."""
    function, lanes, across = elements.function, nest.vectors.lanes, nest.vectors.transposed_axis
    assert across is not None
    with each_piece(function, span, lanes) as rows, function.block():
        # The tiles are filled ahead of the rows, but which are wanted shows only as a row is computed.
        filling = function.scope
        with steps(function, rows.count) as step:
            sources: dict[Instruction, Source] = dict(elements.sources)
            for access in nest.transposed_reads():
                assert access.read is not None
                array = elements.sources[access.read.operand]
                assert isinstance(array, Array)
                distance = access.strides[across] or 1
                sources[access.read.operand] = _TransposedTiles(array, step, distance, rows, columns, lanes, filling)
            yield Elements(function, sources), rows.start + step


class _TransposedTiles:
    """Serves the reads of an array that move by `step` with `row`, and far with each lane."""

    def __init__(
        self, array: Array, row: Index, step: int, rows: Span, columns: Span, lanes: int, filling: Scope
    ) -> None:
        self._array, self._row, self._rows, self._columns = array, row, rows, columns
        self._step, self._lanes, self._filling = step, lanes, filling
        self._tiles: dict[tuple[Index, int], Pointer] = {}

    def load(self, point: Point, guard: Guard = ()) -> Value:
        array, lanes = self._array, self._lanes
        start, varying = split_lanes(array.position(point) - self._row * self._step)
        stride = next(iter(varying.terms.values()), 0)
        symbols = (atom for atom in start.atoms() if isinstance(atom, Symbol))
        if not (
            abs(stride) > MAX_SHUFFLED_VECTORS
            and varying == lane_index(lanes) * stride
            and guard == lanes_within(self._columns, lanes)
            and all(symbol.binding.scope.depth <= self._filling.depth for symbol in symbols)
        ):
            return array.load(point, guard)
        if (start, stride) not in self._tiles:
            with array.pointer.function.ahead_in(self._filling):
                self._tiles[start, stride] = self._fill(advance(array.pointer, start), stride)
        return advance(self._tiles[start, stride], self._row * lanes).load(lanes)

    def _fill(self, corner: Pointer, stride: int) -> Pointer:
        function, lanes, rows = corner.function, self._lanes, self._rows.count
        mask = mask_of(function, lanes_within(self._rows, lanes))
        tile = function.stack(corner.type, lanes * lanes)
        target = function.target  # Before AVX-512, only elements of 4 and 8 bytes have masked loads.
        has_cheap_masks = target.has_avx512 or (target.has_masked_loads and corner.type.itemsize >= 4)
        if mask is None or has_cheap_masks:
            columns = [self._column(pointer, mask) for pointer in self._column_starts(corner, stride)]
        else:
            columns = self._columns_without_masks(corner, stride, tile)
        store_transposed(columns, tile, lanes, rows.high)
        return tile

    def _column(self, start: Pointer, mask: Value | None) -> Value:
        """Every other element comes from two vectors, of which the second ends at the last that is wanted."""
        lanes = self._lanes
        if self._step == 1:
            return start.load(lanes, mask)
        offsets = [range(first, first + lanes) for first in (0, lanes - 1)]
        low, high = (
            (start + k[0]).load(lanes, None if mask is None else mask.shuffle([(n + 1) // 2 for n in k]))
            for k in offsets
        )
        return low.shuffle([2 * lane + (2 * lane >= lanes) for lane in range(lanes)], high)

    def _columns_without_masks(self, corner: Pointer, stride: int, tile: Pointer) -> list[Value]:
        """A partial tile is copied one element at a time, so that whole ones need no mask."""
        function, lanes = corner.function, self._lanes
        rows, last = evaluate(function, self._rows.count), evaluate(function, self._columns.count - 1)
        loaded = [Variable(function.constant(0, corner.type, lanes)) for _ in range(lanes)]
        for is_whole in function.cases(rows == lanes, 2):
            if not is_whole:
                with function.loop(0, lanes) as column, function.loop(0, rows) as row:
                    (tile + column * lanes + row).store(
                        (corner + values.minimum(last, column) * stride + row * self._step).load()
                    )
            starts = self._column_starts(corner, stride) if is_whole else [tile + k * lanes for k in range(lanes)]
            for variable, pointer in zip(loaded, starts, strict=True):
                variable.set(self._column(pointer, None) if is_whole else pointer.load(lanes))
        return [variable.get() for variable in loaded]

    def _column_starts(self, corner: Pointer, stride: int) -> Iterator[Pointer]:
        lanes, count = self._lanes, self._columns.count
        last = evaluate(corner.function, count - 1)
        for column in range(lanes):
            # A column past the end repeats the last.
            number = column if column < count.low else values.minimum(last, column) if count.terms else count.offset - 1
            pointer = corner + number * stride
            if self._array.is_far:
                # The hardware follows neither so many streams nor masked loads.
                is_short = abs(stride) <= _SHORT_COLUMN_VECTORS * lanes
                (pointer + (2 * lanes * stride if is_short else 2 * LINE_BYTES // corner.type.itemsize)).prefetch()
            yield pointer
