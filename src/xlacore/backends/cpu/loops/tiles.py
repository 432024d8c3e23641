"""Cuts a domain into tiles, which threads share, and loops over one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.schedule import Section
from xlacore.codegen.addressing import bound, evaluate
from xlacore.codegen.function import Function
from xlacore.codegen.values import minimum
from xlacore.hlo.index import ZERO, Guard, Index, lane_index, unflatten, within
from xlacore.integer_math import ceil_div, round_up

_MAX_STRETCHES = 5


@dataclass(frozen=True)
class Span:
    """`count` consecutive indices, at least one, from `start`."""

    start: Index
    count: Index

    @staticmethod
    def whole(size: int) -> Span:
        return Span(ZERO, Index.of(size))


def block_near(size: int, wanted: int, multiple: int = 1) -> int:
    """A block length of about `wanted`; one that divides the size if there is one, since its loops need no tail."""
    wanted = round_up(max(wanted, 1), multiple)
    if 2 * size <= 3 * wanted:
        return size
    counts = range(max(size // (2 * wanted), 1), min(2 * size // wanted, size // (2 * wanted) + 1024) + 1)
    exact = (size // count for count in counts if size % (count * multiple) == 0)
    return min(exact, key=lambda block: abs(block - wanted), default=wanted)


def block_at(function: Function, span: Span, number: Index, block: int) -> Span:
    """One of the blocks that a span is cut into."""
    start = number * block
    if not span.count.terms and span.count.offset % block == 0:
        return Span(span.start + start, Index.of(block))
    left = span.count - start
    if not left.terms or left.high <= block:
        return Span(span.start + start, left if left.terms else Index.of(min(left.offset, block)))
    return Span(span.start + start, bound(minimum(evaluate(function, left), block), 1, block))


@contextmanager
def tiles(kernel: Kernel, sizes: Sequence[int], blocks: Sequence[int], cycles: float) -> Iterator[list[Span]]:
    """Runs its body for every tile, in parallel if that pays."""
    counts = [ceil_div(size, block) for size, block in zip(sizes, blocks, strict=True)]
    with kernel.tasks(Section(math.prod(counts), cycles)) as item:
        numbers = unflatten(item, counts)
        yield [block_at(kernel.function, Span.whole(n), k, b) for n, k, b in zip(sizes, numbers, blocks, strict=True)]


@contextmanager
def steps(function: Function, count: Index, step: int = 1) -> Iterator[Index]:
    """Counts the steps that cover `count`, the last of which may be partial."""
    total = (count + step - 1) // step
    with function.loop(0, evaluate(function, total), at_least_once=True) as number:
        yield bound(number, 0, total.high - 1)


@contextmanager
def points(function: Function, spans: dict[int, Span]) -> Iterator[dict[int, Index]]:
    """Nested loops over the spans, outermost first."""
    with ExitStack() as loops:
        yield {axis: span.start + loops.enter_context(steps(function, span.count)) for axis, span in spans.items()}


def vectors(
    function: Function, span: Span, lanes: int, is_masked: bool, scalar_tail: bool = True, edges: Collection[int] = ()
) -> Iterator[tuple[Index, Guard]]:
    """Loops over a span by vectors. Yields each body that must be emitted: its index, and which lanes count.

    Where masks are cheap, a body that `is_masked` is emitted once; otherwise the tail gets a body of its own.
    So does each stretch between `edges`, in which the parts of a pad or a concatenation need no masks.
    """
    target, lane, count = function.target, lane_index(lanes), span.count
    whole, rest = divmod(count, lanes)
    cuts = sorted(
        {0, whole.high}
        | {cut for edge in edges for cut in (edge // lanes, ceil_div(edge, lanes)) if 0 < cut < whole.high}
    )
    if edges and not (span.start.terms or count.terms) and len(cuts) <= min(_MAX_STRETCHES + 1, whole.high):
        for first, last in itertools.pairwise(cuts):
            with function.loop(first, last) as step:
                yield span.start + bound(step, first, last - 1) * lanes + lane, ()
        if rest == ZERO:
            return
    elif rest == ZERO or whole.high == 0 or (target.has_avx512 and is_masked):
        with steps(function, count, lanes) as number:
            index = number * lanes + lane
            yield span.start + index, () if rest == ZERO else within(count - 1 - index, 0, count.high)
        return
    else:
        with function.loop(0, evaluate(function, whole)) as step:
            yield span.start + bound(step, 0, whole.high - 1) * lanes + lane, ()
    start = span.start + whole * lanes
    if target.vector_bytes < 32 and scalar_tail:  # No masked loads.
        with function.loop(0, evaluate(function, rest)) as step:
            yield start + bound(step, 0, rest.high - 1), ()
    elif rest.terms:
        with function.when(evaluate(function, rest) > 0):
            yield start + lane, (rest - 1 - lane,)
    else:
        yield start + lane, (rest - 1 - lane,)
