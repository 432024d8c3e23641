"""Joins a chain of stencils into one kernel, by overlapped tiling.

A stencil reads its neighbours, so it cannot share a row with the stage before it. But it can share a tile, if that
stage is computed a little beyond the tile's edges: on its *halo*. Of

    a = x[:-2] + x[1:-1] + x[2:]
    b = a[:-2] + a[1:-1] + a[2:]

a tile of 4,096 elements of `b` first computes 4,098 of `a`, into the cache, and `a` never exists whole. Neighbouring
tiles both compute the elements that they share, so a chain is cut where that costs more than storing a stage would.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from xlacore.cancelling import check_cancelled
from xlacore.hlo.index import ZERO, Index, Point
from xlacore.hlo.indexing import Read, Trace, free_point
from xlacore.hlo.ir import Instruction
from xlacore.integer_math import ceil_div, round_up
from xlacore.passes.fusion.groups import Group
from xlacore.passes.fusion.kernel_order import KernelOrder
from xlacore.passes.fusion.reasons import Apart
from xlacore.passes.fusion.rules import (
    FAR_STORE_COST,
    MAX_FUSED_OPERATIONS,
    FusionPolicy,
    is_long_reduce,
    operation_cost,
)
from xlacore.passes.fusion.stages import Stages
from xlacore.shape import Dimensions

# Beginning a segment of consecutive elements costs as much as this many bytes of it: a partial vector, and the lines
# that arrive before the prefetcher has found it.
_SEGMENT_START_BYTES = 512
_SEGMENT_MULTIPLE = 16  # Elements, so that a tile's rows are whole vectors.
# Tiles shrink until there are this many to share among threads, as long as that adds no more than this to the work.
_WANTED_TILES, _SPLITTING_COST = 128, 1.1
_MAX_STAGES = 24  # Each merger looks at all of them again.


class Extent(NamedTuple):
    """A stage's part of a tile, along one dimension. Near an end, it moves inwards until it lies within the stage."""

    offset: int  # From the tile's start.
    length: int

    def start(self, tile_start: Index, size: int) -> Index:
        """`size` is the stage's."""
        start = tile_start + self.offset
        if self.length == size:
            return ZERO
        return start if start.low >= 0 and start.high <= size - self.length else start.clamped(0, size - self.length)


class Stencils:
    """How far from its own point each of a kernel's stages reads the others."""

    def __init__(
        self, stages: Sequence[Instruction], inputs: Iterable[Instruction], results: Sequence[Instruction]
    ) -> None:
        self.stages, self.results = stages, results
        self.rank = min(stage.shape.rank for stage in stages)
        self.sizes = tuple(max(result.shape.dimensions[d] for result in results) for d in range(self.rank))
        # For each stage, those that read it, with the least and the greatest distance along each dimension.
        self._readers: dict[Instruction, list[tuple[Instruction, list[tuple[int, int]]]]] = {s: [] for s in stages}
        self._costs: dict[Instruction, int] = {}  # Of an element.
        self._extents: dict[tuple[int, int], dict[Instruction, Extent]] = {}
        sources = {*inputs, *stages}
        for stage in stages:
            point, trace = free_point(stage.shape.dimensions), Trace(sources)
            trace.follow(*trace.expand(Read(stage, point)))
            self._costs[stage] = sum(map(operation_cost, trace.computed)) + len(trace.reads) + 1
            for read in trace.reads:
                if read.operand in self._readers:
                    distances = [read.point[d] - point[d] for d in range(self.rank)]
                    self._readers[read.operand].append((stage, [(index.low, index.high) for index in distances]))

    def extents(self, tile: Sequence[int]) -> dict[Instruction, tuple[Extent, ...]]:
        """Along each of the tile's dimensions. Beyond those, every stage is whole."""
        columns = [self._along(d, length) for d, length in enumerate(tile)]
        return {stage: tuple(column[stage] for column in columns) for stage in self.stages}

    def _along(self, d: int, length: int) -> Mapping[Instruction, Extent]:
        if (d, length) in self._extents:
            return self._extents[d, length]
        extents = self._extents[d, length] = {}
        for stage in reversed(self.stages):
            size = stage.shape.dimensions[d]
            needs = [(extents[x], x.shape.dimensions[d], *distances[d]) for x, distances in self._readers[stage]]
            if stage in self.results or not needs:  # The second is read only where a guard never holds.
                needs.append((Extent(0, length), round_up(self.sizes[d], length), 0, 0))
            begin = min(reader.offset + low for reader, _, low, _ in needs)
            least = max(
                # A reader that has moved inwards, from the start or from the end, must be covered too.
                max(reader.offset + reader.length + high - begin, reader.length + high, size - n + reader.length - low)
                for reader, n, low, high in needs
            )
            extents[stage] = Extent(0, size) if least >= size else Extent(begin, least)
        return extents

    def _boxes(self, tile: Sequence[int]) -> Iterator[tuple[Instruction, Dimensions]]:
        for stage, extents in self.extents(tile).items():
            yield stage, box_sizes(stage, extents)

    def tiles(self, tile: Sequence[int]) -> int:
        return math.prod(map(ceil_div, self.sizes, tile))

    def cached_bytes(self, tile: Sequence[int]) -> int:
        """What the stages hand each other for one tile."""
        handed = ((stage, box) for stage, box in self._boxes(tile) if self._readers[stage])
        return sum(math.prod(box) * stage.shape.element_type.itemsize for stage, box in handed)

    def cost(self, tile: Sequence[int]) -> float:
        """Of all tiles, in operations on one element."""
        total = 0.0
        for stage, box in self._boxes(tile):
            last_cut = max((d for d, size in enumerate(stage.shape.dimensions) if box[d] < size), default=0)
            segment_bytes = math.prod(box[last_cut:]) * stage.shape.element_type.itemsize
            total += self._costs[stage] * math.prod(box) * (1 + _SEGMENT_START_BYTES / segment_bytes)
        return total * self.tiles(tile)

    def best_tile(self, cache_bytes: int) -> Dimensions | None:
        """Halves whichever dimension adds least to the cost, until a tile fits."""
        tile, fitting_cost = self.sizes, math.inf
        while True:
            fits = self.cached_bytes(tile) <= cache_bytes
            halves = [half for d in range(self.rank) if (half := self._halved(tile, d)) != tile]
            if not halves:
                return tile if fits else None
            half = min(halves, key=self.cost)
            if fits:
                fitting_cost = min(fitting_cost, self.cost(tile))
                if self.tiles(tile) >= _WANTED_TILES or self.cost(half) > _SPLITTING_COST * fitting_cost:
                    return tile
            tile = half

    def _halved(self, tile: Dimensions, d: int) -> Dimensions:
        length = ceil_div(tile[d], 2)
        if d == self.rank - 1 and length > _SEGMENT_MULTIPLE:
            length = round_up(length, _SEGMENT_MULTIPLE)
        return (*tile[:d], length, *tile[d + 1 :])


def box_sizes(stage: Instruction, extents: Sequence[Extent]) -> Dimensions:
    """The dimensions of a stage's part of a tile."""
    return (*(extent.length for extent in extents), *stage.shape.dimensions[len(extents) :])


def box_origin(stage: Instruction, extents: Sequence[Extent], corner: Point) -> Point:
    """Where that part begins, for the tile at a corner."""
    starts = map(Extent.start, extents, corner, stage.shape.dimensions)
    return (*starts, *[ZERO] * (stage.shape.rank - len(extents)))


def join_stencils(order: KernelOrder, stages: Stages, policy: FusionPolicy) -> None:
    """Merges each group of pointwise stages with those that store a large array for it, where that is cheaper."""

    def is_stencil(group: Group) -> bool:
        return all(stages.kinds[s] == "loops" and not is_long_reduce(s) and s.shape.rank for s in group.stages)

    def large_sources(group: Group) -> list[Instruction]:
        return [x for x in group.inputs if x in order.groups and x.shape.nbytes >= policy.large_bytes]

    def cost(group: Group) -> float:
        stencils = Stencils(group.stages, group.inputs, order.outputs(group))
        return stencils.cost(group.overlapped_tile or stencils.sizes)

    def joined(producer: Group, group: Group) -> Group | Apart:
        members = producer.stages + group.stages
        if len(members) > _MAX_STAGES or len(producer.body) + len(group.body) > MAX_FUSED_OPERATIONS:
            return Apart.TOO_LARGE
        stencils = Stencils(members, producer.inputs | group.inputs, order.outputs(producer, group))
        tile = stencils.best_tile(policy.overlapped_tile_bytes)
        saved = FAR_STORE_COST * sum(stage.shape.size for stage in producer.stages if stage in group.inputs)
        if tile is None or stencils.cost(tile) > cost(producer) + cost(group) + saved:
            return Apart.HALO_TOO_WIDE
        if stencils.tiles(tile) < policy.parallel_rows:
            return Apart.TOO_FEW_ROWS
        if (merged := order.merge(producer, group)) is None:
            return Apart.NEEDED_EARLIER
        merged.overlapped_tile = tile
        return merged

    for group in order.in_order(order.groups.values()):
        check_cancelled()
        sources = large_sources(group)
        if sources and is_stencil(group):
            for producer in filter(is_stencil, reversed(order.in_order(order.groups[x] for x in sources))):
                outcome = joined(producer, group)
                if isinstance(outcome, Group):
                    group = outcome
                for source in filter(producer.stages.__contains__, sources):
                    stages.why_apart.pop(source, None)
                    if isinstance(outcome, Apart):
                        stages.why_apart[source] = outcome
