"""Factorisations as calls of LAPACK, which sees matrices transposed. A matrix that fails gives NaN."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from xlacore.element_type import S32, ElementType
from xlacore.hlo import compose
from xlacore.hlo.ops.decompositions import PREFIXES, blocked_work, require_lapack_size, svd_work
from xlacore.hlo.term import Term
from xlacore.passes.expand.matrices import COLUMNS, ROWS, matrix_expansion, numbers, size_of, transposed
from xlacore.passes.expand.tracing import join, reduce_by
from xlacore.shape import Shape

Output = tuple[ElementType, Sequence[int]]  # Its sizes for one matrix.
_INFO: Output = (S32, ())
_REFLECTOR_BLOCK = 65  # gehrd also keeps a block of this many columns in its workspace.


def _call(names: str, arguments: str, inputs: Sequence[Term], *outputs: Output) -> list[Term]:
    """`names` is the routine's for real numbers, then perhaps another for complex ones. Read-only inputs go last."""
    first, copied = inputs[0], inputs[: len(inputs) - arguments.count("&")]
    routine = PREFIXES[first.element_type] + names.split()[-1 if first.element_type.is_complex else 0]
    for word in filter(str.isdigit, arguments.split()):
        require_lapack_size(int(word))
    shapes = [*(x.shape for x in copied), *(Shape.array(t, (size_of(first, 0), *sizes)) for t, sizes in outputs)]
    results = first.apply("lapack", *inputs[1:], call=f"{routine} {arguments}", shape=Shape.tuple(*shapes))
    return [results[number] for number in range(len(shapes))]


def _work(element_type: ElementType, count: int) -> str:
    return f"{element_type}[{count}] {count}"


def _real_work(a: Term, count: int) -> str:
    """What only the routines for complex numbers take."""
    return f"{a.element_type.real}[{count}]" * a.element_type.is_complex


def _where(holds: Term, results: Sequence[Term]) -> list[Term]:
    return [holds.reshape([size_of(x, 0), *[1] * (x.shape.rank - 1)]).select(x, math.nan) for x in results]


def _finite_or_zero(a: Term) -> tuple[Term, Term]:
    """Some routines never return from a matrix that is not finite. Also gives whether each is."""
    is_finite = reduce_by(a - a == 0, "and", True, [ROWS, COLUMNS])
    return is_finite.select(a, 0), is_finite[:, 0, 0]


def _with_original(a: Term) -> list[Term]:
    """The matrix to overwrite, and the same to read, from which `_ext.pivots` may start again."""
    return [transposed(a)] * 2


def _cholesky(a: Term, lower: bool) -> list[Term]:
    n = size_of(a, ROWS)
    factor, info = _call("potrf", f"{'U' if lower else 'L'} {n} @0 {n} @1", [a], _INFO)
    depth, last = numbers(a, ROWS) - numbers(a, COLUMNS), factor[:, -1, -1]
    return _where((info == 0) & (last == last), [(depth >= 0 if lower else depth <= 0).select(factor, 0)])


def _triangular_solve(
    a: Term, b: Term, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> list[Term]:
    """Solves the transposed equation."""
    _, rows, columns = b.shape.dimensions
    operation = {"NO_TRANSPOSE": "N", "TRANSPOSE": "T", "ADJOINT": "C"}[transpose_a]
    flags = f"{'R' if left_side else 'L'} {'U' if lower else 'L'} {operation} {'U' if unit_diagonal else 'N'}"
    scales = Term(compose.full(1, b.shape.with_dimensions([size_of(b, 0)])))
    return _call("trsm", f"{flags} {columns} {rows} &2 &1 {size_of(a, ROWS)} @0 {columns}", [b, a, scales])


def _lu(a: Term) -> list[Term]:
    _, m, n = a.shape.dimensions
    factors, pivots, _ = _call("getrf", f"{m} {n} @0 {m} @1 @2 &1", _with_original(a), (S32, [min(m, n)]), _INFO)
    return [transposed(factors), pivots - 1]


def _qr(a: Term) -> list[Term]:
    (_, m, n), own = a.shape.dimensions, a.element_type
    arguments = f"{m} {n} @0 {m} @1 {_work(own, blocked_work(n))} @2 &1"
    factors, taus, _ = _call("geqrf", arguments, _with_original(a), (own, [min(m, n)]), _INFO)
    return [transposed(factors), taus]


def _householder_product(a: Term, taus: Term) -> list[Term]:
    _, m, n = a.shape.dimensions
    arguments = f"{m} {n} {size_of(taus, 1)} @0 {m} &1 {_work(a.element_type, blocked_work(n))} @1"
    return [transposed(_call("orgqr ungqr", arguments, [transposed(a), taus], _INFO)[0])]


def _pivoted_qr(a: Term) -> list[Term]:
    (batch, m, n), own = a.shape.dimensions, a.element_type
    arguments = f"{m} {n} @0 {m} @1 @2 {_work(own, blocked_work(n + 1))} {_real_work(a, 2 * n)} @3 &2"
    unpinned, (matrix, original) = Term(compose.full(0, Shape.array(S32, [batch, n]))), _with_original(a)
    factors, order, taus, _ = _call("geqp3", arguments, [matrix, unpinned, original], (own, [min(m, n)]), _INFO)
    return [transposed(factors), order - 1, taus]


def _hessenberg(a: Term) -> list[Term]:
    n, own = size_of(a, ROWS), a.element_type
    arguments = f"{n} 1 {n} @0 {n} @1 {_work(own, blocked_work(n + _REFLECTOR_BLOCK))} @2"
    reduced, taus, _ = _call("gehrd", arguments, [transposed(a)], (own, [n - 1]), _INFO)
    return [transposed(reduced), taus]


def _tridiagonal(a: Term, lower: bool) -> list[Term]:
    n, own = size_of(a, ROWS), a.element_type
    arguments = f"{'L' if lower else 'U'} {n} @0 {n} @1 @2 @3 {_work(own, blocked_work(n))} @4"
    outputs: list[Output] = [(own.real, [n]), (own.real, [n - 1]), (own, [n - 1]), _INFO]
    reduced, *vectors, _ = _call("sytrd hetrd", arguments, [transposed(a)], *outputs)
    return [transposed(reduced), *vectors]


def _schur(a: Term, compute_vectors: bool) -> list[Term]:
    (a, is_finite), n, own = _finite_or_zero(a), size_of(a, ROWS), a.element_type
    eigenvalues = f"{own}[{n}] " * (1 if own.is_complex else 2)
    work = f"{_work(own, blocked_work(n))} {_real_work(a, n)}"
    # With no sorting, the routine uses neither the function that selects nor the last workspace.
    arguments = f"{'NV'[compute_vectors]} N 0 {n} @0 {n} s32[1] {eigenvalues} @1 {n} {work} 0 @2"
    *results, info = _call("gees", arguments, [transposed(a)], (own, [n, n] if compute_vectors else []), _INFO)
    return _where(is_finite & (info == 0), [transposed(x) for x in results[: 1 + compute_vectors]])


def _eigh(a: Term, lower: bool) -> list[Term]:
    n, own = size_of(a, ROWS), a.element_type
    work = _work(own.real, 1 + 6 * n + 2 * n * n)
    work = f"{_work(own, n * n + blocked_work(n))} {work}" if own.is_complex else work
    arguments = f"V {'L' if lower else 'U'} {n} @0 {n} @1 {work} {_work(S32, 3 + 5 * n)} @2"
    vectors, values, info = _call("syevd heevd", arguments, [transposed(a)], (own.real, [n]), _INFO)
    return _where(info == 0, [values, transposed(vectors)])


def _finite_bands(diagonal: Term, beside: Term) -> tuple[list[Term], Term]:
    bands, is_finite = _finite_or_zero(join([diagonal, beside], 1)[:, None])
    return [bands[:, 0, : size_of(diagonal, 1)], bands[:, 0, size_of(diagonal, 1) :]], is_finite


def tridiagonal_eigh(diagonal: Term, beside: Term) -> list[Term]:
    """The eigenvalues and eigenvectors of real symmetric tridiagonal matrices."""
    (bands, is_finite), n, own = _finite_bands(diagonal, beside), size_of(diagonal, 1), diagonal.element_type
    arguments = f"I {n} @0 @1 @2 {n} {_work(own, 1 + 4 * n + n * n)} {_work(S32, 3 + 5 * n)} @3"
    values, _, vectors, info = _call("stedc", arguments, bands, (own, [n, n]), _INFO)
    return _where(is_finite & (info == 0), [values, transposed(vectors)])


def bidiagonal_svd(diagonal: Term, beside: Term, lower: bool, compute_uv: bool) -> list[Term]:
    """The results of `svd`, for real bidiagonal matrices."""
    (bands, is_finite), n, own = _finite_bands(diagonal, beside), size_of(diagonal, 1), diagonal.element_type
    work = f"{own}[{require_lapack_size(3 * n * n * compute_uv + 8 * n)}] s32[{8 * n}]"
    arguments = f"{'UL'[lower]} {'NI'[compute_uv]} {n} @0 @1 @2 {n} @3 {n} {own}[1] s32[1] {work} @4"
    side: Output = (own, [n, n] if compute_uv else [])
    values, _, u, vh, info = _call("bdsdc", arguments, bands, side, side, _INFO)
    return _where(is_finite & (info == 0), [values, transposed(u), transposed(vh)] if compute_uv else [values])


def _eig(a: Term, left: bool, right: bool) -> list[Term]:
    (a, is_finite), n, own = _finite_or_zero(a), size_of(a, ROWS), a.element_type
    work = f"{_work(own, blocked_work(n))} {_real_work(a, 2 * n)}"
    arguments = f"{'NV'[left]} {'NV'[right]} {n} @0 {n} @4 {'@5' * (not own.is_complex)} @1 {n} @2 {n} {work} @3"
    sides: list[Output] = [(own, [n, n] if is_wanted else []) for is_wanted in (left, right)]
    _, *both, info, values, imag = _call("geev", arguments, [transposed(a)], *sides, _INFO, (own, [n]), (own, [n]))
    vectors = list(itertools.compress(both, (left, right)))
    if not own.is_complex:
        values, vectors = values.apply("complex", imag), [_paired(x, imag[..., None]) for x in vectors]
    return _where(is_finite & (info == 0), [values, *map(transposed, vectors)])


def _paired(vectors: Term, imag: Term) -> Term:
    """For a real matrix, the two rows of a conjugate pair hold the parts of its first vector."""
    zero = compose.scalar(0, vectors.element_type)
    before, after = (Term(compose.pad_in_dim(vectors.instruction, zero, ROWS, k, -k)) for k in (1, -1))
    return (imag < 0).select(before, vectors).apply("complex", (imag > 0).select(after, (imag < 0).select(-vectors, 0)))


def _svd(a: Term, compute_uv: bool, full_matrices: bool) -> list[Term]:
    (a, is_finite), (_, m, n), own = _finite_or_zero(a), a.shape.dimensions, a.element_type
    k = min(m, n)
    mode, columns, rows = ("N", 1, 1) if not compute_uv else ("A", m, n) if full_matrices else ("S", k, k)
    real_work = _real_work(a, k * max(5 * k + 7, 2 * (max(m, n) + k) + 1) if compute_uv else 7 * k)
    work = f"{_work(own, svd_work(PREFIXES[own], m, n, compute_uv, full_matrices))} {real_work} s32[{8 * k}]"
    outputs: list[Output] = [(own.real, [k]), (own, [columns, m]), (own, [n, rows]), _INFO]
    arguments = f"{mode} {m} {n} @0 {m} @1 @2 {m} @3 {rows} {work} @4"
    _, values, u, vh, info = _call("gesdd", arguments, [transposed(a)], *outputs)
    return _where(is_finite & (info == 0), [values, transposed(u), transposed(vh)] if compute_uv else [values])


CALLS = {
    "cholesky": matrix_expansion(_cholesky),
    "triangular-solve": matrix_expansion(_triangular_solve),
    "lu": matrix_expansion(_lu),
    "qr": matrix_expansion(_qr),
    "householder-product": matrix_expansion(_householder_product),
    "pivoted-qr": matrix_expansion(_pivoted_qr),
    "hessenberg": matrix_expansion(_hessenberg),
    "tridiagonal": matrix_expansion(_tridiagonal),
    "schur": matrix_expansion(_schur),
    "eigh": matrix_expansion(_eigh),
    "eig": matrix_expansion(_eig),
    "svd": matrix_expansion(_svd),
}
