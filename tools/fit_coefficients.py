"""Fits the polynomials of the math functions: `python tools/fit_coefficients.py` rewrites their module.

Each is a weighted least-squares fit on Chebyshev points, which is close to the minimax one, of the lowest degree that
meets its bound. Coefficients are rounded to their type one by one, and the later ones make up for the earlier.
"""

import functools
import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parent.parent / "src/xlacore/codegen/math/coefficients.py"
HEADER = '''"""Constants of the math functions. Written by tools/fit_coefficients.py; do not edit.

A series has its lowest coefficient first. Where one float is too short, a number is a tuple of parts.
"""

from typing import Any

from xlacore.element_type import F32, F64

Series = tuple[Any, ...]
Table = dict[object, Any]
PRECISE = "precise"  # The key of a series that is as accurate as a pair of f64.

# fmt: off'''
PRECISION = {"F32": 24, "F64": 53, "PRECISE": 53}
# The bits that a series needs when it is evaluated in pairs.
PAIR_BITS = {"F32": 32, "F64": 61, "PRECISE": 107}
POINTS = 128
mp.mp.prec = 400


def rounded(x, bits):
    with mp.workprec(bits):
        return +x


def parts(x, *precisions):
    """Numbers of the given precisions whose sum is `x`."""
    found = []
    for precision in precisions:
        found.append(rounded(x - mp.fsum(found), precision))
    return tuple(map(float, found))


def constant(x, count):
    return {name: parts(x, *[PRECISION[name]] * count) for name in ("F32", "F64")}


def fit(function, low, high, weight, bits, precision, in_pairs=False, counts=range(2, POINTS // 2)):
    """Coefficients with `weight(x, function(x)) * |polynomial - function|` below `2**-bits`, before their rounding."""
    low, high = mp.mpf(low), mp.mpf(high)
    xs = [(low + high + (high - low) * mp.cospi((k + mp.mpf(0.5)) / POINTS)) / 2 for k in range(POINTS)]
    ys = [function(x) for x in xs]
    weights = [abs(weight(x, y)) for x, y in zip(xs, ys, strict=True)]
    moments, targets, terms = [], [], [w * w for w in weights]
    for _ in range(POINTS):
        moments.append(mp.fsum(terms))
        targets.append(mp.fdot(terms, ys))
        terms = [term * x for term, x in zip(terms, xs, strict=True)]

    def solve(precisions):
        """Eliminates from the last unknown to the first, so that each can be rounded before the next is found."""
        count, found = len(precisions), []
        rows = [[targets[k], *moments[k : k + count]] for k in range(count)]
        for pivot in reversed(range(count)):
            for above in range(pivot):
                factor = rows[above][-1] / rows[pivot][-1]
                rows[above] = [a - factor * b for a, b in zip(rows[above][:-1], rows[pivot], strict=False)]
        for row, kept in zip(rows, precisions, strict=True):
            found.append(rounded((row[0] - mp.fdot(row[1:-1], found)) / row[-1], kept))
        return found

    for count in counts:
        ideal = solve([mp.mp.prec] * count)
        if bits is None or all(
            w * abs(mp.polyval(ideal[::-1], x) - y) < 2**-bits for x, y, w in zip(xs, ys, weights, strict=True)
        ):
            break
    else:
        raise ArithmeticError("no polynomial meets the bound")
    long = 0
    if in_pairs:
        sizes = [max(abs(w * c * x**k) for x, w in zip(xs, weights, strict=True)) for k, c in enumerate(ideal)]
        long = sum(size > 2 ** (precision - bits) for size in sizes[:-1])
    found = solve([precision * (2 if k < long else 1) for k in range(count)])
    return (*(parts(c, precision, precision) for c in found[:long]), *map(float, found[long:]))


def fits(function, low, high, weight, in_pairs=False, **bits):
    """A series for each type. An end of the interval may be a dictionary by type."""
    function, series = functools.cache(function), {}
    for name in bits:
        ends = [end[name] if isinstance(end, dict) else end for end in (low, high)]
        series[name] = fit(function, *ends, weight, bits[name], PRECISION[name], in_pairs)
    return series


def odd_fits(function, limit, **bits):
    """Of `P` in `function(x) = x + x³ P(x²)`, for |x| up to the limit."""
    return fits(
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, 0, limit**2, lambda z, y: z / (1 + z * y), **bits
    )


def absolute(x, y):
    return 1


def relative(x, y):
    return 1 / y


def exponential_tables():
    def tail(x):
        return (mp.expm1(x) - x) / x**2

    def atanh_tail(z):
        return 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    end = mp.ln2 / 2 + 0.0001
    yield "LN2", "", constant(mp.ln2, 2)
    short = {"F32": parts(mp.ln2, 16, 24), "F64": parts(mp.ln2, 42, 53)}
    yield "LN2_SHORT", "ln 2, in positive parts; the product of the first and an exponent is exact.", short
    series = fits(tail, -end, end, lambda x, _: x * x / mp.exp(x), F32=26, F64=55)
    yield "EXP", "exp(x) = 1 + x + x² P(x), for |x| ≤ ln(2)/2.", series
    series = fits(tail, -end, end, lambda x, _: x * x / mp.expm1(x), F32=25, F64=55)
    yield "EXPM1", "The same, accurate relative to exp(x) - 1.", series
    series = fits(lambda x: (mp.log1p(x) - x) / x**2, -0.25, 0.5, lambda x, _: x * x / mp.log1p(x), F32=25, F64=55)
    yield "LOG1P", "log(1 + x) = x + x² P(x), from -1/4 to 1/2.", series
    series = fits(atanh_tail, 0, 0.0401, lambda z, _: z / 2, True, F32=33, F64=64, PRECISE=107)
    yield "ATANH", "2 atanh(x) = 2x + x³ P(x²), for |x| ≤ 1/5.", series
    series = fits(atanh_tail, 0, 0.0401, lambda z, _: z / 2, F64=55)
    yield "ATANH_SHORT", "The same, to the precision of one float.", series
    yield "CBRT", "A first cube root, from 3/4 to 3/2.", fits(mp.cbrt, 0.75, 1.5, relative, F32=13, F64=15)


def trigonometric_tables():
    end = mp.pi / 4 + 0.012  # Rounding 2/π can move a large argument this far into the next quadrant.
    yield "PI", "", constant(mp.pi, 2)
    yield "HALF_PI", "", constant(mp.pi / 2, 3)
    with mp.workprec(1400):
        words = tuple(int(mp.ldexp(2 / mp.pi, 64 * k)) % 2**64 for k in range(20))
    yield "TWO_OVER_PI", "The bits of 2/π in words of 64, the first of them before the point.", words
    yield "SIN", "sin(x) = x + x³ P(x²), for |x| ≤ π/4.", odd_fits(mp.sin, end, F32=26, F64=55)
    series = fits(lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, 0, end**2, lambda z, y: z / (1 + z * y), F32=26, F64=55)
    yield "COS", "cos(x) = 1 + x² P(x²).", series
    yield "TAN", "tan(x) = x + x³ P(x²).", odd_fits(mp.tan, end, F32=25, F64=55)
    yield "ATAN", "atan(x) = x + x³ P(x²), for |x| ≤ 1.", odd_fits(mp.atan, 1, F32=25, F64=55)
    yield "ASIN", "asin(x) = x + x³ P(x²), for |x| ≤ 1/2.", odd_fits(mp.asin, 0.5, F32=26, F64=55)


def special_tables():
    limit = {"F32": 4.0, "F64": 6.0}
    yield "ERF_LIMIT", "From here on, erf rounds to 1.", limit
    series = fits(
        lambda x: mp.log(mp.erfc(x)) / x + 1, 0, limit, lambda x, _: x * mp.erfc(x) / mp.erf(x), F32=25.5, F64=54.5
    )
    yield "ERF", "log(erfc(x)) = x P(x) - x, accurate relative to erf(x).", series

    def erfc_exponent(centred):
        x = pivot * (0.5 + centred) / (0.5 - centred)
        return (mp.log(mp.erfc(x) * (1 + 2 * x)) + x * x) / (0.5 + centred)

    pivot, limit = 2.0, {"F32": 10.5, "F64": 28.0}
    yield "ERFC_LIMIT", "From here on, erfc rounds to 0.", limit
    yield "ERFC_PIVOT", "", pivot
    ends = {name: x / (x + pivot) - 0.5 for name, x in limit.items()}
    series = fits(erfc_exponent, -0.5, ends, lambda t, _: t + 0.5, F32=26, F64=55)
    yield "ERFC", "erfc(x) = exp(t P(t - 1/2) - x²) / (1 + 2x), where t = x / (x + pivot).", series

    def argument(w):
        return mp.sqrt(-mp.expm1(-w))

    yield "ERF_INV_LIMIT", "Where the tail of erf-inv starts, in w = -log(1 - x²).", 6.25
    centres, series = {"F32": 0.0, "F64": 2.0}, {}
    yield "ERF_INV_CENTRE", "", centres
    for name, centre in centres.items():
        series |= fits(
            lambda t, centre=centre: mp.erfinv(argument(t + centre)) / argument(t + centre) - 1,
            -centre, 6.25 - centre, lambda _, y: 1 / (1 + y), **{name: PRECISION[name] + 1},
        )  # fmt: skip
    yield "ERF_INV", "erf-inv(x) = x + x P(w - centre).", series
    centres, series = {"F32": 3.25, "F64": 4.25}, {}
    yield "ERF_INV_TAIL_CENTRE", "", centres
    for name, centre in centres.items():
        series |= fits(
            lambda t, centre=centre: mp.erfinv(argument((t + centre) ** 2)) - (t + centre),
            2.5 - centre, centre - 2.49, lambda t, _, centre=centre: 1 / (t + centre), **{name: PRECISION[name] + 1},
        )  # fmt: skip
    yield "ERF_INV_TAIL", "erf-inv(x) = √w + P(√w - centre).", series

    def bessel_factor(centred):
        x = 7 * (0.5 + centred) / (0.5 - centred)
        return mp.besseli(1, x) * mp.exp(-x) * (1 + x) ** 1.5 / x

    yield "BESSEL_PIVOT", "", 7.0
    series = fits(bessel_factor, -0.5, 0.5, relative, True, F32=26, F64=55)
    yield "BESSEL_I1E", "exp(-x) I₁(x) = x P(x / (x + pivot) - 1/2) / (1 + x)^1.5.", series


def gamma_tables():
    def stirling(z):
        x = 1 / mp.sqrt(z)
        return (mp.loggamma(x) - (x - 0.5) * (mp.log(x) - 1) - offset) * x

    def digamma_tail(z):
        x = 1 / mp.sqrt(z)
        return (mp.log(x) - 0.5 / x - mp.digamma(x)) / z

    start, offset, zero = 8, (mp.log(2 * mp.pi) - 1) / 2, mp.findroot(mp.digamma, 1.46)
    yield "GAMMA_ASYMPTOTIC", "Where the asymptotic series start.", start
    series = fits(lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5, absolute, True, **PAIR_BITS)
    yield "LGAMMA", "lgamma(2 + t) = t P(t), for |t| ≤ 1/2.", series
    yield "STIRLING_CONSTANT", "", constant(offset, 2)
    series = fits(stirling, 0, start**-2, lambda z, _: mp.sqrt(z) / 8, True, **PAIR_BITS)
    yield "STIRLING", "lgamma(x) = (x - 1/2)(log x - 1) + constant + P(1/x²) / x.", series
    yield "DIGAMMA_ZERO", "The positive zero of digamma, less 1.", constant(zero - 1, 3)
    series = fits(lambda t: mp.digamma(1.5 + t) / (1.5 + t - zero), -0.5, 0.5, lambda *_: 0.5, True, **PAIR_BITS)
    yield "DIGAMMA", "digamma(x) = (x - zero) P(x - 3/2), from 1 to 2.", series
    series = fits(digamma_tail, 0, start**-2, lambda z, _: z, True, **PAIR_BITS)
    yield "DIGAMMA_LARGE", "digamma(x) = log x - 1/(2x) - P(1/x²) / x².", series
    series = fits(lambda z: mp.sincpi(mp.sqrt(z)), 0, 0.25, relative, True, **PAIR_BITS)
    yield "SIN_PI", "sin(πx) = πx P(x²), for |x| ≤ 1/2.", series
    numbers = tuple(float(mp.bernoulli(2 * k) / mp.factorial(2 * k)) for k in range(1, 12))
    yield "EULER_MACLAURIN", "The Bernoulli numbers of even order, over its factorial.", numbers


def piece(function, inverse, low, high, count):
    """A centre, and `count` f32 coefficients in the distance from it. The function's value there is almost a float."""
    value, centre = rounded(function(mp.mpf(low + high) / 2 if low else 0), 24), 0
    if 0 < value < 1:
        values = [value + k * 2.0 ** (mp.frexp(value)[1] - 24) for k in range(-32, 33)]
        candidates = [(v, rounded(inverse(v), 24)) for v in values if v < 1]
        nearby = [(v, c) for v, c in candidates if v == value or abs(2 * c - low - high) < (high - low) / 20]
        value, centre = min(nearby, key=lambda pair: abs(function(pair[1]) - pair[0]))
    start = function(centre) if centre else value
    series = fit(
        lambda t: (function(centre + t) - start) / t, low - centre, high - centre,
        lambda t, _: t / function(centre + t), None, 24, counts=[count - 1],
    )  # fmt: skip
    return float(centre), float(value), *series


def piecewise_tables():
    def erfcx(x):
        return mp.erfc(x) * mp.exp(x * x)

    def inverse_erfcx(y):
        with mp.workprec(80):
            return mp.findroot(lambda x: erfcx(x) - y, 0.56 * (1 / y - y))

    def pieces(function, inverse, total, count, limit, offset, shift):
        rows, first = [(0.0,) * (count + 1)] * total, int(np.float32(offset).view(np.int32)) >> shift
        for number in range(first, first + total):
            low, high = (float(np.int32(k << shift).view(np.float32)) - offset for k in (number, number + 1))
            if low < limit:
                rows[number % total] = piece(function, inverse, low, high, count)
        return (limit, offset, shift), tuple(zip(*rows, strict=True))

    for name, function, inverse, layouts in (
        ("TANH", mp.tanh, mp.atanh, {32: (6, 9.5, 1.0, 20)}),
        ("ERF", mp.erf, mp.erfinv, {32: (5, 4.25, 0.5, 20), 8: (7, 4.25, 1.5, 21)}),
        ("ERFCX", erfcx, inverse_erfcx, {32: (6, 10.5, 1.0, 20)}),
    ):
        meaning = "By the count of pieces: what numbers them; then their centres, and the coefficients of each power."
        tables = {total: pieces(function, inverse, total, *layout) for total, layout in layouts.items()}
        yield f"{name}_PIECES", meaning, tables


def main():
    lines = [HEADER]
    wrap = textwrap.TextWrapper(120, initial_indent="    ", subsequent_indent="        ", break_on_hyphens=False).wrap
    for tables in (exponential_tables, trigonometric_tables, special_tables, gamma_tables, piecewise_tables):
        for name, meaning, contents in tables():
            lines += ["", f"# {meaning}"] if meaning else [""]
            if isinstance(contents, dict):
                entries = (line for key, value in contents.items() for line in wrap(f"{key}: {value},"))
                lines += [f"{name}: Table = {{", *entries, "}"]
            elif isinstance(contents, tuple):
                lines += [f"{name} = (", *wrap(f"{contents}"[1:-1] + ","), ")"]
            else:
                lines.append(f"{name} = {contents}")
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
