"""Takes from LAPACK's decompositions the stages that have kernels, which are faster and use every core.

The stages are those that LAPACK itself goes through, so the vectors have its signs.
"""

from __future__ import annotations

from xlacore.hlo import compose
from xlacore.hlo.term import Term
from xlacore.passes.expand.lapack import tridiagonal_eigh
from xlacore.passes.expand.matrices import COLUMNS, ROWS, adjoint, identity, matrix_expansion, numbers, size_of, zeros
from xlacore.passes.expand.tracing import join


def _eigh(a: Term, lower: bool) -> list[Term]:
    """From the upper triangle, the reflectors are those of the reversed matrix."""
    forms, direction = a.apply("tridiagonal", lower=lower), 1 if lower else -1
    values, vectors = tridiagonal_eigh(forms[1], forms[2])
    vectors, reflectors = vectors.astype(a.element_type)[:, ::direction], forms[0][:, ::direction, ::direction]
    # The first reflector would start in the second row. One that does nothing goes before it.
    shifted = join([zeros(a, (*a.shape.dimensions[:2], 1)), reflectors[:, :, :-1]], COLUMNS)
    taus = join([zeros(a, (size_of(a, 0), 1)), forms[3][:, ::direction]], 1)
    return [values, vectors.apply("householder-multiply", shifted, taus)[:, ::direction]]


def _thin_svd(a: Term, compute_uv: bool, full_matrices: bool) -> list[Term]:
    """Decomposes only the triangle of a QR factorisation, or of an LQ one."""
    is_wide = size_of(a, ROWS) < size_of(a, COLUMNS)
    turned = adjoint if is_wide else lambda x: x
    qr = turned(a).apply("qr")
    batch, rows, columns = qr[0].shape.dimensions
    square = qr[0][:, :columns]
    triangle = (numbers(square, ROWS) <= numbers(square, COLUMNS)).select(square, 0)
    svd = turned(triangle).apply("svd", compute_uv=compute_uv, full_matrices=False)
    if not compute_uv:
        return [svd]
    corner, zero = turned(svd[2 if is_wide else 1]).instruction, compose.scalar(0, a.element_type)
    long = Term(compose.pad_in_dim(corner, zero, ROWS, 0, rows - columns))
    if full_matrices:
        long = join([long, identity(zeros(a, (batch, rows, rows)))[:, :, columns:]], COLUMNS)
    long = turned(long.apply("householder-multiply", qr[0], qr[1]))
    return [svd[0], svd[1], long] if is_wide else [svd[0], long, svd[2]]


STAGES = {"eigh": matrix_expansion(_eigh), "svd": matrix_expansion(_thin_svd)}
