"""A loop nest that reduces."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence

from xlacore.backends.cpu.loops.nest import Nest, lanes_for, read_cost
from xlacore.backends.cpu.loops.squares import SQUARE_LANES, blocks, is_transposed, lanes_within, rows_of_squares
from xlacore.backends.cpu.loops.tiles import Span, points, vectors
from xlacore.codegen.addressing import MAX_SHUFFLED_VECTORS, Array, mask_of
from xlacore.codegen.axes import Axes
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.target import Target
from xlacore.codegen.values import Value, select
from xlacore.hlo.extremes import finds_extreme
from xlacore.hlo.index import Guard, Index, Point, flatten, lane_index
from xlacore.hlo.indexing import Read, Trace, reduced_point, reduced_sizes
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.reducers import identity, is_order_free, monoids
from xlacore.integer_math import ceil_div
from xlacore.passes.fusion.rules import operation_cost
from xlacore.passes.reductions import SEQUENTIAL_TERMS
from xlacore.shape import Dimensions

_ACCUMULATORS, _WIDENED_OPERATIONS, _UNROLLED_OPERATIONS = 4, 64, 256


class ReduceNest(Nest):
    """Vectors run either across results, each of which takes its terms in order, or along one result's terms.

    The second reorders them, so it needs a reducer that is known to allow that. A vector spans several
    registers, which gives as many independent accumulators.
    """

    def __init__(
        self,
        target: Target,
        reduce: Instruction,
        sources: Container[Instruction],
        origin: Point,
        box: Dimensions,
        is_ragged: bool = False,
    ) -> None:
        self._reduce = reduce
        self._reducer: HloComputation = reduce["to_apply"]
        count = len(reduce.operands) // 2
        self._inputs, self._initials = reduce.operands[:count], reduce.operands[count:]
        self._monoids = monoids(self._reducer)
        sizes = next(reduce.shape.leaves()).dimensions

        def visit(trace: Trace, point: Point) -> list[Index]:
            kept, term = self._points(origin, point)
            trace.follow(*(Read(operand, term) for operand in self._inputs))
            return [flatten(kept, sizes)]

        self.axes = axes = Axes([box, reduced_sizes(reduce)], visit, sources, is_ragged)
        terms = math.prod(reduced_sizes(reduce))
        combining = sum(map(operation_cost, self._reducer.instructions))
        self._operations = axes.operations + combining
        candidates = list(range(axes.first_group))
        if self._monoids and (terms > MAX_ORDERED_TERMS or is_order_free(self._reducer)):
            # A long sum stays accurate only by being spread over lanes.
            keeps_order = terms <= SEQUENTIAL_TERMS or is_order_free(self._reducer)
            candidates = [*(candidates if keeps_order else ()), *range(axes.first_group, len(axes.sizes))]
        elif not self._monoids and finds_extreme(reduce):
            candidates = list(range(len(axes.sizes)))
        self.vector_axis, self.lanes = None, 1
        self.instructions_per_point = (
            math.inf if terms > SEQUENTIAL_TERMS and candidates else 4 + self._operations + len(axes.reads)
        )
        natural = axes.natural_lanes(target)
        self._partner: int | None = None
        innermost = len(axes.sizes) - 1 if terms > 1 else None
        for axis in candidates:
            size = axes.sizes[axis]
            is_kept = axis < axes.first_group
            partner = innermost if is_kept and any(is_transposed(a, axis, innermost) for a in axes.reads) else None
            lanes = lanes_for(size, natural if partner is None else min(natural, SQUARE_LANES))
            per_vector = self._operations + read_cost(axes, axis, partner, lanes)
            per_result = (1 + combining) * 2 * lanes.bit_length()
            if is_kept:
                per_result = 1 if axes.writes[0].strides[axis] == 1 else 2
            per_point = per_vector * ceil_div(size, lanes) / size + per_result / terms
            if per_point < self.instructions_per_point:
                self.instructions_per_point, self.vector_axis, self.lanes = per_point, axis, lanes
                self._partner = partner
        self._unrolled = innermost if innermost is not None and self._interleaves_terms(innermost) else None
        if self._partner is None and self._unrolled is None:
            self._operations *= self.widen(
                _ACCUMULATORS, self._operations, _WIDENED_OPERATIONS // (1 if self._monoids else 2)
            )
        self.order = sorted(range(axes.first_group), key=lambda axis: axis == self.vector_axis)
        self.bytes_per_point = axes.bytes_read()

    def _interleaves_terms(self, innermost: int) -> bool:
        """Whether each result's few terms lie side by side. Unrolled, their loads are shared."""
        axes, axis, terms = self.axes, self.vector_axis, self.axes.sizes[innermost]
        if axis is None or axis >= axes.first_group or self._partner is not None:
            return False
        is_short = terms <= MAX_SHUFFLED_VECTORS and terms * self._operations <= _UNROLLED_OPERATIONS
        return is_short and any(
            (access.strides[axis], access.strides[innermost]) == (terms, 1) for access in axes.reads
        )

    def _points(self, origin: Point, point: Point) -> tuple[Point, Point]:
        """The points in the result and in the inputs."""
        kept = tuple([start + index for start, index in zip(origin, point, strict=False)])
        return kept, reduced_point(self._reduce, kept, point[len(origin) :])

    def emit(
        self, elements: Elements, origin: Point, spans: Sequence[Span], outputs: Mapping[Instruction, list[Array]]
    ) -> None:
        function, axis = elements.function, self.vector_axis
        with points(function, {k: spans[k] for k in self.order if k != axis}) as outer:
            if axis is not None and self._partner is not None:
                with blocks(function, spans[axis], self.lanes) as columns:
                    outer[axis], guard = columns.start + lane_index(self.lanes), lanes_within(columns, self.lanes)
                    self._emit_results(elements, origin, outer, guard, outputs[self._reduce], columns)
            elif axis is not None and axis in self.order:
                for index, guard in vectors(function, spans[axis], self.lanes, is_masked=True, scalar_tail=False):
                    self._emit_results(elements, origin, {**outer, axis: index}, guard, outputs[self._reduce])
            else:
                self._emit_results(elements, origin, outer, (), outputs[self._reduce])

    def _emit_results(
        self,
        elements: Elements,
        origin: Point,
        outer: dict[int, Index],
        guard: Guard,
        arrays: Sequence[Array],
        columns: Span | None = None,
    ) -> None:
        function, axes, axis = elements.function, self.axes, self.vector_axis
        reduced = {k: Span.whole(axes.sizes[k]) for k in range(axes.first_group, len(axes.sizes))}
        is_spread = axis in reduced
        starts = initials = [elements.at(initial, ()) for initial in self._initials]
        if is_spread and self._monoids:
            starts = [x.like(identity(opcode, x.type)) for opcode, x in zip(self._monoids, initials, strict=True)]
        totals = [Variable(start.spread(self.lanes)) for start in starts]

        def points_at(inner: Mapping[int, Index]) -> tuple[Point, Point]:
            merged = {**outer, **inner}
            return self._points(origin, axes.point([merged[k] for k in range(len(axes.sizes))]))

        def add(elements: Elements, inner: Mapping[int, Index], tail: Guard) -> None:
            _, point = points_at(inner)
            before = [total.get() for total in totals]
            after = apply_computation(
                self._reducer, before + [elements.at(x, point, guard + tail) for x in self._inputs]
            )
            mask = mask_of(function, tail)
            for total, old, new in zip(totals, before, after, strict=True):
                total.set(new if mask is None else select(mask, new, old))

        looped = {k: span for k, span in reduced.items() if k not in (axis, self._partner, self._unrolled)}
        with points(function, looped) as inner:
            if axis in reduced:
                is_masked = self.prefers_masks(self._operations // 2) or axes.sizes[axis] < 4 * self.lanes
                for index, tail in vectors(function, reduced[axis], self.lanes, is_masked, scalar_tail=False):
                    add(elements, {**inner, axis: index}, tail)
            elif axis is not None and columns is not None and (partner := self._partner) is not None:
                transposed = [access for access in axes.reads if is_transposed(access, axis, partner)]
                with rows_of_squares(elements, transposed, columns, reduced[partner], self.lanes) as (
                    from_squares,
                    row,
                ):
                    add(from_squares, {**inner, partner: row}, ())
            elif self._unrolled is not None:
                for term in range(axes.sizes[self._unrolled]):
                    add(elements, {**inner, self._unrolled: Index.of(term)}, ())
            else:
                add(elements, inner, ())
        results = [total.get() for total in totals]
        if is_spread:
            results = self._across_lanes(results)
            if self._monoids:
                results = apply_computation(self._reducer, initials + results)
        kept, _ = points_at(dict.fromkeys(reduced, Index.of(0)))
        for array, result in zip(arrays, results, strict=True):
            array.store(kept, result, guard)

    def _across_lanes(self, totals: list[Value]) -> list[Value]:
        while (half := totals[0].lanes // 2) > 0:
            low, high = ([total.shuffle(range(start, start + half)) for total in totals] for start in (0, half))
            if not self._monoids:  # Of two NaNs an argmax keeps the left one, so that must be the earlier.
                earlier = low[1] <= high[1]
                low, high = (
                    [select(earlier, a, b) for a, b in zip(x, y, strict=True)] for x, y in ((low, high), (high, low))
                )
            totals = apply_computation(self._reducer, low + high)
        return totals
