"""Sorting and searching. Every sort is stable, and a partition is a sort."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xlacore.hlo.term import Term
from xlacore.numpy import refusals, views
from xlacore.numpy.array import Kind, as_array, cast, full, iota, new, result_type, term
from xlacore.numpy.dispatch import lowers
from xlacore.numpy.functions.formulas import scalar_computation

_COMPARED_WITH_ALL = 16  # In a table of this many, counting those below a value is faster than halving.


def _ordered(x: Term) -> Term:
    """For the total order: the zeros are equal, and every NaN is last."""
    return (x == 0).select(0, (x != x).select(math.nan, x)) if x.element_type.is_float else x


def _is_before(a: Term, b: Term, direction: str = "LT") -> Term:
    if a.element_type.is_complex:
        raise refusals.unsupported("ordering complex numbers", "Order their parts with np.lexsort")
    return _ordered(a).apply("compare", _ordered(b), direction=direction, total_order=a.element_type.is_float)


def _sorted(axis: int, key: Term, *others: Term) -> Term:
    types = (x.element_type for x in (key, *others) for _ in range(2))
    before = scalar_computation("before", lambda a, b, *_: _is_before(a, b), *types)
    return key.apply("sort", *others, dimension=axis, to_apply=before, is_stable=True)


def _along(a: Any, axis: Any) -> tuple[Term, int]:
    x = as_array(a)
    return (term(x.ravel()), 0) if axis is None else (term(x), normalize_axis_index(axis, x.ndim))


@lowers(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    x, axis = _along(a, axis)
    return new(_sorted(axis, x))


@lowers(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    x, axis = _along(a, axis)
    positions = iota(x.shape.dimensions, axis, views.index_type(x.shape.dimensions[axis]).dtype)
    return new(cast(_sorted(axis, x, positions)[1], np.intp))


@lowers(np.ndarray.sort, writes=True)
def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, axis)


@lowers(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return sort(a, axis)


@lowers(np.argpartition, np.ndarray.argpartition)
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return argsort(a, axis)


@lowers(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    first, *later = map(as_array, keys)
    order = argsort(first, axis)
    for key in later:
        order = np.take_along_axis(order, argsort(np.take_along_axis(key, order, axis), axis), axis)
    return order


@lowers(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    table = as_array(a) if sorter is None else as_array(a)[sorter]
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted takes a table of one dimension, and a side of 'left' or 'right'")
    dtype = result_type(table, as_array(v))
    values, entries, size = cast(term(v), dtype), cast(term(table), dtype), len(table)
    counter, direction = views.index_type(2 * size).dtype, "LT" if side == "left" else "LE"
    count = full(0, values.shape.dimensions, counter)  # Of the entries that come before each value.
    if size <= _COMPARED_WITH_ALL:
        for k in range(size):
            count += cast(_is_before(entries[k], values, direction), counter)
    else:
        for step in (1 << bit for bit in reversed(range(size.bit_length()))):
            is_passed = _is_before(views.take_rows(entries, count + (step - 1)), values, direction)
            count = (is_passed & (count + step <= size)).select(count + step, count)
    return new(cast(count, np.intp))


@lowers(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    x, tests = as_array(element), as_array(test_elements).ravel()
    if len(tests) <= _COMPARED_WITH_ALL or "c" in (x.dtype.kind, tests.dtype.kind):
        found = (x[..., None] == tests).any(-1)
    else:
        tests = sort(tests)
        found = np.take(tests, searchsorted(tests, x), mode="clip") == x
    return new(term(found != invert), Kind.ARRAY)
