"""The sine, cosine and tangent, and their inverses."""

from __future__ import annotations

import math
from collections.abc import Callable

from xlacore.codegen.math import coefficients
from xlacore.codegen.math.pair import Pair
from xlacore.codegen.math.primitives import (
    FORMATS,
    bits_of,
    copy_sign,
    flip_sign,
    polynomial,
    product_error,
)
from xlacore.codegen.math.roots import square_root
from xlacore.codegen.rare import replace_by_call
from xlacore.codegen.values import Value, intrinsic, multiply_add, select
from xlacore.element_type import F32, F64, S64, U64

# A function of the angle `quadrant * π/2 + r`, from integers that hold the quadrant in their low bits, and `r`.
Kernel = Callable[[Value, Pair], Value]

# Up to here, three floats hold enough of π/2.
_LARGE = {F32: 2.0**18, F64: 2.0**40}


def _reduce(a: Value) -> tuple[Value, Pair]:
    rounder = FORMATS[a.type].rounder
    shifted = multiply_add(a, 2 / math.pi, rounder)
    n = shifted - rounder
    first, second, third = coefficients.HALF_PI[a.type]
    coarse = product_error(n, -first, -a)
    high = coarse - n * second
    return bits_of(shifted), Pair(high, multiply_add(n, -third, product_error(n, -second, high - coarse)))


def _high_product(x: Value, y: Value) -> Value:
    """The upper 64 bits of the product of two u64."""
    function = x.function
    first, second = (function.define(f"zext {value.typed} to i128") for value in (x, y))
    product = function.define(f"mul i128 {first}, {second}")
    return function.ordered(f"trunc i128 {function.define(f'lshr i128 {product}, 64')} to i64", U64)


def _reduce_large(a: Value) -> tuple[Value, Pair]:
    """Payne and Hanek's reduction of an f64 scalar: only 192 bits of 2/π bear on the last turn."""
    bits = a.bitcast(U64)
    mantissa = bits & (1 << 52) - 1 | 1 << 52
    # The table starts 64 bits before the point, and the window two bits before those that the exponent makes whole.
    start = (bits >> 52) - (1075 + 2 - 64)
    words = a.function.table("xlacore_two_over_pi", coefficients.TWO_OVER_PI, U64) + (start >> 6)
    upper, middle, lower = (intrinsic("fshl", (words + k).load(), (words + k + 1).load(), start) for k in range(3))
    carried = _high_product(mantissa, lower)
    low = mantissa * middle + carried
    high = mantissa * upper + _high_product(mantissa, middle) + (low < carried).cast(U64)
    pieces = ((high << 2).bitcast(S64) >> 22, (high & (1 << 20) - 1) << 22 | low >> 42, low & (1 << 42) - 1)
    first, second, third = (p.bitcast(S64).cast(F64) * 2.0 ** (-42 * k) for k, p in enumerate(pieces, 1))
    fraction = (Pair(first) + second + third).normalised()
    return (high + (1 << 61) >> 62).bitcast(S64), fraction * coefficients.HALF_PI[F64][:2]


def _periodic(name: str, kernel: Kernel, x: Value) -> Value:
    """The kernel's function of |x|."""
    a = abs(x)

    def large(a: Value) -> Value:
        return select(a < math.inf, kernel(*_reduce_large(a.cast(F64))).cast(a.type), math.nan)

    return replace_by_call(a > _LARGE[a.type], kernel(*_reduce(a)), name, large, a)


def _sine_kernel(quadrant: Value, r: Pair) -> Value:
    high, low = r.high, r.error
    square = high * high
    sine = high + multiply_add(square * high, polynomial(square, coefficients.SIN[high.type]), low)
    cosine = 1.0 + multiply_add(square, polynomial(square, coefficients.COS[high.type]), -(high * low))
    return flip_sign(select((quadrant & 1) == 0, sine, cosine), quadrant << high.type.bits - 2)


def _tangent_kernel(quadrant: Value, r: Pair) -> Value:
    square = r.high * r.high
    correction = multiply_add(r.error, square, r.error)
    tail = multiply_add(square * r.high, polynomial(square, coefficients.TAN[r.high.type]), correction)
    tangent = Pair(r.high).add_smaller(tail)
    return select((quadrant & 1) == 0, tangent.high, -tangent.reciprocal().rounded())


def sin(x: Value) -> Value:
    return flip_sign(_periodic("sin", _sine_kernel, x), bits_of(x))


def cos(x: Value) -> Value:
    return _periodic("cos", lambda quadrant, r: _sine_kernel(quadrant + 1, r), x)


def tan(x: Value) -> Value:
    return flip_sign(_periodic("tan", _tangent_kernel, x), bits_of(x))


def _plus_right_angles(count: Value, head: Value, tail: Value) -> Value:
    """`count * π/2 + head + tail`, for a count of 0, 1 or 2."""
    high, low, _ = coefficients.HALF_PI[head.type]
    total = Pair(count * high).add_smaller(head)
    return total.high + (total.error + multiply_add(count, low, tail))


def _atan_tail(t: Value) -> Value:
    """`atan(t) - t`, for |t| ≤ 1."""
    square = t * t
    return square * t * polynomial(square, coefficients.ATAN[t.type])


def atan(x: Value) -> Value:
    a = abs(x)
    is_steep = a > 1.0
    t = select(is_steep, -1.0 / a, a)
    return copy_sign(_plus_right_angles(select(is_steep, x.like(1.0), 0.0), t, _atan_tail(t)), x)


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    is_steep, is_left = rise > run, bits_of(x) < 0
    slope = select(is_steep, run, rise) / select(is_steep, rise, run)
    slope = select(rise == run, select(rise == 0.0, rise, 1.0), slope)
    t = select(is_steep ^ is_left, -slope, slope)
    count = select(is_steep, 1.0, select(is_left, x.like(2.0), 0.0))
    return copy_sign(_plus_right_angles(count, t, _atan_tail(t)), y)


def _arcsine_parts(x: Value) -> tuple[Value, Value, Value]:
    """Whether |x| is above one half, and a head and tail: of `2 asin(sqrt((1 - |x|)/2))` if so, else of `asin|x|`."""
    a = abs(x)
    is_outer = a > 0.5
    square = select(is_outer, multiply_add(a, -0.5, 0.5), a * a)
    head = select(is_outer, 2.0 * square_root(square), a)
    return is_outer, head, head * square * polynomial(square, coefficients.ASIN[x.type])


def asin(x: Value) -> Value:
    is_outer, head, tail = _arcsine_parts(x)
    high, low, _ = coefficients.HALF_PI[x.type]
    return copy_sign(select(is_outer, (high - head) + (low - tail), head + tail), x)


def acos(x: Value) -> Value:
    is_outer, head, tail = _arcsine_parts(x)
    sign = bits_of(select(is_outer, x, -x))
    count = select(is_outer, select(x < 0.0, x.like(2.0), 0.0), 1.0)
    return _plus_right_angles(count, flip_sign(head, sign), flip_sign(tail, sign))
