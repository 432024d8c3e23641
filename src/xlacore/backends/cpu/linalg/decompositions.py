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
from xlacore.passes.expand.factorisations import with_real_diagonal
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
    transposed,
    zeros,
)
from xlacore.passes.expand.tracing import join


@functools.cache
def in_stages(opcode: str, machine: Machine) -> Callable[[Instruction], Instruction]:
    return matrix_expansion(functools.partial(_eigh if opcode == "eigh" else _svd, Lowering(machine)))


def _eigh(lowering: Lowering, a: Term, lower: bool) -> list[Term]:
    """From the upper triangle, the reflectors are those of the reversed matrix."""
    direction = 1 if lower else -1
    a = a[:, ::direction, ::direction]
    reduced, taus = lowering.hessenberg(with_real_diagonal(a, a), "tridiagonal")
    values, vectors = tridiagonal_eigh(_diagonal(reduced)[:, ::direction], _diagonal(reduced, below=1)[:, ::direction])
    # The first reflector starts in the second row, so one that does nothing goes before it.
    reflectors, taus = transposed(_padded(transposed(reduced), 1, -1)), _padded(taus, 1, 0)
    vectors = vectors.astype(a.element_type)[:, ::direction].apply("householder-multiply", reflectors, taus)
    return [values, vectors[:, ::direction]]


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


def _diagonal(a: Term, below: int = 0) -> Term:
    """Of a tall matrix, and real. It reads the transpose, which is how a kernel leaves it."""
    batch, rows, columns = a.shape.dimensions
    return real(transposed(a).reshape((batch, rows * columns))[:, below :: rows + 1])


def _padded(x: Term, before: int, after: int) -> Term:
    """With so many rows of zeros."""
    return Term(compose.pad_in_dim(x.instruction, compose.scalar(0, x.element_type), ROWS, before, after))


def _extended(corner: Term, rows: int, is_square: bool) -> Term:
    """With rows of zeros below, and perhaps the identity's columns beside those."""
    batch, count, _ = corner.shape.dimensions
    long = _padded(corner, 0, rows - count)
    return join([long, identity(zeros(long, (batch, rows, rows)))[:, :, count:]], COLUMNS) if is_square else long
