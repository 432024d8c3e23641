"""Emits a nest that reduces. A vector may span several registers, which gives as many independent accumulators."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from xlacore.backends.cpu.loops.nest import Nest, later_terms, shifted
from xlacore.backends.cpu.loops.spans import Span, each_piece, each_point, each_vector, lanes_within
from xlacore.backends.cpu.loops.transposed_reads import each_transposed_row
from xlacore.codegen.addressing import Array, bound, evaluate, mask_of
from xlacore.codegen.elements import Elements
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function
from xlacore.codegen.reducer import Reducer
from xlacore.codegen.values import Value, select
from xlacore.hlo.index import ZERO, Guard, Index, Point, lane_index
from xlacore.hlo.indexing import reduced_point

_Indices = Mapping[int, Index]  # By axis.


def emit_reduction(
    nest: Nest,
    elements: Elements,
    origin: Point,
    spans: Sequence[Span],
    outputs: Sequence[Array],
    first_term: Index = ZERO,
) -> None:
    """Writes the results at `origin` plus each point of the spans. A resumed nest begins at `first_term`."""
    function, axes, (reduce,) = elements.function, nest.axes, nest.stages
    reducer = Reducer(reduce)

    def point_at(indices: _Indices) -> Point:
        return axes.point([indices.get(k, ZERO) for k in range(len(axes.sizes))])

    for kept, guard, columns in _each_result(elements, nest, spans):
        initials = [elements.at(initial, ()) for initial in reducer.initials]
        if nest.is_resumed:
            stored = outputs[0].load(shifted(origin, point_at(kept)), guard)
            initials = [select(evaluate(function, first_term) == 0, initials[0], stored)]
        starts = reducer.identities(initials) if nest.spreads_terms else initials
        totals = [Variable(start.spread(nest.vectors.lanes)) for start in starts]
        for reader, reduced, tail in _each_term(elements, nest, columns):
            point = point_at({**kept, **reduced})
            term = reduced_point(reduce, shifted(origin, point), later_terms(point[len(origin) :], first_term))
            before = [total.get() for total in totals]
            after = reducer.combine(before, [reader.at(x, term, guard + tail) for x in reducer.inputs])
            mask = mask_of(function, tail)
            for total, old, new in zip(totals, before, after, strict=True):
                total.set(new if mask is None else select(mask, new, old))
        results = [total.get() for total in totals]
        if nest.spreads_terms:
            results = reducer.finish(initials, _merge_lanes(reducer, results))
        for array, result in zip(outputs, results, strict=True):
            array.store(shifted(origin, point_at(kept)), result, guard)


def _each_result(
    elements: Elements, nest: Nest, spans: Sequence[Span]
) -> Iterator[tuple[_Indices, Guard, Span | None]]:
    """Inside the loops over the kept axes, yields each body: its indices, its lanes, and any transposed span."""
    function, (_, axis, lanes, across, _) = elements.function, nest.vectors
    for outer in _each_outer_point(function, nest, spans):
        if axis is None or nest.spreads_terms:
            yield outer, (), None
        elif across is not None:
            with each_piece(function, spans[axis], lanes) as columns:
                yield {**outer, axis: columns.start + lane_index(lanes)}, lanes_within(columns, lanes), columns
        else:
            for index, guard in each_vector(elements, nest, spans[axis]):
                yield {**outer, axis: index}, guard, None


def _each_outer_point(function: Function, nest: Nest, spans: Sequence[Span]) -> Iterator[_Indices]:
    with each_point(function, {k: spans[k] for k in nest.loop_order if k != nest.vectors.axis}) as outer:
        if (peeled := nest.peeled_axis) is None:
            yield outer
            return
        index, last = evaluate(function, outer[peeled]), nest.axes.sizes[peeled] - 1
        for is_last in function.cases(index == last, 2):
            yield {**outer, peeled: Index.of(last) if is_last else bound(index, 0, last - 1)}


def _each_term(elements: Elements, nest: Nest, columns: Span | None) -> Iterator[tuple[Elements, _Indices, Guard]]:
    """Inside the loops over the reduced axes, yields each body: where it reads, its indices, and its lanes."""
    function, sizes = elements.function, nest.axes.sizes
    _, axis, _, across, unrolled = nest.vectors
    looped = [k for k in range(nest.axes.first_group, len(sizes)) if k not in (axis, across, *unrolled)]
    with each_point(function, {k: Span.whole(sizes[k]) for k in looped}) as outer:
        if axis is not None and nest.spreads_terms:
            for index, tail in each_vector(elements, nest, Span.whole(sizes[axis])):
                yield elements, {**outer, axis: index}, tail
        elif columns is not None and across is not None:
            with each_transposed_row(elements, nest, columns, Span.whole(sizes[across])) as (from_tiles, row):
                yield from_tiles, {**outer, across: row}, ()
        elif unrolled:
            for term in range(sizes[unrolled[0]]):
                yield elements, {**outer, unrolled[0]: Index.of(term)}, ()
        else:
            yield elements, outer, ()


def _merge_lanes(reducer: Reducer, totals: list[Value]) -> list[Value]:
    while (half := totals[0].lanes // 2) > 0:
        low, high = ([total.shuffle(range(start, start + half)) for total in totals] for start in (0, half))
        totals = reducer.merge(low, high)
    return totals
