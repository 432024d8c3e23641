"""`a * b + c` with one rounding, also where the processor has no instruction for it."""

from __future__ import annotations

import math

from xlacore.codegen.conversion import convert
from xlacore.codegen.math.pair import Pair
from xlacore.codegen.math.primitives import at_least, at_most, bits_of, copy_sign, scale, split_exponent
from xlacore.codegen.values import Value, multiply_add, select, unify
from xlacore.element_type import F64

# By this many binary places below a product's last one, an addend counts only as a sticky bit, and the reverse.
_FAR_BELOW, _FAR_ABOVE = -200.0, 60.0


def fused_multiply_add(*operands: Value) -> Value:
    a, b, c = unify(*operands)
    if a.function.target.has_fma and not a.type.is_half:
        return multiply_add(a, b, c)
    if a.type is F64:
        return _in_double(a, b, c)
    product = convert(a, F64) * convert(b, F64)  # Exact.
    return convert(_sum_rounded_to_odd(product, convert(c, F64)), a.type)


def _sum_rounded_to_odd(x: Value, y: Value) -> Value:
    """The last bit is set if anything was lost, so that rounding again to fewer bits is right."""
    total = Pair(x) + y
    bits = bits_of(total.high)
    truncated = bits + ((bits ^ bits_of(total.error)) >> 63)
    return select(abs(total.error) > 0.0, (truncated | 1).bitcast(F64), total.high)


def _halves(x: Value) -> tuple[Value, Value]:
    """Two parts of 26 bits each."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _in_double(a: Value, b: Value, c: Value) -> Value:
    """Boldo and Melquiond's algorithm, on the mantissas so that nothing overflows on the way."""
    (x, x_exponent), (y, y_exponent), (z, z_exponent) = (split_exponent(abs(value)) for value in (a, b, c))
    x, y, exponent = copy_sign(x, a), copy_sign(y, b), x_exponent + y_exponent
    gap = z_exponent - exponent
    (x_high, x_low), (y_high, y_low), product = _halves(x), _halves(y), x * y
    lost = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    leading = Pair(product) + scale(copy_sign(z, c), at_most(at_least(gap, _FAR_BELOW), _FAR_ABOVE))
    total = Pair(leading.high) + _sum_rounded_to_odd(leading.error, lost)
    result = _scaled_once(total, at_most(at_least(exponent, -1400.0), 1400.0))
    # With a zero, an infinity or a NaN among the operands, plain arithmetic rounds only once.
    is_ordinary = abs(exponent) < math.inf
    return select(is_ordinary, select(c == 0.0, a * b, select(gap <= _FAR_ABOVE, result, c)), a * b + c)


def _scaled_once(x: Pair, exponent: Value) -> Value:
    """A subnormal result is rounded a second time, which goes wrong only on what looks like a tie."""
    result = scale(x.high, exponent)
    dropped = x.high - scale(result, -exponent)
    is_tie = abs(dropped) == scale(result.like(1.0), at_least(-1075.0 - exponent, -1000.0))
    return select(is_tie & (dropped * x.error > 0.0), result + copy_sign(math.ulp(0.0), dropped), result)
