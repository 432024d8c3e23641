"""Reductions and running totals: a ufunc's `reduce` and `accumulate`, and the functions that are those."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation
from xlacore.hlo.term import Term
from xlacore.numpy import refusals
from xlacore.numpy.array import as_array, cast, concatenated, full, iota, new, term
from xlacore.numpy.control import fori_loop
from xlacore.numpy.dispatch import lowers
from xlacore.numpy.functions.formulas import FORMULAS, any_of, reduced, scalar_computation
from xlacore.numpy.masked import Masked, accepts_masked
from xlacore.numpy.tracing import current
from xlacore.numpy.views import index_type

# The ufuncs whose terms may come in any order, and that have an identity, though NumPy may not name it.
_EXTREMES = {np.maximum: -1, np.minimum: 1, np.fmax: math.nan, np.fmin: math.nan}


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    return (
        tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank) if rank or axis not in (0, -1) else ()
    )


def identity_of(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Term | None:
    if ufunc not in _EXTREMES:
        return None if ufunc.identity is None or ufunc is np.hypot else full(ufunc.identity, (), dtype)
    sign = -1 if ufunc in (np.maximum, np.fmax) else 1
    if dtype.kind in "fc":
        value = math.nan if math.isnan(_EXTREMES[ufunc]) else sign * math.inf
        return full(complex(value, value) if dtype.kind == "c" else value, (), dtype)
    limits = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return term(limits[sign > 0], dtype)


def combiner(ufunc: np.ufunc, x: Term) -> HloComputation:
    if ufunc not in FORMULAS or ufunc is np.power or ufunc.nin != 2 or ufunc.nout != 1:
        raise refusals.unsupported(f"this method of np.{ufunc.__name__}")
    return scalar_computation(ufunc.__name__, FORMULAS[ufunc], x.element_type, x.element_type)


def _total_type(ufunc: np.ufunc, own: np.dtype[Any], dtype: Any, out: Any) -> np.dtype[Any]:
    given = dtype if dtype is not None or out is None else (out[0] if type(out) is tuple else out).dtype
    found: np.dtype[Any] = ufunc.reduce(np.ones(1, own), dtype=given, keepdims=True).dtype
    return found


@lowers(np.ufunc.reduce)
@accepts_masked
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    is_masked = type(array) is Masked
    if is_masked:
        array, axis, where = array.as_reduction(axis, keepdims, where)
    x = as_array(array)
    axes, dtype = axes_of(axis, x.ndim), _total_type(ufunc, x.dtype, dtype, out)
    value, identity = cast(term(x), dtype), identity_of(ufunc, dtype)
    problem = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
    if initial is None and ufunc.identity is None:
        if is_masked:
            current().check(~any_of(term(where)), lambda _: ValueError(problem))
        elif where is not True:
            raise ValueError(f"{ufunc.__name__} has no identity, so to use a where mask one has to specify 'initial'")
        elif not math.prod(x.shape[d] for d in axes):
            raise ValueError(problem)
    if identity is None:
        result = _folded(ufunc, value, axes, None if initial is None else term(initial, dtype), where)
    else:
        value = value if where is True else term(where, bool).broadcast_to(x.shape).select(value, identity)
        start = identity if initial is None else cast(term(initial), dtype)
        result = value.apply("reduce", start, dimensions=sorted(axes), to_apply=combiner(ufunc, value))
    return new(result.reshape([1 if d in axes else n for d, n in enumerate(x.shape)]) if keepdims else result)


def _folded(ufunc: np.ufunc, x: Term, axes: tuple[int, ...], initial: Term | None, where: Any) -> Term:
    """In order, from the first term."""
    if len(axes) != 1 or where is not True:
        raise refusals.unsupported(f"np.{ufunc.__name__}.reduce with `where`, or over several axes")
    (axis,) = axes
    if initial is not None:
        x = concatenated(
            [initial.broadcast_to(1 if d == axis else n for d, n in enumerate(x.shape.dimensions)), x], axis
        )
    return _running(ufunc, x, axis)[(*[slice(None)] * axis, -1)]


def _running(ufunc: np.ufunc, x: Term, axis: int) -> Term:
    identity, length = identity_of(ufunc, x.element_type.dtype), x.shape.dimensions[axis]
    if identity is not None and x.shape.size:
        window = compose.cumulative(x.instruction, identity.instruction, "add", axis)
        return Term(window.with_attributes(to_apply=combiner(ufunc, x)))
    totals = np.moveaxis(result := new(x), axis, 0)
    if length > 1:
        fori_loop(1, length, lambda k, _: totals.__setitem__(k, ufunc(totals[k - 1], totals[k])), None)
    return term(result)


@lowers(np.ufunc.accumulate)
def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    x = as_array(array)
    value = cast(term(x), _total_type(ufunc, x.dtype, dtype, out))
    return new(_running(ufunc, value, normalize_axis_index(axis, x.ndim)))


def _register_total(ufunc: np.ufunc, *originals: Any, without_nans: Any = None) -> None:
    @lowers(*originals)
    @accepts_masked
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = a if without_nans is None else replacing_nans(a, without_nans)
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)


def _register_extreme(ufunc: np.ufunc, *originals: Any) -> None:
    @lowers(*originals)
    @accepts_masked
    def extreme(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        return reduce(ufunc, a, axis, None, None, keepdims, initial, where)


def _register_running(ufunc: np.ufunc, original: Any, without_nans: Any = None) -> None:
    @lowers(original)
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        a = as_array(a) if without_nans is None else replacing_nans(a, without_nans)
        return accumulate(ufunc, a.ravel() if axis is None else np.atleast_1d(a), axis or 0, dtype, out)


def replacing_nans(a: Any, value: float) -> Any:
    a = as_array(a)
    return np.where(np.isnan(a), value, a) if a.dtype.kind in "fc" else a


_register_total(np.add, np.sum)
_register_total(np.multiply, np.prod)
_register_total(np.add, np.nansum, without_nans=0)
_register_total(np.multiply, np.nanprod, without_nans=1)
_register_extreme(np.maximum, np.max, np.amax)
_register_extreme(np.minimum, np.min, np.amin)
_register_extreme(np.fmax, np.nanmax)
_register_extreme(np.fmin, np.nanmin)
_register_extreme(np.logical_or, np.any)
_register_extreme(np.logical_and, np.all)
_register_running(np.add, np.cumsum)
_register_running(np.multiply, np.cumprod)
_register_running(np.add, np.nancumsum, without_nans=0)
_register_running(np.multiply, np.nancumprod, without_nans=1)


@lowers(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return as_array(a).astype(bool).sum(axis, keepdims=keepdims)


@lowers(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def _position(
    ufunc: np.ufunc,
    beats: Callable[[Term, Term], Term],
    ignores_nans: bool,
    a: Any,
    axis: Any = None,
    out: Any = None,
    *,
    keepdims: bool = False,
) -> Any:
    a = as_array(a)
    x, along = (a.ravel(), 0) if axis is None or not a.ndim else (a, normalize_axis_index(axis, a.ndim))
    if not x.shape[along]:
        raise ValueError("attempt to get the position of an extreme of an empty sequence")
    value, start = term(x), identity_of(ufunc, x.dtype)
    if ignores_nans and x.dtype.kind in "fc":
        current().check(
            any_of(reduced(value != value, "and", True, [along])), lambda _: ValueError("All-NaN slice encountered")
        )
        value = (value != value).select(start, value)

    def better(a: Term, i: Term, b: Term, j: Term) -> tuple[Term, Term]:
        keeps = beats(a, b) | (a != a) | ((a == b) & (i < j))
        return keeps.select(a, b), keeps.select(i, j)

    counter = index_type(x.shape[along])
    choose = scalar_computation("extreme", better, *[value.element_type, counter] * 2)
    positions = iota(x.shape, along, counter.dtype)
    found = value.apply("reduce", positions, start, compose.scalar(0, counter), dimensions=[along], to_apply=choose)[1]
    kept = [1 if axis is None or d == along else n for d, n in enumerate(a.shape)]
    return new(cast(found.reshape(kept) if keepdims else found, np.intp))


for _original, _ufunc, _beats in ((np.argmax, np.maximum, Term.__gt__), (np.argmin, np.minimum, Term.__lt__)):
    lowers(_original)(functools.partial(_position, _ufunc, _beats, False))
    lowers(getattr(np, f"nan{_original.__name__}"))(functools.partial(_position, _ufunc, _beats, True))
