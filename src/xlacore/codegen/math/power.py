"""Powers, the cube root and the remainder."""

from __future__ import annotations

import math

from xlacore.codegen.flow import Variable
from xlacore.codegen.integers import whole_power
from xlacore.codegen.math import coefficients
from xlacore.codegen.math.exponential import exp_of_pair
from xlacore.codegen.math.logarithm import log_pair
from xlacore.codegen.math.pair import Pair
from xlacore.codegen.math.primitives import (
    FORMATS,
    at_least,
    bits_of,
    copy_sign,
    flip_sign,
    high_half,
    polynomial,
    power_of_two,
    reciprocal_square_root,
    round_to_even,
    scale,
    split_exponent,
    truncate,
)
from xlacore.codegen.math.roots import square_root
from xlacore.codegen.values import Value, multiply_add, select, unify
from xlacore.element_type import F32, F64

_MAX_SQUARED_EXPONENT = 64


def power(x: Value, y: Value) -> Value:
    if y.constant is not None and (result := _constant_power(x, float(y.constant))) is not None:
        return result
    a = abs(x)
    size = select((y == 0.0) | (a == 1.0), 1.0, exp_of_pair(log_pair(Pair(a)) * y))
    is_whole, half = round_to_even(y) == y, y * 0.5
    signed = flip_sign(size, select(is_whole & (round_to_even(half) != half), bits_of(x), 0))
    return select((x < 0.0) & ~is_whole & (x != -math.inf), math.nan, signed)


def _constant_power(x: Value, y: float) -> Value | None:
    """A shorter way that is within the same bound, if there is one."""
    if y in (0, 1, 2, 3):
        return whole_power(x, int(y))
    if y == -1:
        return 1.0 / x
    if abs(y) == 0.5:
        base = select(x == -math.inf, math.inf, x + 0.0)
        return square_root(base) if y > 0 else reciprocal_square_root(base)
    if x.type is F32 and abs(y) <= _MAX_SQUARED_EXPONENT and y.is_integer():
        wide = whole_power(x.cast(F64), int(abs(y)))
        return (wide if y > 0 else 1.0 / wide).cast(F32)
    return None


def cbrt(x: Value) -> Value:
    a, rounder = abs(x), FORMATS[x.type].rounder
    mantissa, exponent = split_exponent(a)
    third = multiply_add(exponent, 1 / 3, rounder) - rounder
    left = multiply_add(third, -3.0, exponent)  # -1, 0 or 1.
    up, down = 2 ** (1 / 3), 2 ** (-1 / 3)
    root = polynomial(mantissa, coefficients.CBRT[x.type]) * polynomial(left, (1, (up - down) / 2, (up + down) / 2 - 1))
    cube = mantissa * power_of_two(left)
    for _ in range(1 if x.type is F32 else 2):
        square = root * root
        root -= multiply_add(square, root, -cube) / (3.0 * square)
    return select(abs(exponent) < math.inf, copy_sign(root * power_of_two(third), x), x)


def remainder(x: Value, y: Value) -> Value:
    """C's fmod, which is exact: long division, with as many bits in each step as a product holds."""
    form, function = FORMATS[x.type], x.function
    step = form.mantissa_bits - 2 if function.target.has_fma else form.mantissa_bits // 2 - 2
    dividend, divisor = unify(abs(x), abs(y))
    rest = Variable(select((dividend < math.inf) & (divisor > 0.0), dividend, math.nan))
    multiple = Variable(divisor)
    with function.forever() as leave:
        r = rest.get()
        multiple.set(divisor)
        with function.when((r * 2.0**-step > divisor).any(), unlikely=True):
            mantissa, exponent = split_exponent(abs(y))
            multiple.set(scale(mantissa, at_least(exponent, split_exponent(r)[1] - step)))
        unit = multiple.get()
        quotient = truncate(r / unit)
        if function.target.has_fma:
            left = multiply_add(-quotient, unit, r)
        else:
            left = r - quotient * high_half(unit) - quotient * (unit - high_half(unit))
        left = select(r >= divisor, select(left < 0.0, left + unit, left), r)
        rest.set(left)
        leave.when(~(left >= divisor).any())
    return copy_sign(rest.get(), x)
