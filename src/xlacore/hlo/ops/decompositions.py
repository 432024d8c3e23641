"""The operations that need LAPACK. Where one fails for a matrix, its results are NaN.

These are their meanings, for the interpreter. The compilers call the same routines by `passes.expand.lapack`.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xlacore.element_type import C64, C128, F32, F64, S32
from xlacore.errors import ResourceExhaustedError, UnavailableError
from xlacore.hlo.definition import Attributes, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import linalg
from xlacore.hlo.ops.arithmetic import Array
from xlacore.hlo.ops.attributes import BOOL
from xlacore.hlo.ops.rules import require, variadic_value
from xlacore.shape import Shape

PREFIXES = {F32: "s", F64: "d", C64: "c", C128: "z"}
_BY_CHARACTER = {element_type.dtype.char: prefix for element_type, prefix in PREFIXES.items()}

# The results for one matrix, or None if the routine failed.
Results = Sequence[Array] | None


@functools.cache
def _scipy() -> Any:
    try:
        return importlib.import_module("scipy.linalg")
    except ImportError:
        raise UnavailableError("eigh, eig, schur, svd and pivoted QR need SciPy: pip install 'xlacore[jax]'") from None


def _routine(a: Array, real_name: str, complex_name: str = "") -> Any:
    name = complex_name if complex_name and a.dtype.kind == "c" else real_name
    return getattr(_scipy().lapack, _BY_CHARACTER[a.dtype.char] + name)


def _each_matrix(meaning: Callable[..., Results]) -> Callable[[object, Instruction, Sequence[Array]], Any]:
    def evaluate(_: object, instruction: Instruction, operands: Sequence[Array]) -> Any:
        (a,), results = operands, [np.zeros(leaf.dimensions, leaf.dtype) for leaf in instruction.shape.leaves()]
        for index in np.ndindex(a.shape[:-2]) if a.size else ():
            values = meaning(a[index], **instruction.attributes)
            for number, result in enumerate(results):
                result[index] = np.nan if values is None else values[number]
        return variadic_value(results)

    return evaluate


def _pivoted_qr(a: Array) -> Results:
    routine = functools.partial(_routine(a, "geqp3"), lwork=blocked_work(a.shape[1] + 1))
    factors, order, taus, *_ = routine(a)
    if not np.isfinite(taus).all():  # A reflector divides by up to twice its column's length, which may overflow.
        with np.errstate(all="ignore"):
            factors, order, taus, *_ = routine(a / 4)
            factors = np.tril(factors, -1) + np.triu(factors) * 4
    return factors, order - 1, taus


def _schur(a: Array, compute_vectors: bool) -> Results:
    if not np.isfinite(a).all():
        return None
    form, *_, vectors, _, info = _routine(a, "gees")(lambda *_: None, a, compute_vectors, lwork=blocked_work(len(a)))
    return None if info else (form, vectors)


def _eigh(a: Array, lower: bool) -> Results:
    values, vectors, info = _routine(a, "syevd", "heevd")(a, lower=lower)
    return None if info else (values, vectors)


def _eig(a: Array, left: bool, right: bool) -> Results:
    if not np.isfinite(a).all():  # LAPACK may never return.
        return None
    *values, left_vectors, right_vectors, info = _routine(a, "geev")(a, left, right, blocked_work(len(a)))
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
    work = svd_work(_BY_CHARACTER[a.dtype.char], a.shape[0], a.shape[1], compute_uv, full_matrices)
    u, values, vh, info = _routine(a, "gesdd")(a, compute_uv, full_matrices, work)
    return None if info else (values, u, vh)[: 3 if compute_uv else 1]


def require_lapack_size(size: int) -> int:
    if size >= 2**31:
        raise ResourceExhaustedError(f"the matrix is too large for LAPACK: it needs a size of {size}, past 32 bits")
    return size


def blocked_work(columns: int) -> int:
    """Room for LAPACK's blocked algorithms; for very many columns, just the least that its routines accept."""
    return max(min(64 * columns, 1 << 26), 4 * columns)


def svd_work(prefix: str, rows: int, columns: int, compute_uv: bool, full_matrices: bool) -> int:
    """The workspace that LAPACK asks for. Its own sum could overflow, and the float that it gives be rounded down."""
    shorter = min(rows, columns)
    longest_result = max(rows, columns) if compute_uv and full_matrices else shorter
    require_lapack_size(5 * shorter * shorter * compute_uv + 256 * longest_result)
    query = getattr(_scipy().lapack, f"{prefix}gesdd_lwork")
    return int(query(rows, columns, compute_uv, full_matrices)[0].real * (1 + 1e-6)) + 1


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


def _infer_schur(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    a = _matrices(shapes[0], square=True)
    return Shape.tuple(a, a) if attributes["compute_vectors"] else a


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


DEFINITIONS = (
    OpDefinition("eigh", _infer_eigh, _each_matrix(_eigh), {"lower": BOOL}, 1, on_host=True),
    OpDefinition("eig", _infer_eig, _each_matrix(_eig), {"left": BOOL, "right": BOOL}, 1, on_host=True),
    OpDefinition("svd", _infer_svd, _each_matrix(_svd), {"compute_uv": BOOL, "full_matrices": BOOL}, 1, on_host=True),
    OpDefinition("schur", _infer_schur, _each_matrix(_schur), {"compute_vectors": BOOL}, 1, on_host=True),
    OpDefinition("pivoted-qr", _infer_pivoted_qr, _each_matrix(_pivoted_qr), arity=1, on_host=True),
)
