"""A loop nest that stores one or more values at each point."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Mapping, Sequence

from xlacore.backends.cpu.loops.axes import Access, Axes
from xlacore.backends.cpu.loops.nest import HEAVY_OPERATIONS, Nest, lanes_for, read_cost
from xlacore.backends.cpu.loops.tiles import Span, block_at, points, steps, vectors
from xlacore.codegen import values
from xlacore.codegen.addressing import MAX_SHUFFLED_VECTORS, Array, advance, evaluate, mask_of, split_lanes
from xlacore.codegen.elements import Elements, Source
from xlacore.codegen.function import Scope
from xlacore.codegen.memory import Pointer
from xlacore.codegen.target import Target
from xlacore.codegen.values import Value
from xlacore.element_type import PRED, U8
from xlacore.hlo.index import Guard, Index, Point, Symbol, flatten, lane_index, within
from xlacore.hlo.indexing import Read, Trace
from xlacore.hlo.ir import Instruction
from xlacore.passes.concatenation import UNROLLED_ELEMENTS
from xlacore.shape import Dimensions

_TILE_LANES = 16
_TRANSPOSE_COST = 5
_UNROLLED_OPERATIONS = 600


def _shifted(origin: Point, point: Point) -> Point:
    return tuple([start + index for start, index in zip(origin, point, strict=True)])


class PointwiseNest(Nest):
    """Vectors run along the axis that costs least.

    Short axes inside it are unrolled, and their results interleaved. An operand that is contiguous along
    another axis, the `partner`, is transposed on the way, a square at a time.
    """

    def __init__(
        self,
        target: Target,
        stored: Sequence[Instruction],
        sources: Container[Instruction],
        origin: Point,
        box: Dimensions,
        is_ragged: bool = False,
        destination: Dimensions | None = None,
    ) -> None:
        self._stored = stored

        def visit(trace: Trace, point: Point) -> list[Index]:
            point = _shifted(origin, point)
            trace.follow(*(Read(instruction, point) for instruction in stored))
            return [flatten(point, destination or stored[0].shape.dimensions)]

        self.axes = axes = Axes([box], visit, sources, is_ragged)
        self.vector_axis, self.lanes = None, 1
        self._partner: int | None = None
        self._unrolled: list[int] = []
        self.instructions_per_point = axes.operations + len(axes.reads) + len(stored)
        natural = axes.natural_lanes(target)
        for axis in reversed(range(len(axes.sizes))):
            self._consider(axis, natural)
        self.order = [axis for axis in range(len(axes.sizes)) if axis not in self._unrolled]
        self.order.sort(key=lambda axis: (axis == self._partner, axis == self.vector_axis))
        self.bytes_per_point = axes.bytes_read() + sum(i.shape.element_type.itemsize for i in stored)

    def _transposes(self, access: Access, axis: int, partner: int | None) -> bool:
        stride = access.strides[axis]
        is_far = stride is not None and abs(stride) > MAX_SHUFFLED_VECTORS
        return (
            is_far and partner is not None and access.strides[partner] == 1 and not (access.read and access.read.guard)
        )

    def _consider(self, axis: int, natural: int) -> None:
        axes, size = self.axes, self.axes.sizes[axis]
        inner = list(range(axis + 1, len(axes.sizes)))
        copies = math.prod(axes.sizes[k] for k in inner)
        is_dense = axes.writes[0].strides[axis] == copies <= UNROLLED_ELEMENTS
        if not is_dense or (inner and copies * axes.operations > _UNROLLED_OPERATIONS):
            is_dense, inner, copies = False, [], 1
        lanes = lanes_for(size, natural)
        partners = [k for k in range(axis) if any(self._transposes(access, axis, k) for access in axes.reads)]
        partner = max(partners, key=axes.sizes.__getitem__) if partners and is_dense and not inner else None
        if partner is not None:
            lanes = min(lanes, _TILE_LANES)
        cost = axes.operations + len(self._stored) * (copies if is_dense else 1.5 * lanes)
        for access in axes.reads:
            if partner is not None and self._transposes(access, axis, partner):
                cost += _TRANSPOSE_COST * lanes / min(lanes, axes.sizes[partner])
            else:
                cost += read_cost(access, axis, lanes)
        # Parts that are chosen along a short axis cost nothing where it is unrolled.
        cost += sum(1 for test in axes.tests if not any(test.strides[k] != 0 for k in inner))
        per_point = cost * -(-size // lanes) / size
        if per_point < self.instructions_per_point:
            self.instructions_per_point, self.vector_axis, self.lanes = per_point, axis, lanes
            self._partner, self._unrolled = partner, inner

    def least_block(self, axis: int) -> int:
        if self._partner is not None and axis in (self._partner, self.vector_axis):
            return 4 * self.lanes
        return super().least_block(axis)

    def emit(
        self, elements: Elements, origin: Point, spans: Sequence[Span], outputs: Mapping[Instruction, list[Array]]
    ) -> None:
        function, axis = elements.function, self.vector_axis
        with points(function, {k: spans[k] for k in self.order if k not in (axis, self._partner)}) as outer:

            def point_at(indices: Mapping[int, Index]) -> Point:
                merged = {**outer, **indices}
                return _shifted(origin, self.axes.point([merged[k] for k in range(len(spans))]))

            if axis is None:
                self._store(elements, [point_at({})], (), outputs)
            elif self._partner is not None:
                self._emit_squares(elements, spans, point_at, outputs)
            else:
                copies = list(itertools.product(*(map(Index.of, range(self.axes.sizes[k])) for k in self._unrolled)))
                is_heavy = self.axes.operations >= HEAVY_OPERATIONS
                for index, guard in vectors(function, spans[axis], self.lanes, is_heavy):
                    inner = [dict(zip(self._unrolled, copy, strict=True)) for copy in copies]
                    self._store(elements, [point_at({axis: index, **indices}) for indices in inner], guard, outputs)

    def _store(
        self, elements: Elements, copies: Sequence[Point], guard: Guard, outputs: Mapping[Instruction, list[Array]]
    ) -> None:
        # Every load comes before any store, since a result may lie on an operand.
        computed = [[elements.at(instruction, point, guard) for point in copies] for instruction in self._stored]
        for instruction, parts in zip(self._stored, computed, strict=True):
            (array,) = outputs[instruction]
            start, varying = split_lanes(array.position(copies[0]))
            if len(copies) == 1 or varying.lanes == 1:
                for point, part in zip(copies, parts, strict=True):
                    array.store(point, part, guard)
            else:
                _store_interleaved(array, start, [part.spread(varying.lanes) for part in parts], guard)

    def _emit_squares(
        self,
        elements: Elements,
        spans: Sequence[Span],
        point_at: Callable[[Mapping[int, Index]], Point],
        outputs: Mapping[Instruction, list[Array]],
    ) -> None:
        function, axis, partner, lanes = elements.function, self.vector_axis, self._partner, self.lanes
        assert axis is not None and partner is not None
        lane = lane_index(lanes)
        with steps(function, spans[axis].count, lanes) as column, steps(function, spans[partner].count, lanes) as row:
            columns, rows = (
                block_at(function, spans[axis], column, lanes),
                block_at(function, spans[partner], row, lanes),
            )
            across = within(columns.count - 1 - lane, 0, lanes)
            along = within(rows.count - 1 - lane, 0, lanes)
            with function.block():
                # The squares are filled before the rows are computed, but which ones are wanted shows only there.
                filling = function.scope
                with steps(function, rows.count) as step:
                    sources: dict[Instruction, Source] = dict(elements.sources)
                    for access in self.axes.reads:
                        if access.read is not None and self._transposes(access, axis, partner):
                            array = elements.sources[access.read.operand]
                            assert isinstance(array, Array)
                            sources[access.read.operand] = _Squares(array, step, columns.count, along, filling)
                    point = point_at({axis: columns.start + lane, partner: rows.start + step})
                    self._store(Elements(function, sources), [point], across, outputs)


class _Squares:
    """Serves the reads of an array that step by one with `row`, and far with each lane, from transposed squares."""

    def __init__(self, array: Array, row: Index, columns: Index, along: Guard, filling: Scope) -> None:
        self._array, self._row, self._columns, self._along, self._filling = array, row, columns, along, filling
        self._squares: dict[Index, Pointer] = {}

    def load(self, point: Point, guard: Guard = ()) -> Value:
        array = self._array
        function, position = array.pointer.function, array.position(point)
        lanes = position.lanes
        start, varying = split_lanes(position - self._row)
        stride = next(iter(varying.terms.values()), 0)
        is_square = (
            abs(stride) > MAX_SHUFFLED_VECTORS
            and varying == lane_index(lanes) * stride
            and guard == within(self._columns - 1 - lane_index(lanes), 0, lanes)
            and all(
                atom.binding.scope.depth <= self._filling.depth for atom in start.atoms() if isinstance(atom, Symbol)
            )
        )
        if not is_square:
            return array.load(point, guard)
        if start not in self._squares:
            with function.ahead_in(self._filling):
                self._squares[start] = self._fill(start, stride, lanes)
        return advance(self._squares[start], self._row * lanes).load(lanes)

    def _fill(self, start: Index, stride: int, lanes: int) -> Pointer:
        pointer = self._array.pointer
        function = pointer.function
        mask, last = mask_of(function, self._along), evaluate(function, self._columns - 1)
        rows = []
        for column in range(lanes):
            # A column past the end repeats the last.
            offset = column * stride if column < self._columns.low else values.minimum(last, column) * stride
            rows.append((advance(pointer, start) + offset).load(lanes, mask))
        square = function.stack(pointer.type, lanes * lanes)
        for number, vector in enumerate(values.transpose([row.cast(U8) if row.type is PRED else row for row in rows])):
            (square + number * lanes).store(vector)
        return square


def _store_interleaved(array: Array, start: Index, parts: Sequence[Value], guard: Guard) -> None:
    """Writes the first lane of every part, then the second of every part, and so on."""
    count, lanes = len(parts), parts[0].lanes
    pointer, mask = advance(array.pointer, start), mask_of(array.pointer.function, guard)
    parts = [part.cast(U8) if part.type is PRED else part for part in parts]
    for number in range(count):
        taken = [divmod(number * lanes + lane, count) for lane in range(lanes)]
        vector = parts[0].shuffle([lane if part == 0 else -1 for lane, part in taken])
        for k in range(1, count):
            vector = vector.shuffle(
                [lanes + lane if part == k else own for own, (lane, part) in enumerate(taken)], parts[k]
            )
        (pointer + number * lanes).store(vector, None if mask is None else mask.shuffle([lane for lane, _ in taken]))
