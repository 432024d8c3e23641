"""Places buffers of known lifetimes in memory, so that those alive at one time do not overlap."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from xlacore.hlo.ir import Instruction
from xlacore.integer_math import round_up

SCRATCH_ALIGNMENT = 64
# Less scratch than this is not worth the time that it takes to search for a better placement.
_SEARCHED_BYTES = 32 << 10
# Placing by size and borrowing both take quadratic time, so they consider only this many of the largest buffers.
_MOST_SEARCHED = 1000


@dataclass(eq=False)
class Buffer:
    """Memory from time `first` to `last`: a parameter's or constant's (`given`), a result's, or scratch at `offset`."""

    size: int
    first: float
    last: float
    given: Instruction | None = None
    result: int | None = None
    offset: int = 0
    lender: int | None = None  # The result in whose memory it lies, at `offset`, before that result is written.
    alignment: int = SCRATCH_ALIGNMENT
    # Given buffers that the step which first writes this reads only just before overwriting.
    may_replace: set[Buffer] = field(default_factory=set)


def place(buffers: Sequence[Buffer]) -> int:
    """Gives each buffer an offset in the scratch block; returns its size."""
    total = _place_by_time(buffers)
    if total <= _SEARCHED_BYTES:
        return total
    offsets = [buffer.offset for buffer in buffers]
    if (smaller := _place_by_size(buffers)) < total:
        return smaller
    for buffer, offset in zip(buffers, offsets, strict=True):
        buffer.offset = offset
    return total


def _place_by_time(buffers: Sequence[Buffer]) -> int:
    """Each goes in the first gap that fits when its life begins."""
    # At one time, lives begin before any ends, and the largest begins first.
    events = [(b.first, False, -b.size, k) for k, b in enumerate(buffers)]
    events += [(b.last, True, 0, k) for k, b in enumerate(buffers)]
    gaps: list[tuple[int, float]] = [(0, math.inf)]
    total = 0
    for _, ends, _, number in sorted(events):
        buffer = buffers[number]
        size = round_up(buffer.size, SCRATCH_ALIGNMENT)
        if not size:
            continue
        if ends:
            stop: float
            start, stop = buffer.offset, buffer.offset + size
            low = high = bisect.bisect(gaps, (start, stop))
            if low and gaps[low - 1][1] == start:
                low, start = low - 1, gaps[low - 1][0]
            if gaps[high][0] == stop:
                high, stop = high + 1, gaps[high][1]
            gaps[low:high] = [(start, stop)]
        else:
            found = next(k for k, (start, stop) in enumerate(gaps) if stop - start >= size)
            buffer.offset, stop = gaps[found]
            gaps[found : found + 1] = [(buffer.offset + size, stop)] if buffer.offset + size < stop else []
            total = max(total, buffer.offset + size)
    return total


def _place_by_size(buffers: Sequence[Buffer]) -> int:
    """The largest go first, so that small ones with long lives do not break up the gaps."""
    by_size = sorted(buffers, key=lambda buffer: -buffer.size)
    placed: list[Buffer] = []
    for buffer in by_size[:_MOST_SEARCHED]:
        buffer.offset = _lowest_offset(buffer, placed)
        bisect.insort(placed, buffer, key=lambda other: other.offset)
    end, rest = max(map(_end, placed)), by_size[_MOST_SEARCHED:]
    total = end + _place_by_time(rest)
    for buffer in rest:
        buffer.offset += end
    return total


def _end(buffer: Buffer) -> int:
    return buffer.offset + round_up(buffer.size, SCRATCH_ALIGNMENT)


def _lowest_offset(buffer: Buffer, placed: Sequence[Buffer]) -> int:
    """Where it fits among buffers that are sorted by offset."""
    offset = 0
    for other in placed:
        if other.first <= buffer.last and buffer.first <= other.last:
            if other.offset >= offset + buffer.size:
                break
            offset = max(offset, _end(other))
    return offset


def borrow_from_results(buffers: Sequence[Buffer], results: Sequence[Buffer]) -> None:
    """Moves buffers from the fullest time into results that are written after their lives end, while any will go.

    A gradient's results are as large as its weights, and are written last, when the activations are done with.
    """
    if sum(buffer.size for buffer in buffers) <= _SEARCHED_BYTES:
        return
    live = np.zeros(int(max(buffer.last for buffer in buffers)) + 2)
    for buffer in buffers:
        live[int(buffer.first)] += buffer.size
        live[int(buffer.last) + 1] -= buffer.size
    live = live.cumsum()
    waiting = sorted(buffers, key=lambda buffer: -buffer.size)[:_MOST_SEARCHED]
    lenders = sorted(sorted(results, key=lambda result: -result.size)[:_MOST_SEARCHED], key=lambda result: result.first)
    lent: dict[Buffer, list[Buffer]] = {result: [] for result in lenders}
    while live[fullest := int(live.argmax())] > _SEARCHED_BYTES:
        number = next((k for k, buffer in enumerate(waiting) if buffer.first <= fullest <= buffer.last), None)
        if number is None:
            break
        buffer = waiting.pop(number)
        for result in lenders:  # The soonest written first, which leaves the others to longer lives.
            if buffer.last < result.first and buffer.size <= result.size and buffer.alignment <= result.alignment:
                offset = _lowest_offset(buffer, lent[result])
                if offset + buffer.size <= result.size:
                    buffer.lender, buffer.offset = result.result, offset
                    bisect.insort(lent[result], buffer, key=lambda other: other.offset)
                    live[int(buffer.first) : int(buffer.last) + 1] -= buffer.size
                    break
