"""A loop nest that stores one or more values at each point."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Mapping, Sequence

from xlacore.backends.cpu.loops.nest import Nest, lanes_for, read_cost
from xlacore.backends.cpu.loops.squares import (
    SQUARE_LANES,
    blocks,
    is_transposed,
    lanes_within,
    rows_of_squares,
)
from xlacore.backends.cpu.loops.tiles import Span, points, vectors
from xlacore.codegen.addressing import LINE_BYTES, Array, advance, mask_of, prefetch_lines, split_lanes
from xlacore.codegen.axes import Axes
from xlacore.codegen.elements import Elements
from xlacore.codegen.target import Target
from xlacore.codegen.values import Value
from xlacore.element_type import PRED, U8
from xlacore.hlo.index import Guard, Index, Point, flatten, lane_index
from xlacore.hlo.indexing import Read, Trace
from xlacore.hlo.ir import Instruction
from xlacore.integer_math import ceil_div
from xlacore.passes.concatenation import UNROLLED_ELEMENTS
from xlacore.shape import Dimensions

_UNROLLED_OPERATIONS = 600
_PEELED_OPERATIONS = 60
# A chain of this many operations outruns the processor's reordering, so several vectors are taken side by side:
# if there are enough elements to repay compiling it, and up to a size of body.
_LONG_CHAIN, _INTERLEAVED_ELEMENTS, _INTERLEAVED_OPERATIONS = 24, 1 << 14, 1000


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
        self._vector_bytes = target.vector_bytes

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
        # Arrays of the stages' dimensions whose element at each point is wanted soon, by another nest.
        self.prefetched: list[Array] = []
        is_latency_bound = axes.operations >= _LONG_CHAIN and stored[0].shape.size >= _INTERLEAVED_ELEMENTS
        if is_latency_bound and self._partner is None and self._is_contiguous():
            self.widen(target.vector_registers // 8, axes.operations, _INTERLEAVED_OPERATIONS)

    def _consider(self, axis: int, natural: int) -> None:
        axes, size = self.axes, self.axes.sizes[axis]
        inner = list(range(axis + 1, len(axes.sizes)))
        copies = math.prod(axes.sizes[k] for k in inner)
        is_dense = axes.writes[0].strides[axis] == copies <= UNROLLED_ELEMENTS
        if not is_dense or (inner and copies * axes.operations > _UNROLLED_OPERATIONS):
            is_dense, inner, copies = False, [], 1
        lanes = lanes_for(size, natural)
        partners = [k for k in range(axis) if any(is_transposed(access, axis, k) for access in axes.reads)]
        partner = max(partners, key=axes.sizes.__getitem__) if partners and is_dense and not inner else None
        if partner is not None:
            lanes = lanes_for(size, min(natural * LINE_BYTES // self._vector_bytes, SQUARE_LANES))  # Whole cache lines.
        cost = axes.operations + len(self._stored) * (copies if is_dense else 1.5 * lanes)
        cost += read_cost(axes, axis, partner, lanes)
        # Parts that are chosen along a short axis cost nothing where it is unrolled.
        cost += sum(1 for test in axes.tests if not any(test.strides[k] != 0 for k in inner))
        per_point = cost * ceil_div(size, lanes) / size
        if per_point < self.instructions_per_point:
            self.instructions_per_point, self.vector_axis, self.lanes = per_point, axis, lanes
            self._partner, self._unrolled = partner, inner

    def _is_contiguous(self) -> bool:
        return self.vector_axis is not None and self.axes.writes[0].strides[self.vector_axis] == 1

    def least_block(self, axis: int) -> int:
        if self._partner is not None and axis in (self._partner, self.vector_axis):
            return (16 if axis == self._partner else 2) * self.lanes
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
                partner, lanes = self._partner, self.lanes
                transposed = [access for access in self.axes.reads if is_transposed(access, axis, partner)]
                with (
                    blocks(function, spans[axis], lanes) as columns,
                    rows_of_squares(elements, transposed, columns, spans[partner], lanes) as (from_squares, row),
                ):
                    point = point_at({axis: columns.start + lane_index(lanes), partner: row})
                    self._store(from_squares, [point], lanes_within(columns, lanes), outputs)
            else:
                copies = list(itertools.product(*(map(Index.of, range(self.axes.sizes[k])) for k in self._unrolled)))
                is_masked = self.prefers_masks(self.axes.operations) and not self._unrolled
                is_masked &= not any(array.streams for arrays in outputs.values() for array in arrays)
                edges = self.axes.edges[axis] if self.axes.operations * len(copies) <= _PEELED_OPERATIONS else ()
                for index, guard in vectors(function, spans[axis], self.lanes, is_masked, edges=edges):
                    inner = [dict(zip(self._unrolled, copy, strict=True)) for copy in copies]
                    self._store(elements, [point_at({axis: index, **indices}) for indices in inner], guard, outputs)

    def _store(
        self, elements: Elements, copies: Sequence[Point], guard: Guard, outputs: Mapping[Instruction, list[Array]]
    ) -> None:
        # Every load comes before any store, since a result may lie on an operand.
        computed = [[elements.at(instruction, point, guard) for point in copies] for instruction in self._stored]
        for array in self.prefetched:
            ahead = advance(array.pointer, split_lanes(array.position(copies[0]))[0])
            prefetch_lines(ahead, self.lanes * len(copies), locality=2)
        for instruction, parts in zip(self._stored, computed, strict=True):
            (array,) = outputs[instruction]
            start, varying = split_lanes(array.position(copies[0]))
            if len(copies) == 1 or varying.lanes == 1:
                for point, part in zip(copies, parts, strict=True):
                    array.store(point, part, guard)
            else:
                _store_interleaved(array, start, [part.spread(varying.lanes) for part in parts], guard)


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
