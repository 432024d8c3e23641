"""Factorisations and solves over batches of matrices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlacore.element_type import F32, F64, S32, ElementType
from xlacore.hlo.definition import Attributes, Cost, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import Array, convert, divide, widen
from xlacore.hlo.ops.attributes import BOOL, FLAG, STRING
from xlacore.hlo.ops.movement import flatten_groups
from xlacore.hlo.ops.rules import INEXACT, require, require_array, require_choice, require_same_type, variadic_value
from xlacore.shape import Shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator

TRANSPOSES = ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")


def require_matrices(shape: Shape, *, square: bool = False) -> Shape:
    require(require_array(shape, INEXACT).rank >= 2, "needs matrices, of rank 2 or more; got {}", shape)
    require(not square or shape.dimensions[-1] == shape.dimensions[-2], "the matrices must be square; got {}", shape)
    return shape


def diagonal_of(shape: Shape) -> Shape:
    return shape.with_dimensions((*shape.dimensions[:-2], min(shape.dimensions[-2:])))


def _infer_triangular_solve(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    a, b = require_matrices(shapes[0], square=True), require_matrices(shapes[1])
    require_same_type(a, b)
    require_choice(attributes, "transpose_a", TRANSPOSES)
    require(a.dimensions[:-2] == b.dimensions[:-2], "the batch dimensions must be equal; got {} and {}", a, b)
    side, dimension = ("rows", -2) if attributes["left_side"] else ("columns", -1)
    require(a.dimensions[-1] == b.dimensions[dimension], "b must have as many {} as a; got a {} and b {}", side, a, b)
    return b


def _infer_householder_product(shapes: Sequence[Shape], _: Attributes) -> Shape:
    a, taus = require_matrices(shapes[0]), shapes[1]
    require_same_type(a, taus)
    require(
        taus.rank == a.rank - 1
        and taus.dimensions[:-1] == a.dimensions[:-2]
        and a.dimensions[-2] >= a.dimensions[-1] >= taus.dimensions[-1],
        "needs reflectors [..., m, n] and scales [..., k] with m >= n >= k; got {} and {}",
        *(a, taus),
    )
    return a


def _infer_householder_multiply(shapes: Sequence[Shape], _: Attributes) -> Shape:
    x, a, taus = require_matrices(shapes[0]), require_matrices(shapes[1]), shapes[2]
    require_same_type(x, a)
    require_same_type(x, taus)
    require(
        x.dimensions[:-1] == a.dimensions[:-1]
        and taus.dimensions[:-1] == a.dimensions[:-2]
        and taus.rank == a.rank - 1
        and min(a.dimensions[-2:]) >= taus.dimensions[-1],
        "needs matrices [..., m, p], reflectors [..., m, n] and scales [..., k] with k <= m, n; got {}, {} and {}",
        *(x, a, taus),
    )
    return x


def _subdiagonal_of(shape: Shape) -> Shape:
    require(require_matrices(shape, square=True).dimensions[-1], "the matrices cannot be empty; got {}", shape)
    return shape.with_dimensions((*shape.dimensions[:-2], shape.dimensions[-1] - 1))


def _infer_tridiagonal(shapes: Sequence[Shape], _: Attributes) -> Shape:
    a, taus, real = shapes[0], _subdiagonal_of(shapes[0]), shapes[0].element_type.real
    return Shape.tuple(a, diagonal_of(a).with_type(real), taus.with_type(real), taus)


def _infer_tridiagonal_solve(shapes: Sequence[Shape], _: Attributes) -> Shape:
    b = require_matrices(shapes[0])
    band = b.with_dimensions(b.dimensions[:-1])
    for shape in shapes[1:]:
        require(shape == band, "each diagonal must be {} for the right sides {}; got {}", band, b, shape)
    return b


def _batched(meaning: Callable[..., Sequence[Array]]) -> Callable[[Evaluator, Instruction, Sequence[Array]], Any]:
    """`meaning` gets its own copies of the operands, in double precision and with one batch dimension."""

    def evaluate(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Array]) -> Any:
        batch = range(operands[0].ndim - 2)
        wide = [x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in operands]
        wide = [flatten_groups(x, batch, *([d] for d in range(len(batch), x.ndim))) for x in wide]
        with np.errstate(all="ignore"):
            results = zip(meaning(*wide, **instruction.attributes), instruction.shape.leaves(), strict=True)
            return variadic_value([convert(x, shape.element_type).reshape(shape.dimensions) for x, shape in results])

    return evaluate


def cholesky(a: Array, lower: bool) -> list[Array]:
    a = np.tril(a if lower else a.mT)
    for j in range(a.shape[1]):
        column = a[:, j:, j] - (a[:, j:, :j] @ a[:, j, :j, None].conj())[..., 0]
        root = np.sqrt(column[:, :1].real)
        a[:, j:, j] = column / root
        a[:, j, j] = root[:, 0]
    a[~(a.diagonal(0, 1, 2).real > 0).all(axis=1)] = np.nan
    return [a if lower else a.mT]


def triangular_solve(
    a: Array, b: Array, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> list[Array]:
    if transpose_a == "ADJOINT":
        a = a.conj()
    if (transpose_a != "NO_TRANSPOSE") == left_side:
        a, lower = a.mT, not lower
    x = b if left_side else b.mT
    if not lower:
        a, x = a[:, ::-1, ::-1], x[:, ::-1]
    for j in range(a.shape[1]):
        if not unit_diagonal:
            x[:, j] = divide(x[:, j], a[:, j, j, None])
        x[:, j + 1 :] -= a[:, j + 1 :, j, None] * x[:, j, None]
    return [b]


def _pivot_size(x: Array) -> Any:
    return np.abs(x.real) + np.abs(x.imag)


def lu(a: Array) -> list[Array]:
    batch, pivots = np.arange(len(a)), np.zeros((len(a), min(a.shape[1:])), np.int32)
    for j in range(pivots.shape[1]):
        sizes = _pivot_size(a[:, j:, j])
        pivots[:, j] = j + np.where(np.isnan(sizes), np.inf, sizes).argmax(axis=1)
        a[batch, j], a[batch, pivots[:, j]] = a[batch, pivots[:, j]], a[batch, j]
        a[:, j + 1 :, j] = divide(a[:, j + 1 :, j], np.where(a[:, j, j, None] == 0, 1, a[:, j, j, None]))
        a[:, j + 1 :, j + 1 :] -= a[:, j + 1 :, j, None] * a[:, j, None, j + 1 :]
    return [a, pivots]


def _reflect(block: Array, below: Array, tau: Array) -> None:
    """Multiplies the block by I - tau v v^H, where v is a 1 followed by `below`."""
    v = np.concatenate([np.ones((len(below), 1)), below], axis=1)[:, :, None]
    block -= tau[:, None, None] * v * (v.mT.conj() @ block)


def _annihilate(column: Array) -> Array:
    """Replaces a column by its reflection onto the first axis, with the reflector below that. Gives its tau."""
    x = widen(column)  # So that neither a subnormal nor a huge column is special.
    alpha, below = x[:, 0], x[:, 1:]
    done = (below == 0).all(axis=1) & (alpha.imag == 0)
    beta = np.where(done, alpha, -np.copysign(np.hypot.reduce(np.abs(x), axis=1), alpha.real))
    column[:, 0], column[:, 1:] = beta, below / np.where(done, 1, alpha - beta)[:, None]
    return np.where(done, 0, (beta - alpha) / beta)


def qr(a: Array) -> list[Array]:
    taus = np.zeros((len(a), min(a.shape[1:])), a.dtype)
    for j in range(taus.shape[1]):
        taus[:, j] = _annihilate(a[:, j:, j])
        _reflect(a[:, j:, j + 1 :], a[:, j + 1 :, j], taus[:, j].conj())
    return [a, taus]


def hessenberg(a: Array) -> list[Array]:
    taus = np.zeros((len(a), a.shape[1] - 1), a.dtype)
    for j in range(taus.shape[1]):
        taus[:, j] = _annihilate(a[:, j + 1 :, j])
        _reflect(a[:, :, j + 1 :].mT, a[:, j + 2 :, j].conj(), taus[:, j])
        _reflect(a[:, j + 1 :, j + 1 :], a[:, j + 2 :, j], taus[:, j].conj())
    return [a, taus]


def bidiagonal(a: Array) -> list[Array]:
    """For tall matrices: as `qr`'s results, the reflectors from the left, and then those from the right."""
    batch, _, count = a.shape
    right, (taus, right_taus) = np.zeros((batch, count, count), a.dtype), np.zeros((2, batch, count), a.dtype)
    for j in range(count):
        if j:
            right[:, j:, j] = a[:, j - 1, j:].conj()
            right_taus[:, j] = _annihilate(right[:, j:, j])
            _reflect(a[:, j:, j:].mT, right[:, j + 1 :, j].conj(), right_taus[:, j])
        taus[:, j] = _annihilate(a[:, j:, j])
        _reflect(a[:, j:, j + 1 :], a[:, j + 1 :, j], taus[:, j].conj())
    return [a, taus, right, right_taus]


def tridiagonal(a: Array, lower: bool) -> list[Array]:
    if not lower:
        return [np.flip(x, tuple(range(1, x.ndim))) for x in tridiagonal(a[:, ::-1, ::-1], True)]
    hermitian = np.tril(a, -1) + np.tril(a, -1).mT.conj() + np.tril(np.triu(a.real))
    reduced, taus = hessenberg(hermitian)
    result = np.tril(reduced, -1) + np.tril(np.triu(reduced.real)) + np.triu(a, 1)
    return [result, result.diagonal(0, 1, 2).real, result.diagonal(-1, 1, 2).real, taus]


def _tridiagonal_solve(
    b: Array, lower: Array, diagonal: Array, upper: Array, perturb_singular: bool, own: ElementType
) -> list[Array]:
    """`own` is the type whose range and precision decide which pivots are perturbed."""
    # A row holds three elements of the matrix, from its first that is not yet eliminated, and then its right sides.
    rows = np.concatenate([np.stack([lower, diagonal, upper], axis=2), b], axis=2)
    if not b.size:
        return [b]
    rows[:, -1, 2] = 0
    rows[:, 0, :3] = np.pad(rows[:, 0, 1:3], ((0, 0), (0, 1)))
    for j in range(b.shape[1] - 1):
        swaps = _pivot_size(rows[:, j, 0]) < _pivot_size(rows[:, j + 1, 0])
        rows[swaps, j : j + 2] = rows[swaps, j : j + 2][:, ::-1]
        pivot = rows[:, j, :1]
        rows[:, j + 1] -= divide(rows[:, j + 1, :1], np.where(pivot == 0, 1, pivot)) * rows[:, j]
        rows[:, j + 1, :3] = np.pad(rows[:, j + 1, 1:3], ((0, 0), (0, 1)))
    x, limits = np.pad(b, ((0, 0), (0, 2), (0, 0))), np.finfo((F64 if own.real is F64 else F32).dtype)
    tolerance = limits.eps * _pivot_size(rows[:, :, :3]).max(axis=(1, 2))[:, None]
    for j in reversed(range(b.shape[1])):
        pivot, side = rows[:, j, :1], rows[:, j, 3:] - rows[:, j, 2:3] * x[:, j + 2] - rows[:, j, 1:2] * x[:, j + 1]
        if perturb_singular:
            least = np.maximum(_pivot_size(side), 1) * limits.tiny
            perturbed = np.where(pivot.real < 0, -1, 1) * np.maximum(least, tolerance)
            pivot = np.where(_pivot_size(pivot) < least, perturbed, pivot)
        x[:, j] = divide(side, pivot)
    x[(rows[:, :, 0] == 0).any(axis=1) & (not perturb_singular)] = np.nan
    return [x[:, :-2]]


def _evaluate_tridiagonal_solve(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Array]) -> Any:
    meaning = functools.partial(_tridiagonal_solve, own=instruction.shape.element_type)
    return _batched(meaning)(evaluator, instruction, operands)


def householder_multiply(x: Array, a: Array, taus: Array, adjoint: bool) -> list[Array]:
    for j in range(taus.shape[1])[:: 1 if adjoint else -1]:
        _reflect(x[:, j:], a[:, j + 1 :, j], taus[:, j].conj() if adjoint else taus[:, j])
    return [x]


def _householder_product(a: Array, taus: Array) -> list[Array]:
    return householder_multiply(np.zeros_like(a) + np.eye(*a.shape[1:]), a, taus, adjoint=False)


def _cubic_cost(thirds: int) -> Callable[[Instruction], Cost]:
    """So many thirds of n^3 for each square matrix."""

    def cost(instruction: Instruction) -> Cost:
        shape = instruction.operands[0].shape
        return Cost(flops=thirds * shape.size * min(shape.dimensions[-2:]) // 3)

    return cost


DEFINITIONS = (
    OpDefinition(
        "cholesky",
        lambda shapes, _: require_matrices(shapes[0], square=True),
        _batched(cholesky),
        {"lower": BOOL},
        1,
        _cubic_cost(1),
    ),
    OpDefinition(
        "triangular-solve",
        _infer_triangular_solve,
        _batched(triangular_solve),
        {"left_side": BOOL, "lower": BOOL, "unit_diagonal": BOOL, "transpose_a": STRING},
        2,
        lambda i: Cost(flops=i.shape.size * i.operands[0].shape.dimensions[-1]),
    ),
    OpDefinition(
        "lu",
        lambda shapes, _: Shape.tuple(require_matrices(shapes[0]), diagonal_of(shapes[0]).with_type(S32)),
        _batched(lu),
        arity=1,
        cost=_cubic_cost(2),
    ),
    OpDefinition(
        "qr",
        lambda shapes, _: Shape.tuple(require_matrices(shapes[0]), diagonal_of(shapes[0])),
        _batched(qr),
        arity=1,
        cost=_cubic_cost(4),
    ),
    OpDefinition(
        "householder-product", _infer_householder_product, _batched(_householder_product), arity=2, cost=_cubic_cost(4)
    ),
    # householder-multiply[x, a, taus]: Q x, or Q^H x, for the square Q that those reflectors make up.
    OpDefinition(
        "householder-multiply",
        _infer_householder_multiply,
        _batched(householder_multiply),
        {"adjoint": FLAG},
        3,
        lambda i: Cost(flops=4 * i.shape.size * i.operands[2].shape.dimensions[-1]),
    ),
    OpDefinition(
        "hessenberg",
        lambda shapes, _: Shape.tuple(shapes[0], _subdiagonal_of(shapes[0])),
        _batched(hessenberg),
        arity=1,
        cost=_cubic_cost(10),
    ),
    OpDefinition("tridiagonal", _infer_tridiagonal, _batched(tridiagonal), {"lower": BOOL}, 1, _cubic_cost(4)),
    # Its operands are the right sides, and then the lower, the main and the upper diagonal.
    OpDefinition(
        "tridiagonal-solve",
        _infer_tridiagonal_solve,
        _evaluate_tridiagonal_solve,
        {"perturb_singular": FLAG},
        4,
        lambda i: Cost(flops=7 * i.shape.size + 5 * i.operands[1].shape.size),
    ),
)
