"""Spares most vectors of a padded or rolled array the masks that only its borders need.

The *interior* of a nest is where each pad gives its operand, and each concatenation its main part. One scalar test
for each vector tells whether it lies there. If so, it takes a body with no guards, and if not, the general one.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from xlacore.codegen.addressing import mask_of, split_lanes
from xlacore.codegen.elements import Elements
from xlacore.hlo.index import Guard, Index, Point
from xlacore.hlo.indexing import Read, Trace
from xlacore.hlo.ir import Instruction


def interior_guard(stages: Sequence[Instruction], sources: Container[Instruction], point: Point) -> Guard:
    """Where the point lies in the interior. It is empty if there is no border, or if a border's place is data."""
    trace = Trace(sources, in_interior=True).follow(*(Read(stage, point) for stage in stages))
    return () if any(map(trace.depends_on_data, trace.assumed)) else tuple(trace.assumed)


def each_side(
    elements: Elements, stages: Sequence[Instruction], point: Point, guard: Guard
) -> Iterator[tuple[Elements, Guard]]:
    """Yields the body for the border and that for the interior, where all lanes are on: its emitter, and its lanes."""
    function, interior = elements.function, interior_guard(stages, elements.sources, point)
    inside = mask_of(function, _in_every_lane(guard + interior)) if interior else None
    if inside is None:
        yield elements, guard
        return
    for is_inside in function.cases(~(~inside).any(), 2):
        yield (Elements(function, elements.sources, in_interior=True), ()) if is_inside else (elements, guard)


def _in_every_lane(guard: Guard) -> Guard:
    """Scalar margins where possible, and of those that differ by a constant only the least."""
    least: dict[Index, int] = {}
    for margin in guard:
        shared, varying = split_lanes(margin)
        if not any(atom.inputs for atom in varying.terms):
            margin = shared + varying.low
        key = Index(margin.terms)
        least[key] = min(least.get(key, margin.offset), margin.offset)
    return tuple([key + offset for key, offset in least.items()])
