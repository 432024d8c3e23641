"""Lets a ReLU's gradient test the activation instead of its input, so that only one of the two is stored."""

from __future__ import annotations

from xlacore.hlo.ir import HloComputation, Instruction, remap


def compare_after_maximum(computation: HloComputation) -> HloComputation:
    """`x > c` becomes `max(x, c) > c`, which is equal even for NaN, where `x` has no other use."""
    if not any(map(_is_greater, computation.instructions)):
        return computation
    maxima: dict[Instruction, Instruction] = {}
    for x, users in computation.users().items():
        if len(users) == 2 and x is not computation.root and x.opcode != "parameter":
            comparison, maximum = sorted(users, key=lambda user: user.opcode)
            is_pair = _is_greater(comparison) and maximum.opcode == "maximum" and comparison.operands[0] is x
            if is_pair and set(comparison.operands) == set(maximum.operands):
                maxima[comparison] = maximum
    if not maxima:
        return computation
    new: dict[Instruction, Instruction] = {}

    def test_maximum(old: Instruction, rebuilt: Instruction) -> Instruction | None:
        if (maximum := maxima.get(old)) is None:
            return None
        return rebuilt.with_operands([remap([maximum], new)[maximum], rebuilt.operands[1]])  # It may come later.

    return computation.rewritten(test_maximum, new)


def _is_greater(instruction: Instruction) -> bool:
    return instruction.opcode == "compare" and instruction["direction"] == "GT" and not instruction["total_order"]
