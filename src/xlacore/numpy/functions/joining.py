"""Joining, repeating, rolling and padding."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from xlacore.hlo import compose
from xlacore.hlo.term import Term
from xlacore.integer_math import ceil_div
from xlacore.numpy import refusals
from xlacore.numpy.array import Array, as_array, cast, concatenated, new, term
from xlacore.numpy.dispatch import StandIn, lowers
from xlacore.numpy.functions.shaping import fixed

_MAX_SLICES = 8  # More cost more to compile than a gather does to run.


def _arrays(arrays: Any) -> list[Any]:
    if not len(arrays):
        raise ValueError("need at least one array to concatenate")
    return [as_array(x) for x in arrays]


@lowers(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [x.ravel() if axis is None else x for x in _arrays(arrays)]
    axis = normalize_axis_index(axis or 0, parts[0].ndim)
    if len({(x.shape[:axis], x.shape[axis + 1 :], x.ndim) for x in parts}) > 1:
        raise ValueError(f"the input arrays must match except along axis {axis}; got {[x.shape for x in parts]}")
    own = np.concatenate([np.empty(0, x.dtype) for x in parts], dtype=dtype, casting=casting).dtype
    return new(concatenated([cast(x.read(), own) for x in parts], axis))


@lowers(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, **options: Any) -> Any:
    parts = _arrays(arrays)
    if len({x.shape for x in parts}) > 1:
        raise ValueError("all input arrays must have the same shape")
    return concatenate([np.expand_dims(x, axis) for x in parts], axis, **options)


@lowers(np.hstack)
def hstack(tup: Any, **options: Any) -> Any:
    parts = list(map(np.atleast_1d, _arrays(tup)))
    return concatenate(parts, int(parts[0].ndim > 1), **options)


@lowers(np.vstack)
def vstack(tup: Any, **options: Any) -> Any:
    return concatenate(list(map(np.atleast_2d, _arrays(tup))), 0, **options)


@lowers(np.dstack)
def dstack(tup: Any) -> Any:
    return concatenate(list(map(np.atleast_3d, _arrays(tup))), 2)


@lowers(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate([x if x.ndim > 1 else x.reshape(-1, 1) for x in _arrays(tup)], 1)


@lowers(np.block)
def block(arrays: Any) -> Any:
    def depth(node: Any) -> int:
        return 1 + depth(node[0]) if type(node) is list else 0

    def rank(node: Any) -> int:
        return max(map(rank, node)) if type(node) is list else np.ndim(node)

    def joined(node: Any) -> Any:
        if type(node) is list:
            return concatenate(list(map(joined, node)), -depth(node))
        return as_array(node)[(None,) * (max(rank(arrays), depth(arrays)) - np.ndim(node))].copy()

    return joined(arrays)


@lowers(type(np.r_).__getitem__)
def concatenator(self: Any, key: Any) -> Any:
    parts = [
        StandIn.call(type(np.r_).__getitem__, np.r_, x) if type(x) is slice else x
        for x in (key if type(key) is tuple else [key])
    ]
    if any(type(x) is str for x in parts):
        raise refusals.unsupported("a directive in np.r_ or np.c_", "Use np.concatenate")
    dtype = StandIn.call(np.result_type, *(as_array(x) if type(x) is list else x for x in parts))
    parts = [new(term(x, dtype)) for x in parts]
    return column_stack(parts) if self is np.c_ else concatenate(list(map(np.atleast_1d, parts)))


@lowers(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([arr, values], axis)


def _rearranged(x: Any, axis: int, positions: Any) -> Any:
    """Along an axis, by known positions. Few stretches of them are slices, which are faster than a gather."""
    positions = np.asarray(positions, np.intp)
    stretches = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
    if not len(positions) or len(stretches) > _MAX_SLICES:
        return np.take(x, positions, axis)
    return concatenate([x[(*[slice(None)] * axis, slice(each[0], each[-1] + 1))] for each in stretches], axis)


def _along(a: Any, axis: Any) -> tuple[Any, int]:
    x = as_array(a)
    return (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


@lowers(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    x, axis = _along(arr, axis)
    return _rearranged(x, axis, np.delete(np.arange(x.shape[axis]), fixed(obj)))


@lowers(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    (x, axis), places = _along(arr, axis), fixed(obj)
    added = new(term(values, x.dtype))
    added = added[(None,) * (x.ndim - added.ndim)]
    added = np.moveaxis(added, 0, axis) if np.ndim(places) == 0 and type(places) is not slice else added
    count = np.arange(x.shape[axis] + 1)[places].size if type(places) is slice else np.size(places)
    count = added.shape[axis] if count == 1 else count
    added = np.broadcast_to(added, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    order = np.insert(np.arange(x.shape[axis]), places, x.shape[axis] + np.arange(count))
    return _rearranged(concatenate([x, added], axis), axis, order)


@lowers(np.tile)
def tile(A: Any, reps: Any) -> Any:
    x, counts = as_array(A), np.atleast_1d(fixed(reps)).tolist()
    rank = max(x.ndim, len(counts))
    sizes, counts = (1,) * (rank - x.ndim) + x.shape, [1] * (rank - len(counts)) + counts
    spread = x.read().reshape(n for size in sizes for n in (1, size))
    spread = spread.broadcast_to(n for pair in zip(counts, sizes, strict=True) for n in pair)
    return new(spread.reshape(map(math.prod, zip(counts, sizes, strict=True))))


@lowers(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    x, axis = _along(a, axis)
    if type(repeats) is Array and repeats.ndim and repeats.known() is None:
        raise refusals.shape_from_values("np.repeat with traced counts")
    counts = fixed(repeats)
    if np.size(counts) != 1:
        return _rearranged(x, axis, np.repeat(np.arange(x.shape[axis]), counts))
    before, count, after = x.shape[: axis + 1], int(np.ravel(counts)[0]), x.shape[axis + 1 :]
    spread = np.broadcast_to(np.expand_dims(x, axis + 1), (*before, count, *after))
    return new(term(spread).reshape((*before[:-1], before[-1] * count, *after)))


@lowers(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    x, size = as_array(a).ravel(), int(np.prod(fixed(new_shape)))
    if not x.size:
        return np.zeros_like(x, shape=new_shape)
    return tile(x, ceil_div(size, x.size))[:size].reshape(new_shape)


@lowers(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    x = as_array(a)
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    value = x.read()
    shifts, axes = list(shift) if np.ndim(shift) else [shift], np.atleast_1d(fixed(axis)).tolist()
    for each, d in zip(
        shifts * len(axes) if len(shifts) == 1 else shifts, axes * len(shifts) if len(axes) == 1 else axes, strict=True
    ):
        d = normalize_axis_index(d, x.ndim)
        length, before = x.shape[d], [slice(None)] * d
        start = -each % length if length else 0
        if isinstance(start, StandIn):
            starts = [term(start if k == d else 0, np.int64) for k in range(x.ndim)]
            value = concatenated([value, value], d).apply("dynamic-slice", *starts, sizes=x.shape)
        else:
            value = concatenated([value[(*before, slice(start, None))], value[(*before, slice(start))]], d)
    return new(value)


@lowers(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    x = as_array(array)
    widths = np.broadcast_to(fixed(pad_width), (x.ndim, 2)).tolist()
    if min(map(min, widths), default=0) < 0:
        raise ValueError("index can't contain negative values")
    if mode in ("constant", "empty"):
        value, fills = x.read(), cast(term(constant_values), x.dtype).broadcast_to((x.ndim, 2))
        for d, (low, high) in enumerate(widths):
            sides = [(low, high)] if np.ndim(constant_values) == 0 else [(low, 0), (0, high)]
            for side, (before, after) in enumerate(sides):
                value = Term(compose.pad_in_dim(value.instruction, fills[d, side].instruction, d, before, after))
        return new(value)
    statistic: Any = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}.get(mode)
    if statistic is None and mode not in ("edge", "reflect", "symmetric", "wrap"):
        raise refusals.unsupported(f"np.pad with the mode {mode!r}")
    for d, (low, high) in enumerate(widths):
        if statistic is not None:
            edge = statistic(x, d, keepdims=True)
            edge = (np.rint(edge) if x.dtype.kind in "iu" and edge.dtype.kind == "f" else edge).astype(x.dtype)
            x = concatenate([repeat(edge, low, d), x, repeat(edge, high, d)], d)
        else:
            positions = np.pad(np.arange(x.shape[d]), (low, high), mode)
            x = concatenate(
                [_rearranged(x, d, positions[:low]), x, _rearranged(x, d, positions[len(positions) - high :])], d
            )
    return x.copy()
