"""SciPy's special functions that there are ops for. They are registered by name, so that SciPy need not be imported."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from xlacore.hlo.term import Term
from xlacore.numpy import refusals
from xlacore.numpy.array import as_array, inexact
from xlacore.numpy.dispatch import lowers
from xlacore.numpy.functions.formulas import Formula, op
from xlacore.numpy.functions.ufuncs import apply


def _times_logarithm(opcode: str) -> Formula:
    return lambda x, y: ((x == 0) & (y == y)).select(0, x * y.apply(opcode))


def _logit(p: Term) -> Term:
    """Near a half, the quotient would lose what tells it from 1."""
    distance = 2 * (p - 0.5)
    near_half = distance.apply("log-plus-one") - (-distance).apply("log-plus-one")
    return (abs(distance) < 0.4).select(near_half, (p / (1 - p)).apply("log"))


_FORMULAS: dict[str, Formula] = {
    "erf": op("erf"),
    "erfc": op("erfc"),
    "erfinv": op("erf-inv"),
    "gammaln": lambda x: (x == -math.inf).select(x, x.apply("lgamma")),
    "psi": lambda x: (x == 0).select(-1 / x, x.apply("digamma")),
    "i1e": op("bessel-i1e"),
    "expit": op("logistic"),
    "logit": _logit,
    "log_expit": lambda x: x.apply("minimum", 0) - (-abs(x)).apply("exponential").apply("log-plus-one"),
    "ndtr": lambda x: 0.5 * (x * -math.sqrt(0.5)).apply("erfc"),
    "xlogy": _times_logarithm("log"),
    "xlog1py": _times_logarithm("log-plus-one"),
    "expm1": op("exponential-minus-one"),
    "log1p": op("log-plus-one"),
    "exp2": op("exp2"),
    "cbrt": op("cbrt"),
    "_zeta": op("zeta"),
}


def _on_reals(name: str, *operands: Term) -> Any:
    if operands[0].element_type.is_complex:
        raise refusals.unsupported(f"scipy.special.{name} of complex numbers")
    return _FORMULAS[name](*operands)


for _name in _FORMULAS:
    lowers(f"scipy.special.{_name}")(functools.partial(apply, functools.partial(_on_reals, _name)))


def _floats(x: Any) -> Any:
    return as_array(x).astype(inexact(as_array(x).dtype))


@lowers("scipy.special.zeta")
def zeta(x: Any, q: Any, out: Any = None) -> Any:
    from scipy.special._ufuncs import _zeta

    return _zeta(as_array(x), q)


@lowers("scipy.special.polygamma")
def polygamma(n: Any, x: Any) -> Any:
    return apply(op("polygamma"), np.float_power, n, x)


def _finite_maximum(x: Any, axis: Any) -> Any:
    largest = np.max(x, axis, keepdims=True)
    return np.where(np.isfinite(largest), largest, 0)


@lowers("scipy.special.logsumexp")
def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    largest = _finite_maximum(x := _floats(a), axis)
    result = np.log(np.exp(x - largest).sum(axis, keepdims=True)) + largest
    return result if keepdims else result.squeeze(axis)[()]


@lowers("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    raised = np.exp(_floats(x) - np.max(x, axis, keepdims=True))
    return raised / raised.sum(axis, keepdims=True)


@lowers("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    shifted = _floats(x) - _finite_maximum(_floats(x), axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
