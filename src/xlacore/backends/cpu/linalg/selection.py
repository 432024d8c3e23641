"""Chooses the factorisations and solves that get kernels. The rest are expanded, or left to LAPACK."""

from __future__ import annotations

import math

from xlacore.backends.cpu.machine import Machine
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.hlo.ops.lapack import has_lapack
from xlacore.shape import Shape

_HAVE_KERNELS = frozenset({
    "cholesky", "triangular-solve", "lu", "qr", "householder-product", "householder-multiply", "hessenberg",
    "tridiagonal",
})  # fmt: skip
# An expansion keeps a tiny matrix in registers, and runs its vectors across a batch of small ones.
_MOST_EXPANDED_SIZE, _MOST_EXPANDED_IN_BATCH = 4, 8
# Up to this size LAPACK finds vectors by QR iteration, whose signs a change of rounding flips. Such a matrix goes to it
# whole, so that they are jaxlib's.
MOST_ITERATED_SIZE = 25


def use_kernels(module: HloModule, machine: Machine) -> HloModule:
    if any(map(_has_stages, module.instructions())) and has_lapack():
        from xlacore.backends.cpu.linalg.decompositions import in_stages

        module = module.rewritten(lambda i: in_stages(i.opcode, machine)(i) if _has_stages(i) else i)
    if not any(map(_suits_kernel, module.instructions())):
        return module
    from xlacore.backends.cpu.linalg.lowering import lowering

    return module.rewritten(lambda i: lowering(i.opcode, machine)(i) if _suits_kernel(i) else i)


def _has_stages(instruction: Instruction) -> bool:
    if instruction.opcode not in ("eigh", "svd") or not instruction.operands[0].shape.size:
        return False
    shape = instruction.operands[0].shape
    has_no_vectors = instruction.opcode == "svd" and not instruction["compute_uv"]
    return (max if has_no_vectors and is_thin(shape) else min)(shape.dimensions[-2:]) > MOST_ITERATED_SIZE


def is_thin(matrices: Shape) -> bool:
    """Whether LAPACK's SVD would start with a QR factorisation."""
    shorter, longer = sorted(matrices.dimensions[-2:])
    return longer >= (17 * shorter // 9 if matrices.element_type.is_complex else 11 * shorter // 6)


def _suits_kernel(instruction: Instruction) -> bool:
    if instruction.opcode not in _HAVE_KERNELS or not all(x.shape.size for x in instruction.operands):
        return False
    *batch, rows, _ = instruction.operands[0].shape.dimensions
    return rows > (_MOST_EXPANDED_IN_BATCH if math.prod(batch) > rows else _MOST_EXPANDED_SIZE)
