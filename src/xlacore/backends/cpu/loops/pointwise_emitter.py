"""Emits a nest that stores one or more values at each point."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from xlacore.backends.cpu.loops.interior import each_side
from xlacore.backends.cpu.loops.nest import Nest, shifted
from xlacore.backends.cpu.loops.spans import Span, each_piece, each_point, each_vector, lanes_within
from xlacore.backends.cpu.loops.transposed_reads import each_transposed_row
from xlacore.codegen.addressing import Array, advance, mask_of, split_lanes
from xlacore.codegen.elements import Elements
from xlacore.codegen.values import Value
from xlacore.element_type import PRED, U8
from xlacore.hlo.index import Guard, Index, Point, lane_index
from xlacore.hlo.ir import Instruction


def emit_pointwise(
    nest: Nest,
    elements: Elements,
    origin: Point,
    spans: Sequence[Span],
    outputs: Mapping[Instruction, Array],
    prefetched: Sequence[Array] = (),
) -> None:
    """Writes the outputs at `origin` plus each point of the spans, and asks for that point of the `prefetched`."""
    function = elements.function
    _, axis, lanes, across, unrolled = nest.vectors

    def point_at(indices: Mapping[int, Index]) -> Point:
        return shifted(origin, nest.axes.point([indices[k] for k in range(len(spans))]))

    def store(elements: Elements, copies: Sequence[Mapping[int, Index]], guard: Guard) -> None:
        points = list(map(point_at, copies))
        # Every load comes before any store, since a result may lie on an operand.
        computed = [[elements.at(stage, point, guard) for point in points] for stage in nest.stages]
        for array in prefetched:
            array.prefetch(points[0], lanes * len(points))
        for stage, parts in zip(nest.stages, computed, strict=True):
            _store_copies(outputs[stage], points, parts, guard)

    positions = itertools.product(*(map(Index.of, range(nest.axes.sizes[k])) for k in unrolled))
    copies = [dict(zip(unrolled, position, strict=True)) for position in positions]
    fields = {k: spans[k] for k in [nest.field_axis] if k is not None}
    with each_point(function, {k: spans[k] for k in nest.loop_order if k not in (axis, across, *fields)}) as outer:
        if axis is None:
            store(elements, [outer], ())
        elif across is not None:
            with (
                each_piece(function, spans[axis], lanes) as columns,
                each_transposed_row(elements, nest, columns, spans[across]) as (from_tiles, row),
            ):
                indices = {**outer, axis: columns.start + lane_index(lanes), across: row}
                store(from_tiles, [{**indices, **copy} for copy in copies], lanes_within(columns, lanes))
        elif nest.has_interior_body:
            for index, tail in each_vector(elements, nest, spans[axis]):
                indices = {**outer, axis: index}
                for side, guard in each_side(elements, nest.stages, point_at(indices), tail):
                    store(side, [indices], guard)
        else:
            for index, guard in each_vector(elements, nest, spans[axis]):
                with each_point(function, fields) as field:
                    store(elements, [{**outer, **field, axis: index, **copy} for copy in copies], guard)


def _store_copies(array: Array, points: Sequence[Point], parts: Sequence[Value], guard: Guard) -> None:
    """Writes the values of an unrolled body."""
    start, varying = split_lanes(array.position(points[0]))
    if len(points) == 1 or varying.lanes == 1:
        for point, part in zip(points, parts, strict=True):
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
