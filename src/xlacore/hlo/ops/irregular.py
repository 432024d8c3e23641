"""Products whose structure is data: a sparse matrix in CSR form, and groups of rows of varying size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xlacore.hlo.definition import Attributes, Cost, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import Array, convert, multiply
from xlacore.hlo.ops.attributes import INTS, OPTIONAL_INTS
from xlacore.hlo.ops.contraction import DOT, accumulator_type, oracle_type
from xlacore.hlo.ops.movement import flatten_groups
from xlacore.hlo.ops.rules import (
    INTEGER,
    NUMBER,
    other_dimensions,
    pick,
    require,
    require_array,
    require_dimensions,
    require_same_type,
)
from xlacore.shape import Dimensions, Shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator

_DOT_ATTRIBUTES = {name: attribute for name, attribute in DOT.attributes.items() if name != "algorithm"}


def _infer_csr_dot(shapes: Sequence[Shape], _: Attributes) -> Shape:
    values, columns, row_starts, dense = shapes
    require_same_type(require_array(values, NUMBER, "the values"), dense)
    for role, shape in (("the columns", columns), ("the row starts", row_starts)):
        require(require_array(shape, INTEGER, role).rank == 1, "{} must be a vector; got {}", role, shape)
    require(values.dimensions == columns.dimensions, "needs a column for each value; got {} and {}", columns, values)
    require(row_starts.size, "the row starts need a last entry, where the last row ends; got {}", row_starts)
    require(dense.rank in (1, 2), "multiplies a vector or a matrix; got {}", dense)
    return dense.with_dimensions((row_starts.size - 1, *dense.dimensions[1:]))


def _clamped(indices: Array, limit: int) -> Array:
    return np.clip(indices.astype(np.float64), 0, limit).astype(np.int64)


@np.errstate(all="ignore")
def _evaluate_csr_dot(_: object, instruction: Instruction, operands: Sequence[Array]) -> Array:
    (values, columns, row_starts, dense), shape = operands, instruction.shape
    accumulator = accumulator_type(shape.element_type, shape.element_type)
    totals = np.zeros(shape.dimensions, accumulator.dtype)
    if len(dense):
        starts = np.maximum.accumulate(_clamped(row_starts, len(values)))
        entries = np.arange(starts[0], starts[-1])
        factors = convert(values[entries], accumulator).reshape(-1, *[1] * (dense.ndim - 1))
        terms = multiply(factors, convert(dense[_clamped(columns[entries], len(dense) - 1)], accumulator))
        np.add.at(totals, np.repeat(np.arange(len(totals)), np.diff(starts)), terms)
    return convert(totals, shape.element_type)


@np.errstate(all="ignore")
def _evaluate_segment_sums(_: object, instruction: Instruction, operands: Sequence[Array]) -> Array:
    (terms, starts), totals = operands, np.zeros(instruction.shape.dimensions, instruction.shape.dtype)
    np.add.at(totals, np.repeat(np.arange(len(totals)), np.diff(starts)), terms[starts[0] : starts[-1]])
    return totals


class RaggedLayout(NamedTuple):
    """The dimensions of a ragged dot's operands, by their roles.

    Where the groups are of rows, the lhs is [batch, outer rows, ragged, inner rows, contracting], and the rhs
    [group, batch, contracting, columns]. Where they are of terms, the lhs is [batch, outer terms, ragged, inner terms,
    rows], and the rhs the same with columns for rows. Each batch and outer position has group sizes of its own.
    """

    kind: str  # What the ragged dimension counts: "rows", "terms", or "batch", where the groups change nothing.
    lhs: tuple[Dimensions, ...]
    rhs: tuple[Dimensions, ...]

    @staticmethod
    def of(attributes: Attributes, lhs_rank: int, rhs_rank: int) -> RaggedLayout:
        (ragged,), group = attributes["lhs_ragged_dims"], attributes["rhs_group_dims"]
        batch, terms = attributes["lhs_batch_dims"], attributes["lhs_contracting_dims"]
        rhs_batch, rhs_terms = attributes["rhs_batch_dims"], attributes["rhs_contracting_dims"]
        rows = other_dimensions(lhs_rank, batch, terms)
        columns = other_dimensions(rhs_rank, group, rhs_batch, rhs_terms)

        def cut(dimensions: Dimensions, at: int) -> tuple[Dimensions, ...]:
            return dimensions[:at], dimensions[at : at + 1], dimensions[at + 1 :]

        if ragged in batch:
            return RaggedLayout("batch", ((), *cut(batch, batch.index(ragged))), ())
        if ragged in rows:
            return RaggedLayout(
                "rows", (batch, *cut(rows, rows.index(ragged)), terms), (group, rhs_batch, rhs_terms, columns)
            )
        at = terms.index(ragged)
        return RaggedLayout("terms", (batch, *cut(terms, at), rows), (rhs_batch, *cut(rhs_terms, at), columns))


def plain_dot_attributes(attributes: Attributes) -> Attributes:
    return {name: attributes[name] for name in _DOT_ATTRIBUTES} | {"algorithm": ""}


def _infer_ragged_dot(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    lhs, rhs, sizes = map(require_array, shapes)
    ragged, group = attributes["lhs_ragged_dims"], attributes["rhs_group_dims"]
    require(len(ragged) == 1, "lhs_ragged_dims must name one dimension; got {}", ragged)
    require_dimensions(ragged, lhs.rank, "lhs_ragged_dims")
    has_row_groups = ragged[0] not in attributes["lhs_batch_dims"] + attributes["lhs_contracting_dims"]
    require(len(group) == has_row_groups, "the rhs has a group dimension just where rows are ragged; got {}", group)
    # The rest is a dot's rule, in which the group dimension is one more of the rhs's own.
    whole = DOT.infer([lhs, rhs], plain_dot_attributes(attributes))
    taken = attributes["rhs_batch_dims"] + attributes["rhs_contracting_dims"]
    require_dimensions(group + taken, rhs.rank, "the rhs group, batch and contracting dimensions")
    layout = RaggedLayout.of(attributes, lhs.rank, rhs.rank)
    outer = pick(lhs.dimensions, layout.lhs[0] + layout.lhs[1])
    fits = require_array(sizes, INTEGER, "the group sizes").rank and sizes.dimensions[:-1] in ((), outer)
    require(fits, "the group sizes must be a vector, or one for each position of {}; got {}", outer, sizes)
    count = sizes.dimensions[-1]
    if layout.kind == "rows":
        require(rhs.dimensions[group[0]] == count, "{} must have {} groups in dimension {}", rhs, count, group[0])
        own = other_dimensions(rhs.rank, taken)
        return whole.with_dimensions(whole.dimensions[: -len(own)] + pick(rhs.dimensions, layout.rhs[-1]))
    return whole.with_dimensions((count, *whole.dimensions)) if layout.kind == "terms" else whole


@np.errstate(all="ignore")
def _evaluate_ragged_dot(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Array]) -> Any:
    (lhs, rhs, sizes), shape = operands, instruction.shape
    layout = RaggedLayout.of(instruction.attributes, lhs.ndim, rhs.ndim)
    if layout.kind == "batch":
        dot = Instruction(DOT, instruction.operands[:2], plain_dot_attributes(instruction.attributes), shape)
        return DOT.evaluate(evaluator, dot, [lhs, rhs])
    accumulator = accumulator_type(instruction.operands[0].shape.element_type, shape.element_type)
    outer = pick(lhs.shape, layout.lhs[0] + layout.lhs[1])
    lhs, rhs = (
        flatten_groups(convert(convert(x, accumulator), oracle_type(accumulator)), *groups)
        for x, groups in ((lhs, layout.lhs), (rhs, layout.rhs))
    )
    count = sizes.shape[-1]
    sizes = np.broadcast_to(_clamped(sizes, lhs.shape[2]), (*outer, count)).reshape(*lhs.shape[:2], count)
    if layout.kind == "rows":
        totals = np.zeros((*lhs.shape[:-1], rhs.shape[-1]), lhs.dtype)
    else:
        totals = np.zeros((count, len(lhs), lhs.shape[-1], rhs.shape[-1]), lhs.dtype)
    for b, p, g in np.ndindex(sizes.shape):
        start = sizes[b, p, :g].sum()
        part = (b, p, slice(start, start + sizes[b, p, g]))
        if layout.kind == "rows":
            totals[part] = lhs[part] @ rhs[g, b]
        else:
            totals[g, b] += np.tensordot(lhs[part], rhs[part], ([0, 1], [0, 1]))
    return convert(totals, shape.element_type).reshape(shape.dimensions)


def _ragged_dot_cost(instruction: Instruction) -> Cost:
    lhs, rhs = (operand.shape for operand in instruction.operands[:2])
    shared = (instruction[f"rhs_{role}_dims"] for role in ("group", "batch", "contracting"))
    return Cost(flops=2 * lhs.size * math.prod(pick(rhs.dimensions, other_dimensions(rhs.rank, *shared))))


DEFINITIONS = (
    OpDefinition(
        "csr-dot",
        _infer_csr_dot,
        _evaluate_csr_dot,
        arity=4,
        cost=lambda i: Cost(flops=2 * i.operands[0].shape.size * math.prod(i.shape.dimensions[1:])),
    ),
    # For each two neighbouring starts, the sum of the terms' rows from one to the other. No start is below the one
    # before it, or beyond the rows.
    OpDefinition(
        "segment-sums",
        lambda shapes, _: shapes[0].with_dimensions((shapes[1].size - 1, *shapes[0].dimensions[1:])),
        _evaluate_segment_sums,
        arity=2,
        cost=lambda i: Cost(flops=i.operands[0].shape.size),
        internal=True,
    ),
    OpDefinition(
        "ragged-dot",
        _infer_ragged_dot,
        _evaluate_ragged_dot,
        _DOT_ATTRIBUTES | {"lhs_ragged_dims": INTS, "rhs_group_dims": OPTIONAL_INTS},
        3,
        _ragged_dot_cost,
    ),
)
