"""The logarithm, and the functions that are made from it."""

from __future__ import annotations

import math

from xlacore.codegen.math import coefficients
from xlacore.codegen.math.pair import Pair
from xlacore.codegen.math.primitives import (
    FORMATS,
    bits_of,
    copy_sign,
    polynomial,
    product_error,
    split_exponent,
)
from xlacore.codegen.math.roots import square_root
from xlacore.codegen.values import Value, multiply_add, select
from xlacore.element_type import F64


def _assemble(f: Value, exponent: Value) -> Value:
    """`log(1 + f) + exponent * ln 2`."""
    (high, low), target = coefficients.LN2_SHORT[f.type], f.function.target
    if f.type is F64 and target.is_x86 and not target.has_avx512:
        # On narrow vectors a division is cheaper than the twelve terms that it saves. With it, 2s = f - s f.
        s = f / (f + 2.0)
        factors = s, multiply_add(s * s, polynomial(s * s, coefficients.ATANH_SHORT[F64]), -f)
    else:
        factors = f * f, polynomial(f, coefficients.LOG1P[f.type])
    return multiply_add(exponent, high, f) + multiply_add(*factors, exponent * low)


def log(x: Value) -> Value:
    mantissa, exponent = split_exponent(x)
    return _assemble(mantissa - 1.0, exponent)


def log2(x: Value) -> Value:
    """Exact for a power of two."""
    mantissa, exponent = split_exponent(x)
    f, factor = mantissa - 1.0, 1 / math.log(2)
    tail = f * f * polynomial(f, coefficients.LOG1P[f.type])
    return exponent + (f + multiply_add(f, factor - 1, tail * factor))


def _log1p(x: Value, doubled: Value | None = None) -> Value:
    """`log(1 + x)`, plus ln 2 in the lanes that are doubled. A zero loses its sign."""
    total = x + 1.0
    mantissa, exponent = split_exponent(total, may_be_subnormal=False)
    unscale = (bits_of(mantissa) - bits_of(total) + bits_of(x.like(1.0))).bitcast(x.type)
    is_rounded = (total > 0.5) & (total < 2 / FORMATS[x.type].epsilon)
    lost = select(is_rounded, (x - (total - 1.0)) * unscale, 0.0)
    return _assemble(mantissa - 1.0 + lost, exponent if doubled is None else select(doubled, exponent + 1.0, exponent))


def log1p(x: Value) -> Value:
    return copy_sign(_log1p(x), x)


def log_pair(x: Pair, series: coefficients.Series | None = None) -> Pair:
    """The logarithm of a normalised pair, with 9 bits more than one float holds, or as many as the series has."""
    mantissa, exponent = split_exponent(x.high)
    f, inverse = mantissa - 1.0, 1.0 / (mantissa + 1.0)
    ratio = f * inverse
    s = Pair(ratio, -product_error(ratio, f, f - (ratio + ratio)) * inverse)
    square = s * s
    near_one = s.scaled(2.0).add_smaller(s * square * square.polynomial(series or coefficients.ATANH[f.type]))
    result: Pair = (Pair(exponent) * coefficients.LN2[f.type]).add_smaller(near_one)
    return result if x.low is None else result + select(x.low == 0.0, 0.0, x.low / x.high)


def _is_huge(x: Value) -> Value:
    return x > 4 / FORMATS[x.type].epsilon


def asinh(x: Value) -> Value:
    a = abs(x)
    argument = a + a * a / (1.0 + square_root(multiply_add(a, a, 1.0)))
    return copy_sign(_log1p(select(_is_huge(a), a, argument), _is_huge(a)), x)


def acosh(x: Value) -> Value:
    t = x - 1.0
    argument = select(_is_huge(x), x, t + square_root(multiply_add(t, t, t + t)))
    return select(x < 1.0, math.nan, _log1p(argument, _is_huge(x)))


def atanh(x: Value) -> Value:
    a = abs(x)
    twice = a + a
    argument = multiply_add(twice, a / (1.0 - a), twice)
    return select(a > 1.0, math.nan, copy_sign(0.5 * _log1p(argument), x))
