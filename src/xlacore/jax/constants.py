"""Keeps large closed-over arrays out of the StableHLO text, where they would take several times their size."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr

from xlacore.formats.held_constants import LARGE_BYTES, TARGET
from xlacore.literal import Array

# The copies that live programs hold, by where they were copied from, so that all signatures share one.
_copies: weakref.WeakValueDictionary[tuple[Any, ...], Array] = weakref.WeakValueDictionary()


class Extractor:
    """Replaces each large constant, at any depth of a jaxpr, by a custom call that gives its index in `arrays`."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._done: dict[int, Any] = {}

    def rewrite(self, value: Any) -> Any:
        """The same object if nothing in it changes."""
        if type(value) is tuple:  # The branches of a conditional.
            parts = tuple(map(self.rewrite, value))
            return value if all(new is old for new, old in zip(parts, value, strict=True)) else parts
        if not isinstance(value, ClosedJaxpr | Jaxpr):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = self._closed(value) if isinstance(value, ClosedJaxpr) else self._open(value)
        return self._done[id(value)]

    def _open(self, jaxpr: Any) -> Any:
        equations = []
        for equation in jaxpr.eqns:
            changed = {key: new for key, old in equation.params.items() if (new := self.rewrite(old)) is not old}
            equations.append(equation.replace(params={**equation.params, **changed}) if changed else equation)
        unchanged = all(new is old for new, old in zip(equations, jaxpr.eqns, strict=True))
        return jaxpr if unchanged else jaxpr.replace(eqns=equations)

    def _closed(self, closed: Any) -> Any:
        jaxpr, kept, placeholders = self._open(closed.jaxpr), {}, []
        for variable, value in zip(jaxpr.constvars, closed.consts, strict=True):
            dtype = variable.aval.dtype if isinstance(variable.aval, jax.core.ShapedArray) else None
            if isinstance(dtype, np.dtype) and variable.aval.size * dtype.itemsize >= LARGE_BYTES:
                placeholders.append(self._placeholder(variable, value))
            else:
                kept[variable] = value
        if placeholders:
            jaxpr = jaxpr.replace(constvars=list(kept), eqns=placeholders + list(jaxpr.eqns))
        return closed if jaxpr is closed.jaxpr else ClosedJaxpr(jaxpr, list(kept.values()))

    def _placeholder(self, variable: Any, value: Any) -> Any:
        call = jax.ffi.ffi_call(TARGET, jax.ShapeDtypeStruct(variable.aval.shape, variable.aval.dtype))
        (equation,) = jax.make_jaxpr(functools.partial(call, index=np.int32(len(self.arrays))))().eqns
        self.arrays.append(_frozen(value, variable.aval.dtype))
        return equation.replace(outvars=[variable])


def _frozen(value: Any, dtype: np.dtype[Any]) -> Array:
    """The array's present values, which later changes to it do not reach."""
    array = np.asarray(value, dtype)
    if not isinstance(value, np.ndarray) and isinstance(value, jax.Array):
        return array
    origin = (array.ctypes.data, array.shape, array.strides, dtype)
    copy = _copies.get(origin)
    if copy is None or not _same_bits(copy, array):
        copy = _copies[origin] = np.array(array, order="C")
        copy.flags.writeable = False
    return copy


def _same_bits(copy: Array, array: Array) -> bool:
    if not array.flags.c_contiguous:
        return False
    first, second = (x.reshape(-1).view(np.uint8) for x in (copy, array))
    step = 1 << 20  # In pieces, which need no large temporary.
    return all(np.array_equal(first[k : k + step], second[k : k + step]) for k in range(0, first.size, step))
