"""The math functions for f32 and f64, written once over values of any lane count."""

from __future__ import annotations

from collections.abc import Callable

from xlacore.codegen.math import exponential, logarithm, primitives
from xlacore.codegen.values import Value

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exponential": exponential.exp,
    "tanh": exponential.tanh,
    "logistic": exponential.logistic,
    "log": logarithm.log,
    "rsqrt": lambda x: 1.0 / primitives.square_root(x),
}
