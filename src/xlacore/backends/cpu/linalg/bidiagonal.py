"""The routines that reduce a tall matrix to upper bidiagonal form, as LAPACK's gebrd does.

They see it transposed. A step reflects by v from the left and by w from the right, which is `A -= p w^H + v q^H`. Its
first sweep applies the last step, and finds z = A^H v. That gives the step's row, and so w. The second finds y = A w.
The reflectors from the right are stored as those of a QR factorisation, of which the first does nothing.
"""

from __future__ import annotations

from xlacore.backends.cpu.linalg.numbers import Accumulator, Count, Matrix, total
from xlacore.backends.cpu.linalg.reflection import annihilate, reflector
from xlacore.backends.cpu.linalg.routines import Form, as_value, clear_row, lane_positions, routine
from xlacore.backends.cpu.linalg.two_sided import NEXT_V, P, Q, Tile, V, W, Y, Z, sum_of_shares, tiles
from xlacore.codegen.function import Function


@routine
def sweep_from_left(
    function: Function,
    form: Form,
    a: Matrix,
    step: Count,
    columns: Count,
    length: Count,
    work: Matrix,
    share: Count,
    shares: Count,
) -> None:
    with tiles(function, form, step, columns, share, shares) as first:
        tile = Tile(form, a, work, first, step, columns)
        sums = [Accumulator(a.zero(form.lanes)) for _ in tile.columns]
        with function.loop(step & -form.lanes, length, form.lanes) as start:
            following = work.at(NEXT_V, start).load(form.lanes)
            for own, x in zip(sums, tile.update(start), strict=True):
                own.add_product(x.conjugate(), following)
        tile.store_totals(sums)


@routine
def reflect_row(
    function: Function,
    form: Form,
    a: Matrix,
    step: Count,
    columns: Count,
    work: Matrix,
    taus: Matrix,
    right: Matrix,
    right_taus: Matrix,
) -> None:
    """Finds q, and w from the conjugate of the step's row."""
    lanes, row, top, tau = form.lanes, right.at(step + 1), as_value(function, step + 1), taus.at(0, step).load()
    with function.loop(top, columns) as column:
        row.at(0, column).store(a.at(column, step).load().conjugate())
    with function.loop(0, columns, lanes) as start:
        q = (tau * work.at(Z, start).load(lanes)).where(lane_positions(function, form, start - top) >= 0, a.zero())
        work.at(Q, start).store(q)
        row.at(0, start).store(row.at(0, start).load(lanes) - q)
    annihilate(function, form.for_one_column(), row, top, columns, right_taus.at(0, top))
    with function.loop(0, columns, lanes) as start:
        work.at(W, start).store(reflector(form, row, start, top))


@routine
def sweep_from_right(
    function: Function,
    form: Form,
    a: Matrix,
    step: Count,
    columns: Count,
    length: Count,
    work: Matrix,
    share: Count,
    shares: Count,
) -> None:
    y = work.at(Y + share)
    clear_row(function, form, y, length)
    with tiles(function, form, step, columns, share, shares) as first:
        tile = Tile(form, a, work, first, step, columns)
        weights = tile.weights(W)
        with function.loop(step & -form.lanes, length, form.lanes) as start:
            product = y.at(0, start).load(form.lanes)
            for weight, x in zip(weights, tile.load(start), strict=True):
                product = product.plus_product(weight, x)
            y.at(0, start).store(product)


@routine
def end_bidiagonal_step(
    function: Function,
    form: Form,
    step: Count,
    columns: Count,
    length: Count,
    work: Matrix,
    right_taus: Matrix,
    shares: Count,
) -> None:
    """Finds p. The second sweep saw the matrix before its reflection from the left."""
    lanes, tau, overlap = form.lanes, right_taus.at(0, step + 1).load(), Accumulator(work.zero(form.lanes))
    with function.loop(0, columns, lanes) as start:
        overlap.add_product(work.at(Q, start).load(lanes).conjugate(), work.at(W, start).load(lanes))
    amount = total(overlap.get())
    with function.loop(0, length, lanes) as start:
        v, y = work.at(NEXT_V, start).load(lanes), sum_of_shares(function, form, work, start, shares)
        work.at(V, start).store(v)
        work.at(P, start).store(tau * y.minus_product(amount, v))
