"""Gives each update in place its own array of zeros, made just before it.

One that several share would be stored until the last of them, and copied for each of the others.
"""

from __future__ import annotations

from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.passes.fusion.rules import updated_operands


def fill_for_each_update(computation: HloComputation) -> HloComputation:
    if not any(_is_fill(x) for instruction in computation.instructions for x in updated_operands(instruction)):
        return computation
    new: dict[Instruction, Instruction] = {}
    order: list[Instruction] = []
    for instruction in computation.instructions:
        operands = [new[operand] for operand in instruction.operands]
        for number, x in enumerate(operands[: len(updated_operands(instruction))]):
            if _is_fill(x):
                order.append(own := make(x.opcode, *x.operands, **x.attributes))
                own.origin, operands[number] = x.origin, own
        new[instruction] = instruction.with_operands(operands)
        order.append(new[instruction])
    used = {new[computation.root], *(operand for instruction in order for operand in instruction.operands)}
    return HloComputation(computation.name, [i for i in order if i in used or not _is_fill(i)], new[computation.root])


def _is_fill(x: Instruction) -> bool:
    return x.opcode == "undefined" or (x.opcode == "broadcast" and not x["dimensions"])
