"""Applies the expressions of reducers and comparators to whole arrays."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction, operands_of, post_order
from xlacore.hlo.ops import make
from xlacore.hlo.scalar_functions import IDENTITIES_ON_SCALARS


def over_arrays(expressions: Sequence[Instruction], arguments: Sequence[Instruction]) -> list[Instruction]:
    """Elementwise expressions of a lowered computation, with an array for each of its parameters."""
    new: dict[Instruction, Instruction] = {}
    for old in post_order(expressions, operands_of):
        if old.opcode == "parameter":
            new[old] = arguments[old["number"]]
        elif old.opcode == "constant":
            new[old] = compose.broadcast_to(old, arguments[0].shape.dimensions)
        elif old.opcode in IDENTITIES_ON_SCALARS:
            new[old] = new[old.operands[0]]
        else:
            new[old] = make(old.opcode, *[new[operand] for operand in old.operands], **old.attributes)
    return [new[expression] for expression in expressions]
