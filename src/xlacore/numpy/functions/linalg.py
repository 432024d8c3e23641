"""`np.linalg`. As there, single precision is worked in double, and a failure raises `LinAlgError`."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from xlacore.hlo.term import Term
from xlacore.numpy import refusals
from xlacore.numpy.array import as_array, cast, inexact, iota, new, term
from xlacore.numpy.control import fori_loop
from xlacore.numpy.dispatch import lowers
from xlacore.numpy.functions.reductions import axes_of
from xlacore.numpy.functions.shaping import fixed
from xlacore.numpy.tracing import current


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class _Precision:
    def __init__(self, *operands: Any) -> None:
        types = [inexact(as_array(x).dtype) for x in operands]
        if np.float16 in types:
            raise TypeError("array type float16 is unsupported in linalg")
        self.own = np.result_type(*types)
        self.working = np.result_type(self.own, np.float64)

    def matrices(self, a: Any, is_square: bool = False) -> Term:
        x = as_array(a)
        if x.ndim < 2:
            raise LinAlgError(f"{x.ndim}-dimensional array given. Array must be at least two-dimensional")
        if is_square and x.shape[-1] != x.shape[-2]:
            raise LinAlgError("Last 2 dimensions of the array must be square")
        return cast(x.read(), self.working)

    def result(self, value: Any) -> Any:
        x = value if isinstance(value, Term) else term(value)
        return new(cast(x, self.own if x.element_type.is_complex else np.empty(0, self.own).real.dtype))


def _fail_if(has_failed: Any, problem: str) -> None:
    current().check(term(has_failed.any()), lambda _: LinAlgError(problem))


def _diagonal(x: Term) -> Any:
    return np.diagonal(new(x), 0, -2, -1)


def _identity(size: int, dtype: Any) -> Term:
    return cast(iota([size, size], 0, np.int32) == iota([size, size], 1, np.int32), dtype)


def _solved(a: Term, b: Term) -> Term:
    batch = np.broadcast_shapes(a.shape.dimensions[:-2], b.shape.dimensions[:-2])
    if b.shape.dimensions[-2] != a.shape.dimensions[-1]:
        raise ValueError(f"solve: shapes {a.shape.dimensions} and {b.shape.dimensions} not aligned")
    factored = a.apply("lu")
    _fail_if(_diagonal(factored[0]) == 0, "Singular matrix")
    factors, x = (z.broadcast_to((*batch, *z.shape.dimensions[-2:])) for z in (factored[0], b))
    if not x.shape.size:
        return x
    order = np.broadcast_to(_permutation(new(factored[1]))[..., None], (*batch, a.shape.dimensions[-1], 1))
    x = term(np.take_along_axis(new(x), order, -2))
    for is_lower in (True, False):
        x = factors.apply(
            "triangular-solve", x, left_side=True, lower=is_lower, unit_diagonal=is_lower, transpose_a="NO_TRANSPOSE"
        )
    return x


def _permutation(pivots: Any) -> Any:
    """The order of the rows after LU's swaps."""
    swaps = pivots.reshape(-1, pivots.shape[-1])
    order, matrices = new(iota(swaps.shape, 1, np.int32)), new(iota([len(swaps)])) if len(swaps) > 1 else 0

    def swap(k: Any, _: None) -> None:
        other = swaps[matrices, k]
        order[matrices, k], order[matrices, other] = order[matrices, other], order[matrices, k]

    fori_loop(0, swaps.shape[1], swap, None)
    return order.reshape(pivots.shape)


@lowers(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    precision, sides = _Precision(a, b), as_array(b)
    x = _solved(precision.matrices(a, True), precision.matrices(sides[:, None] if sides.ndim == 1 else sides))
    return precision.result(x[..., 0] if sides.ndim == 1 else x)


@lowers(np.linalg.inv)
def inv(a: Any) -> Any:
    x = (precision := _Precision(a)).matrices(a, True)
    return precision.result(_solved(x, _identity(x.shape.dimensions[-1], precision.working)))


def _pivots_and_sign(x: Term) -> tuple[Any, Any]:
    factored = x.apply("lu")
    swaps = (new(factored[1]) != new(iota(x.shape.dimensions[-1:]))).sum(-1)
    return _diagonal(factored[0]), 1 - 2 * (swaps % 2)


@lowers(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    pivots, sign = _pivots_and_sign((precision := _Precision(a)).matrices(a, True))
    return SlogdetResult(
        precision.result(sign * np.sign(pivots).prod(-1)), precision.result(np.log(abs(pivots)).sum(-1))
    )


@lowers(np.linalg.det)
def det(a: Any) -> Any:
    """By logarithms, so that no partial product overflows."""
    precision = _Precision(a)
    sign, logarithm = slogdet(as_array(a).astype(precision.working))
    return precision.result(sign * np.exp(logarithm))


@lowers(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Any:
    x = (precision := _Precision(a)).matrices(a, True)
    factor = x.apply("cholesky", lower=not upper)
    _fail_if(np.isnan(_diagonal(factor)) & ~np.isnan(_diagonal(x)), "Matrix is not positive definite")
    return precision.result(factor)


@lowers(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise refusals.unsupported(f"np.linalg.qr with the mode {mode!r}")
    factored = (precision := _Precision(a)).matrices(a).apply("qr")
    reflectors = new(factored[0])
    rows, columns = reflectors.shape[-2:]
    count = rows if mode == "complete" else min(rows, columns)
    r = precision.result(np.triu(reflectors[..., :count, :]))
    if mode == "r":
        return r
    padded = np.pad(reflectors[..., :count], [(0, 0)] * (reflectors.ndim - 1) + [(0, max(count - columns, 0))])
    return QRResult(precision.result(term(padded).apply("householder-product", factored[1])), r)


@lowers(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    x = (precision := _Precision(a)).matrices(a, True)
    found = x.apply("eigh", lower=UPLO.upper() == "L")
    return EighResult(precision.result(found[0]), precision.result(found[1]))


@lowers(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO)[0]


@lowers(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    found = (
        (precision := _Precision(a))
        .matrices(a)
        .apply("svd", compute_uv=bool(compute_uv), full_matrices=bool(full_matrices))
    )
    values = precision.result(found[0] if compute_uv else found)
    _fail_if(np.isnan(values), "SVD did not converge")
    return SVDResult(precision.result(found[1]), values, precision.result(found[2])) if compute_uv else values


@lowers(np.linalg.svdvals)
def svdvals(x: Any) -> Any:
    return svd(x, compute_uv=False)


@lowers(np.linalg.pinv)
def pinv(a: Any, rcond: Any = 1e-15, hermitian: bool = False) -> Any:
    u, s, vh = svd(as_array(a).conj(), full_matrices=False)
    inverses = np.where(s > as_array(rcond)[..., None] * s.max(-1, keepdims=True), 1 / s, 0)
    return vh.mT @ (inverses[..., None] * u.mT)


@lowers(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    precision, sides = _Precision(a, b), as_array(b)
    x, y = new(precision.matrices(a)), new(precision.matrices(sides[:, None] if sides.ndim == 1 else sides))
    if x.ndim != 2 or y.ndim != 2 or len(x) != len(y):
        raise LinAlgError("Incompatible dimensions")
    u, s, vh = svd(x, full_matrices=False)
    counts = s > (np.finfo(precision.own).eps * max(x.shape) if rcond is None else rcond) * s[0]
    solution = vh.T.conj() @ (np.where(counts, 1 / s, 0)[:, None] * (u.T.conj() @ y))
    # NumPy gives no residuals for a matrix of lower rank, which would make a shape depend on values.
    residuals = (abs(x @ solution - y) ** 2).sum(0)[: y.shape[1] if len(x) > x.shape[1] else 0]
    solution = solution[:, 0] if sides.ndim == 1 else solution
    return precision.result(solution), precision.result(residuals), counts.sum().astype(np.int32), precision.result(s)


@lowers(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False) -> Any:
    s = svdvals(np.atleast_2d(as_array(A)))
    limit = (
        s.max(-1, keepdims=True) * max(np.shape(A)[-2:]) * np.finfo(s.dtype).eps
        if tol is None
        else as_array(tol)[..., None]
    )
    return (s > limit).sum(-1)


@lowers(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    x, count = as_array(a), fixed(n)
    _Precision(0.0).matrices(x.real, True)
    if count < 2:
        return (
            matrix_power(inv(x), -count)
            if count < 0
            else x
            if count
            else new(_identity(x.shape[-1], x.dtype).broadcast_to(x.shape))
        )
    rest = matrix_power(x @ x, count // 2)
    return rest @ x if count % 2 else rest


@lowers(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    a, order = as_array(x), fixed(ord)
    a, axes = a.astype(inexact(a.dtype)), axes_of(fixed(axis), a.ndim)
    if len(axes) not in (1, 2) and not (order is None and axis is None):
        raise ValueError("Improper number of dimensions to norm.")
    if order is None or order == (2 if len(axes) == 1 else "fro"):
        return np.sqrt((a.real**2 + a.imag**2 if a.dtype.kind == "c" else a * a).sum(axes, keepdims=keepdims))
    if len(axes) == 1:
        return _vector_norm(abs(a), order, axes, keepdims)
    matrices, extreme = (
        np.moveaxis(a, axes, (-2, -1)),
        np.sum if order == "nuc" else np.max if order in (1, 2, math.inf) else np.min,
    )
    if order not in (1, -1, 2, -2, math.inf, -math.inf, "nuc"):
        raise ValueError("Invalid norm order for matrices.")
    result = extreme(
        svdvals(matrices) if order in (2, -2, "nuc") else abs(matrices).sum(-2 if order in (1, -1) else -1), -1
    )
    return np.expand_dims(result, axes) if keepdims else result


def _vector_norm(sizes: Any, order: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    if math.isinf(order):
        return (functools.partial(np.max, initial=0) if order > 0 else np.min)(sizes, axes, keepdims=keepdims)
    total = ((sizes != 0).astype(sizes.dtype) if order == 0 else sizes**order).sum(axes, keepdims=keepdims)
    return total ** (1 / order) if order else total


@lowers(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    a = as_array(x)
    return _vector_norm(abs(a.astype(inexact(a.dtype))), fixed(ord), axes_of(fixed(axis), a.ndim), keepdims)


@lowers(np.linalg.matrix_norm)
def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
