"""Means, spreads, quantiles and correlations."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from xlacore.numpy import refusals
from xlacore.numpy.array import as_array, dtype_of, inexact, new, python_type, term
from xlacore.numpy.dispatch import lowers
from xlacore.numpy.functions.formulas import any_of
from xlacore.numpy.functions.reductions import axes_of
from xlacore.numpy.masked import Masked, accepts_masked
from xlacore.numpy.tracing import current


def _operands(a: Any, axis: Any, keepdims: bool, where: Any, ignores_nans: bool) -> tuple[Any, Any, Any]:
    if type(a) is Masked:
        a, axis, where = a.as_reduction(axis, keepdims, where)
    a = as_array(a)
    return a, axes_of(axis, a.ndim), ~np.isnan(a) & where if ignores_nans and a.dtype.kind in "fc" else where


def _count(a: Any, axes: tuple[int, ...], keepdims: bool, where: Any) -> Any:
    if where is True:
        return np.intp(math.prod(a.shape[d] for d in axes))
    return np.broadcast_to(as_array(where), a.shape).sum(axes, keepdims=keepdims)


def _mean(
    ignores_nans: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a, axes, where = _operands(a, axis, keepdims, where, ignores_nans)
    own = inexact(a.dtype) if dtype is None else np.dtype(dtype)
    total = a.sum(axes, np.float32 if own == np.float16 and dtype is None else own, keepdims=keepdims, where=where)
    return (total / _count(a, axes, keepdims, where)).astype(own)


def _variance(
    ignores_nans: bool,
    takes_root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    a, axes, where = _operands(a, axis, keepdims, where, ignores_nans)
    deviations = a - (_mean(False, a, axes, dtype, None, True, where=where) if mean is None else mean)
    squares = deviations.real**2 + deviations.imag**2 if deviations.dtype.kind == "c" else deviations * deviations
    total = squares.sum(axes, dtype, keepdims=keepdims, where=where)
    freedom = np.maximum(_count(a, axes, keepdims, where) - (ddof if correction is None else correction), 0)
    result = (total / freedom).astype(total.dtype)
    if ignores_nans and a.dtype.kind in "fc":
        result = np.where(freedom > 0, result, np.nan)[()]
    return np.sqrt(result).astype(result.dtype) if takes_root else result


for _nan in ("", "nan"):
    lowers(getattr(np, f"{_nan}mean"))(accepts_masked(functools.partial(_mean, bool(_nan))))
    for _name in ("var", "std"):
        lowers(getattr(np, _nan + _name))(accepts_masked(functools.partial(_variance, bool(_nan), _name == "std")))


@lowers(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    a = as_array(a)
    weights = np.ones_like(a, inexact(a.dtype)) if weights is None else as_array(weights)
    if weights.shape != a.shape:
        if axis is None or weights.shape != tuple(a.shape[d] for d in axes_of(axis, a.ndim)):
            raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
        axes = axes_of(axis, a.ndim)
        weights = np.moveaxis(weights[(..., *[None] * (a.ndim - len(axes)))], range(len(axes)), axes)
    dtype = np.result_type(inexact(a.dtype), weights.dtype)
    total = weights.sum(axis, dtype, keepdims=keepdims)
    current().check(any_of(term(total == 0)), lambda _: ZeroDivisionError("Weights sum to zero, can't be normalized"))
    result = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    return (result, np.broadcast_to(total, result.shape).copy()[()]) if returned else result


def _sorted_terms(a: Any, axis: Any) -> tuple[Any, list[int]]:
    """With the reduced axes first, as one; and the shape that keeps them."""
    axes = axes_of(axis, a.ndim)
    rows = np.moveaxis(a, axes, range(len(axes)))
    rows = rows.reshape(math.prod(rows.shape[: len(axes)]), *rows.shape[len(axes) :])
    return np.sort(rows, axis=0), [1 if d in axes else n for d, n in enumerate(a.shape)]


def _unless_nan(result: Any, rows: Any) -> Any:
    return np.where(np.isnan(rows[-1]), rows[-1], result) if rows.dtype.kind in "fc" else result


@lowers(np.median)
def median(a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False) -> Any:
    rows, kept = _sorted_terms(as_array(a), axis)
    result = rows[(len(rows) - 1) // 2 : len(rows) // 2 + 1].mean(0)
    result = _unless_nan(result, rows) if len(rows) else result
    return (result.reshape(kept) if keepdims else result)[()]


def _quantile(
    whole: int,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    rounding = {"linear": np.floor, "lower": np.floor, "higher": np.ceil, "nearest": np.rint, "midpoint": np.floor}
    if method not in rounding:
        raise refusals.unsupported(f"a quantile by the method {method!r}", f"Use one of {', '.join(rounding)}")
    rows, kept = _sorted_terms(as_array(a), axis)
    dtype = inexact(rows.dtype) if python_type(q) else np.result_type(inexact(rows.dtype), as_array(q).dtype)
    share = new(term(q, np.float64)) / whole
    current().check(
        any_of(term(~((share >= 0) & (share <= 1)))),
        lambda _: ValueError(f"Quantiles must be in the range [0, {whole}]"),
    )
    place = share * (len(rows) - 1)
    below = rounding[method](place).astype(np.intp)
    result = np.take(rows, below, 0, mode="clip")
    is_whole = whole == 1 and dtype_of(q).kind in "iu"
    if method == "midpoint" or (method == "linear" and not is_whole):
        above = np.take(rows, below + 1, 0, mode="clip")
        part = (place - below if method == "linear" else (place > below) * 0.5).astype(dtype)
        part = part[(..., *[None] * (rows.ndim - 1))]
        gap = above - result
        result = np.where(part >= 0.5, above - gap * (1 - part), result + gap * part).astype(dtype)
    result = _unless_nan(result, rows)
    return (result.reshape(*share.shape, *kept) if keepdims else result)[()]


lowers(np.quantile)(functools.partial(_quantile, 1))
lowers(np.percentile)(functools.partial(_quantile, 100))


@lowers(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None, *, dtype: Any = None) -> Any:
    parts = [as_array(x) for x in (m, y) if x is not None]
    dtype = dtype or np.result_type(np.float64, *(x.dtype for x in parts))
    rows = np.concatenate([x.T if x.ndim > 1 and not rowvar else np.atleast_2d(x) for x in parts]).astype(dtype)
    rows -= rows.mean(1, keepdims=True)
    freedom = max(rows.shape[1] - (int(not bias) if ddof is None else int(ddof)), 0)
    return ((rows @ rows.T.conj()) * (1 / freedom if freedom else math.inf)).squeeze()


@lowers(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.diagonal(c).real)
    c = c / deviations[:, None] / deviations
    for part in (c.real, c.imag) if c.dtype.kind == "c" else (c,):
        np.clip(part, -1, 1, out=part)
    return c


@lowers(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.moveaxis(as_array(y), axis, -1)
    if x is not None:
        x = as_array(x)
        dx = np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
    return (dx * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)
