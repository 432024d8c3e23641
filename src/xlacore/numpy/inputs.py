"""The caller's arrays, as memories whose values are parameters.

A stand-in has strides like its array's, so that what is a view in NumPy is one here. Arrays that overlap, where one of
them is written to, are views of one memory.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlacore._ext.traced import overlap
from xlacore.hlo import compose
from xlacore.numpy import refusals
from xlacore.numpy.array import DTYPES, Array
from xlacore.numpy.tracing import HostValue, Memory, Trace
from xlacore.numpy.views import View, memory_order, row_major_strides

ARRAY_TYPES = (np.ndarray, np.memmap)


class Input(NamedTuple):
    host: HostValue
    stand_in: Array
    # Where its final value goes if it is written to, and the view that reads that.
    target: HostValue
    view: View
    is_dense: bool  # Whether the target is exactly the memory.


class Inputs:
    """`shared` has the groups of arrays that an earlier trace found to overlap, by the order in which it met them."""

    def __init__(self, trace: Trace, shared: Sequence[Sequence[NDArray[Any]]] = (), keeps_layouts: bool = True) -> None:
        self._trace, self._shared, self._keeps_layouts = trace, shared, keeps_layouts
        self.inputs: list[Input] = []
        self._spans: dict[int, tuple[Memory, HostValue]] = {}  # By the group's number.

    def stand_in(self, host: HostValue) -> Array:
        array = host.value
        if array.dtype.newbyteorder("=") not in DTYPES:
            raise refusals.unsupported(f"an array of {array.dtype}", "Use booleans, or numbers of at most 64 bits")
        group = next((k for k, group in enumerate(self._shared) if any(x is array for x in group)), None)
        found = self._alone(host) if group is None else self._within_span(host, group)
        found.stand_in.memory.is_callers = not host.is_drawn
        found.stand_in.is_writeable = array.flags.writeable
        self.inputs.append(found)
        return found.stand_in

    def _alone(self, host: HostValue) -> Input:
        trace, array = self._trace, host.value
        order = list(range(array.ndim))
        if self._keeps_layouts and not array.flags.c_contiguous and all(array.strides):
            order = memory_order(array.strides)
        target = host if order == sorted(order) else trace.derive(operator.methodcaller("transpose", order), host)
        given = target
        if not array.dtype.isnative or type(array) is not np.ndarray:
            given = trace.derive(functools.partial(np.asarray, dtype=array.dtype.newbyteorder("=")), target)
        value, sizes = trace.parameter(given).value, target.value.shape
        assert value is not None
        gaps = _gaps(target.value) if self._keeps_layouts else []
        if any(gaps):
            zero, none = compose.scalar(0, value.element_type), [0] * len(gaps)
            value = value[..., None].apply("pad", zero, low=none, high=gaps, interior=none)
        memory = Memory(value, trace.outermost)
        stored = View(sizes, row_major_strides(memory.sizes)[: len(sizes)])
        view = View(array.shape, tuple(stored.strides[order.index(d)] for d in range(array.ndim)))
        return Input(host, Array(memory, view, value.element_type.dtype), target, stored, not any(gaps))

    def _within_span(self, host: HostValue, number: int) -> Input:
        trace, array, group = self._trace, host.value, self._shared[number]
        bounds = [np.lib.array_utils.byte_bounds(x) for x in group]
        begin, end = min(low for low, _ in bounds), max(high for _, high in bounds)
        offset = _address(array) - begin
        is_aligned = not any(n % array.itemsize for n in (offset, *array.strides))
        if any(x.dtype != array.dtype for x in group) or not array.dtype.isnative or not is_aligned:
            raise refusals.unsupported("writing to an array that overlaps one of another type", "Pass a copy")
        if number not in self._spans:
            # Its length, and every array's place in it, are pinned, so it never reaches beyond them.
            span = trace.derive(functools.partial(_span, offset, (end - begin) // array.itemsize), host)
            value = trace.parameter(span).value
            assert value is not None
            self._spans[number] = Memory(value, trace.outermost), host
        memory, first = self._spans[number]
        trace.derive(_distance, first, host).is_pinned = True
        view = View(array.shape, tuple(stride // array.itemsize for stride in array.strides), offset // array.itemsize)
        return Input(host, Array(memory, view, array.dtype), host, view, is_dense=False)

    def written(self) -> list[Input]:
        return [
            x for x in self.inputs if x.stand_in.memory.is_written and x.stand_in.is_writeable and not x.host.is_drawn
        ]

    def must_be_apart(self) -> list[tuple[Input, Input]]:
        others = [x for x in self.inputs if not x.host.is_drawn]
        return [(a, b) for a in self.written() for b in others if a.stand_in.memory is not b.stand_in.memory]

    def overlapping(self) -> list[list[NDArray[Any]]] | None:
        """The groups to trace again with, if this trace took some to be apart that are not."""
        pairs = [[a.host.value, b.host.value] for a, b in self.must_be_apart() if overlap(a.host.value, b.host.value)]
        groups = [list(group) for group in self._shared]
        for pair in pairs:
            joined = [group for group in groups if any(x is y for x in group for y in pair)]
            groups = [group for group in groups if not any(group is each for each in joined)]
            groups.append([*pair, *(x for group in joined for x in group)])
        return groups if pairs else None

    def viewer(self, array: Array) -> tuple[HostValue, Callable[[Any], Any] | None] | None:
        """How to give the caller a view of their own array, if that is what this is."""
        for each in self.inputs:
            if each.stand_in.memory is array.memory and not (array.layout.shifts or array.part or each.host.is_drawn):
                if array.layout == each.stand_in.layout and array.shape == each.host.value.shape:
                    return each.host, None
                if each.is_dense and array.dtype == each.host.value.dtype:
                    return each.target, array.layout.of
        return None


def _gaps(array: NDArray[Any]) -> list[int]:
    """For each dimension, and one more, whether to pad it: then it does not follow on from the one before."""
    gaps, wide = [0] * (array.ndim + 1), [d for d, size in enumerate(array.shape) if size > 1]
    spans = [*(array.strides[d] * array.shape[d] for d in wide[1:]), array.itemsize]
    for outer, inner, span in zip(wide, [*wide[1:], array.ndim], spans, strict=False):
        gaps[inner] = int(array.strides[outer] != span and array.size > 0)
    return gaps


def _address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def _distance(first: NDArray[Any], second: NDArray[Any]) -> int:
    return _address(second) - _address(first)


def _span(offset: int, count: int, array: NDArray[Any]) -> NDArray[Any]:
    """So many elements, from that many bytes before the array's first."""
    strided = functools.partial(np.lib.stride_tricks.as_strided, subok=False, writeable=False)
    return strided(strided(array, (2,), (-offset,))[1:], (count,), (array.itemsize,))
