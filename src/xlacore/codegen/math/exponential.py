"""The exponential, and the functions that are made from it."""

from __future__ import annotations

import math

from xlacore.codegen.math import coefficients
from xlacore.codegen.math.primitives import FORMATS, at_least, at_most, copy_sign, polynomial, power_of_two, scale
from xlacore.codegen.values import Value, multiply_add, select


def _limit(x: Value) -> float:
    """Far beyond both overflow and underflow, and within what `scale` takes."""
    return 1.3 * FORMATS[x.type].bias


def _saturation(x: Value) -> float:
    """From here on, 1 is lost beside the exponential."""
    return (FORMATS[x.type].mantissa_bits + 4) * math.log(2)


def reduce_by_ln2(x: Value) -> tuple[Value, Value, Value]:
    """A whole `n`, and an exact `high` and a small `low` with `x = n ln 2 + high + low`."""
    rounder = FORMATS[x.type].rounder
    n = multiply_add(x, 1 / math.log(2), rounder) - rounder
    high, low = coefficients.LN2[x.type]
    return n, multiply_add(n, -high, x), x.like(-low)


def _reduce(x: Value) -> tuple[Value, Value]:
    n, high, low = reduce_by_ln2(x)
    return n, multiply_add(n, low, high)


def _exp_near_zero(r: Value) -> Value:
    return polynomial(r, (1.0, 1.0, *coefficients.EXP[r.type]))


def _expm1_near_zero(r: Value) -> Value:
    return multiply_add(r * r, polynomial(r, coefficients.EXPM1[r.type]), r)


def exp(x: Value) -> Value:
    n, r = _reduce(at_most(at_least(x, -_limit(x)), _limit(x)))
    return scale(_exp_near_zero(r), n)


def tanh(x: Value) -> Value:
    magnitude = abs(x)
    n, r = _reduce(at_most(magnitude + magnitude, _saturation(x)))
    power, rest = power_of_two(n), _expm1_near_zero(r)
    return copy_sign(multiply_add(power, rest, power - 1.0) / multiply_add(power, rest, power + 1.0), x)


def logistic(x: Value) -> Value:
    decay = exp(-abs(x))
    return select(x < 0.0, decay, 1.0) / (1.0 + decay)
