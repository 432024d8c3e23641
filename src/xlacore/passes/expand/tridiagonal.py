"""Tridiagonal solves, by Gaussian elimination with partial pivoting, as in LAPACK's gtsv.

The loops run down the rows, and each step works on that row of every system in the batch at once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from xlacore.hlo.term import Term
from xlacore.passes.expand.matrices import (
    COLUMNS,
    ROWS,
    Position,
    matrix_expansion,
    pivot_size,
    put,
    real,
    size_of,
    sweep,
    take,
    zeros,
)
from xlacore.passes.expand.tracing import reduce_by


def _tridiagonal_solve(b: Term, lower: Term, diagonal: Term, upper: Term, perturb_singular: bool) -> list[Term]:
    # Rows go first, and the longer of the batch and the columns last, where vectors run.
    order = (ROWS, COLUMNS, 0) if size_of(b, 0) >= size_of(b, COLUMNS) else (ROWS, 0, COLUMNS)
    b, *bands = (x.transpose(order) for x in (b, lower[..., None], diagonal[..., None], upper[..., None]))
    pivots, first, second, b = _eliminate(b, *bands)
    if perturb_singular:
        sizes = pivot_size(pivots).apply("maximum", pivot_size(first)).apply("maximum", pivot_size(second))
        x = _substitute(pivots, first, second, b, reduce_by(sizes, "maximum", 0, [0]))
    else:
        x = reduce_by(pivots == 0, "or", False, [0]).select(math.nan, _substitute(pivots, first, second, b, None))
    return [x.transpose(map(order.index, range(3)))]


def _eliminate(b: Term, lower: Term, diagonal: Term, upper: Term) -> Sequence[Term]:
    """The three diagonals of the upper triangular factor, and the right sides that go with it."""
    last = size_of(b, 0) - 1

    def step(j: Position, _: int, *state: Term) -> list[Term]:
        # Two rows compete for the pivot: what is left of the earlier ones, and the next of the matrix.
        factors, (leading, following, side) = state[:4], state[4:]
        below = [take(x, 0, j + 1, 1) for x in (lower, diagonal, upper, b)]
        left = [leading, following, zeros(leading, leading.shape.dimensions), side]
        if isinstance(is_inside := j + 1 < last, Term):  # The last row has nothing to the right of the diagonal.
            below[2] = is_inside.select(below[2], 0)
        elif not is_inside:
            below[2] = left[2]
        swaps = pivot_size(leading) < pivot_size(below[0])
        chosen = [swaps.select(y, x) for x, y in zip(left, below, strict=True)]
        other = [swaps.select(x, y) for x, y in zip(left, below, strict=True)]
        multiplier = other[0] / (chosen[0] == 0).select(1, chosen[0])
        rest = [y - multiplier * x for x, y in zip(chosen[1:], other[1:], strict=True)]
        return [*(put(whole, 0, j, x) for whole, x in zip(factors, chosen, strict=True)), *rest]

    blank = [zeros(x, x.shape.dimensions) for x in (diagonal, diagonal, diagonal, b)]
    pivots, first, second, sides, leading, _, side = sweep(last, 1, step, *blank, diagonal[:1], upper[:1], b[:1])
    return put(pivots, 0, last, leading), first, second, put(sides, 0, last, side)


def _substitute(pivots: Term, first: Term, second: Term, b: Term, largest: Term | None) -> Term:
    """Given the size of the factor's largest element, it replaces each pivot by which a division would overflow."""

    def step(j: Position, _: int, x: Term, following: Term, after: Term) -> list[Term]:
        pivot, near, far, side = (take(whole, 0, j, 1) for whole in (pivots, first, second, x))
        side = side - far * after - near * following
        if largest is not None:
            limits = np.finfo(largest.shape.dtype)
            least = pivot_size(side).apply("maximum", 1) * float(limits.tiny)
            size = least.apply("maximum", largest * float(limits.eps))
            pivot = (pivot_size(pivot) < least).select(
                (real(pivot) < 0).select(-size, size).astype(x.element_type), pivot
            )
        row = side / pivot
        return [put(x, 0, j, row), row, following]

    nothing = zeros(b, b[:1].shape.dimensions)
    return sweep(size_of(b, 0), 1, step, b, nothing, nothing, backward=True)[0]


EXPANSIONS = {"tridiagonal-solve": matrix_expansion(_tridiagonal_solve)}
