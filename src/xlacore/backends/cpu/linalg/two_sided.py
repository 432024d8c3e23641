"""The routines that reduce a matrix by reflections from both sides, to Hessenberg or to tridiagonal form.

They see it transposed, as those of `reflection` do. With y = A v and z = A^H v, a reflection from both sides is
`A -= p v^H + v q^H`, where p is `tau y` and q is `tau z`, each less a multiple of v. So a step takes one sweep over the
matrix, which applies the last reflector while it finds y and z for the next.

Of a Hermitian matrix only the lower triangle counts. Its sweep finds the parts of `A v` from below and from above the
diagonal, and p is q.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xlacore.backends.cpu.linalg.numbers import Accumulator, Count, Matrix, Number, total
from xlacore.backends.cpu.linalg.reflection import annihilate, reflector
from xlacore.backends.cpu.linalg.routines import Form, as_value, clear_row, lane_positions, routine
from xlacore.codegen.function import Function
from xlacore.codegen.values import Value, minimum

# The rows of a work matrix. An update is `A -= p w^H + v q^H`; here w is v. Each share of a sweep has its own y.
V, NEXT_V, W, P, Q, Z, Y = range(7)


@routine
def clear(function: Function, form: Form, work: Matrix, length: Count) -> None:
    """So that the first step applies nothing."""
    with function.loop(0, Y) as row:
        clear_row(function, form, work.at(row), length)


@routine
def begin_step(
    function: Function, form: Form, a: Matrix, step: Count, top: Count, length: Count, taus: Matrix, work: Matrix
) -> None:
    """Brings the step's column up to date, and makes the reflector for what it has from `top` on, if anything."""
    lanes, column, top = form.lanes, a.at(step), as_value(function, top)
    multipliers = [work.at(row, step).load().conjugate() for row in (W, Q)]
    with function.loop(0, length, lanes) as start:
        vectors = [work.at(row, start).load(lanes) for row in (P, V)]
        column.at(0, start).store(_updated(column.at(0, start).load(lanes), vectors, multipliers))
    with function.when(top < length):
        annihilate(function, form.for_one_column(), column, top, length, taus.at(0, step))
        with function.loop(0, length, lanes) as start:
            work.at(NEXT_V, start).store(reflector(form, column, start, top))


def _updated(x: Number, vectors: Sequence[Number], multipliers: Sequence[Number]) -> Number:
    return x.minus_product(multipliers[0], vectors[0]).minus_product(multipliers[1], vectors[1])


@contextmanager
def tiles(function: Function, form: Form, step: Count, columns: Count, share: Count, shares: Count) -> Iterator[Value]:
    """Loops over the first column of each tile that reaches past the step's. They are dealt to the shares in turn."""
    stride, offset = as_value(function, shares) * form.tile_rows, share * form.tile_rows
    skipped, count = (step + 1 - form.tile_rows - offset + stride) // stride, (columns - 1 - offset + stride) // stride
    with function.loop(skipped, count) as turn:
        yield turn * stride + offset


class Tile:
    """Columns of a sweep. The first may be finished, and stay as they are; the last may be repeated."""

    def __init__(self, form: Form, a: Matrix, work: Matrix, first: Value, step: Count, columns: Count) -> None:
        self._lanes, self._a, self._work, self._first = form.lanes, a, work, first
        self.columns = [minimum(first + k, columns - 1) for k in range(form.tile_rows)]
        self._multipliers = [
            [work.at(row, column).load().conjugate().where(column > step, a.zero()) for row in (W, Q)]
            for column in self.columns
        ]

    def weights(self, row: int) -> list[Number]:
        """A reflector's elements, which are zeros for finished and for repeated columns."""
        return [self._work.at(row, self._first + k).load() for k in range(len(self.columns))]

    def load(self, start: Value) -> list[Number]:
        return [self._a.at(column, start).load(self._lanes) for column in self.columns]

    def update(self, start: Value) -> list[Number]:
        """Applies the last step to a vector of each column, and gives those."""
        vectors = [self._work.at(row, start).load(self._lanes) for row in (P, V)]
        results = [_updated(x, vectors, own) for x, own in zip(self.load(start), self._multipliers, strict=True)]
        for column, x in zip(self.columns, results, strict=True):
            self._a.at(column, start).store(x)
        return results

    def store_totals(self, sums: Sequence[Accumulator]) -> None:
        for column, own in zip(self.columns[::-1], sums[::-1], strict=True):
            self._work.at(Z, column).store(total(own.get()))


@routine
def sweep(
    function: Function, form: Form, a: Matrix, step: Count, size: Count, work: Matrix, share: Count, shares: Count
) -> None:
    lanes, y, zero = form.lanes, work.at(Y + share), a.zero()
    clear_row(function, form, y, size)
    with tiles(function, form, step, size, share, shares) as first:
        tile, diagonal = Tile(form, a, work, first, step, size), first & -lanes
        weights, sums = tile.weights(NEXT_V), [Accumulator(a.zero(lanes)) for _ in tile.columns]
        ranges: list[tuple[Count, Count]] = [(diagonal, diagonal + lanes), (diagonal + lanes, size)]
        for begin, end in ranges if form.is_hermitian else [(0, size)]:
            with function.loop(begin, end, lanes) as start:
                following, product = (row.at(0, start).load(lanes) for row in (work.at(NEXT_V), y))
                for k, x in enumerate(tile.update(start)):
                    from_diagonal = below = x
                    if begin is diagonal:
                        depth = lane_positions(function, form, start - first) - k
                        from_diagonal, below = x.where(depth >= 0, zero), x.where(depth > 0, zero)
                    sums[k].add_product(from_diagonal.conjugate(), following)
                    product = product.plus_product(weights[k], below)
                y.at(0, start).store(product)
        tile.store_totals(sums)


def sum_of_shares(function: Function, form: Form, work: Matrix, start: Value, shares: Count) -> Number:
    """One vector of y."""
    y = Accumulator(work.at(Y, start).load(form.lanes))
    with function.loop(1, shares) as share:
        y.set(y.get() + work.at(share + Y, start).load(form.lanes))
    return y.get()


@routine
def end_step(
    function: Function, form: Form, step: Count, size: Count, taus: Matrix, work: Matrix, shares: Count
) -> None:
    """Finds p and q."""
    lanes, tau, overlap = form.lanes, taus.at(0, step).load(), Accumulator(work.zero(form.lanes))
    with function.loop(0, size, lanes) as start:
        z = work.at(Z, start).load(lanes).where(lane_positions(function, form, start - step) > 0, work.zero())
        v, y = work.at(NEXT_V, start).load(lanes), sum_of_shares(function, form, work, start, shares)
        p, q = [tau * (y + z)] * 2 if form.is_hermitian else (tau * y, tau * z)
        overlap.add_product(v.conjugate(), p)
        for row, vector in ((V, v), (W, v), (P, p), (Q, q)):
            work.at(row, start).store(vector)
    half = (tau.conjugate() * total(overlap.get())).map(lambda part: part * 0.5)
    with function.loop(0, size, lanes) as start:
        v = work.at(V, start).load(lanes)
        for row, multiple in ((P, half), (Q, half.conjugate())):
            work.at(row, start).store(work.at(row, start).load(lanes).minus_product(multiple, v))
