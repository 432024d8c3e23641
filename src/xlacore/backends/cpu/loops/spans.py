"""Loops over ranges of indices: by points, by pieces and by vectors."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from xlacore.backends.cpu.loops.nest import Nest
from xlacore.codegen.addressing import bound, evaluate
from xlacore.codegen.elements import Elements
from xlacore.codegen.function import Function
from xlacore.codegen.values import Value, maximum, minimum
from xlacore.element_type import S64, U64
from xlacore.hlo.index import ZERO, Guard, Index, lane_index, within
from xlacore.integer_math import ceil_div

_MAX_BODIES = 5  # Of a loop that is cut at edges: a pad on both sides needs this many.


@dataclass(frozen=True)
class Span:
    """`count` consecutive indices, at least one, from `start`."""

    start: Index
    count: Index

    @staticmethod
    def whole(size: int) -> Span:
        return Span(ZERO, Index.of(size))


def lanes_within(span: Span, lanes: int) -> Guard:
    """Which lanes of a vector at the span's start lie within it."""
    return within(span.count - 1 - lane_index(lanes), 0, lanes)


def piece_of(function: Function, span: Span, number: Index, length: int) -> Span:
    """One of the pieces of this length that a span is cut into. The last may be shorter."""
    start = number * length
    if not span.count.terms and span.count.offset % length == 0:
        return Span(span.start + start, Index.of(length))
    left = span.count - start
    if not left.terms or left.high <= length:
        return Span(span.start + start, left if left.terms else Index.of(min(left.offset, length)))
    return Span(span.start + start, bound(minimum(evaluate(function, left), length), 1, length))


@contextmanager
def steps(function: Function, count: Index, step: int = 1) -> Iterator[Index]:
    """Counts the steps that cover `count`, the last of which may be partial."""
    total = (count + step - 1) // step
    with function.loop(0, evaluate(function, total), at_least_once=True) as number:
        yield bound(number, 0, total.high - 1)


@contextmanager
def each_piece(function: Function, span: Span, length: int) -> Iterator[Span]:
    with steps(function, span.count, length) as number:
        yield piece_of(function, span, number, length)


@contextmanager
def each_point(function: Function, spans: dict[int, Span]) -> Iterator[dict[int, Index]]:
    """Nested loops over the spans, outermost first."""
    with ExitStack() as loops:
        yield {axis: span.start + loops.enter_context(steps(function, span.count)) for axis, span in spans.items()}


def each_vector(elements: Elements, nest: Nest, span: Span) -> Iterator[tuple[Index, Guard]]:
    """Loops over a span of the nest's vector axis. Yields each body that must be emitted: its index, and its lanes.

    Unless every vector is masked, the tail gets a body of its own. So does each piece between the nest's edges.
    """
    function, lanes, count = elements.function, nest.vectors.lanes, span.count
    lane, (whole, rest) = lane_index(lanes), divmod(count, lanes)
    cuts = {cut for edge in nest.edges for cut in (edge // lanes, ceil_div(edge, lanes)) if 0 < cut < whole.high}
    if nest.edges and not (span.start.terms or count.terms) and len(cuts) < min(_MAX_BODIES, whole.high - 1):
        for first, last in itertools.pairwise(sorted({0, *cuts, whole.high})):
            with function.loop(first, last) as step:
                yield span.start + bound(step, first, last - 1) * lanes + lane, ()
        if rest == ZERO:
            return
    elif rest == ZERO or whole.high == 0 or nest.masks_every_vector:
        with _live_vectors(elements, nest, span, (count + lanes - 1) // lanes, at_least_once=True) as number:
            index = number * lanes + lane
            yield span.start + index, () if rest == ZERO else within(count - 1 - index, 0, count.high)
        return
    else:
        with _live_vectors(elements, nest, span, whole, at_least_once=False) as number:
            yield span.start + number * lanes + lane, ()
    start = span.start + whole * lanes
    if not (nest.is_reduction or function.target.has_masked_loads):
        with function.loop(0, evaluate(function, rest)) as step:
            yield start + bound(step, 0, rest.high - 1), ()
        return
    with ExitStack() as conditions:
        if rest.terms:
            conditions.enter_context(function.when(evaluate(function, rest) > 0))
        if nest.live and nest.live.direction in ("LT", "LE"):
            conditions.enter_context(function.when(_live_edge(elements, nest) > evaluate(function, start)))
        yield start + lane, (rest - 1 - lane,)


@contextmanager
def _live_vectors(elements: Elements, nest: Nest, span: Span, count: Index, at_least_once: bool) -> Iterator[Index]:
    """Counts the span's first so many vectors, less those that hold no live point."""
    function, lanes = elements.function, nest.vectors.lanes
    first: Value | int = 0
    last = evaluate(function, count)
    if nest.live:
        edge = maximum(_live_edge(elements, nest) - evaluate(function, span.start), 0).bitcast(U64)
        if nest.live.direction in ("LT", "LE"):
            last = minimum(((edge + (lanes - 1)) // lanes).bitcast(S64), last)
        else:
            first = minimum((edge // lanes).bitcast(S64), last)
    with function.loop(first, last, at_least_once=at_least_once and not nest.live) as number:
        yield bound(number, 0, count.high - 1)


def _live_edge(elements: Elements, nest: Nest) -> Value:
    """No live point of a prefix lies at or after this one, and none of a suffix lies before it."""
    assert nest.live is not None
    limit = evaluate(elements.function, elements.index(nest.live.limit, (), nest.axes.sizes[0]))
    return limit + 1 if nest.live.direction == "LE" else limit
