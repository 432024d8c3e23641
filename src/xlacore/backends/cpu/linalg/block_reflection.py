"""Applies a group of reflectors as products of matrices, for columns too long to stay in the first-level cache.

With the columns as the rows of X, and the reflectors as those of V, it is `X -= (X V^H) S V`. The small triangle S
comes from the reflectors' scales and from `V V^H`.
"""

from __future__ import annotations

from xlacore.backends.cpu.linalg.elimination import Mode, eliminate
from xlacore.backends.cpu.linalg.numbers import Accumulator, Count, Matrix, transposed_tile
from xlacore.backends.cpu.linalg.reflection import reflector
from xlacore.backends.cpu.linalg.routines import Form, as_value, clear_row, lane_positions, routine
from xlacore.codegen.function import Function
from xlacore.codegen.values import Value, minimum
from xlacore.integer_math import round_up

BLOCK = 96  # The columns of one call, and the terms that are packed at a time. Every group's size divides it.
_LEAST_GROUP = 24  # With fewer terms, a register tile spends its time on loading and storing itself.


def group_size(form: Form) -> int:
    return round_up(_LEAST_GROUP, form.strip)


def work_rows(form: Form) -> int:
    """Each is a group's size long."""
    return 3 * (BLOCK + group_size(form))


@routine
def reflect_group(
    function: Function,
    form: Form,
    x: Matrix,
    columns: Count,
    length: Count,
    vectors: Matrix,
    taus: Matrix,
    first: Count,
    work: Matrix,
) -> None:
    """As `reflect_columns`, for one group and up to a block of columns. The form is one for elimination."""
    size, lanes, first, plain = group_size(form), form.lanes, as_value(function, first), form._replace(conjugates=False)
    sums, amounts, overlaps = work, work.at(BLOCK), work.at(2 * BLOCK)
    triangle, head, packed = overlaps.at(size), overlaps.at(2 * size), overlaps.at(3 * size)

    def subtract(form: Form, c: Matrix, a: Matrix, b: Matrix, *sizes: Count) -> None:
        rows, width, terms = sizes
        eliminate(function, form, c, a.strided(), b, rows, width, terms, Mode.SUBTRACT)

    clear_row(function, form, work, (2 * BLOCK + size) * size)
    with function.loop(first, length, BLOCK) as begin:
        terms = minimum(length - begin, BLOCK)
        with function.loop(0, size, lanes) as number, function.loop(0, terms, lanes) as term:
            numbers = [first + number + k for k in range(lanes)]
            tile = [reflector(form, vectors.at(k), begin + term, k).conjugate() for k in numbers]
            for k, vector in enumerate(transposed_tile(tile)):
                packed.at(term + k, number).store(vector)
        subtract(plain, sums, x.at(0, begin), packed, columns, size, terms)
        subtract(form._replace(conjugates=form.parts == 2), overlaps, packed.transposed(), packed, size, size, terms)
    _find_triangle(function, form, triangle, overlaps, taus.at(0, first))
    subtract(plain, amounts, sums, triangle, columns, size, size)
    with function.loop(0, size) as number, function.loop(0, size, lanes) as start:
        head.at(number, start).store(reflector(form, vectors.at(first + number), first + start, first + number))
    subtract(plain, x.at(0, first), amounts, head, columns, size, size)
    with function.loop(0, columns, form.tile_rows) as column:  # A tile's rows at a time, which are then few streams.
        rows, tail = minimum(columns - column, form.tile_rows), first + size
        subtract(plain, x.at(column, tail), amounts.at(column), vectors.at(first, tail), rows, length - tail, size)


def _find_triangle(function: Function, form: Form, triangle: Matrix, overlaps: Matrix, taus: Matrix) -> None:
    """Each row comes from those of the reflectors that are applied after its own. The overlaps are negated."""
    size, lanes = group_size(form), form.lanes

    def from_last(turn: Value) -> Value:
        return size - 1 - turn if form.conjugates else turn

    with function.loop(0, size) as turn, function.loop(0, size, lanes) as start:
        number, zero = from_last(turn), triangle.zero(lanes)
        row = Accumulator(zero.like(1).where(lane_positions(function, form, start - number) == 0, zero))
        with function.loop(0, turn) as later:
            row.add_product(
                overlaps.at(number, from_last(later)).load(), triangle.at(from_last(later), start).load(lanes)
            )
        tau = taus.at(0, number).load()
        triangle.at(number, start).store((tau.conjugate() if form.conjugates else tau) * row.get())
