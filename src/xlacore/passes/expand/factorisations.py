"""LU, QR and the reductions by reflectors, in LAPACK's conventions.

In LU and QR, a panel of columns is factored one by one, and then updates the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xlacore.hlo.term import Term
from xlacore.passes.expand.matrices import (
    BLOCK,
    COLUMNS,
    ROWS,
    Position,
    adjoint,
    conjugate,
    divided_by_real,
    identity,
    matrix_expansion,
    numbers,
    pivot_size,
    product,
    put,
    real,
    size_of,
    sweep,
    take,
    zeros,
)
from xlacore.passes.expand.tracing import reduce_by
from xlacore.passes.expand.triangular import solve_lower


def steps_of(a: Term) -> int:
    return min(a.shape.dimensions[1:])


def _rows_at(x: Term, rows: Term) -> Term:
    """For each matrix, the rows that `rows`, an s32[batch, count, 1], names."""
    return x.apply(
        "gather",
        rows,
        offset_dims=[2],
        collapsed_slice_dims=[ROWS],
        start_index_map=[ROWS],
        index_vector_dim=2,
        slice_sizes=[1, 1, size_of(x, COLUMNS)],
        operand_batching_dims=[0],
        start_indices_batching_dims=[0],
    )


def _swap_rows(x: Term, first: Position, second: Term) -> Term:
    row = numbers(x, ROWS)
    return (row == first).select(_rows_at(x, second), (row == second).select(take(x, ROWS, first, 1), x))


def _lu_panel(panel: Term, top: Position, steps: int) -> Sequence[Term]:
    """Gives the factors, the pivots and the rows' new order. The diagonal starts in the row `top`."""
    batch, height, _ = panel.shape.dimensions
    row, column = numbers(panel, ROWS), numbers(panel, COLUMNS)

    def eliminate(j: Position, _: int, panel: Term, pivots: Term, order: Term) -> list[Term]:
        sizes = pivot_size(take(panel, COLUMNS, j, 1))
        sizes = (row < top + j).select(-1, (sizes == sizes).select(sizes, math.inf))
        chosen = reduce_by(
            (sizes == reduce_by(sizes, "maximum", 0, [ROWS])).select(row, height), "minimum", height, [ROWS]
        )
        leading = _rows_at(panel, chosen)
        pivot, panel = take(leading, COLUMNS, j, 1), _swap_rows(panel, top + j, chosen)
        multipliers = take(panel, COLUMNS, j, 1) / (pivot == 0).select(1, pivot)
        updated = (column == j).select(multipliers, panel - multipliers * leading)
        panel = ((row > top + j) & (column >= j)).select(updated, panel)
        return [panel, put(pivots, 1, j, chosen[:, 0]), _swap_rows(order, top + j, chosen)]

    return sweep(steps, 1, eliminate, panel, zeros(row, (batch, steps)), row.broadcast_to((batch, height, 1)))


def _lu(a: Term) -> Sequence[Term]:
    if steps_of(a) <= BLOCK:
        return _lu_panel(a, 0, steps_of(a))[:2]
    row, column = numbers(a, ROWS), numbers(a, COLUMNS)

    def factor_block(start: Position, size: int, a: Term, pivots: Term) -> list[Term]:
        panel, chosen, order = _lu_panel(take(a, COLUMNS, start, size), start, size)
        a, below, right = put(_rows_at(a, order), COLUMNS, start, panel), row >= start + size, column >= start + size
        rows = take(a, ROWS, start, size)
        rows = right.select(solve_lower(take(panel, ROWS, start, size), rows, unit_diagonal=True), rows)
        a = (below & right).select(a - product(panel, rows), a)
        return [put(a, ROWS, start, rows), put(pivots, 1, start, chosen)]

    return sweep(steps_of(a), BLOCK, factor_block, a, zeros(row, (size_of(a, 0), steps_of(a))))


def _reflectors(panel: Term, top: Position) -> Term:
    """The stored vectors, with the ones on their diagonal and the zeros above it."""
    depth = numbers(panel, ROWS) - numbers(panel, COLUMNS) - top
    return (depth > 0).select(panel, (depth == 0).astype(panel.element_type))


def _reflect(x: Term, vectors: Term, taus: Term, *, inverse: bool) -> Term:
    """Multiplies by H1 H2 ... = I - V T V^H, or by its adjoint.

    With D = diag(taus) and U the part of V^H V above the diagonal, T = (I + D U)^-1 D and T^H = (I + D^H U^H)^-1 D^H.
    """
    scales = (conjugate(taus) if inverse else taus)[:, :, None]
    weights = scales * product(adjoint(vectors), x)
    if size_of(vectors, COLUMNS) > 1:
        direction = 1 if inverse else -1
        overlaps = (scales * product(adjoint(vectors), vectors))[:, ::direction, ::direction]
        weights = solve_lower(overlaps, weights[:, ::direction], unit_diagonal=True)[:, ::direction]
    return x - product(vectors, weights)


def _squared_size(x: Term) -> Term:
    return real(x * conjugate(x))


def _annihilated(x: Term, top: Position) -> tuple[Term, Term]:
    """A column reflected onto its row `top`, with the reflector stored below that; and the reflector's tau."""
    row = numbers(x, ROWS)
    alpha, sizes = take(x, ROWS, top, 1), (row > top).select(abs(x), 0)
    largest = reduce_by(sizes, "maximum", 0, [ROWS])
    done = (largest == 0) & (alpha.apply("imag") == 0)
    # The reflector comes from the scaled column, whose length neither overflows nor has a subnormal's few digits.
    scale = largest.apply("maximum", abs(alpha))
    scaled, first = divided_by_real(x, scale), divided_by_real(alpha, scale)
    length = reduce_by((row >= top).select(_squared_size(scaled), 0), "add", 0, [ROWS]).apply("sqrt")
    signed_length = (real(alpha).bitcast(length.element_type.signed) < 0).select(length, -length)
    gap, beta = first - signed_length.astype(x.element_type), (signed_length * scale).astype(x.element_type)
    tau = done.select(0, divided_by_real(-gap, signed_length))[:, 0]
    return done.select(x, (row > top).select(scaled / gap, (row == top).select(beta, x))), tau


def _qr_panel(panel: Term, top: Position, steps: int) -> Sequence[Term]:
    column = numbers(panel, COLUMNS)

    def annihilate(j: Position, _: int, panel: Term, taus: Term) -> list[Term]:
        x, tau = _annihilated(take(panel, COLUMNS, j, 1), top + j)
        reflected = _reflect(panel, _reflectors(x, top + j), tau, inverse=True)
        return [(column > j).select(reflected, (column == j).select(x, panel)), put(taus, 1, j, tau)]

    return sweep(steps, 1, annihilate, panel, zeros(panel, (size_of(panel, 0), steps)))


def _qr(a: Term) -> Sequence[Term]:
    if steps_of(a) <= BLOCK:
        return _qr_panel(a, 0, steps_of(a))

    def factor_block(start: Position, size: int, a: Term, taus: Term) -> list[Term]:
        panel, scales = _qr_panel(take(a, COLUMNS, start, size), start, size)
        a = (numbers(a, COLUMNS) > start).select(_reflect(a, _reflectors(panel, start), scales, inverse=True), a)
        return [put(a, COLUMNS, start, panel), put(taus, 1, start, scales)]

    return sweep(steps_of(a), BLOCK, factor_block, a, zeros(a, (size_of(a, 0), steps_of(a))))


def _householder_multiply(x: Term, a: Term, taus: Term, adjoint: bool) -> Sequence[Term]:
    def apply_block(start: Position, size: int, x: Term) -> list[Term]:
        vectors = _reflectors(take(a, COLUMNS, start, size), start)
        return [_reflect(x, vectors, take(taus, 1, start, size), inverse=adjoint)]

    count = size_of(taus, 1)
    return sweep(count, 1 if count <= BLOCK else BLOCK, apply_block, x, backward=not adjoint)


def _householder_product(a: Term, taus: Term) -> Sequence[Term]:
    return _householder_multiply(identity(a), a, taus, adjoint=False)


def _hessenberg(a: Term) -> Sequence[Term]:
    column, steps = numbers(a, COLUMNS), size_of(a, ROWS) - 1

    def annihilate(j: Position, _: int, a: Term, taus: Term) -> list[Term]:
        x, tau = _annihilated(take(a, COLUMNS, j, 1), j + 1)
        vector = _reflectors(x, j + 1)
        from_right = a - product(a, vector) * tau[:, :, None] * adjoint(vector)
        reflected = _reflect(from_right, vector, tau, inverse=True)
        return [(column > j).select(reflected, (column == j).select(x, a)), put(taus, 1, j, tau)]

    return sweep(steps, 1, annihilate, a, zeros(a, (size_of(a, 0), steps)))


def tridiagonal_by(reduce: Callable[[Term], Sequence[Term]], a: Term, lower: bool) -> Sequence[Term]:
    """`reduce` gives the Hessenberg form of a Hermitian matrix from its lower triangle, and there that is tridiagonal.

    The upper triangle is the lower one of the reversed matrix.
    """
    if not lower:
        reduced, *vectors = tridiagonal_by(reduce, a[:, ::-1, ::-1], True)
        return [reduced[:, ::-1, ::-1], *(x[:, ::-1] for x in vectors)]
    reduced, taus = reduce(with_real_diagonal(a, a))
    elements, stride = real(reduced).reshape([size_of(a, 0), size_of(a, ROWS) ** 2]), size_of(a, ROWS) + 1
    return [with_real_diagonal(reduced, a), elements[:, ::stride], elements[:, stride - 1 :: stride], taus]


def with_real_diagonal(below: Term, above: Term) -> Term:
    depth = numbers(below, ROWS) - numbers(below, COLUMNS)
    return (depth > 0).select(below, (depth == 0).select(real(below).astype(below.element_type), above))


def _tridiagonal(a: Term, lower: bool) -> Sequence[Term]:
    return tridiagonal_by(lambda x: _hessenberg(with_real_diagonal(x, adjoint(x))), a, lower)


EXPANSIONS = {
    "hessenberg": matrix_expansion(_hessenberg),
    "tridiagonal": matrix_expansion(_tridiagonal),
    "lu": matrix_expansion(_lu),
    "qr": matrix_expansion(_qr),
    "householder-product": matrix_expansion(_householder_product),
    "householder-multiply": matrix_expansion(_householder_multiply),
}
