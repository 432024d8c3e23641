"""Takes from LAPACK's decompositions the stages that have kernels, which are faster and use every core.

The stages are those that LAPACK itself goes through, so the vectors have its signs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from xlacore.backends.cpu.linalg.lowering import Lowering
from xlacore.backends.cpu.linalg.selection import MOST_ITERATED_SIZE, is_thin
from xlacore.backends.cpu.machine import Machine
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.term import Term
from xlacore.passes.expand.lapack import bidiagonal_svd, tridiagonal_eigh
from xlacore.passes.expand.matrices import (
    COLUMNS,
    ROWS,
    adjoint,
    identity,
    matrix_expansion,
    numbers,
    real,
    size_of,
    zeros,
)
from xlacore.passes.expand.tracing import join


@functools.cache
def in_stages(opcode: str, machine: Machine) -> Callable[[Instruction], Instruction]:
    return matrix_expansion(_eigh if opcode == "eigh" else functools.partial(_svd, Lowering(machine)))


def _eigh(a: Term, lower: bool) -> list[Term]:
    """From the upper triangle, the reflectors are those of the reversed matrix."""
    forms, direction = a.apply("tridiagonal", lower=lower), 1 if lower else -1
    values, vectors = tridiagonal_eigh(forms[1], forms[2])
    vectors, reflectors = vectors.astype(a.element_type)[:, ::direction], forms[0][:, ::direction, ::direction]
    # The first reflector would start in the second row. One that does nothing goes before it.
    shifted = join([zeros(a, (*a.shape.dimensions[:2], 1)), reflectors[:, :, :-1]], COLUMNS)
    taus = join([zeros(a, (size_of(a, 0), 1)), forms[3][:, ::direction]], 1)
    return [values, vectors.apply("householder-multiply", shifted, taus)[:, ::direction]]


def _svd(lowering: Lowering, a: Term, compute_uv: bool, full_matrices: bool) -> list[Term]:
    """A wide matrix is factored as its adjoint, whose vectors change sides."""
    is_wide = size_of(a, ROWS) < size_of(a, COLUMNS)
    tall = adjoint(a) if is_wide else a
    if is_thin(a.shape):
        reflectors, taus = (qr := tall.apply("qr"))[0], qr[1]
        square = reflectors[:, : size_of(tall, COLUMNS)]
        triangle = (numbers(square, ROWS) <= numbers(square, COLUMNS)).select(square, 0)
        values, *sides = _square_svd(lowering, adjoint(triangle) if is_wide else triangle, compute_uv)
    else:
        reflectors, taus, right, right_taus = lowering.bidiagonal(tall)
        values, *sides = bidiagonal_svd(_diagonal(reflectors), _diagonal(right)[:, 1:], is_wide, compute_uv)
    if not compute_uv:
        return [values]
    u, vh = (side.astype(a.element_type) for side in sides)
    long, short = (adjoint(vh), u) if is_wide else (u, adjoint(vh))
    long = _extended(long, size_of(tall, ROWS), full_matrices).apply("householder-multiply", reflectors, taus)
    if not is_thin(a.shape):
        short = short.apply("householder-multiply", right, right_taus)
    return [values, short, adjoint(long)] if is_wide else [values, long, adjoint(short)]


def _square_svd(lowering: Lowering, a: Term, compute_uv: bool) -> list[Term]:
    if size_of(a, ROWS) > MOST_ITERATED_SIZE:
        return _svd(lowering, a, compute_uv, full_matrices=False)
    svd = a.apply("svd", compute_uv=compute_uv, full_matrices=False)
    return [svd[k] for k in range(3)] if compute_uv else [svd]


def _diagonal(a: Term) -> Term:
    """Of a tall matrix, and real. It reads the transpose, which is how a kernel leaves it."""
    batch, rows, columns = a.shape.dimensions
    return real(a.transpose((0, 2, 1)).reshape((batch, rows * columns))[:, :: rows + 1])


def _extended(corner: Term, rows: int, is_square: bool) -> Term:
    """With rows of zeros below, and perhaps the identity's columns beside those."""
    batch, count, _ = corner.shape.dimensions
    long = Term(compose.pad_in_dim(corner.instruction, compose.scalar(0, corner.element_type), ROWS, 0, rows - count))
    return join([long, identity(zeros(long, (batch, rows, rows)))[:, :, count:]], COLUMNS) if is_square else long
