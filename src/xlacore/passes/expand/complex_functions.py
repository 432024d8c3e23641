"""The transcendental functions of complex numbers with f64 parts, with C's branch cuts and special values."""

from __future__ import annotations

import math
from collections.abc import Callable

from xlacore.hlo.term import Term
from xlacore.passes.expand.complex_parts import (
    Parts,
    absolute,
    add,
    choose,
    divide,
    has_sign_bit,
    is_infinite,
    multiply,
    scaled_length,
    with_sign_of,
)

_LN2 = math.log(2)
# Beside a number this large, 1 is lost.
_HUGE = 2.0**60


def _sqrt(x: Term) -> Term:
    return x.apply("sqrt")


def sqrt(z: Parts) -> Parts:
    x, y, _ = z
    scaled, length, factor = scaled_length(z)
    larger = _sqrt((abs(scaled.real) + length) * 0.5)
    if isinstance(factor, Term):
        larger = larger * (factor < 1).select(2.0**300, choose(factor > 1, 2.0**-300, 1.0))
    larger = is_infinite(y).select(math.inf, larger)
    smaller = (is_infinite(y) | (larger == 0)).select(larger, abs(y) / (larger + larger))
    return z.like((x < 0).select(smaller, larger), with_sign_of((x < 0).select(larger, smaller), y))


def rsqrt(z: Parts) -> Parts:
    root, (_, length, factor) = sqrt(z), scaled_length(z)
    real, imag = (is_infinite(length).select(0, abs(part) / length * factor) for part in root[:2])
    return z.like((length == 0).select(math.inf, real), with_sign_of(imag, -z.imag))


def cbrt(z: Parts) -> Parts:
    _, length, factor = scaled_length(z)
    size, angle = length.apply("cbrt"), z.imag.apply("atan2", z.real) / 3
    if isinstance(factor, Term):
        size = size * (factor < 1).select(2.0**200, choose(factor > 1, 2.0**-200, 1.0))
    return z.like(size * angle.apply("cosine"), (angle == 0).select(angle, size * angle.apply("sine")))


def _exact_square(x: Term, is_narrow: bool) -> list[Term]:
    """Terms whose sum is x², by Dekker's splitting."""
    if is_narrow:
        return [x * x]
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    low, rounded = x - high, x * x
    return [rounded, high * high - rounded + (high + high) * low + low * low]


def _distilled(first: Term | float, *terms: Term) -> list[Term]:
    """Terms with exactly the same sum: the rounded sum, and then its errors."""
    total, errors = first, []
    for term in terms:
        following = total + term
        taken = following - total
        errors.append((total - (following - taken)) + (term - taken))
        total = following
    return [following, *errors]


def _logarithm(z: Parts, x: Term, offset: Term | float) -> Parts:
    """The logarithm of z, whose squared length is `1 + offset + x² + z.imag²` without any rounding."""
    _, length, factor = scaled_length(z)
    far = length.apply("log")
    is_near = (length > 0.63) & (length < _HUGE)
    if isinstance(factor, Term):
        far = far + (factor < 1).select(600 * _LN2, choose(factor > 1, -600 * _LN2, 0.0))
        is_near = is_near & (factor == 1)
    (xx, *x_error), (yy, *y_error) = (_exact_square(part, z.is_narrow) for part in (x, z.imag))
    total, *errors = _distilled(offset, xx, yy)
    if not z.is_narrow:
        total, *errors = _distilled(total, *errors, *x_error, *y_error)
    near = (total + sum(errors[1:], errors[0])).apply("log-plus-one") * 0.5
    return z.like(is_near.select(near, far), z.imag.apply("atan2", z.real))


def log(z: Parts) -> Parts:
    return _logarithm(z, z.real, -1.0)


def log2(z: Parts) -> Parts:
    natural = log(z)
    return z.like(natural.real / _LN2, natural.imag / _LN2)


def log1p(z: Parts) -> Parts:
    return _logarithm(z.like(z.real + 1, z.imag), z.real, z.real + z.real)


def _grown(opcode: str, z: Parts, factor: Term) -> Term:
    """`factor` times a function of the real part that grows as exp does, and may overflow though the product fits."""
    x = z.real
    if not z.is_narrow:
        for _ in range(2):
            is_large = (x if opcode == "exponential" else abs(x)) > 709
            x = is_large.select(x - choose(x < 0, -680.0, 680.0), x)
            factor = is_large.select(factor * math.exp(680), factor)
    return factor * x.apply(opcode)


def exp(z: Parts) -> Parts:
    x, y, _ = z
    real, imag = (_grown("exponential", z, y.apply(opcode)) for opcode in ("cosine", "sine"))
    has_no_angle = is_infinite(x) & ~y.apply("is-finite")
    imag = (has_no_angle & (x < 0)).select(0, (y == 0).select(y, imag))
    return z.like(has_no_angle.select(x.apply("exponential"), real), imag)


def expm1(z: Parts) -> Parts:
    whole, cosine, sine = exp(z), z.imag.apply("cosine"), z.imag.apply("sine")
    versine = (cosine > 0).select(sine * sine / (1 + cosine), 1 - cosine)
    near_zero = z.real.apply("exponential-minus-one") * cosine - versine
    result = z.like((abs(z.real) < 1).select(near_zero, whole.real - 1), whole.imag)
    return result.where(z.imag.apply("is-finite"), z.like(sine, sine))


def logistic(z: Parts) -> Parts:
    is_left = z.real < 0
    decay = exp(z.where(is_left, z.like(-z.real, -z.imag)))
    numerator = z.like(is_left.select(decay.real, 1), is_left.select(decay.imag, 0))
    return divide(numerator, z.like(decay.real + 1, decay.imag))


def _hyperbolic(z: Parts, real_opcode: str, imag_opcode: str) -> Parts:
    x, y, _ = z
    has_no_angle = ~y.apply("is-finite")
    real = (has_no_angle & is_infinite(x)).select(abs(x), _grown(real_opcode, z, y.apply("cosine")))
    zero = y if imag_opcode == "cosh" else has_sign_bit(x).select(-y, y)
    imag = (y == 0).select(zero, _grown(imag_opcode, z, y.apply("sine")))
    vanishes = has_no_angle & (x == 0)
    return z.like(vanishes.select(x, real), imag) if real_opcode == "sinh" else z.like(real, vanishes.select(x, imag))


def sinh(z: Parts) -> Parts:
    return _hyperbolic(z, "sinh", "cosh")


def cosh(z: Parts) -> Parts:
    return _hyperbolic(z, "cosh", "sinh")


def tanh(z: Parts) -> Parts:
    x, y, _ = z
    odd, even, sine, cosine = x.apply("sinh"), x.apply("cosh"), y.apply("sine"), y.apply("cosine")
    divisor, is_flat = odd * odd + cosine * cosine, abs(x) > 22
    real = (is_flat | (x == 0)).select(x.apply("sign"), odd * even / divisor)
    real = (~is_infinite(x) & ~y.apply("is-finite")).select(math.nan, real)
    imag = sine * cosine / is_flat.select(even, divisor) / is_flat.select(even, 1)
    return z.like(real, (y == 0).select(y, (is_infinite(x) & (imag != imag)).select(0, imag)))


def power(z: Parts, w: Parts) -> Parts:
    result = exp(multiply(w, log(z)))
    is_one, is_zero = (w.real == 0) & (w.imag == 0), (z.real == 0) & (z.imag == 0)
    at_zero = choose(w.real > 0, 0.0, math.nan)
    real, imag = (is_zero.select(at_zero, part) for part in result[:2])
    return z.like(is_one.select(1, real), is_one.select(0, imag))


def atan2(y: Parts, x: Parts) -> Parts:
    """The definition picks the branch, and the arctangent, which does not cancel, gives the digits."""
    rough = log(divide(add(x, y.times_i()), sqrt(add(multiply(x, x), multiply(y, y))))).over_i()
    fine = _turned(atanh)(divide(y, x))
    real = fine.real + ((rough.real - fine.real) / math.pi).apply("round-nearest-even") * math.pi
    return y.like(real, fine.imag).where(real == real, rough)


def _arcsine_parts(z: Parts) -> tuple[Term, Term]:
    """`run` and `height`, where asin z is `atan2(x, run) ± i height`. After Hull, Fairgrieve and Tang."""
    a, y = abs(z.real), abs(z.imag)
    is_huge, gap = (a > _HUGE) | (y > _HUGE), abs(a - 1)
    # The distances to the branch points, and their mean.
    far = _sqrt((a + 1) * (a + 1) + y * y)
    near = (gap == 0).select(y, _sqrt(gap * gap + y * y))
    mean = (far + near) * 0.5
    # Twice the mean's excess over the larger of a and 1 is y² `slope`, and over the smaller it is `excess`.
    slope = 1 / (far + (a + 1)) + 1 / (near + gap)
    excess = y * y / (far + (a + 1)) + (near + gap)

    def root_of_excess(is_larger: Term, weight: Term) -> Term:
        return is_larger.select(y, 1) * _sqrt(is_larger.select(slope, excess) * (weight * 0.5))

    growth = (a < 1).select(y * y * slope, excess) * 0.5 + root_of_excess(a < 1, mean + 1)
    logarithm = is_huge.select(absolute(z.like(a * 0.5, y * 0.5)), growth).apply("log-plus-one")
    return is_huge.select(y, root_of_excess(a > 1, mean + a)), is_huge.select(logarithm + 2 * _LN2, logarithm)


def asin(z: Parts) -> Parts:
    run, height = _arcsine_parts(z)
    return z.like((z.real == 0).select(z.real, z.real.apply("atan2", run)), with_sign_of(height, z.imag))


def acos(z: Parts) -> Parts:
    run, height = _arcsine_parts(z)
    return z.like((z.real == 0).select(math.pi / 2, run.apply("atan2", z.real)), with_sign_of(height, -z.imag))


def acosh(z: Parts) -> Parts:
    angle, height, _ = acos(z)
    return z.like(abs(height), with_sign_of(angle, z.imag))


def atanh(z: Parts) -> Parts:
    x, y, _ = z
    a, gap = abs(x), 1 - abs(x)
    is_huge, is_at_pole = (a > _HUGE) | (abs(y) > _HUGE), (gap == 0) & (abs(y) < 2.0**-200)
    ratio = is_at_pole.select(2.0**-99, 4 * a) / is_at_pole.select(abs(y), gap * gap + y * y)
    logarithm = ratio.apply("log-plus-one")
    real = is_at_pole.select((logarithm + 100 * _LN2) * 0.5, logarithm * 0.25)
    scaled, length, factor = scaled_length(z)
    distant = is_infinite(length).select(0, abs(scaled.real) / (length * length) * factor)
    angle = abs(y + y).apply("atan2", gap * (1 + a) - y * y) * 0.5
    angle = (is_huge & (y == y) & ((x == x) | is_infinite(y))).select(math.pi / 2, angle)
    return z.like((x == 0).select(x, with_sign_of(is_huge.select(distant, real), x)), with_sign_of(angle, y))


def _turned(function: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    """An odd function's circular twin, or the reverse."""
    return lambda z: function(z.times_i()).over_i()


FUNCTIONS: dict[str, Callable[..., Parts]] = {
    "sqrt": sqrt,
    "rsqrt": rsqrt,
    "cbrt": cbrt,
    "log": log,
    "log-plus-one": log1p,
    "log2": log2,
    "exponential": exp,
    "exp2": lambda z: exp(z.like(z.real * _LN2, z.imag * _LN2)),
    "exponential-minus-one": expm1,
    "logistic": logistic,
    "power": power,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "sine": _turned(sinh),
    "cosine": lambda z: cosh(z.times_i()),
    "tan": _turned(tanh),
    "asin": asin,
    "acos": acos,
    "atan": _turned(atanh),
    "atan2": atan2,
    "asinh": _turned(asin),
    "acosh": acosh,
    "atanh": atanh,
}
