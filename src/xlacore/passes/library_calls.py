"""Hands factorisations to LAPACK, where the program may call the host and SciPy is installed."""

from __future__ import annotations

from xlacore.hlo.ir import HloModule, Instruction
from xlacore.hlo.ops.decompositions import PREFIXES
from xlacore.hlo.ops.lapack import has_lapack

_ONLY_IN_LAPACK = frozenset({"eigh", "eig", "schur", "svd", "pivoted-qr"})
_EXPANDED_IF_SMALL = frozenset(
    {"cholesky", "triangular-solve", "lu", "qr", "householder-product", "hessenberg", "tridiagonal"}
)
# Up to so many rows or columns, an expansion is as fast, and needs no SciPy. The CPU has kernels for all larger ones.
_INLINED_SIZE = 64
_LONG_SIZE = 256  # With a longer side, a quarter as many.


def use_lapack(module: HloModule) -> HloModule:
    """With calls of LAPACK for the decompositions and the large factorisations. The others are expanded later."""
    if not (any(map(_suits_lapack, module.instructions())) and has_lapack()):
        return module
    from xlacore.passes.expand.lapack import CALLS

    return module.rewritten(lambda i: CALLS[i.opcode](i) if _suits_lapack(i) else i)


def _suits_lapack(instruction: Instruction) -> bool:
    opcode, operands = instruction.opcode, instruction.operands
    if opcode not in _ONLY_IN_LAPACK and opcode not in _EXPANDED_IF_SMALL:
        return False
    matrices = operands[0].shape
    shorter, longer = sorted(matrices.dimensions[-2:])
    is_wanted = opcode in _ONLY_IN_LAPACK or shorter > (_INLINED_SIZE if longer <= _LONG_SIZE else _INLINED_SIZE // 4)
    return is_wanted and matrices.element_type in PREFIXES and all(x.shape.size for x in operands)
