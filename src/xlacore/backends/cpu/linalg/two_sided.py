"""The routines that reduce a matrix by reflections from both sides, to Hessenberg or to tridiagonal form.

They see it transposed, as those of `reflection` do. With y = A v and z = A^H v, a reflection from both sides is
`A -= p v^H + v q^H`, where p is `tau y` and q is `tau z`, each less a multiple of v. So a step takes one sweep over the
matrix, which applies the last reflector while it finds y and z for the next.

Of a Hermitian matrix only the lower triangle counts. Its sweep finds the parts of `A v` from below and from above the
diagonal, and p is q.
"""

from __future__ import annotations

from xlacore.backends.cpu.linalg.numbers import Accumulator, Count, Matrix, Number, total
from xlacore.backends.cpu.linalg.reflection import annihilate, reflector
from xlacore.backends.cpu.linalg.routines import Form, as_value, lane_positions, routine
from xlacore.codegen.function import Function
from xlacore.codegen.values import minimum

# The rows of a work matrix. Each share of a sweep has its own row for y, from that one on.
V, NEXT_V, P, Q, Z, Y = range(6)


@routine
def clear(function: Function, form: Form, work: Matrix, size: Count) -> None:
    """So that the first step applies nothing."""
    with function.loop(0, size, form.lanes) as start:
        for row in (V, P, Q, Z):
            work.at(row, start).store(work.zero(form.lanes))


@routine
def begin_step(function: Function, form: Form, a: Matrix, step: Count, size: Count, taus: Matrix, work: Matrix) -> None:
    """Brings the step's column up to date, and makes its reflector, unless it is the last."""
    lanes, column, step = form.lanes, a.at(step), as_value(function, step)
    multipliers = [work.at(row, step).load().conjugate() for row in (V, Q)]
    with function.loop(0, size, lanes) as start:
        vectors = [work.at(row, start).load(lanes) for row in (P, V)]
        column.at(0, start).store(_reflected(column.at(0, start).load(lanes), vectors, multipliers))
    with function.when(step + 1 < size):
        annihilate(function, form._replace(tile_rows=1, is_hermitian=False), column, step + 1, size, taus.at(0, step))
        with function.loop(0, size, lanes) as start:
            work.at(NEXT_V, start).store(reflector(form, column, start, step + 1))


def _reflected(x: Number, vectors: list[Number], multipliers: list[Number]) -> Number:
    return x.minus_product(multipliers[0], vectors[0]).minus_product(multipliers[1], vectors[1])


@routine
def sweep(
    function: Function, form: Form, a: Matrix, step: Count, size: Count, work: Matrix, share: Count, shares: Count
) -> None:
    """Goes over one share of the columns after the step's. Tiles of those are dealt to the shares in turn."""
    lanes, step, size, y = form.lanes, as_value(function, step), as_value(function, size), work.at(Y + share)
    with function.loop(0, size, lanes) as start:
        y.at(0, start).store(y.zero(lanes))
    stride = as_value(function, shares) * form.tile_rows
    skipped = (step + 1 - (share + 1) * form.tile_rows + stride) // stride
    with function.loop(skipped, (size - 1 - share * form.tile_rows + stride) // stride) as turn:
        first = turn * stride + share * form.tile_rows
        # A tile may begin with finished columns, and end by repeating the last. Their multipliers are zeros.
        columns = [minimum(first + k, size - 1) for k in range(form.tile_rows)]
        tile, zero = [a.at(column) for column in columns], a.zero()
        multipliers = [[work.at(row, c).load().conjugate().where(c > step, zero) for row in (V, Q)] for c in columns]
        weights = [work.at(NEXT_V, first + k).load() for k in range(form.tile_rows)]
        sums = [Accumulator(a.zero(lanes)) for _ in tile]
        diagonal = first & -lanes
        for begin, end in (
            [(diagonal, diagonal + lanes), (diagonal + lanes, size)] if form.is_hermitian else [(0, size)]
        ):
            with function.loop(begin, end, lanes) as start:
                *vectors, following, product = (x.at(0, start).load(lanes) for x in (*map(work.at, (P, V, NEXT_V)), y))
                pairs = zip(tile, multipliers, strict=True)
                updated = [_reflected(own.at(0, start).load(lanes), vectors, factors) for own, factors in pairs]
                for k, x in enumerate(updated):
                    from_diagonal = below = x
                    if begin is diagonal:
                        depth = lane_positions(function, form, start - first) - k
                        from_diagonal, below = x.where(depth >= 0, zero), x.where(depth > 0, zero)
                    sums[k].add_product(from_diagonal.conjugate(), following)
                    product = product.plus_product(weights[k], below)
                for own, x in zip(tile, updated, strict=True):
                    own.at(0, start).store(x)
                y.at(0, start).store(product)
        for column, own_sum in zip(columns[::-1], sums[::-1], strict=True):
            work.at(Z, column).store(total(own_sum.get()))


@routine
def end_step(
    function: Function, form: Form, step: Count, size: Count, taus: Matrix, work: Matrix, shares: Count
) -> None:
    """Adds up the shares, and finds p and q."""
    lanes, tau, overlap = form.lanes, taus.at(0, step).load(), Accumulator(work.zero(form.lanes))
    with function.loop(0, size, lanes) as start:
        is_live = lane_positions(function, form, start - step) > 0
        z = work.at(Z, start).load(lanes).where(is_live, work.zero())
        y = Accumulator(z if form.is_hermitian else work.zero(lanes))
        with function.loop(0, shares, at_least_once=True) as share:
            y.set(y.get() + work.at(share + Y, start).load(lanes))
        v, p = work.at(NEXT_V, start).load(lanes), tau * y.get()
        overlap.add_product(v.conjugate(), p)
        for row, vector in ((V, v), (P, p), (Q, p if form.is_hermitian else tau * z)):
            work.at(row, start).store(vector)
    half = (tau.conjugate() * total(overlap.get())).map(lambda part: part * 0.5)
    with function.loop(0, size, lanes) as start:
        v = work.at(V, start).load(lanes)
        for row, multiple in ((P, half), (Q, half.conjugate())):
            work.at(row, start).store(work.at(row, start).load(lanes).minus_product(multiple, v))
