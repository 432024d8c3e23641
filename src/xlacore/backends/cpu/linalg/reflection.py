"""The routines of Householder reflections, in LAPACK's conventions.

They see a matrix transposed, so that each of its columns is contiguous; those are padded with zeros to whole vectors.
Reflector k is zeros, a one at position k, and then what column k holds below that.
"""

from __future__ import annotations

import numpy as np

from xlacore.backends.cpu.linalg.numbers import Accumulator, Count, Matrix, Number, across_lanes, total
from xlacore.backends.cpu.linalg.routines import Form, as_value, lane_positions, least, routine
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function
from xlacore.codegen.math.roots import square_root
from xlacore.codegen.values import Value, maximum, minimum, multiply_add, select


def reflect_columns(
    function: Function,
    form: Form,
    x: Matrix,
    columns: Count,
    length: Count,
    vectors: Matrix,
    taus: Matrix,
    first: Count,
    count: Count,
) -> None:
    """Applies `count` reflectors from `first` on, the last first; or their adjoints in order, if it conjugates."""
    grouped = columns & -form.tile_rows
    arguments = length, vectors, taus, first, count
    if isinstance(grouped, Value) or grouped:
        _reflect(function, form._replace(tile_vectors=1), x, grouped, *arguments)
    _reflect(function, form.for_one_column(), x.at(grouped), columns - grouped, *arguments)


@routine
def _reflect(
    function: Function,
    form: Form,
    x: Matrix,
    columns: Count,
    length: Count,
    vectors: Matrix,
    taus: Matrix,
    first: Count,
    count: Count,
) -> None:
    """Each pass over a tile of columns subtracts one reflector, and finds how much to subtract of the next."""
    lanes, first, count = form.lanes, as_value(function, first), as_value(function, count)

    def reflector_number(turn: Value) -> Value:
        return first + (turn if form.conjugates else count - 1 - turn)

    with function.when(count > 0), function.loop(0, columns, form.tile_rows) as column:
        tile = [x.at(column).at(row) for row in range(form.tile_rows)]
        weights = [Accumulator(x.zero()) for _ in tile]
        with function.loop(0, count + 1, at_least_once=True) as turn:
            pair = reflector_number(maximum(turn - 1, 0)), reflector_number(minimum(turn, count - 1))
            sums, amounts = [Accumulator(x.zero(lanes)) for _ in tile], [weight.get() for weight in weights]
            tails = (maximum(*pair) & -lanes) + lanes
            for begin, end in ((minimum(*pair) & -lanes, tails), (tails, length)):
                with function.loop(begin, end, lanes, at_least_once=end is tails) as start:
                    old, new = (reflector(form, vectors.at(k), start, k if end is tails else None) for k in pair)
                    for own, amount, product in zip(tile, amounts, sums, strict=True):
                        reflected = own.at(0, start).load(lanes).minus_product(amount, old)
                        own.at(0, start).store(reflected)
                        product.add_product(new.conjugate(), reflected)
            tau = taus.at(0, pair[1]).load()
            for weight, product in zip(weights, sums, strict=True):
                weight.set((tau.conjugate() if form.conjugates else tau) * total(product.get()))


def reflector(form: Form, column: Matrix, start: Value, diagonal: Value | None) -> Number:
    """One vector of a reflector. Without a `diagonal`, it lies wholly below that."""
    stored = column.at(0, start).load(form.lanes)
    if diagonal is None:
        return stored
    depth = lane_positions(start.function, form, start - diagonal)
    return stored.where(depth > 0, stored.like(1).where(depth == 0, stored.like(0)))


@routine
def annihilate(function: Function, form: Form, x: Matrix, top: Count, length: Count, tau: Matrix) -> None:
    """Reflects a column onto its position `top`, and stores the reflector below that."""
    lanes, integer, top = form.lanes, form.element_type.signed, as_value(function, top)
    alpha, begin = x.at(0, top).load(), top & -lanes
    depth, head = lane_positions(function, form, begin - top), x.at(0, begin).load(lanes)
    below, tails = head.where(depth > 0, head.like(0)), (begin + lanes, length, lanes)

    largest = Variable(_size_bits(below))
    with function.loop(*tails) as start:
        largest.set(maximum(largest.get(), _size_bits(x.at(0, start).load(lanes))))
    most = across_lanes(largest.get(), maximum)
    tau.store(x.zero())
    with function.when((most != 0) | (alpha.parts[1] != 0) if alpha.is_complex else most != 0):
        # The reflector comes from the scaled column, whose length neither overflows nor has a subnormal's few digits.
        scale = _scale_to_one(form, maximum(most, _size_bits(alpha)))

        def scaled(number: Number) -> Number:
            return number.map(lambda part: part * scale)

        squares = Variable(_plus_squares(x.zero(lanes).real, scaled(below)))
        with function.loop(*tails) as start:
            squares.set(_plus_squares(squares.get(), scaled(x.at(0, start).load(lanes))))
        norm = square_root(_plus_squares(across_lanes(squares.get(), Value.__add__), scaled(alpha)))
        beta = select(alpha.real.bitcast(integer) < 0, norm, -norm)
        gap = scaled(alpha) - alpha.like(beta)
        tau.store(gap.map(lambda part: -part / beta))
        inverse = gap.like(1) / gap
        x.at(0, begin).store((scaled(head) * inverse).where(depth > 0, head.like(beta / scale).where(depth == 0, head)))
        with function.loop(*tails) as start:
            x.at(0, start).store(scaled(x.at(0, start).load(lanes)) * inverse)


def _size_bits(number: Number) -> Value:
    """The bits of the larger part's magnitude, which order as that does, with NaN highest."""
    first, *others = (abs(part).bitcast(part.type.signed) for part in number.parts)
    return maximum(first, *others) if others else first


def _scale_to_one(form: Form, size_bits: Value) -> Value:
    """The normal power of two that brings a number of this size nearest to 1."""
    limits = np.finfo(form.element_type.dtype)
    twice_bias = 2 * (limits.maxexp - 1)
    return (maximum(twice_bias - (size_bits >> limits.nmant), 1) << limits.nmant).bitcast(form.element_type)


def _plus_squares(squares: Value, number: Number) -> Value:
    for part in number.parts:
        squares = multiply_add(part, part, squares)
    return squares


@routine
def factor_qr(function: Function, form: Form, a: Matrix, first: Count, end: Count, length: Count, taus: Matrix) -> None:
    """Factors the columns from `first` to `end`, a tile at a time. The reflectors before those are already applied."""
    with function.loop(first, end, form.tile_rows) as start:
        stop = minimum(start + form.tile_rows, end)
        known = minimum(start, length)
        reflect_columns(function, form, a.at(start), stop - start, length, a, taus, first, known - first)
        with function.loop(start, stop, at_least_once=True) as column:
            _reflect(
                function, form.for_one_column(), a.at(column), 1, length, a, taus, start, least(column, length) - start
            )
            with function.when(column < length):
                annihilate(function, form.for_one_column(), a.at(column), column, length, taus.at(0, column))
