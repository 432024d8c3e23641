"""The special functions. Each takes and gives float64 or long double, and aims at nearly that precision."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from xlacore.hlo.ops.arithmetic import Array
from xlacore.hlo.ops.elementwise import define_transcendental
from xlacore.hlo.ops.rules import FLOATING

# B(2), B(4), ..., B(20), as fractions.
_BERNOULLI = (
    (1, 6), (-1, 30), (1, 42), (-1, 30), (5, 66), (-691, 2730), (7, 6), (-3617, 510), (43867, 798), (-174611, 330),
)  # fmt: skip
# From this argument on, a series over those numbers is exact in long double.
_ASYMPTOTIC = 20
_ERF_SERIES_LIMIT = 1.5


def _pi(like: Array) -> Any:
    return 4 * np.arctan(like.dtype.type(1))


def _bernoulli(like: Array) -> list[tuple[int, Any]]:
    return [(2 * k, like.dtype.type(top) / bottom) for k, (top, bottom) in enumerate(_BERNOULLI, 1)]


def _erf_series(x: Array) -> Any:
    total, twice_square = np.ones_like(x), 2 * x * x
    for n in range(32, 0, -1):
        total = 1 + total * twice_square / (2 * n + 1)
    return 2 / np.sqrt(_pi(x)) * np.exp(-x * x) * x * total


def _erfc_fraction(x: Array) -> Any:
    """Laplace's continued fraction."""
    x = np.minimum(x, 1000)
    denominator = x
    for n in range(130, 0, -1):
        denominator = x + (n / 2) / denominator
    head = np.floor(x * 4096) / 4096  # Its square is exact.
    return np.exp(-head * head) * np.exp((head - x) * (head + x)) / (np.sqrt(_pi(x)) * denominator)


def erf(x: Array) -> Any:
    small = np.abs(x) < _ERF_SERIES_LIMIT
    return np.piecewise(x, [small], [_erf_series, lambda x: np.copysign(1 - _erfc_fraction(np.abs(x)), x)])


def erfc(x: Array) -> Any:
    return np.piecewise(x, [x >= _ERF_SERIES_LIMIT], [_erfc_fraction, lambda x: 1 - erf(x)])


def erf_inv(x: Array) -> Any:
    """Halley's iteration, from Winitzki's approximation."""
    size = np.abs(x)
    logarithm = np.log1p(-size * size)
    middle = 2 / (np.pi * 0.147) + logarithm / 2
    y = np.where(size < 0.01, 0.886 * size, np.sqrt(np.sqrt(middle * middle - logarithm / 0.147) - middle))
    tail = size > 0.9
    for _ in range(4):
        residual = np.piecewise(y, [tail], [lambda y: -erfc(y), erf]) - np.where(tail, size - 1, size)
        step = residual * np.sqrt(_pi(x)) / 2 * np.exp(y * y)
        y = y - step / (1 + y * step)
    return np.copysign(np.where(size == 1, np.inf, y), x)


def _hurwitz(s: Any, q: Array) -> Any:
    """The Euler-Maclaurin sum, for s > 1 and q > 0."""
    a = q + _ASYMPTOTIC
    tail, rising = a / (s - 1) + 0.5, s / a
    for order, number in _bernoulli(q):
        tail = tail + number / math.factorial(order) * rising
        rising = rising * (s + order - 1) * (s + order) / (a * a)
    scale = a**-s
    return sum(((q + k) ** -s for k in reversed(range(_ASYMPTOTIC))), np.where(scale == 0, 0, scale * tail))


def zeta(s: Array, q: Array) -> Any:
    fraction = q - np.floor(q)
    result = _hurwitz(s, np.where(q > 0, q, fraction))
    if (q <= 0).any():  # The terms below zero mirror a difference of two more sums.
        mirrored = np.where(s % 2 == 0, 1, -1) * (_hurwitz(s, np.ceil(q) - q) - _hurwitz(s, 1 - q))
        at_pole = np.where(s % 2 == 0, np.inf, np.nan)
        below = np.where(s != np.floor(s), np.nan, np.where(fraction == 0, at_pole, result + mirrored))
        result = np.where(q <= 0, below, result)
    return np.where(s == 1, np.inf, np.where(s < 1, np.nan, result))


def _positive_digamma(x: Array) -> Any:
    a = x + _ASYMPTOTIC
    series = sum(number / (order * a**order) for order, number in _bernoulli(x))
    return np.log(a) - 0.5 / a - series - sum(1 / (x + k) for k in reversed(range(_ASYMPTOTIC)))


def digamma(x: Array) -> Any:
    offset = x - np.rint(x)
    cotangent = np.where(np.abs(offset) == 0.5, 0, 1 / np.tan(_pi(x) * offset))
    result = _positive_digamma(np.where(x > 0, x, 1 - x))
    return np.where(x > 0, result, np.where(offset == 0, np.nan, result - _pi(x) * cotangent))


@functools.cache
def _lgamma_coefficients() -> Array:
    """Of the Taylor series of lgamma(2 + z) / z, highest first."""
    powers, two = np.arange(40, 1, -1).astype(np.longdouble), np.array(2, np.longdouble)
    return np.append((-1) ** powers * _hurwitz(powers, two) / powers, _positive_digamma(two))


def _small_lgamma(x: Array) -> Any:
    """The recurrence from the series around 2, which keeps the zeros at 1 and 2 exact."""
    whole = np.rint(x)
    z = x - whole
    product = np.ones_like(x)
    for k in range(2, _ASYMPTOTIC):
        product = np.where(k < whole, product * (z + k), product)
    result = z * np.polyval(_lgamma_coefficients().astype(x.dtype), z) + np.log(product)
    return result - np.where(whole < 2, np.log1p(z), 0) - np.where(whole < 1, np.log(z), 0)


def _stirling(x: Array) -> Any:
    series = sum(number / (order * (order - 1) * x ** (order - 1)) for order, number in _bernoulli(x))
    return (x - 0.5) * (np.log(x) - 1) + (np.log(2 * _pi(x)) - 1) / 2 + series


def lgamma(x: Array) -> Any:
    size = np.abs(x)
    result = np.piecewise(size, [size < _ASYMPTOTIC], [_small_lgamma, _stirling])
    reflected = np.log(_pi(x) / np.abs(np.sin(_pi(x) * (x - np.rint(x))))) - np.log(size) - result
    return np.where(np.isinf(x), np.inf, np.where(x < 0, reflected, result))


def polygamma(n: Array, x: Array) -> Any:
    dtype = x.dtype
    n, x = n.astype(np.longdouble), x.astype(np.longdouble)  # For the range of n!.
    higher = np.where(n % 2 == 0, -1, 1) * np.exp(lgamma(n + 1)) * zeta(n + 1, x)
    return np.where((n < 0) | (n != np.floor(n)), np.nan, np.where(n == 0, digamma(x), higher)).astype(dtype)


def _bessel_series(x: Array) -> Any:
    total = np.ones_like(x)
    for k in range(60, 0, -1):
        total = 1 + total * x * x / (4 * k * (k + 1))
    return np.exp(-x) * total * x / 2


def _bessel_asymptotic(x: Array) -> Any:
    total = np.ones_like(x)
    for k in range(30, 0, -1):
        total = 1 + total * ((2 * k - 1) ** 2 - 4) / (8 * k) / x
    return total / np.sqrt(2 * _pi(x)) / np.sqrt(x)


def bessel_i1e(x: Array) -> Any:
    size = np.abs(x)
    return np.copysign(np.piecewise(size, [size < 30], [_bessel_series, _bessel_asymptotic]), x)


DEFINITIONS = (
    define_transcendental("erf", 1, FLOATING, erf),
    define_transcendental("erfc", 1, FLOATING, erfc),
    define_transcendental("erf-inv", 1, FLOATING, erf_inv),
    define_transcendental("lgamma", 1, FLOATING, lgamma),
    define_transcendental("digamma", 1, FLOATING, digamma),
    define_transcendental("bessel-i1e", 1, FLOATING, bessel_i1e),
    define_transcendental("zeta", 2, FLOATING, zeta),
    define_transcendental("polygamma", 2, FLOATING, polygamma),
)
