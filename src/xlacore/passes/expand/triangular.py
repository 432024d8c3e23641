"""Triangular solves and Cholesky factors. Both build their result a block at a time, from the blocks before."""

from __future__ import annotations

import math
from collections.abc import Callable

from xlacore.hlo.term import Term
from xlacore.integer_math import ceil_div
from xlacore.passes.expand.matrices import (
    BLOCK,
    COLUMNS,
    ROWS,
    Position,
    adjoint,
    conjugate,
    divided_by_real,
    is_unrolled,
    matrix_expansion,
    numbers,
    product,
    put,
    real,
    size_of,
    take,
    transposed,
    zeros,
)
from xlacore.passes.expand.tracing import join, repeat

# A loop multiplies by what it has not reached too. From this size on, the outermost level is cut
# into a few unrolled parts, whose products have exact sizes.
_SPLIT_FROM, _PARTS = 512, 4


def _build_up(like: Term, dimension: int, outermost: bool, next_block: Callable[[Term, Position, int], Term]) -> Term:
    """`next_block(done, start, size)` gives the next slices. In a loop, `done` has zeros from `start` on."""
    length = size_of(like, dimension)
    block, looped = (1 if length <= BLOCK else BLOCK), not is_unrolled(length, like)
    if outermost and length >= _SPLIT_FROM:
        block, looped = ceil_div(length, _PARTS * BLOCK) * BLOCK, False
    count = length // block if looped and length >= 2 * block else 0
    done = zeros(like, take(like, dimension, 0, count * block).shape.dimensions)
    if count:
        (done,) = repeat(count, lambda i, x: [put(x, dimension, i * block, next_block(x, i * block, block))], done)
    blocks = [done]
    for start in range(count * block, length, block):
        blocks.append(next_block(join(blocks, dimension), start, min(block, length - start)))
    return join(blocks, dimension)


def solve_lower(a: Term, b: Term, *, unit_diagonal: bool = False, outermost: bool = False) -> Term:
    """The x of `a x = b`, from the lower triangle of `a`."""
    if size_of(a, ROWS) == 1:
        return b if unit_diagonal else b / a

    def next_rows(done: Term, start: Position, size: int) -> Term:
        rows, target = take(a, ROWS, start, size), take(b, ROWS, start, size)
        if known := size_of(done, ROWS):
            left = rows[:, :, :known]
            if isinstance(start, Term):
                left = (numbers(left, COLUMNS) < start).select(left, 0)
            target = target - product(left, done)
        return solve_lower(take(rows, COLUMNS, start, size), target, unit_diagonal=unit_diagonal)

    return _build_up(b, ROWS, outermost, next_rows)


def _triangular_solve(
    a: Term, b: Term, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> list[Term]:
    if transpose_a == "ADJOINT":
        a = conjugate(a)
    if left_side != (transpose_a == "NO_TRANSPOSE"):
        a, lower = transposed(a), not lower
    direction = 1 if lower else -1
    b = (b if left_side else transposed(b))[:, ::direction]
    x = solve_lower(a[:, ::direction, ::direction], b, unit_diagonal=unit_diagonal, outermost=True)[:, ::direction]
    return [x if left_side else transposed(x)]


def _upper_factor(a: Term, *, outermost: bool = False) -> Term:
    """The u of `u^H u = a`, from the upper triangle of `a`. Rows are contiguous, so it goes by rows."""
    length = size_of(a, ROWS)
    if length == 1:
        return (real(a) > 0).select(real(a), math.nan).apply("sqrt").astype(a.element_type)

    def next_rows(done: Term, start: Position, size: int) -> Term:
        first = start if isinstance(start, int) else 0  # Unrolled code leaves out the columns to the left.
        rows = take(a, ROWS, start, size)[:, :, first:]
        if size_of(done, ROWS):
            rows = rows - product(adjoint(take(done, COLUMNS, start, size)), done[:, :, first:])
        corner = _upper_factor(take(rows, COLUMNS, start - first, size))
        right = rows[:, :, size:] if isinstance(start, int) else rows
        if size_of(right, COLUMNS):
            right = divided_by_real(right, real(corner)) if size == 1 else solve_lower(adjoint(corner), right)
        if isinstance(start, int):
            return join([zeros(a, (size_of(a, 0), size, start)), corner, right], COLUMNS)
        return put((numbers(right, COLUMNS) > start).select(right, 0), COLUMNS, start, corner)

    return _build_up(a, ROWS, outermost, next_rows)


def _cholesky(a: Term, lower: bool) -> list[Term]:
    factor = _upper_factor(transposed(a) if lower else a, outermost=True)
    last = real(factor[:, -1:, -1:])  # A failed step's NaN reaches every later one.
    factor = (last == last).select(factor, math.nan)
    return [transposed(factor) if lower else factor]


EXPANSIONS = {"cholesky": matrix_expansion(_cholesky), "triangular-solve": matrix_expansion(_triangular_solve)}
