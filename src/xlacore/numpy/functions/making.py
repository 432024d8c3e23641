"""New arrays: copies, conversions, fills and ranges. With only constants to go on, NumPy itself makes them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from xlacore.numpy.array import Array, Kind, as_array, as_python, cast, dtype_of, iota, new, result_type, term
from xlacore.numpy.dispatch import lowers
from xlacore.numpy.functions.shaping import fixed
from xlacore.numpy.functions.ufuncs import result_order, writable


@lowers(np.ndarray.astype, np.astype)
def astype(a: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True) -> Any:
    x = as_array(a)
    np.empty(0, x.dtype).real.astype(dtype, casting=casting)
    layout = result_order([x], x.shape, order)
    if not copy and x.dtype == np.dtype(dtype) and (order in "KA" or x.shadow().flags[order]):
        return x
    return new(cast(x.read(), dtype), Kind.ARRAY if x.kind is Kind.ARRAY else Kind.SCALAR, layout)


@lowers(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    x = as_array(object)
    x = x if x.kind is Kind.ARRAY else new(term(object, dtype), Kind.ARRAY)
    x = astype(x, x.dtype if dtype is None else dtype, order or "K", copy=bool(copy))
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@lowers(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


@lowers(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@lowers(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@lowers(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    return array(a, order=order)


@lowers(np.ndarray.copy)
def copy_method(a: Any, order: str = "C") -> Any:
    return astype(a, a.dtype, order)


@lowers(np.ndarray.view)
def view(a: Any) -> Any:
    return a[...]


@lowers(np.ndarray.item)
def item(a: Any) -> Any:
    return as_python(a, type(a.dtype.type(0).item()))


def _sizes(shape: Any) -> tuple[int, ...]:
    return np.broadcast_to(np.int8(0), fixed(shape)).shape


@lowers(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    sizes = _sizes(shape)
    return new(term(fill_value, dtype).broadcast_to(sizes), Kind.ARRAY, result_order([], sizes, order))


@lowers(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    x = as_array(a)
    sizes = x.shape if shape is None else _sizes(shape)
    value = term(fill_value, x.dtype if dtype is None else dtype)
    return new(value.broadcast_to(sizes), Kind.ARRAY, result_order([x] * (sizes == x.shape), sizes, order))


def _filled_like(value: int, a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None) -> Any:
    return full_like(a, value, dtype, order, subok, shape)


lowers(np.zeros_like, np.empty_like)(functools.partial(_filled_like, 0))
lowers(np.ones_like)(functools.partial(_filled_like, 1))


@lowers(np.copyto, writes=True)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = writable(dst)
    own = result_type(target, src) if type(src) is not Array or src.kind is Kind.PYTHON else dtype_of(src)
    if not np.can_cast(own if np.ndim(src) == 0 else dtype_of(src), target.dtype, casting):
        raise TypeError(
            f"Cannot cast array data from {dtype_of(src)} to {target.dtype} according to the rule {casting!r}"
        )
    target[...] = src if where is True else new(term(where, bool).select(term(src, target.dtype), target.read()))


@lowers(np.ndarray.fill, writes=True)
def fill(a: Any, value: Any) -> None:
    a[...] = value


@lowers(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: Any = 0
) -> Any:
    count, own = _sizes(num)[0], result_type(start, stop, 1.0)
    start, stop = (new(term(x, own)) for x in (start, stop))
    length, parts = stop - start, count - 1 if endpoint else count
    positions = new(iota([count], 0, own)).reshape(count, *[1] * length.ndim)
    step = length / parts if parts > 0 else np.nan
    values = (
        np.where(step == 0, positions / parts * length, positions * step) if parts > 0 else positions * length
    ) + start
    if endpoint and count > 1:
        values[-1] = stop
    values = np.moveaxis(values, 0, axis)
    if dtype is not None:
        values = (np.floor(values) if np.dtype(dtype).kind in "iu" else values).astype(dtype)
    return (values, step) if retstep else values


@lowers(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    places = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = [
        as_array(x).reshape([-1 if d == place else 1 for d in range(len(xi))])
        for x, place in zip(xi, places, strict=True)
    ]
    return tuple(x.copy() if copy else x for x in (grids if sparse else np.broadcast_arrays(*grids)))


def _diagonals(sizes: tuple[int, ...]) -> Any:
    """For each element of a matrix, which diagonal it is on."""
    return new(iota(sizes[-2:], 1, np.int32) - iota(sizes[-2:], 0, np.int32))


@lowers(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    x = as_array(m)
    return np.where(_diagonals((x.shape * 2)[-2:]) <= k, x, x.dtype.type(0))


@lowers(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    x = as_array(m)
    return np.where(_diagonals((x.shape * 2)[-2:]) >= k, x, x.dtype.type(0))


@lowers(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    x, k = as_array(v), fixed(k)
    if x.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    if x.ndim == 2:
        return np.diagonal(x, k)
    size = len(x) + abs(k)
    return np.where(_diagonals((size, size)) == k, np.pad(x, (max(k, 0), max(-k, 0))), x.dtype.type(0))


@lowers(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(as_array(v).ravel(), k)


@lowers(np.fill_diagonal, writes=True)
def fill_diagonal(a: Any, val: Any) -> None:
    x = writable(a)
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError("the array must be a matrix, or have dimensions of equal length")
    diagonal = x.viewed(x.layout._replace(sizes=(min(x.shape),), strides=(sum(x.layout.strides),)))
    diagonal[...] = np.resize(as_array(val), diagonal.shape) if np.ndim(val) else val
