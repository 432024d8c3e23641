"""The logarithm, and the functions that are made from it."""

from __future__ import annotations

import math

from xlacore.codegen.math import coefficients
from xlacore.codegen.math.primitives import polynomial, split_exponent
from xlacore.codegen.values import Value, multiply_add


def log(x: Value) -> Value:
    mantissa, exponent = split_exponent(x)
    f = mantissa - 1.0
    return multiply_add(exponent, math.log(2), multiply_add(f * f, polynomial(f, coefficients.LOG1P[x.type]), f))
