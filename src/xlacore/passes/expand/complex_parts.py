"""Complex numbers as two real terms: their arithmetic, and the real steps that their functions share."""

from __future__ import annotations

import math
from typing import NamedTuple

from xlacore.element_type import F32, F64
from xlacore.hlo.compose import scalar
from xlacore.hlo.term import Term


class Parts(NamedTuple):
    """`is_narrow` marks f64 parts that came from f32, whose products are exact and cannot leave the range."""

    real: Term
    imag: Term
    is_narrow: bool = False

    def like(self, real: Term, imag: Term) -> Parts:
        return Parts(real, imag, self.is_narrow)

    def widened(self) -> Parts:
        return Parts(self.real.astype(F64), self.imag.astype(F64), self.real.element_type is F32)

    def times_i(self) -> Parts:
        return self.like(-self.imag, self.real)

    def over_i(self) -> Parts:
        return self.like(self.imag, -self.real)

    def where(self, condition: Term, otherwise: Parts) -> Parts:
        return self.like(condition.select(self.real, otherwise.real), condition.select(self.imag, otherwise.imag))


def choose(condition: Term, on_true: float, on_false: float) -> Term:
    """One of two numbers, as f64."""
    return condition.select(Term(scalar(on_true, F64)), on_false)


def is_infinite(x: Term) -> Term:
    return abs(x) == math.inf


def has_sign_bit(x: Term) -> Term:
    return x.bitcast(x.element_type.signed) < 0


def with_sign_of(magnitude: Term, sign: Term) -> Term:
    """For a magnitude that is not negative."""
    return has_sign_bit(sign).select(-magnitude, magnitude)


def add(z: Parts, w: Parts) -> Parts:
    return z.like(z.real + w.real, z.imag + w.imag)


def multiply(z: Parts, w: Parts) -> Parts:
    return z.like(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def square(z: Parts) -> Parts:
    """Without the cancellation and overflow of x² - y²."""
    x, y = z.real, z.imag
    is_diagonal = (abs(x) == abs(y)) & x.apply("is-finite")
    return z.like(is_diagonal.select(0, (x - y) * (x + y)), (abs(x) < abs(y)).select((x + x) * y, x * (y + y)))


def rescaled(z: Parts, limit: float, down: float, up: float) -> tuple[Parts, Term | float]:
    """The number times a factor, and the factor: `down` if it is above the limit, and `up` if below the reciprocal."""
    if z.is_narrow:
        return z, 1.0
    size = abs(z.real) + abs(z.imag)
    factor = (size > limit).select(down, choose(size < 1 / limit, up, 1.0))
    return z.like(z.real * factor, z.imag * factor), factor


def scaled_length(z: Parts) -> tuple[Parts, Term, Term | float]:
    """The number times an even power of two that keeps its squares in range, that one's length, and the power."""
    scaled, factor = rescaled(z, 2.0**450, 2.0**-600, 2.0**600)
    length = (scaled.real * scaled.real + scaled.imag * scaled.imag).apply("sqrt")
    return scaled, (is_infinite(z.real) | is_infinite(z.imag)).select(math.inf, length), factor


def absolute(z: Parts) -> Term:
    _, length, factor = scaled_length(z)
    return length if z.is_narrow else length / factor


def sign(z: Parts) -> Parts:
    _, length, factor = scaled_length(z)
    divisor = ((z.real != z.real) | (z.imag != z.imag)).select(math.nan, (length == 0).select(1, length))
    if not isinstance(factor, Term):
        return z.like(z.real / divisor, z.imag / divisor)
    # Scaling up first and down last keeps a much smaller part from underflowing on the way.
    up, down = factor.apply("maximum", 1), factor.apply("minimum", 1)
    return z.like(z.real * up / divisor * down, z.imag * up / divisor * down)


def divide(z: Parts, w: Parts) -> Parts:
    """Smith's method, which forms no square."""
    (a, b, _), z_factor = rescaled(z, 2.0**900, 2.0**-4, 2.0**110)
    (c, d, _), w_factor = rescaled(w, 2.0**900, 2.0**-4, 2.0**110)
    is_steep = abs(c) < abs(d)
    a, b, c, d = (is_steep.select(turned, own) for turned, own in ((b, a), (-a, b), (d, c), (-c, d)))
    is_zero = (c == 0) & (d == 0)
    ratio = d / c
    divisor = is_zero.select(0, c + d * ratio)
    real, imag = is_zero.select(a, a + b * ratio), is_zero.select(b, b - a * ratio)
    if z.is_narrow:
        inverse = 1 / divisor
        return z.like(real * inverse, imag * inverse)
    factor = w_factor / z_factor
    return z.like(real / divisor * factor, imag / divisor * factor)


def compare(z: Parts, w: Parts, direction: str, total_order: bool = False) -> Term:
    """Orders by the real parts, then by the imaginary parts. The shape rule refuses `total_order`."""
    second = z.imag.apply("compare", w.imag, direction=direction)
    if direction == "NE":
        return (z.real != w.real) | second
    tied = (z.real == w.real) & second
    return tied if direction == "EQ" else z.real.apply("compare", w.real, direction=direction[0] + "T") | tied


def maximum(z: Parts, w: Parts) -> Parts:
    return z.where(compare(z, w, "GT"), w)


def minimum(z: Parts, w: Parts) -> Parts:
    return z.where(compare(z, w, "LT"), w)
