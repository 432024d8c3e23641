"""Reads an array along an axis where it is not contiguous, by transposing it in registers a square at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from xlacore.backends.cpu.loops.tiles import Span, block_at, steps
from xlacore.codegen import values
from xlacore.codegen.addressing import MAX_SHUFFLED_VECTORS, Array, advance, evaluate, mask_of, split_lanes
from xlacore.codegen.axes import Access
from xlacore.codegen.elements import Elements, Source
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function, Scope
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value
from xlacore.element_type import PRED, U8
from xlacore.hlo.index import Guard, Index, Point, Symbol, lane_index, within
from xlacore.hlo.ir import Instruction

SQUARE_LANES = 16
# Instructions for each vector of a square.
SQUARE_COST = 6


def is_transposed(access: Access, axis: int, partner: int | None) -> bool:
    """Whether a read that is scattered along the vector's axis is contiguous along the partner."""
    stride = access.strides[axis]
    is_far = stride is not None and abs(stride) > MAX_SHUFFLED_VECTORS
    return is_far and partner is not None and access.strides[partner] == 1 and not (access.read and access.read.guard)


def lanes_within(span: Span, lanes: int) -> Guard:
    return within(span.count - 1 - lane_index(lanes), 0, lanes)


@contextmanager
def blocks(function: Function, span: Span, lanes: int) -> Iterator[Span]:
    """Loops over a span, `lanes` indices at a time."""
    with steps(function, span.count, lanes) as number:
        yield block_at(function, span, number, lanes)


@contextmanager
def rows_of_squares(
    elements: Elements, accesses: Iterable[Access], columns: Span, span: Span, lanes: int
) -> Iterator[tuple[Elements, Index]]:
    """Loops over the partner's span, for one vector of columns. Yields an emitter that reads from squares."""
    function = elements.function
    with blocks(function, span, lanes) as rows, function.block():
        # The squares are filled ahead of the rows, but which are wanted shows only as a row is computed.
        filling = function.scope
        with steps(function, rows.count) as step:
            sources: dict[Instruction, Source] = dict(elements.sources)
            for access in accesses:
                assert access.read is not None
                array = elements.sources[access.read.operand]
                assert isinstance(array, Array)
                sources[access.read.operand] = _Squares(array, step, rows, columns, lanes, filling)
            yield Elements(function, sources), rows.start + step


class _Squares:
    """Serves the reads of an array that step by one with `row`, and far with each lane."""

    def __init__(self, array: Array, row: Index, rows: Span, columns: Span, lanes: int, filling: Scope) -> None:
        self._array, self._row, self._rows, self._columns = array, row, rows, columns
        self._lanes, self._filling = lanes, filling
        self._squares: dict[tuple[Index, int], Pointer] = {}

    def load(self, point: Point, guard: Guard = ()) -> Value:
        array, lanes = self._array, self._lanes
        start, varying = split_lanes(array.position(point) - self._row)
        stride = next(iter(varying.terms.values()), 0)
        symbols = (atom for atom in start.atoms() if isinstance(atom, Symbol))
        if not (
            abs(stride) > MAX_SHUFFLED_VECTORS
            and varying == lane_index(lanes) * stride
            and guard == lanes_within(self._columns, lanes)
            and all(symbol.binding.scope.depth <= self._filling.depth for symbol in symbols)
        ):
            return array.load(point, guard)
        if (start, stride) not in self._squares:
            with array.pointer.function.ahead_in(self._filling):
                self._squares[start, stride] = self._fill(advance(array.pointer, start), stride)
        return advance(self._squares[start, stride], self._row * lanes).load(lanes)

    def _fill(self, corner: Pointer, stride: int) -> Pointer:
        function, lanes, rows = corner.function, self._lanes, self._rows.count
        mask = mask_of(function, lanes_within(self._rows, lanes))
        square = function.stack(corner.type, lanes * lanes)
        has_cheap_masks = function.target.has_avx512 or (
            function.target.vector_bytes > 16 and corner.type.itemsize >= 4
        )
        if mask is None or has_cheap_masks:
            columns = [pointer.load(lanes, mask) for pointer in self._column_starts(corner, stride)]
        else:
            columns = self._columns_without_masks(corner, stride, square)
        transposed = values.transpose([vector.cast(U8) if vector.type is PRED else vector for vector in columns])
        for number, vector in enumerate(transposed[: rows.high]):
            (square + number * lanes).store(vector)
        return square

    def _columns_without_masks(self, corner: Pointer, stride: int, square: Pointer) -> list[Value]:
        """A partial square is copied one element at a time, so that whole ones need no mask."""
        function, lanes = corner.function, self._lanes
        rows, last = evaluate(function, self._rows.count), evaluate(function, self._columns.count - 1)
        loaded = [Variable(function.constant(0, corner.type, lanes)) for _ in range(lanes)]
        for is_whole in function.cases(rows == lanes, 2):
            if not is_whole:
                with function.loop(0, lanes) as column, function.loop(0, rows) as row:
                    (square + column * lanes + row).store((corner + values.minimum(last, column) * stride + row).load())
            starts = self._column_starts(corner, stride) if is_whole else [square + k * lanes for k in range(lanes)]
            for variable, pointer in zip(loaded, starts, strict=True):
                variable.set(pointer.load(lanes))
        return [variable.get() for variable in loaded]

    def _column_starts(self, corner: Pointer, stride: int) -> Iterator[Pointer]:
        lanes, count = self._lanes, self._columns.count
        last = evaluate(corner.function, count - 1)
        for column in range(lanes):
            # A column past the end repeats the last.
            number = column if column < count.low else values.minimum(last, column) if count.terms else count.offset - 1
            pointer = corner + number * stride
            if self._array.is_far:
                # The hardware follows neither so many streams nor masked loads. Short columns lie in one stream.
                (pointer + (128 // corner.type.itemsize if abs(stride) > 8 * lanes else 2 * lanes * stride)).prefetch()
            yield pointer
