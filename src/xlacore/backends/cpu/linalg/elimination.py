"""The routines of triangular solves and of Cholesky and LU factors. Nearly all their work is in `eliminate`.

Rows are padded to whole vectors. Where rows run out inside a register tile, the last is repeated; rows are stored from
the bottom up, so that the true one is stored last.
"""

from __future__ import annotations

import enum
import math

from xlacore.backends.cpu.linalg.numbers import Accumulator, Count, Matrix, Number, across_lanes, transposed_tile
from xlacore.backends.cpu.linalg.routines import Form, as_value, lane_positions, least, routine
from xlacore.codegen.addressing import prefetch_lines
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function
from xlacore.codegen.math.roots import square_root
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, maximum, minimum, select
from xlacore.element_type import S32, S64

_LEAST_PREFETCHED_TERMS = 48  # Fewer are of a matrix that is in the cache, or end before its lines could arrive.


class Mode(enum.IntEnum):
    SUBTRACT = 0
    SOLVE_WITH_ONES = 1
    SOLVE = 2


@routine
def eliminate(
    function: Function,
    form: Form,
    c: Matrix,
    a: Matrix,
    b: Matrix,
    rows: Count,
    columns: Count,
    terms: Count,
    mode: Count,
) -> None:
    """`c -= a b`, over so many terms. Only `a` is strided.

    To solve, `c` continues the rows of `b`, and `a` goes on to the right as a lower triangle.
    """
    rows, columns, terms, mode = (as_value(function, x) for x in (rows, columns, terms, mode))
    start = Variable(function.constant(0, S64))
    for vectors in sorted({form.tile_vectors, 1}, reverse=True):
        width, first = vectors * form.lanes, start.get()
        with function.loop(first, columns - (width - form.lanes), width) as column:
            with function.loop(0, rows, form.tile_rows) as row:
                known = select(mode == int(Mode.SUBTRACT), terms, terms + row)
                corner, last = c.at(0, column).at(row), rows - row - 1
                _tile(function, form, vectors, corner, a.at(row), b.at(0, column), last, known, mode)
            start.set(column + width)


def _tile(
    function: Function,
    form: Form,
    vectors: int,
    c: Matrix,
    a: Matrix,
    b: Matrix,
    last: Value,
    terms: Value,
    mode: Value,
) -> None:
    """The products are summed apart from `c`, whose size would swallow their last digits."""
    rows: list[Count] = [0, *(minimum(last, row) for row in range(1, form.tile_rows))]
    columns = range(0, vectors * form.lanes, form.lanes)

    def factor(place: Matrix) -> Number:
        return place.load().conjugate() if form.conjugates else place.load()

    tile = [[Accumulator(c.zero(form.lanes)) for _ in columns] for _ in rows]
    with function.when(terms >= _LEAST_PREFETCHED_TERMS):
        for plane in (plane for row in rows for plane in c.at(row).planes):
            prefetch_lines(plane, vectors * form.lanes)
    with function.loop(0, terms) as term:
        right = [b.at(term, column).load(form.lanes) for column in columns]
        for row, sums in zip(rows, tile, strict=True):
            left = factor(a.at(0, term).at(row))
            for own, vector in zip(sums, right, strict=True):
                own.add_product(left, vector)
    for row, sums in zip(rows, tile, strict=True):
        for column, own in zip(columns, sums, strict=True):
            own.set(c.at(row, column).load(form.lanes) - own.get())
    with function.when(mode != int(Mode.SUBTRACT)):
        for number, (row, sums) in enumerate(zip(rows, tile, strict=True)):
            triangle = a.at(0, terms).at(0, row)
            with function.when(mode == int(Mode.SOLVE)):
                pivot = factor(triangle.at(row))
                for own in sums:
                    own.set(own.get() / pivot)
            solved = [own.get() for own in sums]
            for lower, lower_sums in zip(rows[number + 1 :], tile[number + 1 :], strict=True):
                multiplier = -factor(triangle.at(lower))
                for own, vector in zip(lower_sums, solved, strict=True):
                    own.add_product(multiplier, vector)
    for row, sums in zip(rows[::-1], tile[::-1], strict=True):
        for column, own in zip(columns, sums, strict=True):
            c.at(row, column).store(own.get())


@routine
def factor_cholesky(function: Function, form: Form, a: Matrix, size: Count) -> None:
    """The upper factor, a vector's width of rows at a time. A failed step's NaN reaches every later one."""
    lanes = form.lanes
    with function.loop(0, size, lanes, at_least_once=True) as start:
        rows, above, corner = minimum(size - start, lanes), a.at(0, start), a.at(start, start)
        eliminate(function, form, corner, above.transposed(), above, rows, lanes, start, Mode.SUBTRACT)
        with function.loop(0, rows, at_least_once=True) as step:
            square = corner.at(step, step).load().real
            root = square_root(select(square > 0, square, math.nan))
            row = _over(corner.at(step).load(lanes), root)
            is_diagonal = lane_positions(function, form) == step.cast(form.element_type.signed)
            corner.at(step).store(row.like(root).where(is_diagonal, row))
            with function.loop(step + 1, rows) as lower:
                multiplier = corner.at(step, lower).load().conjugate()
                corner.at(lower).store(corner.at(lower).load(lanes).minus_product(multiplier, row))
        rest = size - start - lanes
        eliminate(
            function, form, corner.at(0, lanes), above.transposed(), above.at(0, lanes), rows, rest, start, Mode.SOLVE
        )


def _over(number: Number, divisor: Value) -> Number:
    return number.map(lambda part: part / divisor)


@routine
def factor_lu(
    function: Function, form: Form, a: Matrix, top: Count, bottom: Count, columns: Count, pivots: Pointer, panel: Matrix
) -> None:
    """Factors the rows of `a` from `top` to `bottom` in Crout's order, a vector's width of columns at a time.

    The `panel` has room for that many columns, as rows.
    """
    lanes, own = form.lanes, a.at(top)
    with function.loop(0, least(bottom - top, columns), lanes, at_least_once=True) as start:
        first, left, corner = top + start, own.at(start).strided(), own.at(start, start)
        rows, width = bottom - first, minimum(columns - start, lanes)
        steps = minimum(rows, width)
        eliminate(function, form, corner, left, own.at(0, start), rows, lanes, start, Mode.SUBTRACT)
        _transpose_into(function, form, panel, corner, rows)
        factor_panel(function, form, panel, first, rows, width, pivots)
        swap_rows(function, form, a, pivots, first, first + steps, columns)
        _transpose_back(function, form, panel, corner, rows)
        right, rest = own.at(0, start + lanes), columns - start - lanes
        eliminate(function, form, right.at(start), left, right, steps, rest, start, Mode.SOLVE_WITH_ONES)


@routine
def factor_panel(
    function: Function, form: Form, panel: Matrix, top: Count, rows: Count, width: Count, pivots: Pointer
) -> None:
    """Factors up to a vector's width of columns, which lie as rows. Their diagonal starts in the matrix's row `top`."""
    rows, width = as_value(function, rows), as_value(function, width)
    with function.loop(0, minimum(rows, width), at_least_once=True) as step:
        chosen = _choose_pivot(function, form, panel.at(step), step, rows)
        (pivots + top + step).store((chosen + top).cast(S32))
        _eliminate_column(function, form, panel, step, chosen, rows, width)


def _transpose_into(function: Function, form: Form, panel: Matrix, a: Matrix, rows: Value) -> None:
    with function.loop(0, rows, form.lanes, at_least_once=True) as start:
        tile = [a.at(minimum(start + row, rows - 1)).load(form.lanes) for row in range(form.lanes)]
        for number, column in enumerate(transposed_tile(tile)):
            panel.at(number, start).store(column)


def _transpose_back(function: Function, form: Form, panel: Matrix, a: Matrix, rows: Value) -> None:
    with function.loop(0, rows, form.lanes, at_least_once=True) as start:
        tile = transposed_tile([panel.at(number, start).load(form.lanes) for number in range(form.lanes)])
        for row in reversed(range(form.lanes)):
            a.at(minimum(start + row, rows - 1)).store(tile[row])


def _choose_pivot(function: Function, form: Form, column: Matrix, step: Value, rows: Value) -> Value:
    """The first of the largest elements from `step` on. Sizes are compared by their bits, and NaN as infinity."""
    integer = form.element_type.signed
    infinity = function.constant(math.inf, form.element_type).bitcast(integer)
    best, where = (Variable(function.constant(-1, integer, form.lanes)) for _ in range(2))
    with function.loop(0, rows, form.lanes, at_least_once=True) as start:
        positions = lane_positions(function, form, start)
        sizes = minimum(column.at(0, start).load(form.lanes).pivot_size().bitcast(integer), infinity)
        sizes = select((positions >= step.cast(integer)) & (positions < rows.cast(integer)), sizes, -1)
        where.set(select(sizes > best.get(), positions, where.get()))
        best.set(maximum(best.get(), sizes))
    is_largest = best.get() == across_lanes(best.get(), maximum)
    return across_lanes(select(is_largest, where.get(), rows.cast(integer)), minimum).cast(S64)


def _eliminate_column(
    function: Function, form: Form, panel: Matrix, step: Value, chosen: Value, rows: Value, width: Value
) -> None:
    """The diagonal lies in each column's first vector, of which only the lanes below it change."""
    lanes = form.lanes
    with function.loop(0, width, at_least_once=True) as column:
        _swap(panel.at(column, step), panel.at(column, chosen), 1)
    is_below, multipliers = lane_positions(function, form) > step.cast(form.element_type.signed), panel.at(step)
    pivot = multipliers.at(0, step).load()
    pivot = pivot.like(1).where(pivot.pivot_size() == 0, pivot)
    head = multipliers.load(lanes)
    multipliers.store(head := (head / pivot).where(is_below, head))
    with function.loop(lanes, rows, lanes) as start:
        multipliers.at(0, start).store(multipliers.at(0, start).load(lanes) / pivot)
    with function.loop(step + 1, width) as column:
        own = panel.at(column)
        leading, before = own.at(0, step).load(), own.load(lanes)
        own.store(before.minus_product(leading, head).where(is_below, before))
        with function.loop(lanes, rows, lanes) as start:
            place = own.at(0, start)
            place.store(place.load(lanes).minus_product(leading, multipliers.at(0, start).load(lanes)))


def _swap(first: Matrix, second: Matrix, lanes: int) -> None:
    one, other = first.load(lanes), second.load(lanes)
    first.store(other)
    second.store(one)


@routine
def swap_rows(
    function: Function, form: Form, a: Matrix, pivots: Pointer, first: Count, end: Count, columns: Count
) -> None:
    with function.loop(first, end) as row:
        chosen = (pivots + row).load().cast(S64)
        with function.when(chosen != row), function.loop(0, columns, form.lanes, at_least_once=True) as column:
            _swap(a.at(row, column), a.at(chosen, column), form.lanes)
