"""The error functions, and the scaled Bessel function."""

from __future__ import annotations

import math

from xlacore.codegen.math import coefficients
from xlacore.codegen.math.exponential import exp_parts, rough_expm1, times_exp
from xlacore.codegen.math.logarithm import log
from xlacore.codegen.math.pair import Pair
from xlacore.codegen.math.piecewise import count_of_pieces, piecewise
from xlacore.codegen.math.primitives import at_most, copy_sign, polynomial, scale
from xlacore.codegen.math.roots import square_root
from xlacore.codegen.rare import replace_where
from xlacore.codegen.values import Value, multiply_add, select


def erf(x: Value) -> Value:
    """As `-expm1(log(erfc|x|))`, which needs only one polynomial."""
    if table := coefficients.ERF_PIECES.get(count_of_pieces(x)):
        return copy_sign(piecewise(x, *table), x)
    a = at_most(abs(x), coefficients.ERF_LIMIT[x.type])
    return copy_sign(rough_expm1(multiply_add(a, polynomial(a, coefficients.ERF[x.type]), -a)), x)


def erfc(x: Value) -> Value:
    a = at_most(abs(x), coefficients.ERFC_LIMIT[x.type])
    if table := coefficients.ERFCX_PIECES.get(count_of_pieces(x)):
        result = times_exp(piecewise(x, *table), Pair(-a) * a)
    else:
        t = a / (a + coefficients.ERFC_PIVOT)
        mantissa, whole = exp_parts(Pair(t * polynomial(t - 0.5, coefficients.ERFC[x.type])) - Pair(a) * a)
        result = scale((mantissa.normalised() / (Pair(a + a) + 1.0)).rounded(), whole)
    return select(x < 0.0, 2.0 - result, result)


def erf_inv(x: Value) -> Value:
    """In Giles's variable, `-log(1 - x²)`."""
    w = -log(multiply_add(-x, x, 1.0) if x.function.target.has_fma else (1.0 - x) * (1.0 + x))

    def tail() -> Value:
        root = square_root(w)
        rest = polynomial(root - coefficients.ERF_INV_TAIL_CENTRE[x.type], coefficients.ERF_INV_TAIL[x.type])
        return copy_sign(select(w < math.inf, root + rest, w), x)

    centre = coefficients.ERF_INV_CENTRE[x.type]
    central = multiply_add(x, polynomial(w - centre if centre else w, coefficients.ERF_INV[x.type]), x)
    return replace_where(w > coefficients.ERF_INV_LIMIT, copy_sign(central, x), tail)


def bessel_i1e(x: Value) -> Value:
    """As `|x| / (1 + |x|)**1.5`, times a factor that changes little."""
    a = abs(x)
    successor = Pair(a) + 1.0
    envelope = Pair(a) / successor / successor.square_root()
    t = Pair(a) / (Pair(a) + coefficients.BESSEL_PIVOT) - 0.5
    result = (envelope * t.normalised().polynomial(coefficients.BESSEL_I1E[x.type])).rounded()
    return copy_sign(select(a > 2.0**60, 1 / math.sqrt(2 * math.pi) / square_root(a), result), x)
