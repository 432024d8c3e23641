"""Counting into bins, and interpolating between them."""

from __future__ import annotations

from typing import Any

import numpy as np

from xlacore.hlo import compose
from xlacore.numpy import refusals, views
from xlacore.numpy.array import Array, as_array, cast, full, inexact, new, term
from xlacore.numpy.dispatch import lowers
from xlacore.numpy.functions.shaping import fixed
from xlacore.numpy.tracing import current


def _require(holds: Any, problem: str) -> None:
    if type(holds) is Array:
        current().check(~term(holds.all()), lambda _: ValueError(problem))
    elif not np.all(holds):
        raise ValueError(problem)


def _totals(bins: Any, weights: Any, count: int, dtype: Any) -> Any:
    """Elements whose bin is out of range are left out."""
    value = full(1, bins.shape, dtype) if weights is None else cast(term(weights), dtype).reshape(bins.shape)
    add = compose.binary_computation("add", value.element_type)
    return new(views.put_rows(full(0, [count], dtype), term(bins), value, add))


@lowers(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    bins, count = as_array(x), fixed(minlength)
    if not count:
        raise refusals.refusal(
            "the shape of np.bincount depends on an array's values", "Give it a `minlength` above them all"
        )
    if bins.ndim != 1 or bins.dtype.kind not in "biu" or (weights is not None and np.shape(weights) != bins.shape):
        raise ValueError("bincount takes a vector of integers, and weights of the same length")
    bins = bins.astype(np.intp)
    _require(
        (bins >= 0) & (bins < count), f"under jit, bincount's values must be at least 0 and below minlength, {count}"
    )
    return _totals(bins, weights, count, np.intp if weights is None else np.float64)


@lowers(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges = as_array(bins)
    rises = (edges[1:] >= edges[:-1]).all()
    _require(rises | (edges[1:] <= edges[:-1]).all(), "bins must be monotonically increasing or decreasing")
    places = np.searchsorted(np.where(rises, edges, edges[::-1]), x, "left" if right else "right")
    return np.where(rises, places, len(edges) - places)[()]


@lowers(np.histogram_bin_edges)
def bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    x = as_array(a)
    if type(bins) is str:
        raise refusals.shape_from_values(f"a histogram with bins={bins!r}")
    if np.ndim(bins):
        _require(as_array(bins)[1:] >= as_array(bins)[:-1], "`bins` must increase monotonically, when an array")
        return as_array(bins).copy()
    if fixed(bins) < 1:
        raise ValueError("`bins` must be positive, when an integer")
    dtype = inexact(x.dtype)
    low, high = (new(term(end, dtype)) for end in range or ((x.min(), x.max()) if x.size else (0, 1)))
    _require(np.isfinite(low) & np.isfinite(high) & (low <= high), "the range of a histogram must be finite, and rise")
    margin = (low == high) * dtype.type(0.5)
    return np.linspace(low - margin, high + margin, fixed(bins) + 1, dtype=dtype)


@lowers(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    x, edges = as_array(a).ravel(), bin_edges(a, bins, range)
    count = len(edges) - 1
    if np.ndim(bins):
        places = np.searchsorted(edges, x, "right") - 1
    else:  # Rounding may put the estimate one out.
        scaled = (x - edges[0]) / (edges[-1] - edges[0]) * count
        places = np.clip(scaled.astype(views.index_type(count + 2).dtype), 0, count - 1)
        below, above = (new(views.take_rows(term(edges), term(k))) for k in (places, places + 1))
        places = places - (x < below) + (x >= above)
    places = np.where((x >= edges[0]) & (x <= edges[-1]), np.minimum(places, count - 1), -1)
    totals = _totals(places, weights, count, np.intp if weights is None else as_array(weights).dtype)
    return totals / np.diff(edges).astype(float) / totals.sum() if density else totals, edges


@lowers(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp, fp = as_array(x).astype(float), as_array(xp).astype(float), as_array(fp)
    fp = fp.astype(complex if fp.dtype.kind == "c" else float)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be vectors of one length, and not empty")
    if period is not None:
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = xp[order], fp[order]
        xp, fp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])
    below = term(np.searchsorted(xp, x, "right") - 1)
    x0, x1, y0, y1 = (new(views.take_rows(term(table), k)) for table in (xp, fp) for k in (below, below + 1))
    slope = (y1 - y0) / (x1 - x0)
    forward, backward = slope * (x - x0) + y0, slope * (x - x1) + y1
    between = np.select([x == x0, ~np.isnan(forward), ~np.isnan(backward) | (y0 != y1)], [y0, forward, backward], y0)
    ends = [fp[0] if left is None else left, fp[-1] if right is None else right]
    return np.select([np.isnan(x) & (len(xp) > 1), x < xp[0], x > xp[-1]], [x, *ends], between).astype(fp.dtype)[()]
