"""Loops over ranges of indices: by points, by pieces and by vectors."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from xlacore.codegen.addressing import bound, evaluate
from xlacore.codegen.function import Function
from xlacore.codegen.values import minimum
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


def each_vector(
    function: Function, span: Span, lanes: int, is_masked: bool, scalar_tail: bool = True, edges: Collection[int] = ()
) -> Iterator[tuple[Index, Guard]]:
    """Loops over a span by vectors. Yields each body that must be emitted: its index, and which lanes count.

    A body that `is_masked` is emitted once; otherwise the tail gets a body of its own, which is scalar where there are
    no masked loads and that is allowed. So does each piece between `edges`, if the span is fixed.
    """
    lane, count = lane_index(lanes), span.count
    whole, rest = divmod(count, lanes)
    cuts = sorted(
        {0, whole.high}
        | {cut for edge in edges for cut in (edge // lanes, ceil_div(edge, lanes)) if 0 < cut < whole.high}
    )
    if edges and not (span.start.terms or count.terms) and len(cuts) <= min(_MAX_BODIES + 1, whole.high):
        for first, last in itertools.pairwise(cuts):
            with function.loop(first, last) as step:
                yield span.start + bound(step, first, last - 1) * lanes + lane, ()
        if rest == ZERO:
            return
    elif rest == ZERO or whole.high == 0 or is_masked:
        with steps(function, count, lanes) as number:
            index = number * lanes + lane
            yield span.start + index, () if rest == ZERO else within(count - 1 - index, 0, count.high)
        return
    else:
        with function.loop(0, evaluate(function, whole)) as step:
            yield span.start + bound(step, 0, whole.high - 1) * lanes + lane, ()
    start = span.start + whole * lanes
    if scalar_tail and not function.target.has_masked_loads:
        with function.loop(0, evaluate(function, rest)) as step:
            yield start + bound(step, 0, rest.high - 1), ()
    elif rest.terms:
        with function.when(evaluate(function, rest) > 0):
            yield start + lane, (rest - 1 - lane,)
    else:
        yield start + lane, (rest - 1 - lane,)
