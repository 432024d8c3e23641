"""Computes small constants at compile time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xlacore.hlo import compose
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import Instruction
from xlacore.hlo.large_constants import is_large
from xlacore.hlo.scalar_functions import is_elementwise

# Larger results are cheaper to compute in a kernel than to hold.
FOLDED_ELEMENTS = 64
# Of a callee, which may run once for each element. That then takes about as long as compiling a kernel.
_FOLDED_INSTRUCTIONS = 64


def splat_value(instruction: Instruction) -> Any:
    """The NumPy scalar in every element, if the instruction is known to be one; else None."""
    if instruction.opcode == "broadcast":
        instruction = instruction.operands[0]
    return instruction["literal"][()] if instruction.opcode == "constant" and not instruction.shape.rank else None


def _is_known(instruction: Instruction) -> bool:
    if instruction.opcode == "broadcast":
        return instruction.shape.size <= FOLDED_ELEMENTS and instruction.operands[0].opcode == "constant"
    if instruction.opcode == "iota":
        return instruction.shape.size <= FOLDED_ELEMENTS
    return instruction.opcode == "constant" and not is_large(instruction.shape)


def _value(evaluator: Evaluator, instruction: Instruction) -> Any:
    operands = [_value(evaluator, operand) for operand in instruction.operands]
    return np.asarray(instruction.definition.evaluate(evaluator, instruction, operands))


def _is_quick(instruction: Instruction) -> bool:
    """With small operands and a small result, only a window or a callee can make the work large."""
    if math.prod(instruction.attributes.get("window_dimensions", ())) > FOLDED_ELEMENTS:
        return False
    return all(is_elementwise(c) and len(c.instructions) <= _FOLDED_INSTRUCTIONS for c in instruction.called)


def fold(instruction: Instruction) -> Instruction | None:
    """A constant for a small instruction over constants. One value throughout is a broadcast scalar."""
    shape, operands = instruction.shape, instruction.operands
    if not shape.is_array or not 0 < shape.size <= FOLDED_ELEMENTS:
        return None
    if instruction.opcode == "constant":
        literal = instruction["literal"]
        first = literal.reshape(-1)[:1]
        if shape.rank and not shape.element_type.is_complex and literal.tobytes() == first.tobytes() * shape.size:
            return compose.broadcast_to(compose.constant(first.reshape(())), shape.dimensions)
        return None
    if not operands or instruction.opcode == "broadcast" or instruction.definition.on_host:
        return None
    for operand in operands:
        if not _is_known(operand) or (operand.shape.size > FOLDED_ELEMENTS and instruction.opcode != "slice"):
            return None
    return compose.constant(_value(Evaluator(), instruction)) if _is_quick(instruction) else None
