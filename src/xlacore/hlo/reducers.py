"""What can be proved about the computation that a reduction, a window or a scatter applies."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlacore.element_type import PRED, ElementType
from xlacore.hlo.ir import HloComputation, Instruction

MONOIDS = frozenset({"add", "multiply", "maximum", "minimum", "and", "or", "xor"})


def results_of(computation: HloComputation) -> tuple[Instruction, ...]:
    root = computation.root
    return root.operands if root.opcode == "tuple" else (root,)


def monoids(reducer: HloComputation) -> tuple[str, ...] | None:
    """For each input, the one commutative op with an identity that combines it; None for any other reducer."""
    results, parameters = results_of(reducer), reducer.parameters
    if 2 * len(results) != len(parameters):
        return None
    for result, left, right in zip(results, parameters, parameters[len(results) :], strict=False):
        if result.opcode not in MONOIDS or {*result.operands} != {left, right}:
            return None
    return tuple([result.opcode for result in results])


def reducer_opcode(reducer: HloComputation) -> str | None:
    """The op, if all that the reducer does is apply one to its two parameters, in order."""
    root = reducer.root
    return root.opcode if root.operands == reducer.parameters and not root.attributes else None


def is_plain_sum(reducer: HloComputation) -> bool:
    """Whether it takes one input, and adds."""
    return monoids(reducer) == ("add",)


def is_float_sum(reducer: HloComputation) -> bool:
    """Whether it adds floats, one sum for each input."""
    return set(monoids(reducer) or ()) == {"add"} and all(p.shape.element_type.is_float for p in reducer.parameters)


def is_order_free(reducer: HloComputation) -> bool:
    """Whether any order of the terms gives the same result."""
    opcodes = monoids(reducer)
    return opcodes is not None and all(
        opcode in ("maximum", "minimum") or not parameter.shape.element_type.is_float
        for opcode, parameter in zip(opcodes, reducer.parameters, strict=False)
    )


def identity(opcode: str, element_type: ElementType) -> Any:
    """The number that a monoid's op combines with any other to give that other, down to the sign of a zero."""
    if element_type is PRED:
        return opcode in ("multiply", "minimum", "and")
    if element_type.is_float:
        return {"add": -0.0, "multiply": 1.0, "maximum": -np.inf, "minimum": np.inf}[opcode]
    least, greatest = element_type.bounds
    ones = -1 if element_type.is_signed else greatest
    return {"multiply": 1, "maximum": least, "minimum": greatest, "and": ones}.get(opcode, 0)
