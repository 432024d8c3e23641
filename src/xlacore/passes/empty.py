"""What an op with an empty operand comes to, so that no kernel has to think about empty arrays."""

from __future__ import annotations

from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make


def without_empty_operands(instruction: Instruction) -> Instruction | None:
    """An equal instruction, for one whose result is not empty; None if it needs no change."""
    opcode, operands, shape = instruction.opcode, instruction.operands, instruction.shape
    count = len(operands) // 2
    if opcode in ("dot", "convolution", "fft"):
        return compose.full(0, shape)
    if opcode in ("pad", "select-and-scatter"):
        return compose.broadcast_to(operands[-1], shape.dimensions)
    if opcode == "concatenate":
        return make(opcode, *(operand for operand in operands if operand.shape.size), **instruction.attributes)
    if opcode == "dynamic-update-slice":
        return operands[0]
    if opcode == "scatter" and not operands[-1].shape.size:
        return compose.variadic(operands[:count])
    if opcode == "reduce":
        sizes = next(shape.leaves()).dimensions
        return compose.variadic([compose.broadcast_to(initial, sizes) for initial in operands[count:]])
    if opcode == "reduce-window":
        # Every window holds nothing but padding, so one of them gives them all.
        window, sizes = instruction["window_dimensions"], next(shape.leaves()).dimensions
        padding = [compose.broadcast_to(initial, window) for initial in operands[count:]]
        one = make(
            "reduce", *padding, *operands[count:], dimensions=range(len(window)), to_apply=instruction["to_apply"]
        )
        return compose.variadic([compose.broadcast_to(total, sizes) for total in compose.arrays_of(one)])
    return None
