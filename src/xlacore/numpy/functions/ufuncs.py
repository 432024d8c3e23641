"""A ufunc's call: its types, its broadcasting, `out` and `where`; and `outer`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlacore.numpy import refusals
from xlacore.numpy.array import Array, as_array, cast, dtype_of, new, python_type, term
from xlacore.numpy.dispatch import StandIn, lowers
from xlacore.numpy.functions.formulas import COMPARISONS, FORMULAS, Formula
from xlacore.numpy.masked import Masked, require_same_mask
from xlacore.numpy.views import memory_order


def loop_types(ufunc: np.ufunc, operands: Sequence[Any], outputs: Sequence[Any], dtype: Any, casting: Any) -> Any:
    """Those of the operands and then the results, as NumPy chooses them, or its error."""
    kinds: list[Any] = [kind if (kind := python_type(x)) in (int, float, complex) else dtype_of(x) for x in operands]
    if not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    elif ufunc in COMPARISONS and int in [k for k in kinds if isinstance(k, type)]:  # The integer need not fit.
        kinds = [
            np.dtype(np.int64) if k is int and all(dtype_of(x).kind in "iu" for x in operands) else k for k in kinds
        ]
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (*[None] * ufunc.nin, *[np.dtype(dtype)] * ufunc.nout)
    return ufunc.resolve_dtypes((*kinds, *(x if x is None else x.dtype for x in outputs)), **options)


def apply(
    formula: Formula,
    ufunc: np.ufunc,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Any:
    operands = [as_array(x) if type(x) in (list, tuple) else x for x in args[: ufunc.nin]]
    outputs = [*args[ufunc.nin :], *(out if type(out) is tuple else [out])][: ufunc.nout]
    outputs += [None] * (ufunc.nout - len(outputs))
    if Masked in map(type, operands):
        return _on_masked(ufunc, operands, dtype, is_plain=where is True and not any(x is not None for x in outputs))
    targets = [writable(x) for x in outputs if x is not None]
    types = loop_types(ufunc, operands, outputs, dtype, casting)
    values = [term(x, each) for x, each in zip(operands, types, strict=False)]
    mask = None if where is True else term(where, bool)
    shapes = {x.shape.dimensions for x in (*values, mask) if x is not None} | {x.shape for x in targets}
    sizes = np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop()
    if any(x.shape != sizes for x in targets):
        raise ValueError(f"non-broadcastable output operand with shape {targets[0].shape} doesn't match {sizes}")
    found = formula(*(x.broadcast_to(sizes) for x in values))
    results = []
    for value, output in zip(found if type(found) is tuple else [found], outputs, strict=True):
        if output is None:
            results.append(
                new(
                    value if mask is None else mask.select(value, term(0, value.element_type.dtype)),
                    None,
                    result_order(operands, sizes, order),
                )
            )
        else:
            value = cast(value, output.dtype)
            output.write(value if mask is None else mask.select(value, output.read()))
            results.append(output)
    return results[0] if ufunc.nout == 1 else tuple(results)


def writable(x: Any) -> Any:
    if type(x) is not Array:
        raise refusals.needs_value("writing into an array from outside the trace")
    return x


def result_order(operands: Sequence[Any], sizes: Sequence[int], order: Any = "K") -> list[int] | None:
    """How NumPy would lay the result out, outermost first; None for row-major. That decides what `reshape` copies."""
    arrays = [x for x in operands if type(x) is Array and x.ndim > 1]
    if order == "F":
        return list(reversed(range(len(sizes))))
    if order == "C" or all(x.shadow().flags.c_contiguous for x in arrays):
        return None
    corners = [x.shadow()[(slice(2),) * x.ndim] for x in arrays]
    iterator = np.nditer([*corners, None], ["zerosize_ok"], order=order or "K")
    strides = iterator.operands[-1].strides
    return [*range(len(sizes) - len(strides)), *(len(sizes) - len(strides) + d for d in memory_order(strides))]


def _on_masked(ufunc: np.ufunc, operands: Sequence[Any], dtype: Any, is_plain: bool) -> Masked:
    first, *others = (x for x in operands if type(x) is Masked)
    for other in others:
        require_same_mask(first.mask.read(), other.mask.read())
    # Another operand must not reach as far as the selected dimension, whose length is not known.
    ranks = [x.ndim if type(x) is Masked else np.ndim(x) + 1 for x in operands]
    is_aligned = all(rank <= first.ndim for rank in ranks) and all(x.ndim == first.ndim for x in others)
    if not (is_plain and is_aligned and ufunc.nout == 1):
        raise refusals.shape_from_values("what a mask selects")
    # What is not selected must fail no check.
    values = (x.values if type(x) is Masked else x for x in operands)
    if ufunc is np.power:
        values = (np.where(first.where, x, 1) if np.ndim(x) else x for x in values)
    return Masked(first.mask, StandIn.call(ufunc, *values, dtype=dtype))


for _ufunc, _formula in FORMULAS.items():
    lowers(_ufunc)(functools.partial(apply, _formula))


@lowers(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return StandIn.call(ufunc, a.reshape(a.shape + (1,) * b.ndim), b, **options)
