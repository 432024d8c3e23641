"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function.

They are computed in pairs. Near the zeros that lgamma and digamma have below 0, the reflection formula cancels even
those bits, and a slower path repeats it with longer series.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from xlacore.codegen.math import coefficients
from xlacore.codegen.math.exponential import exp_of_pair
from xlacore.codegen.math.logarithm import log_pair
from xlacore.codegen.math.pair import Pair, PairVariable
from xlacore.codegen.math.primitives import FORMATS, at_most, floor, round_to_even
from xlacore.codegen.rare import replace_by_call, replace_where
from xlacore.codegen.values import Value, multiply_add, select, unify
from xlacore.element_type import F32, F64, S64

# Which series to use: an element type's, or coefficients.PRECISE.
Level = object
# The function at -a, from `a` and the function there.
Reflection = Callable[[Value, Pair, Level], Value]

_ASYMPTOTIC = coefficients.GAMMA_ASYMPTOTIC
_ZETA_TERMS = 9


def _log(x: Pair, level: Level) -> Pair:
    return log_pair(x, coefficients.ATANH[level])


def _sin_pi(t: Pair, level: Level) -> Pair:
    """`sin(πt) / π`, for |t| ≤ 1/2."""
    return t * (t * t).polynomial(coefficients.SIN_PI[level])


def _positive_lgamma(a: Value, level: Level) -> Pair:
    """By the recurrence from a series around 2, which keeps the zeros exact, or by Stirling's series."""
    is_large, whole = a >= _ASYMPTOTIC, round_to_even(a)
    t = Pair(a - whole)
    product = (Pair(a) * (Pair(a) + 1.0)).where(whole == 0.0, select(is_large | (whole == 1.0), a, 1.0))
    for k in range(2, _ASYMPTOTIC):
        product *= select(~is_large & (whole > k), t.high + k, 1.0)
    logarithm = _log(product, level)
    small = t * t.polynomial(coefficients.LGAMMA[level]) + logarithm.scaled(select(whole < 2.0, a.like(-1.0), 1.0))
    inverse = Pair(a).reciprocal()
    correction = inverse * (inverse * inverse).polynomial(coefficients.STIRLING[level])
    large: Pair = (Pair(a) - 0.5) * (logarithm - 1.0) + (correction + coefficients.STIRLING_CONSTANT[a.type])
    return large.where(is_large, small)


def _reflected_lgamma(a: Value, mirrored: Pair, level: Level) -> Value:
    distance = abs(a - round_to_even(a))
    result = -(mirrored + _log((_sin_pi(Pair(distance), level) * a).normalised(), level)).rounded()
    return select(distance > 0.0, result, math.inf)


def _positive_digamma(a: Value, level: Level) -> Pair:
    """By the recurrence from a series between 1 and 2 that has the zero as a factor, or by the asymptotic series."""
    whole = floor(a)
    fraction = a - whole
    zero = coefficients.DIGAMMA_ZERO[a.type]
    factor = (Pair(fraction) - zero[0] - zero[1:]).normalised()
    total = PairVariable(factor * (Pair(fraction) - 0.5).polynomial(coefficients.DIGAMMA[level]))
    with a.function.loop(1, _ASYMPTOTIC - 1) as step:
        k = step.cast(a.type)
        total.set(total.get() + Pair(fraction + k).reciprocal().where(whole > k, 0.0))
    inverse = Pair(a).reciprocal()
    square = inverse * inverse
    large = _log(Pair(a), level) - (inverse.scaled(0.5) + square * square.polynomial(coefficients.DIGAMMA_LARGE[level]))
    return large.where(a >= _ASYMPTOTIC, total.get() - inverse.where(whole == 0.0, 0.0))


def _reflected_digamma(a: Value, mirrored: Pair, level: Level) -> Value:
    offset = a - round_to_even(a)
    cotangent = _sin_pi(Pair(-abs(offset)) + 0.5, level) / _sin_pi(Pair(offset), level)
    result = (mirrored + Pair(a).reciprocal() + cotangent * coefficients.PI[a.type]).rounded()
    return select(abs(offset) > 0.0, result, math.nan)


def _with_reflection(
    name: str, positive: Callable[[Value, Level], Pair], reflect: Reflection, is_odd_at_zero: bool, x: Value
) -> Value:
    a = abs(x)
    mirrored = positive(a, x.type)
    result = mirrored.rounded_or_infinite()

    def precisely(a: Value) -> Value:
        level = F64 if a.type is F32 else coefficients.PRECISE
        return reflect(a.cast(F64), positive(a.cast(F64), level), level).cast(a.type)

    def negative() -> Value:
        reflected = reflect(a, mirrored, x.type)
        has_cancelled = (x < 0.0) & (abs(reflected) * 32.0 < abs(mirrored.high))
        return replace_by_call(has_cancelled, reflected, name, precisely, a)

    # Close to 0 only the pole counts.
    near_pole = select(x < 0.0, -result, result) if is_odd_at_zero else result
    return replace_where(x < -(FORMATS[x.type].epsilon ** 2), near_pole, negative, unlikely=False)


def lgamma(x: Value) -> Value:
    return select(x == math.inf, x, _with_reflection("lgamma", _positive_lgamma, _reflected_lgamma, False, x))


def digamma(x: Value) -> Value:
    return select(x == 0.0, math.nan, _with_reflection("digamma", _positive_digamma, _reflected_digamma, True, x))


def _in_f64(function: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return functools.wraps(function)(lambda x, y: function(x.cast(F64), y.cast(F64)).cast(x.type))


def _positive_zeta(s: Value, q: Pair, log_factor: Pair) -> Pair:
    """`exp(log_factor)` times the Euler-Maclaurin sum. The factor goes into each term, so neither overflows alone."""
    end = q + float(_ZETA_TERMS)
    inverse, series = 1.0 / end.high, s.like(0.0)
    for j, coefficient in reversed(list(enumerate(coefficients.EULER_MACLAURIN))):
        # Where the bound applies, this part is far too small to matter.
        growth = at_most((s + (2 * j + 1.0)) * (s + (2 * j + 2.0)) * inverse * inverse, 1e4)
        series = multiply_add(series, growth, coefficient)
    last_weight = (Pair(s) - 1.0).reciprocal() + multiply_add(at_most(s * inverse, 100.0), series, 0.5) * inverse
    total = PairVariable(Pair(s.like(0.0).spread(q.high.lanes)))
    with s.function.loop(0, _ZETA_TERMS + 1) as k:
        is_last = k == _ZETA_TERMS
        logarithm = log_pair((q + k.cast(F64)).normalised())
        term = exp_of_pair(log_factor + logarithm * (select(is_last, s.like(1.0), 0.0) - s))
        total.set(total.get() + last_weight.where(is_last, 1.0) * term)
    return total.get()


def _scaled_zeta(s: Value, q: Value, log_factor: Pair) -> Value:
    s, q = unify(at_most(s, 2.0**1000), q)
    is_left, is_even = q <= 0.0, round_to_even(s * 0.5) * 2.0 == s
    # The terms below zero mirror the difference of two more sums. Midway between poles, the first two may cancel.
    fraction = Pair(q) - floor(q)
    starts = (fraction.where(is_left, q), -fraction + 1.0, Pair(-q) + 1.0)
    cancels = is_left & ~is_even & ((fraction - 0.5).rounded() == 0.0)
    mirror = select(is_even, s.like(1.0), -1.0)
    total = PairVariable(Pair(s.like(0.0).spread(s.lanes)))
    with s.function.loop(0, select(is_left.any(), s.function.constant(3, S64), 1), at_least_once=True) as k:
        part = _positive_zeta(s, starts[0].where(k == 0, starts[1].where(k == 1, starts[2])), log_factor)
        part = part.where(k == 0, part.scaled(select(k == 1, mirror, -mirror)).where(is_left, 0.0))
        total.set(total.get() + part.where(~cancels | (k == 2), 0.0))
    result = total.get().rounded_or_infinite()
    # Of two infinities, the nearer pole's wins.
    result = select(is_left & (result != result), select(fraction.high > 0.5, mirror, 1.0) * math.inf, result)
    result = select(q == math.inf, 0.0, result)
    result = select(is_left & (q == floor(q)), select(is_even, s.like(math.inf), math.nan), result)
    result = select((is_left & (s != floor(s))) | ~(s >= 1.0), math.nan, result)
    return select(s == 1.0, math.inf, result)


@_in_f64
def zeta(s: Value, q: Value) -> Value:
    return _scaled_zeta(s, q, Pair(s.like(0.0)))


def polygamma(n: Value, x: Value) -> Value:
    if n.constant == 0:
        return digamma(x)

    @_in_f64
    def higher(n: Value, x: Value) -> Value:
        size = _scaled_zeta(n + 1.0, x, _positive_lgamma(n + 1.0, F64))
        return select(round_to_even(n * 0.5) * 2.0 == n, -size, size)

    result = select((n < 0.0) | (n != floor(n)), math.nan, higher(n, x))
    return result if n.constant is not None else replace_where(n == 0.0, result, lambda: digamma(x))
