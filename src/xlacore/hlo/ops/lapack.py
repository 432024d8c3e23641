"""The operations that LAPACK runs on the host. Where one fails for a matrix, its results are NaN.

Besides those that have no other implementation, each factorisation of `linalg` has an internal twin here,
which the compiler uses for large matrices.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xlacore.element_type import C64, C128, F32, F64, S32
from xlacore.errors import UnavailableError
from xlacore.hlo.definition import Attributes, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import linalg
from xlacore.hlo.ops.arithmetic import Array
from xlacore.hlo.ops.attributes import BOOL
from xlacore.hlo.ops.rules import require, variadic_value
from xlacore.shape import Shape

PREFIXES = {F32: "s", F64: "d", C64: "c", C128: "z"}
_BY_CHARACTER = {element_type.dtype.char: prefix for element_type, prefix in PREFIXES.items()}
_SMALL = 16
_WORK_PER_COLUMN = 64  # Room for LAPACK's blocked algorithms.

# The results for one matrix, or None if the routine failed.
Results = Sequence[Array] | None


@functools.cache
def _scipy() -> Any:
    try:
        return importlib.import_module("scipy.linalg")
    except ImportError:
        raise UnavailableError("eigh, eig, svd and pivoted QR need SciPy: pip install 'xlacore[jax]'") from None


def _routine(a: Array, real_name: str, complex_name: str = "") -> Any:
    name = complex_name if complex_name and a.dtype.kind == "c" else real_name
    return getattr(_scipy().blas if name == "trsm" else _scipy().lapack, _BY_CHARACTER[a.dtype.char] + name)


def _each_matrix(
    meaning: Callable[..., Results], at_once: Callable[..., Results] | None = None
) -> Callable[[object, Instruction, Sequence[Array]], Any]:
    """`at_once` is for a batch of small, finite matrices, where NumPy's loop over LAPACK is much faster than ours."""

    def evaluate(_: object, instruction: Instruction, operands: Sequence[Array]) -> Any:
        a, attributes, shape = operands[0], instruction.attributes, instruction.shape
        batch, leaves, values = a.shape[:-2], shape.elements or (shape,), None
        if not (a.size and operands[-1].size):
            return variadic_value([np.zeros(leaf.dimensions, leaf.dtype) for leaf in leaves])
        if not batch:
            values = meaning(*operands, **attributes)
        elif at_once and max(a.shape[-2:]) <= _SMALL and np.isfinite(a).all():
            values = at_once(a, **attributes)
        if values is not None:
            return variadic_value([np.asarray(x, leaf.dtype) for x, leaf in zip(values, leaves, strict=True)])
        results = [np.empty(leaf.dimensions, leaf.dtype) for leaf in leaves]
        for index in np.ndindex(batch):
            values = meaning(*[x[index] for x in operands], **attributes) if batch else None
            for number, result in enumerate(results):
                result[index] = np.nan if values is None else values[number]
        return variadic_value(results)

    return evaluate


# LAPACK is column-major, so these two work on the transposes, which need no copy.
def _cholesky(a: Array, lower: bool) -> Results:
    factor, info = _routine(a, "potrf")(a.T, lower=not lower)
    return None if info or np.isnan(factor[-1, -1]) else [factor.T]


def _triangular_solve(
    a: Array, b: Array, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Results:
    operation = linalg.TRANSPOSES.index(transpose_a)
    return [_routine(a, "trsm")(1, a.T, b.T, side=left_side, lower=not lower, trans_a=operation, diag=unit_diagonal).T]


def _lu(a: Array) -> Results:
    return list(_routine(a, "getrf")(a)[:2])


def _qr(a: Array) -> Results:
    return list(_routine(a, "geqrf")(a, lwork=_WORK_PER_COLUMN * a.shape[1])[:2])


def _householder_product(a: Array, taus: Array) -> Results:
    return [_routine(a, "orgqr", "ungqr")(a, taus, lwork=_WORK_PER_COLUMN * a.shape[1])[0]]


def _pivoted_qr(a: Array) -> Results:
    factors, order, taus, *_ = _routine(a, "geqp3")(a, lwork=_WORK_PER_COLUMN * (a.shape[1] + 1))
    return factors, order - 1, taus


def _eigh(a: Array, lower: bool) -> Results:
    values, vectors, info = _routine(a, "syevd", "heevd")(a, lower=lower)
    return None if info else (values, vectors)


def _eig(a: Array, left: bool, right: bool) -> Results:
    if not np.isfinite(a).all():  # LAPACK may never return.
        return None
    *values, left_vectors, right_vectors, info = _routine(a, "geev")(a, left, right, _WORK_PER_COLUMN * len(a))
    vectors = [left_vectors] * left + [right_vectors] * right
    if info or len(values) == 1:
        return None if info else values + vectors
    # For a real matrix, the two columns of a conjugate pair hold the parts of its first vector.
    firsts, vectors = np.flatnonzero(values[1] > 0), [parts + 0j for parts in vectors]
    for pairs in vectors:
        pairs[:, firsts] += 1j * pairs[:, firsts + 1]
        pairs[:, firsts + 1] = pairs[:, firsts].conj()
    return [values[0] + 1j * values[1], *vectors]


def _svd(a: Array, compute_uv: bool, full_matrices: bool) -> Results:
    if not np.isfinite(a).all():
        return None
    work = _svd_work(_routine(a, "gesdd_lwork"), *a.shape, compute_uv, full_matrices)
    u, values, vh, info = _routine(a, "gesdd")(a, compute_uv, full_matrices, work)
    return None if info else (values, u, vh)[: 3 if compute_uv else 1]


@functools.lru_cache(maxsize=64)
def _svd_work(query: Callable[..., Any], *problem: int) -> int:
    return int(query(*problem)[0].real * (1 + 1e-6)) + 1  # The answer is a float, which may have been rounded down.


def _numpy_loop(name: str, a: Array) -> Results:
    """NumPy's C loop over a LAPACK routine, which gives NaN for a failure; None if this NumPy has no such loop.

    Its public functions would work in double precision, and so give vectors of other signs than JAX does.
    """
    loop = getattr(getattr(np.linalg, "_umath_linalg", None), name, None)
    if loop is None or not any(types.startswith(a.dtype.char) for types in loop.types):
        return None
    with np.errstate(all="ignore"):
        results = loop(a)
    return results if isinstance(results, tuple) else [results]


def _batched_eigh(a: Array, lower: bool) -> Results:
    return _numpy_loop("eigh_lo" if lower else "eigh_up", a)


def _batched_eig(a: Array, left: bool, right: bool) -> Results:
    return None if left else _numpy_loop("eig" if right else "eigvals", a)


def _batched_svd(a: Array, compute_uv: bool, full_matrices: bool) -> Results:
    results = _numpy_loop("svd" if not compute_uv else "svd_f" if full_matrices else "svd_s", a)
    return (results[1], results[0], results[2]) if results and compute_uv else results


def _matrices(shape: Shape, *, square: bool = False) -> Shape:
    linalg.require_matrices(shape, square=square)
    require(shape.element_type in PREFIXES, "takes f32, f64, c64 or c128; got {}", shape)
    return shape


def _infer_eigh(shapes: Sequence[Shape], _: Attributes) -> Shape:
    a = _matrices(shapes[0], square=True)
    return Shape.tuple(linalg.diagonal_of(a).with_type(a.element_type.real), a)


def _infer_eig(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    vectors = _matrices(shapes[0], square=True).with_type(C64 if shapes[0].element_type.real is F32 else C128)
    values, count = linalg.diagonal_of(vectors), attributes["left"] + attributes["right"]
    return Shape.tuple(values, *[vectors] * count) if count else values


def _infer_svd(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    a = _matrices(shapes[0])
    *batch, rows, columns = a.dimensions
    values = linalg.diagonal_of(a).with_type(a.element_type.real)
    require(rows and columns, "the matrices cannot be empty; got {}", a)
    if not attributes["compute_uv"]:
        return values
    left, right = (rows, columns) if attributes["full_matrices"] else [min(rows, columns)] * 2
    return Shape.tuple(values, a.with_dimensions((*batch, rows, left)), a.with_dimensions((*batch, right, columns)))


def _infer_pivoted_qr(shapes: Sequence[Shape], _: Attributes) -> Shape:
    a = _matrices(shapes[0])
    order = a.with_dimensions((*a.dimensions[:-2], a.dimensions[-1])).with_type(S32)
    return Shape.tuple(a, order, linalg.diagonal_of(a))


TWINS: dict[str, Callable[..., Results]] = {
    "cholesky": _cholesky,
    "triangular-solve": _triangular_solve,
    "lu": _lu,
    "qr": _qr,
    "householder-product": _householder_product,
}

DEFINITIONS = (
    OpDefinition("eigh", _infer_eigh, _each_matrix(_eigh, _batched_eigh), {"lower": BOOL}, 1, on_host=True),
    OpDefinition("eig", _infer_eig, _each_matrix(_eig, _batched_eig), {"left": BOOL, "right": BOOL}, 1, on_host=True),
    OpDefinition(
        "svd",
        _infer_svd,
        _each_matrix(_svd, _batched_svd),
        {"compute_uv": BOOL, "full_matrices": BOOL},
        1,
        on_host=True,
    ),
    OpDefinition("pivoted-qr", _infer_pivoted_qr, _each_matrix(_pivoted_qr), arity=1, on_host=True),
    *(
        dataclasses.replace(
            op, name=f"lapack-{op.name}", evaluate=_each_matrix(TWINS[op.name]), on_host=True, internal=True
        )
        for op in linalg.DEFINITIONS
        if op.name in TWINS
    ),
)
