"""Loops that cover arrays with whole vectors, and need no masks. A strip is one vector of neighbouring positions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from xlacore.backends.cpu.kernel import Kernel, piece_start
from xlacore.backends.cpu.schedule import Section
from xlacore.codegen.addressing import counted
from xlacore.codegen.function import Function
from xlacore.hlo.index import ZERO, Index, Point, lane_index, unflatten
from xlacore.integer_math import ceil_div, floor_power_of_two


def strips(function: Function, size: int, lanes: int) -> Iterator[tuple[Index, int]]:
    """Covers each of `range(size)` once. Yields a vector's start and lanes inside a loop, then shorter ones."""
    whole, rest = divmod(size, lanes)
    if whole:
        with counted(function, whole) as strip:
            yield strip * lanes, lanes
    for start, fewer in unrolled_strips(rest, lanes):
        yield Index.of(size - rest + start), fewer


def unrolled_strips(size: int, lanes: int) -> list[tuple[int, int]]:
    """The same with no loop: each vector's start and lanes."""
    found, start = [], 0
    while start < size:
        found.append((start, lanes if size - start >= lanes else floor_power_of_two(size - start)))
        start += found[-1][1]
    return found


class VectorTiling(NamedTuple):
    """Tiles of one vector each. A tile has `step` positions of one dimension, and the whole of the later ones.

    With 16 lanes, the tiles of a [100, 7, 3] are [1, 5, 3]: 15 lanes, and `counts` of (100, 2).
    """

    sizes: tuple[int, ...]
    dimension: int
    step: int

    @staticmethod
    def of(sizes: Sequence[int], most_lanes: int) -> VectorTiling:
        """Takes last dimensions whole, as long as two of them fit."""
        if not sizes:
            return VectorTiling((), 0, 1)
        dimension = len(sizes) - 1
        while dimension and 2 * math.prod(sizes[dimension:]) <= most_lanes:
            dimension -= 1
        block = math.prod(sizes[dimension + 1 :])
        step = min(most_lanes // block, sizes[dimension])
        is_whole = step == sizes[dimension]
        return VectorTiling(tuple(sizes), dimension, step if is_whole or block > 1 else floor_power_of_two(step))

    @property
    def extent(self) -> int:
        """Of the dimension that is cut."""
        return self.sizes[self.dimension] if self.sizes else 1

    @property
    def block(self) -> int:
        """The lanes of each position in that dimension."""
        return math.prod(self.sizes[self.dimension + 1 :])

    @property
    def lanes(self) -> int:
        return self.step * self.block

    @property
    def counts(self) -> tuple[int, ...]:
        """The tiles along each dimension, up to the one that is cut."""
        return (*self.sizes[: self.dimension], ceil_div(self.extent, self.step))

    def start(self, function: Function, tile: Point) -> Index:
        """A tile's first position along the dimension that is cut. The last tile overlaps the one before it."""
        return piece_start(function, tile[-1], self.step, self.extent)

    def point(self, tile: Point, start: Index) -> Point:
        first, *rest = unflatten(lane_index(self.lanes), (self.step, *self.sizes[self.dimension + 1 :]))
        return (*tile[:-1], start + first, *rest)[: len(self.sizes)]

    def __str__(self) -> str:
        tile = [*[1] * self.dimension, self.step, *self.sizes[self.dimension + 1 :]][: len(self.sizes)]
        return f"vectors of {self.lanes} lanes, each a tile {tile} of {list(self.sizes)}"


@contextmanager
def nested(function: Function, counts: Sequence[int]) -> Iterator[Point]:
    """A loop for each count."""
    with ExitStack() as loops:
        yield tuple([loops.enter_context(counted(function, count)) if count > 1 else ZERO for count in counts])


@contextmanager
def parallel_nest(kernel: Kernel, counts: Sequence[int], section: Section) -> Iterator[Point]:
    """`nested`, whose outer loops are the tasks of a section from `balancing.outer_loops`."""
    shared = next(d for d in range(1, len(counts) + 1) if math.prod(counts[:d]) == section.tasks)
    with kernel.tasks(section) as task, nested(kernel.function, counts[shared:]) as inner:
        yield (*unflatten(task, counts[:shared]), *inner)
