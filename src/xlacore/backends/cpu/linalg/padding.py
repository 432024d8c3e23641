"""Writes a transposed operand of a `linalg` op and its padding one after the other.

Loops transpose in register tiles only where no pad guards the read, and elsewhere gather each element.
"""

from __future__ import annotations

from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.passes.concatenation import written_in_turn
from xlacore.passes.fusion.rules import is_fusible

_LEAST_ELEMENTS = 256  # Fewer are gathered sooner than a second kernel is called.
_MOST_SEARCHED = 32  # Instructions, which keeps the pass linear.


def pad_in_place(instruction: Instruction) -> Instruction | None:
    if instruction.opcode != "linalg" or not any(map(_pads_transposed_rows, instruction.operands)):
        return None
    return instruction.with_operands(_in_turn(x) if _pads_transposed_rows(x) else x for x in instruction.operands)


def _pads_transposed_rows(pad: Instruction) -> bool:
    if pad.opcode != "pad" or any((*pad["low"], *pad["interior"], *pad["high"][:-1])) or pad["high"][-1] <= 0:
        return False
    found = [x for x in pad.operands if x.shape.size >= _LEAST_ELEMENTS]
    for x in found:
        if is_fusible(x) and len(found) < _MOST_SEARCHED:
            found += [y for y in x.operands if y.shape.size >= _LEAST_ELEMENTS and y not in found]
    return any(x.opcode == "transpose" for x in found)


def _in_turn(pad: Instruction) -> Instruction:
    x, filler = pad.operands
    margin = compose.broadcast_to(filler, (*x.shape.dimensions[:-1], pad["high"][-1]))
    return written_in_turn([x, margin], x.shape.rank - 1, pad.shape)
