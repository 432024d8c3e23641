"""Views, which NumPy itself works out on a shadow; and reshaping, which copies where NumPy would."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import stride_tricks

from xlacore.numpy import views
from xlacore.numpy.array import Array, Kind, as_array, leaves, new
from xlacore.numpy.dispatch import StandIn, lowers
from xlacore.numpy.scalars import Scalar

_VIEWS = (
    np.transpose, np.matrix_transpose, np.linalg.matrix_transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.squeeze,
    np.expand_dims, np.flip, np.fliplr, np.flipud, np.rot90, np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit,
    np.ndarray.transpose,
)  # fmt: skip
_READ_ONLY_VIEWS = (np.broadcast_to, np.diagonal, np.linalg.diagonal, stride_tricks.sliding_window_view)


def fixed(value: Any) -> Any:
    """An argument that decides a shape."""
    if type(value) in (list, tuple):
        return type(value)(map(fixed, value))
    return value.pinned() if type(value) is Scalar else np.asarray(value)[()] if type(value) is Array else value


def view(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    first = args[0] if args else kwargs.pop(next(k for k, x in kwargs.items() if isinstance(x, StandIn)))
    x = as_array(first)
    found = function(x.shadow(), *fixed(args[1:]), **{name: fixed(value) for name, value in kwargs.items()})

    def viewed(shadow: Any) -> Any:
        if not isinstance(shadow, np.ndarray):
            return x[()]
        result = x.viewed_like(shadow)
        result.is_writeable &= function not in _READ_ONLY_VIEWS
        result.kind = result.kind if result.ndim else x.kind
        return result

    return type(found)(map(viewed, found)) if isinstance(found, list | tuple) else viewed(found)


for _function in (*_VIEWS, *_READ_ONLY_VIEWS):
    lowers(_function)(functools.partial(view, _function))


def _each(function: Callable[..., Any], *arys: Any) -> Any:
    results = tuple(view(function, x) for x in arys)
    return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    lowers(_function)(functools.partial(_each, _function))


@lowers(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = list(map(as_array, args))
    sizes = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == sizes else np.broadcast_to(x, sizes) for x in arrays)


def _is_column_major(x: Array, order: str | None) -> bool:
    return order == "F" or (order == "A" and x.shadow().flags.fnc)


@lowers(np.reshape)
def reshape(a: Any, /, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Any:
    x = as_array(a)
    sizes = np.broadcast_to(np.int8(0), x.size).reshape(fixed(shape)).shape
    if _is_column_major(x, order):
        return reshape(x.T, sizes[::-1], copy=copy).T
    reshaped = None if copy else views.reshaped(x.layout, sizes)
    if reshaped is None and copy is False:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return new(x.read().reshape(sizes), Kind.ARRAY) if reshaped is None else x.viewed(reshaped)


@lowers(np.ndarray.reshape)
def reshape_method(a: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@lowers(np.ravel)
def ravel(a: Any, order: str = "C") -> Any:
    x = as_array(a)
    x = x.transpose(views.memory_order(x.layout.strides)) if order == "K" else x.T if _is_column_major(x, order) else x
    return reshape(x, x.size, copy=None if x.shadow().flags.c_contiguous and not x.part else True)


@lowers(np.ndarray.flatten)
def flatten(a: Any, order: str = "C") -> Any:
    return new(ravel(a, order).read())


def _of_shadow(function: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Any:
    if type(a) is Scalar:
        return function(a.host.value, *args, **kwargs)
    x = as_array(a)
    return function(np.broadcast_to(x.dtype.type(0), x.shape), *fixed(args), **kwargs)


for _question in (np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj):
    lowers(_question)(functools.partial(_of_shadow, _question))


@lowers(np.isscalar)
def isscalar(element: Any) -> bool:
    return type(element) is Scalar or (type(element) is Array and element.kind is not Kind.ARRAY)


@lowers(np.result_type)
def result_type(*operands: Any) -> Any:
    """Only their kinds count."""
    examples = (
        x.host.value if type(x) is Scalar else x.__class__(0) if isscalar(x) else x.dtype if type(x) is Array else x
        for x in leaves(operands)
    )
    return np.result_type(*examples)
