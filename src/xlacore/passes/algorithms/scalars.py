"""Applies the expressions of reducers and comparators to whole arrays."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.hlo import compose
from xlacore.hlo.elementwise import IDENTITIES_ON_SCALARS
from xlacore.hlo.ir import Instruction, operands_of, post_order
from xlacore.hlo.ops import make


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


def results(instruction: Instruction) -> list[Instruction]:
    """The arrays of a variadic op."""
    if instruction.shape.is_array:
        return [instruction]
    return [make("get-tuple-element", instruction, index=k) for k in range(len(instruction.shape.elements))]


def variadic(arrays: Sequence[Instruction]) -> Instruction:
    return arrays[0] if len(arrays) == 1 else make("tuple", *arrays)


def pad_in_dim(
    x: Instruction, value: Instruction, dimension: int, low: int, high: int, interior: int = 0
) -> Instruction:
    low_, high_, interior_ = ([n * (d == dimension) for d in range(x.shape.rank)] for n in (low, high, interior))
    return make("pad", x, value, low=low_, high=high_, interior=interior_) if low or high or interior else x
