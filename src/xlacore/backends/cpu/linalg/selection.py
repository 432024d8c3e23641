"""Chooses the factorisations and solves that get kernels. The rest are expanded into ordinary ops."""

from __future__ import annotations

import math

from xlacore.backends.cpu.machine import Machine
from xlacore.hlo.ir import HloModule, Instruction

OPCODES = frozenset({"cholesky", "triangular-solve", "lu", "qr", "householder-product", "householder-multiply"})
# An expansion keeps a tiny matrix in registers, and runs its vectors across a batch of small ones.
_MOST_EXPANDED_SIZE, _MOST_EXPANDED_IN_BATCH = 4, 8


def use_kernels(module: HloModule, machine: Machine) -> HloModule:
    if not any(map(_suits_kernel, module.instructions())):
        return module
    from xlacore.backends.cpu.linalg.lowering import lowering

    return module.rewritten(lambda i: lowering(i.opcode, machine)(i) if _suits_kernel(i) else i)


def _suits_kernel(instruction: Instruction) -> bool:
    if instruction.opcode not in OPCODES or not all(x.shape.size for x in instruction.operands):
        return False
    *batch, rows, _ = instruction.operands[0].shape.dimensions
    return rows > (_MOST_EXPANDED_IN_BATCH if math.prod(batch) > rows else _MOST_EXPANDED_SIZE)
