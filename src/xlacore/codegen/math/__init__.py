"""The math functions for f32 and f64, written once over values of any lane count."""

from __future__ import annotations

from collections.abc import Callable

from xlacore.codegen.math import exponential, gamma, logarithm, power, primitives, special, trigonometric
from xlacore.codegen.values import Value

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exponential": exponential.exp,
    "exponential-minus-one": exponential.expm1,
    "exp2": exponential.exp2,
    "logistic": exponential.logistic,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log-plus-one": logarithm.log1p,
    "log2": logarithm.log2,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "rsqrt": primitives.reciprocal_square_root,
    "cbrt": power.cbrt,
    "power": power.power,
    "remainder": power.remainder,
    "sine": trigonometric.sin,
    "cosine": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "atan2": trigonometric.atan2,
    "erf": special.erf,
    "erfc": special.erfc,
    "erf-inv": special.erf_inv,
    "bessel-i1e": special.bessel_i1e,
    "lgamma": gamma.lgamma,
    "digamma": gamma.digamma,
    "zeta": gamma.zeta,
    "polygamma": gamma.polygamma,
}
