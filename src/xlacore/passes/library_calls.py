"""Hands large factorisations to LAPACK, where the program may call the host and SciPy is installed."""

from __future__ import annotations

import importlib.util

from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.lapack import PREFIXES, TWINS

# Up to this many rows or columns, an inlined factorisation costs less than the call to the host.
_INLINED_SIZE = 64


def use_lapack(module: HloModule) -> HloModule:
    """The module with calls of LAPACK in place of its large factorisations. The others are expanded later."""
    if not any(map(_is_large, module.instructions())) or importlib.util.find_spec("scipy") is None:
        return module
    rewritten: dict[HloComputation, HloComputation] = {}
    for computation in module.computations:
        new: dict[Instruction, Instruction] = {}
        for old in computation.instructions:
            current = old.remapped(new)
            if _is_large(old):
                current = make(f"lapack-{old.opcode}", *current.operands, **old.attributes)
            new[old] = current.with_called(rewritten.__getitem__) if old.called else current
        root = new[computation.root]
        rewritten[computation] = HloComputation(computation.name, new.values(), root, computation.result_layout)
    return HloModule(module.name, rewritten[module.entry], module.config)


def _is_large(instruction: Instruction) -> bool:
    if instruction.opcode not in TWINS:
        return False
    matrices = instruction.operands[0].shape
    is_large = min(matrices.dimensions[-2:]) > _INLINED_SIZE and all(x.shape.size for x in instruction.operands)
    return is_large and matrices.element_type in PREFIXES
