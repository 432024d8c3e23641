"""The exponential, and the functions that are made from it."""

from __future__ import annotations

import math

from xlacore.codegen.math import coefficients
from xlacore.codegen.math.pair import Pair
from xlacore.codegen.math.piecewise import count_of_pieces, piecewise
from xlacore.codegen.math.primitives import (
    FORMATS,
    at_least,
    at_most,
    bits_of,
    copy_sign,
    polynomial,
    power_of_two,
    scale,
)
from xlacore.codegen.values import Value, multiply_add, select


def _limit(x: Value) -> float:
    """Far beyond both overflow and underflow, and within what `scale` takes."""
    return 1.3 * FORMATS[x.type].bias


def _saturation(x: Value) -> float:
    """From here on, 1 is lost beside the exponential."""
    return (FORMATS[x.type].mantissa_bits + 4) * math.log(2)


def _reduce(x: Value) -> tuple[Value, Value, float]:
    """A whole `n`, an exact `high` and a small `step`, with `x = n ln 2 + high + n step`."""
    rounder = FORMATS[x.type].rounder
    n = multiply_add(x, 1 / math.log(2), rounder) - rounder
    high, low = coefficients.LN2_SHORT[x.type]
    return n, multiply_add(n, -high, x), -low


def _exponents(x: Value) -> tuple[int, int]:
    """The powers of two at which a number near 1 has surely become zero, and infinite."""
    form = FORMATS[x.type]
    return -(form.bias + form.mantissa_bits + 1), form.bias + 2


def _scale_near_one(x: Value, whole: Value) -> Value:
    """`scale`, within `_exponents`. At the least, a factor is zero, since a product that underflows is very slow."""
    if x.function.target.has_avx512:
        return scale(x, whole)
    form, offset = FORMATS[x.type], 1 - _exponents(x)[0]
    both = (whole + (form.rounder + offset)).bitcast(x.type.unsigned)
    small = both >> 1
    large = both - small + (2 * form.bias - offset)
    return x * (large << form.mantissa_bits).bitcast(x.type) * (small << form.mantissa_bits).bitcast(x.type)


def _exp_below_overflow(x: Value) -> Value:
    n, high, step = _reduce(at_least(x, _exponents(x)[0] * math.log(2)))
    return _scale_near_one(polynomial(multiply_add(n, step, high), (1.0, 1.0, *coefficients.EXP[x.type])), n)


def exp(x: Value) -> Value:
    return _exp_below_overflow(at_most(x, _exponents(x)[1] * math.log(2)))


def exp2(x: Value) -> Value:
    """Exact for a whole number."""
    (least, most), rounder = _exponents(x), FORMATS[x.type].rounder
    bounded = at_most(at_least(x, float(least)), float(most))
    n = bounded + rounder - rounder
    return _scale_near_one(polynomial((bounded - n) * math.log(2), (1.0, 1.0, *coefficients.EXP[x.type])), n)


def exp_parts(x: Pair) -> tuple[Pair, Value]:
    """The exponential as a pair near 1, which is not normalised, and the whole exponent to `scale` it by."""
    limit = _limit(x.high)
    bounded = at_most(at_least(x.high, -limit), limit)
    n, high, step = _reduce(bounded)
    low = multiply_add(n, step, select(bounded == x.high, x.error, 0.0))
    r = high + low
    tail = multiply_add(r * r, polynomial(r, coefficients.EXP[r.type]), low)
    return x.like(1.0).add_smaller(Pair(high, tail)), n


def exp_of_pair(x: Pair) -> Value:
    mantissa, exponent = exp_parts(x)
    return scale(mantissa.rounded(), exponent)


def times_exp(factor: Value, x: Pair) -> Value:
    """`factor * exp(x)`, for a moderate factor, and an `x` that is not far beyond overflow or underflow."""
    n, high, step = _reduce(x.high)
    r = high + multiply_add(n, step, x.error)
    return scale(multiply_add(factor * r, polynomial(r, (1.0, *coefficients.EXP[r.type])), factor), n)


def expm1(x: Value) -> Value:
    """It computes half the result, whose power of two is still finite just below overflow."""
    form = FORMATS[x.type]
    n, high, step = _reduce(at_most(at_least(x, -_saturation(x)), (form.bias + 1.25) * math.log(2)))
    low = n * step
    r = high + low
    tail = multiply_add(r * r, polynomial(r, coefficients.EXPM1[x.type]), low)
    power = power_of_two(n - 1.0)
    head = Pair(power - 0.5).add_smaller(power * high)
    half = head.high + multiply_add(power, tail, head.error)
    return select(abs(x) < form.epsilon / 4, x, half + half)


def rough_expm1(x: Value) -> Value:
    """`exp(x) - 1`, where that is a normal number, for a function that flattens out as `x` leaves zero.

    One part of ln 2 is then enough: its error grows with the exponent, and the result's dependence on it falls faster.
    """
    form = FORMATS[x.type]
    biased = multiply_add(x, 1 / math.log(2), form.rounder + form.bias)
    power = (bits_of(biased) << form.mantissa_bits).bitcast(x.type)
    r = multiply_add(biased - (form.rounder + form.bias), -math.log(2), x)
    return multiply_add(power, multiply_add(r * r, polynomial(r, coefficients.EXPM1[x.type]), r), power - 1.0)


def tanh(x: Value) -> Value:
    if table := coefficients.TANH_PIECES.get(count_of_pieces(x)):
        return copy_sign(piecewise(x, *table), x)
    growth = rough_expm1(at_most(abs(x) * 2.0, _saturation(x)))
    return copy_sign(growth / (growth + 2.0), x)


def logistic(x: Value) -> Value:
    decay = _exp_below_overflow(-abs(x))
    return select(x < 0.0, decay, 1.0) / (1.0 + decay)


def _hyperbolic(x: Value, sign: float) -> Value:
    """`(exp(|x|) + sign * exp(-|x|)) / 2`, from the even and odd parts of one polynomial."""
    n, high, step = _reduce(at_most(abs(x), _limit(x)))
    low = n * step
    r, series = high + low, coefficients.EXPM1[x.type]
    square = r * r
    even = square * polynomial(square, series[::2])
    odd_tail = multiply_add(square * r, polynomial(square, series[1::2]), low)
    mirror = power_of_two(at_least(n * -2.0, -64.0))
    same, opposite = multiply_add(mirror, sign, 1.0), multiply_add(mirror, -sign, 1.0)
    rest = multiply_add(opposite, odd_tail, same * even)
    return scale(multiply_add(opposite, high, same) + rest, n - 1.0)


def sinh(x: Value) -> Value:
    return copy_sign(_hyperbolic(x, -1.0), x)


def cosh(x: Value) -> Value:
    return _hyperbolic(x, 1.0)
