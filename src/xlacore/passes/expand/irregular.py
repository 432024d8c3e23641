"""The products of `hlo.ops.irregular`, in time that grows with their entries and not with their dense form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xlacore.element_type import S32, S64, ElementType
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.contraction import accumulator_type
from xlacore.hlo.ops.irregular import RaggedLayout, plain_dot_attributes
from xlacore.hlo.ops.rules import pick
from xlacore.hlo.term import Term
from xlacore.passes.expand.tracing import as_call, repeat
from xlacore.shape import Dimensions, Shape

# A group's last tile is computed whole, so tiles are half of a mean group. With fewer rows than this, a product's time
# goes to reading the other operand anyway.
_LEAST_TILE = 16


def _zeros(element_type: ElementType, sizes: Sequence[int]) -> Term:
    return Term(compose.full(0, Shape.array(element_type, sizes)))


def _clamped(indices: Term, limit: int, element_type: ElementType) -> Term:
    own = indices.element_type
    return indices.apply("maximum", 0).apply("minimum", min(limit, own.bounds[1])).astype(element_type)


def _running(x: Term, opcode: str) -> Term:
    """The cumulative sum or maximum of numbers that are not negative, along the last dimension."""
    return Term(compose.cumulative(x.instruction, compose.scalar(0, x.element_type), opcode, x.shape.rank - 1))


def _add_at(totals: Term, places: Term, terms: Term) -> Term:
    return totals.apply(
        "scatter",
        places,
        terms,
        to_apply=compose.binary_computation("add", totals.element_type),
        update_window_dims=range(1, totals.shape.rank),
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
        index_vector_dim=1,
        indices_are_sorted=True,
    )


def _csr_dot(values: Term, columns: Term, row_starts: Term, dense: Term) -> Term:
    own, count, width = dense.element_type, values.shape.size, dense.shape.dimensions[1:]
    accumulator, counter = accumulator_type(own, own), S32 if max(count, row_starts.shape.size) < 1 << 31 else S64
    if not (count and dense.shape.size):
        return _zeros(own, (row_starts.shape.size - 1, *width))
    starts = _running(_clamped(row_starts, count, counter), "maximum")
    picked = dense.apply(
        "gather",
        columns,
        offset_dims=range(1, dense.shape.rank),
        collapsed_slice_dims=[0],
        start_index_map=[0],
        index_vector_dim=1,
        slice_sizes=[1, *width],
    )
    terms = values.reshape([count, *[1] * len(width)]).astype(accumulator) * picked.astype(accumulator)
    return terms.apply("segment-sums", starts).astype(own)


def segment_sums_by_scatter(sums: Instruction) -> Instruction:
    """For a backend with no kernel for them."""
    terms, starts = map(Term, sums.operands)
    # A term's segment is the last that starts at or before it. Those outside all segments fall outside the result.
    marks = _add_at(
        _zeros(starts.element_type, terms.shape.dimensions[:1]), starts, Term(compose.full(1, starts.shape))
    )
    return _add_at(Term(compose.full(0, sums.shape)), _running(marks, "add") - 1, terms).instruction


def _grouped(x: Term, groups: Sequence[Dimensions]) -> Term:
    sizes = [math.prod(pick(x.shape.dimensions, group)) for group in groups]
    return x.transpose(d for group in groups for d in group).reshape(sizes)


def _window(x: Term, starts: Sequence[Term], sizes: Sequence[int]) -> Term:
    """A slice along the first dimensions."""
    zeros = [compose.scalar(0, starts[0].element_type)] * (x.shape.rank - len(starts))
    return x.apply("dynamic-slice", *starts, *zeros, sizes=[*sizes, *x.shape.dimensions[len(sizes) :]])


def _with_window(x: Term, starts: Sequence[Term], window: Term) -> Term:
    zeros = [compose.scalar(0, starts[0].element_type)] * (x.shape.rank - len(starts))
    return x.apply("dynamic-update-slice", window, *starts, *zeros)


def _ragged_dot(lhs: Term, rhs: Term, group_sizes: Term, **attributes: Any) -> Term:
    """Walks along the ragged dimension a tile at a time. A step ends early where its group does."""
    layout = RaggedLayout.of(attributes, lhs.shape.rank, rhs.shape.rank)
    if layout.kind == "batch":
        return lhs.apply("dot", rhs, **plain_dot_attributes(attributes))
    result = lhs.apply("ragged-dot", rhs, group_sizes, **attributes).shape
    if not (lhs.shape.size and rhs.shape.size and result.size):
        return Term(compose.full(0, result))
    accumulator, count = accumulator_type(lhs.element_type, result.element_type), group_sizes.shape.dimensions[-1]
    group_sizes = group_sizes.broadcast_to([*pick(lhs.shape.dimensions, layout.lhs[0] + layout.lhs[1]), count])
    lhs, rhs = _grouped(lhs, layout.lhs), _grouped(rhs, layout.rhs)
    batch, outer, length, inner, _ = lhs.shape.dimensions
    ends = _running(_clamped(group_sizes, length, S64), "add").apply("minimum", length).reshape([batch, outer, count])
    tile, columns = min(max(length // (2 * count), _LEAST_TILE), length), rhs.shape.dimensions[-1]

    def product(x: Term, y: Term, lhs_terms: Sequence[int], rhs_terms: Sequence[int]) -> Term:
        numbers = {"lhs_contracting_dims": lhs_terms, "rhs_contracting_dims": rhs_terms}
        return x.apply("dot", y, element_type=accumulator, precision=attributes["precision"], **numbers)

    def walk(number: Term, totals: Term) -> Sequence[Term]:
        b, p = number.astype(S64) / outer, number.astype(S64).apply("remainder", outer)

        def step(_: Term, totals: Term, group: Term, position: Term) -> Sequence[Term]:
            end = _window(ends, [b, p, group], [1, 1, 1]).reshape([])
            stop, place = end.apply("minimum", position + tile), [b, p, position.apply("minimum", length - tile)]
            steps = Term(compose.iota(S64, [1, 1, tile, 1, 1], 2)) + place[2]
            is_inside, x = (position <= steps) & (steps < stop), _window(lhs, place, [1, 1, tile])
            if layout.kind == "rows":
                rows = product(x, _window(rhs, [group, b], [1, 1])[0, 0], [4], [0])
                totals = _with_window(totals, place, is_inside.select(rows, _window(totals, place, [1, 1, tile])))
            else:
                x, y = (is_inside.select(z, 0) for z in (x, _window(rhs, place, [1, 1, tile])))
                total = _window(totals, [group, b], [1, 1]) + product(x, y, range(4), range(4))
                totals = _with_window(totals, [group, b], total)
            return totals, group + (stop == end).astype(S64), stop

        start = Term(compose.scalar(0, S64))
        return repeat(length // tile + count, step, totals, start, start)[:1]

    sizes = (batch, outer, length, inner) if layout.kind == "rows" else (count, batch, lhs.shape.dimensions[-1])
    (totals,) = repeat(batch * outer, walk, _zeros(accumulator, (*sizes, columns)))
    return totals.astype(result.element_type).reshape(result.dimensions)


EXPANSIONS = {"csr-dot": as_call(_csr_dot), "ragged-dot": as_call(_ragged_dot)}
