"""The LAPACK custom calls that JAX emits for the CPU, as xlacore's own ops.

Each gives the results of the call, LAPACK's `info` aside. Our ops mark a failure with NaNs, which is all that JAX does
with `info`. The layouts that the calls ask for say how LAPACK is to see the values, and do not change them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from xlacore.element_type import S32
from xlacore.errors import UnimplementedError
from xlacore.formats.mlir.values import Dictionary
from xlacore.hlo import compose
from xlacore.hlo.compose import elements, unpack, variadic
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import require
from xlacore.hlo.term import Term
from xlacore.shape import Shape

TARGET = re.compile(r"lapack_[sdcz](\w+)")
Operands = Sequence[Instruction]
Results = Sequence[Instruction | None]  # None: one that JAX does not read.


def translate(target: str, operands: Operands, shape: Shape, config: Dictionary) -> Instruction:
    routine = _ROUTINES.get(target[len("lapack_s") :].removesuffix("_ffi")) if target.endswith("_ffi") else None
    if routine is None:
        raise UnimplementedError(f"the custom call {target!r} is not supported; those that JAX 0.10 emits are")
    declared, results = list(shape.leaves()), list(routine(operands, config))
    results += [None] * (len(declared) - len(results))
    return variadic([result or compose.full(0, leaf) for result, leaf in zip(results, declared, strict=False)])


def _is(config: Dictionary, name: str, letter: str) -> bool:
    return config.of(int, name) == ord(letter)


def _potrf(operands: Operands, config: Dictionary) -> Results:
    factor = make("cholesky", *operands, lower=_is(config, "uplo", "L"))
    if not factor.shape.size:
        return [factor]
    corner = Term(factor)[..., 0, 0]
    return factor, (corner != corner).astype(S32).instruction


def _trsm(operands: Operands, config: Dictionary) -> Results:
    operation = (
        "NO_TRANSPOSE" if _is(config, "trans_x", "N") else "TRANSPOSE" if _is(config, "trans_x", "T") else "ADJOINT"
    )
    flags = {
        "left_side": _is(config, "side", "L"),
        "lower": _is(config, "uplo", "L"),
        "unit_diagonal": _is(config, "diag", "U"),
    }
    solution = Term(make("triangular-solve", *operands[:2], transpose_a=operation, **flags))
    return [(solution * operands[2] if len(operands) > 2 else solution).instruction]  # Older versions pass a scale.


def _from_one(indices: Instruction) -> Instruction:
    return compose.elementwise("add", indices, 1)


def _getrf(operands: Operands, _: Dictionary) -> Results:
    factors, pivots = elements(make("lu", *operands))
    return factors, _from_one(pivots)


def _geqp3(operands: Operands, _: Dictionary) -> Results:
    """The second operand can pin columns in front, which `jax.scipy.linalg.qr` never does."""
    factors, order, taus = elements(make("pivoted-qr", *operands[:1]))
    return factors, _from_one(order), taus


def _adjoint(x: Instruction) -> Instruction:
    rank = x.shape.rank
    return compose.conjugate(compose.transpose(x, [*range(rank - 2), rank - 1, rank - 2]))


def _ormqr(operands: Operands, config: Dictionary) -> Results:
    require(len(operands) == 3 and operands[2].shape.rank >= 2, "ormqr takes reflectors, their scales and a matrix")
    (a, taus, other), adjoint = operands, config.of(bool, "transpose")
    if config.of(bool, "left"):
        return [make("householder-multiply", other, a, taus, adjoint=adjoint)]
    return [_adjoint(make("householder-multiply", _adjoint(other), a, taus, adjoint=not adjoint))]


def _syevd(operands: Operands, config: Dictionary) -> Results:
    return elements(make("eigh", *operands, lower=_is(config, "uplo", "L")))[::-1]


def _geev(operands: Operands, config: Dictionary) -> Results:
    left, right = _is(config, "compute_left", "V"), _is(config, "compute_right", "V")
    values, *vectors = unpack(make("eig", *operands, left=left, right=right), 1 + left + right)
    parts = [values] if operands[0].shape.element_type.is_complex else [make("real", values), make("imag", values)]
    return [*parts, vectors[0] if left else None, vectors[-1] if right else None]


def _gesdd(operands: Operands, config: Dictionary) -> Results:
    compute_uv = not _is(config, "mode", "N")
    svd = make("svd", *operands, compute_uv=compute_uv, full_matrices=_is(config, "mode", "A"))
    return [None, *unpack(svd, 3 if compute_uv else 1)]


def _gehrd(operands: Operands, config: Dictionary) -> Results:
    result = make("hessenberg", *operands)
    if (config.of(int, "low"), config.of(int, "high")) != (1, operands[0].shape.dimensions[-1]):
        raise UnimplementedError("gehrd of a part of a matrix is not supported")
    return elements(result)


def _sytrd(operands: Operands, config: Dictionary) -> Results:
    return elements(make("tridiagonal", *operands, lower=_is(config, "uplo", "L")))


def _gees(operands: Operands, config: Dictionary) -> Results:
    if not _is(config, "sort", "N"):
        raise UnimplementedError("gees with sorted eigenvalues is not supported")
    compute_vectors = _is(config, "mode", "V")
    return unpack(make("schur", *operands, compute_vectors=compute_vectors), 1 + compute_vectors)


def _gtsv(operands: Operands, _: Dictionary) -> Results:
    return [None, None, None, make("tridiagonal-solve", *operands[3:], *operands[:3])]


_ROUTINES: dict[str, Callable[[Operands, Dictionary], Results]] = {
    **dict.fromkeys(("orgqr", "ungqr"), lambda operands, _: [make("householder-product", *operands)]),
    **dict.fromkeys(("ormqr", "unmqr"), _ormqr),
    **dict.fromkeys(("syevd", "heevd"), _syevd),
    **dict.fromkeys(("gesdd", "gesvd"), _gesdd),
    **dict.fromkeys(("sytrd", "hetrd"), _sytrd),
    "gehrd": _gehrd,
    "gees": _gees,
    "gtsv": _gtsv,
    "potrf": _potrf,
    "trsm": _trsm,
    "getrf": _getrf,
    "geqrf": lambda operands, _: elements(make("qr", *operands)),
    "geqp3": _geqp3,
    "geev": _geev,
}
