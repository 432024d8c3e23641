"""Recognises argmax and argmin among reductions."""

from __future__ import annotations

import itertools

import numpy as np

from xlacore.element_type import PRED
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloComputation, Instruction

_ONLY_COMPARES = frozenset({"parameter", "compare", "select", "and", "or", "not", "tuple"})


def finds_extreme(reduce: Instruction) -> bool:
    """Whether this is an argmax or argmin: the first extreme, or first NaN, of values paired with their positions.

    A reducer that only compares and selects sees nothing but how its arguments are ordered, so trying
    every ordering proves what it does.
    """
    if len(reduce.operands) != 4 or len(reduce["dimensions"]) != 1:
        return False
    values, positions = reduce.operands[:2]
    reducer: HloComputation = reduce["to_apply"]
    position_type = positions.shape.element_type
    if (
        (dimension := _counted_dimension(positions)) != reduce["dimensions"][0]
        or not position_type.is_integer
        or positions.shape.dimensions[dimension] > position_type.bounds[1]
        or not _keeps_roles_apart(reducer)
    ):
        return False
    samples = [0, 1, np.nan] if values.shape.element_type.is_float else [0, 1]
    cases = np.array(list(itertools.product(samples, (0, 1), repeat=2))).T
    a, i, b, j = (column.astype(p.shape.dtype) for column, p in zip(cases, reducer.parameters, strict=True))
    value, position = Evaluator().map(reducer, [a, i, b, j])
    for better in (cases[0] > cases[2], cases[0] < cases[2]):
        keeps = better | (a != a) | ((a == b) & (i < j))
        same_value = np.array_equal(value.astype(float), np.where(keeps, *cases[::2]), equal_nan=True)
        if same_value and np.array_equal(position, np.where(keeps, i, j)):
            return True
    return False


def prefers_greater(reducer: HloComputation) -> bool:
    """Whether the reducer of an extreme is that of an argmax."""
    zero_then_one = [np.array([k // 2], parameter.shape.dtype) for k, parameter in enumerate(reducer.parameters)]
    return bool(Evaluator().map(reducer, zero_then_one)[1].item())


def _counted_dimension(positions: Instruction) -> int:
    """The dimension along which an iota counts, or else -1. HLO text spells one as a broadcast vector."""
    source = positions.operands[0] if positions.opcode == "broadcast" else positions
    if source.opcode != "iota":
        return -1
    return int(source["dimension"] if source is positions else positions["dimensions"][source["dimension"]])


def _keeps_roles_apart(reducer: HloComputation) -> bool:
    """Whether values meet only values, and positions only positions, in comparisons and selections alone."""
    roles: dict[Instruction, object] = {parameter: parameter["number"] % 2 for parameter in reducer.parameters}
    for instruction in reducer.instructions:
        opcode, met = instruction.opcode, {roles.get(operand) for operand in instruction.operands[-2:]}
        if opcode not in _ONLY_COMPARES or instruction.attributes.get("total_order"):
            return False
        if opcode in ("compare", "select") and len(met) != 1:
            return False
        if opcode in ("and", "or", "not") and instruction.shape.element_type is not PRED:
            return False
        if opcode == "select":
            roles[instruction] = met.pop()
    return reducer.root.opcode == "tuple" and [roles.get(result) for result in reducer.root.operands] == [0, 1]
