"""Elementwise functions that are not ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlacore.numpy import refusals
from xlacore.numpy.array import Array, Kind, as_array, dtype_of, inexact, new, python_type, result_type, term
from xlacore.numpy.dispatch import StandIn, lowers
from xlacore.numpy.functions.ufuncs import result_order
from xlacore.numpy.scalars import on_host


@lowers(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        raise refusals.shape_from_values("np.where of one argument")
    dtype = result_type(*choices)
    values = [term(condition, bool), *(term(x, dtype) for x in choices)]
    sizes = np.broadcast_shapes(*(x.shape.dimensions for x in values))
    chosen = values[0].select(values[1], values[2]).broadcast_to(sizes)
    return new(chosen, Kind.ARRAY, result_order([condition, *choices], sizes))


@lowers(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    result = new(term(default, result_type(*choicelist, default)))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = where(condition, choice, result)
    return result


@lowers(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    result = a
    for limit, bound in ((np.maximum, min if a_min is None else a_min), (np.minimum, max if a_max is None else a_max)):
        if bound is not None:
            if python_type(bound) is int and dtype_of(a).kind in "iu":  # It need not fit.
                limits = np.iinfo(dtype_of(a))
                bound = _within(bound, int(limits.min), int(limits.max))
            result = StandIn.call(limit, result, bound)
    return result if result is not a else np.positive(a)


def _within(number: Any, low: int, high: int) -> Any:
    if type(number) is Array:
        return new(term(number).apply("maximum", low).apply("minimum", min(high, np.iinfo(np.int64).max)), Kind.PYTHON)
    return on_host(min, on_host(max, number, low), high)


@lowers(np.ndarray.clip)
def clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    return clip(a, min, max)


@lowers(np.round, np.around)
def round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = as_array(a), int(decimals)
    if a.dtype.kind == "c":
        return new(term(round(a.real, decimals)).apply("complex", term(round(a.imag, decimals))))
    if a.dtype.kind in "iu" and decimals >= 0:
        return +a
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale if decimals else np.rint(a)
    return rounded.astype(a.dtype) if a.dtype.kind in "iu" else rounded


@lowers(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x)


def _part(value: Any, part: str) -> Any:
    x = as_array(value)
    if x.dtype.kind != "c":
        result = x if part == "real" else np.zeros_like(x)
        result.is_writeable &= result is x
        return result
    result = Array(x.memory, x.layout, np.empty(0, x.dtype).real.dtype, x.kind)
    result.part, result.is_writeable = part, x.is_writeable
    return result


@lowers(np.real)
def real(val: Any) -> Any:
    return _part(val, "real")


@lowers(np.imag)
def imag(val: Any) -> Any:
    return _part(val, "imag")


@lowers(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    result = np.arctan2(imag(z), real(z))
    return result * (180 / np.pi) if deg else result


@lowers(np.sinc)
def sinc(x: Any) -> Any:
    y = np.pi * as_array(x)
    y = where(y == 0, np.finfo(y.dtype).eps, y)
    return np.sin(y) / y


@lowers(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return np.isinf(x) & (x > 0)


@lowers(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return np.isinf(x) & (x < 0)


@lowers(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = as_array(x)
    result = x.copy("K") if copy else x
    if x.dtype.kind in "fc":
        limits = np.finfo(x.dtype)
        result = result.viewed(result.layout)
        result.is_writeable |= bool(copy)
        for part in (result.real, result.imag) if x.dtype.kind == "c" else (result,):
            highest, lowest = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
            part[...] = select([np.isnan(part), part == np.inf, part == -np.inf], [nan, highest, lowest], part)
    return result[()] if not x.ndim else result if copy else x


@lowers(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = b if python_type(b) else as_array(b).astype(np.result_type(dtype_of(b), 1.0))
    difference = abs(StandIn.call(np.subtract, a, b))
    close = ((difference <= atol + rtol * abs(b)) & StandIn.call(np.isfinite, b)) | StandIn.call(np.equal, a, b)
    return close | (StandIn.call(np.isnan, a) & StandIn.call(np.isnan, b)) if equal_nan else close


@lowers(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return new(term(isclose(a, b, rtol, atol, equal_nan).all()), Kind.PYTHON)


@lowers(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    if a.shape != b.shape:
        return False
    return new(term(((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b).all()), Kind.PYTHON)


@lowers(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = as_array(x)
    result = np.zeros_like(x)
    for coefficient in as_array(p):
        result = result * x + coefficient
    return result


@lowers(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    a = as_array(a)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    edge = np.moveaxis(a, axis, 0).shape[1:]
    parts = [as_array(x) for x in (prepend, a, append) if x is not None and (n or x is a)]
    parts = [np.moveaxis(x, axis, 0) if x.ndim else np.broadcast_to(x, (1, *edge)) for x in parts]
    result = np.moveaxis(np.concatenate(parts), 0, axis) if len(parts) > 1 else a
    before = (slice(None),) * (int(axis) % a.ndim)
    for _ in range(n):
        later, earlier = result[(*before, slice(1, None))], result[(*before, slice(-1))]
        result = later != earlier if result.dtype == bool else later - earlier
    return result


@lowers(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_array(f)
    axes = np.lib.array_utils.normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    spacings = [*varargs] * len(axes) if len(varargs) == 1 else varargs or [1.0] * len(axes)
    if any(map(np.ndim, spacings)):
        raise refusals.unsupported("np.gradient with coordinates", "Pass their spacing, or write the differences")
    results = []
    for each, h in zip(axes, spacings, strict=True):
        x = np.moveaxis(f.astype(inexact(f.dtype)), each, 0)
        if len(x) <= edge_order:
            raise ValueError("Shape of array too small to calculate a numerical gradient")
        first, last = (x[1:2] - x[:1]) / h, (x[-1:] - x[-2:-1]) / h
        if edge_order == 2:
            first = -1.5 / h * x[:1] + 2.0 / h * x[1:2] + -0.5 / h * x[2:3]
            last = 0.5 / h * x[-3:-2] + -2.0 / h * x[-2:-1] + 1.5 / h * x[-1:]
        results.append(
            np.moveaxis(np.concatenate([first, (x[2:] - x[:-2]) / (2.0 * h), last]).astype(x.dtype), 0, each)
        )
    return results[0] if len(results) == 1 else tuple(results)
