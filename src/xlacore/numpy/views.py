"""NumPy's views, as an offset and strides within a memory, and how to read and write through one.

NumPy itself works out each new view, on a *shadow*: an array with those strides, over pages that are never touched.
Most views are then a strided box within some reshaping of the memory. Any other is a gather, or a scatter.
"""

from __future__ import annotations

import functools
import itertools
import math
import mmap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlacore.element_type import PRED, S32, S64, ElementType
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation
from xlacore.hlo.term import Term
from xlacore.integer_math import ceil_power_of_two
from xlacore.numpy.tracing import Memory
from xlacore.shape import Dimensions, Shape

_LEAST_SHADOW_BYTES = 1 << 24  # So that few sizes are mapped.


class Shift(NamedTuple):
    """A part of the offset that is known only in the run: an s64 within `range(places)`, times a stride."""

    position: Memory
    places: int
    stride: int


class View(NamedTuple):
    """In elements."""

    sizes: Dimensions
    strides: Dimensions
    offset: int = 0
    shifts: tuple[Shift, ...] = ()

    @staticmethod
    def whole(sizes: Dimensions) -> View:
        return View(sizes, row_major_strides(sizes))

    @staticmethod
    def within(array: NDArray[Any], base: NDArray[Any]) -> View:
        offset = (array.__array_interface__["data"][0] - base.__array_interface__["data"][0]) // base.itemsize
        return View(array.shape, tuple(stride // base.itemsize for stride in array.strides), offset * bool(array.size))

    def of(self, base: NDArray[Any]) -> NDArray[Any]:
        """Within a dense array."""
        strides = [stride * base.itemsize for stride in self.strides]
        return np.ndarray(self.sizes, base.dtype, base, self.offset * base.itemsize, strides)


def row_major_strides(sizes: Sequence[int]) -> Dimensions:
    return tuple(math.prod(max(size, 1) for size in sizes[d + 1 :]) for d in range(len(sizes)))


def shadow_base(memory: Memory) -> NDArray[np.int8]:
    return _untouched(max(ceil_power_of_two(max(math.prod(memory.sizes), 1)), _LEAST_SHADOW_BYTES))


@functools.cache
def _untouched(size: int) -> NDArray[np.int8]:
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ), np.int8)


def memory_order(strides: Sequence[int]) -> list[int]:
    """The dimensions, outermost first."""
    return sorted(range(len(strides)), key=lambda d: -abs(strides[d]))


def reshaped(view: View, sizes: Dimensions) -> View | None:
    """None where NumPy would copy."""
    if not math.prod(sizes):
        return view._replace(sizes=sizes, strides=row_major_strides(sizes))
    runs, strides = _merged([(n, s) for n, s in zip(view.sizes, view.strides, strict=True) if n > 1]), []
    for size in reversed(sizes):
        length, stride = runs.pop() if runs else (1, 1)
        if length % size:
            return None
        strides.append(stride)
        runs += [(length // size, stride * size)] * (length > size)
    return view._replace(sizes=sizes, strides=tuple(reversed(strides)))


def _merged(axes: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Lengths and strides, with those joined that follow on from each other."""
    merged: list[tuple[int, int]] = []
    for length, stride in axes:
        if merged and merged[-1][1] == length * stride:
            merged[-1] = (merged[-1][0] * length, stride)
        else:
            merged.append((length, stride))
    return merged


class _Box(NamedTuple):
    """Elements of a memory that has been reshaped to `sizes`."""

    sizes: Dimensions
    starts: list[int]
    lengths: list[int]
    steps: list[int]
    shifts: list[tuple[int, int, Shift]]  # Each with its dimension, and its step along that.

    @property
    def spans(self) -> list[int]:
        return [(length - 1) * step + 1 for length, step in zip(self.lengths, self.steps, strict=True)]

    def corner(self) -> list[Any]:
        corner = [Term(compose.scalar(start, S64)) for start in self.starts]
        for d, step, shift in self.shifts:
            index = shift.position.read()
            corner[d] += (index if shift.stride > 0 else shift.places - 1 - index) * step
        return corner

    def surroundings(self, whole: Term) -> Term:
        """With the elements between its steps."""
        if self.shifts:
            return whole.apply("dynamic-slice", *self.corner(), sizes=self.spans)
        return whole[tuple(slice(start, start + span) for start, span in zip(self.starts, self.spans, strict=True))]


class _Ascending:
    """A view's dimensions in the order of the memory, without those that are repeated, and all going forward."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.order = [d for d in memory_order(view.strides) if view.sizes[d] > 1 and view.strides[d]]
        self.axes = [(view.sizes[d], abs(view.strides[d])) for d in self.order]
        self.flips = tuple(slice(None, None, 1 if view.strides[d] > 0 else -1) for d in self.order)
        moves = [*zip(view.sizes, view.strides, strict=True), *((each.places, each.stride) for each in view.shifts)]
        self.offset = view.offset + sum((length - 1) * min(stride, 0) for length, stride in moves)

    def box(self, sizes: Dimensions) -> _Box | None:
        boxes = (self._box(each, axes) for each in self._reshapings(sizes) for axes in (self.axes, _merged(self.axes)))
        return next(filter(None, boxes), None)

    def _reshapings(self, sizes: Dimensions) -> Iterator[Dimensions]:
        yield sizes
        yield (total := math.prod(sizes),)
        strides = {total, 1, *(stride for _, stride in self.axes), *(abs(each.stride) for each in self.view.shifts)}
        pairs = list(itertools.pairwise(sorted(strides - {0}, reverse=True)))
        if all(outer % inner == 0 for outer, inner in pairs):
            yield tuple(outer // inner for outer, inner in pairs)

    def _box(self, sizes: Dimensions, axes: Sequence[tuple[int, int]]) -> _Box | None:
        units, ones = row_major_strides(sizes), [1] * len(sizes)
        box = _Box(sizes, [self.offset // unit % n for unit, n in zip(units, sizes, strict=True)], ones, [*ones], [])
        lasts = list(box.starts)
        shifts = [shift for shift in self.view.shifts if shift.stride and shift.places > 1]
        for length, stride, shift in [
            *((*axis, None) for axis in axes),
            *((x.places, abs(x.stride), x) for x in shifts),
        ]:
            d = next((d for d, unit in enumerate(units) if unit <= stride and sizes[d] > 1), None)
            if d is None or stride % units[d] or (shift is None and box.lengths[d] > 1):
                return None
            step = stride // units[d]
            lasts[d] += (length - 1) * step
            if shift is None:
                box.lengths[d], box.steps[d] = length, step
            else:
                box.shifts.append((d, step, shift))
        return box if all(last < size for last, size in zip(lasts, sizes, strict=True)) else None

    def positions(self, total: int) -> Term:
        element_type, lengths = index_type(total), [length for length, _ in self.axes]
        start = Term(compose.scalar(self.offset, S64))
        for index, count, stride in self.view.shifts:
            start += (index.read() if stride > 0 else count - 1 - index.read()) * abs(stride)
        steps = (Term(compose.iota(element_type, lengths, d)) * stride for d, (_, stride) in enumerate(self.axes))
        return functools.reduce(Term.__add__, steps, start.astype(element_type))

    def as_viewed(self, elements: Term) -> Term:
        elements = elements.reshape([length for length, _ in self.axes])[self.flips]
        return Term(compose.broadcast_in_dim(elements.instruction, self.view.sizes, self.order))

    def as_stored(self, value: Term) -> Term:
        kept = value[tuple(slice(None) if d in self.order else -1 for d in range(value.shape.rank))]
        return kept.transpose(map(sorted(self.order).index, self.order))[self.flips]


def index_type(size: int) -> ElementType:
    return S32 if size < 1 << 31 else S64


def read(whole: Term, view: View) -> Term:
    sizes = whole.shape.dimensions
    if view == View.whole(sizes):
        return whole
    if not math.prod(view.sizes) or not whole.shape.size:
        return Term(compose.full(0, whole.shape.with_dimensions(view.sizes)))
    ascending = _Ascending(view)
    if (box := ascending.box(sizes)) is None:
        return ascending.as_viewed(take_rows(whole.reshape([whole.shape.size]), ascending.positions(whole.shape.size)))
    return ascending.as_viewed(
        box.surroundings(whole.reshape(box.sizes))[tuple(slice(None, None, k) for k in box.steps)]
    )


def write(whole: Term, view: View, value: Term) -> Term:
    """The memory's new value."""
    if not value.shape.size or not whole.shape.size:
        return whole
    sizes, ascending = whole.shape.dimensions, _Ascending(view)
    value = ascending.as_stored(value)
    if (box := ascending.box(sizes)) is None:
        return put_rows(whole.reshape([whole.shape.size]), ascending.positions(whole.shape.size), value).reshape(sizes)
    if value.shape.size == whole.shape.size:
        return value.reshape(sizes)
    whole, value = whole.reshape(box.sizes), value.reshape(box.lengths)
    if max(box.steps) > 1:
        gaps = {"low": [0] * len(box.sizes), "high": [0] * len(box.sizes), "interior": [k - 1 for k in box.steps]}
        is_written, spread = (
            x.apply("pad", compose.scalar(0, x.element_type), **gaps)
            for x in (Term(compose.full(True, value.shape.with_type(PRED))), value)
        )
        value = is_written.select(spread, box.surroundings(whole))
    return whole.apply("dynamic-update-slice", value, *box.corner()).reshape(sizes)


def take_rows(x: Term, *indices: Term) -> Term:
    """`x[indices]`, for indices of equal shapes that are in range."""
    rank, count = indices[0].shape.rank, len(indices)
    return x.apply(
        "gather",
        _stacked(indices),
        offset_dims=range(rank, rank + x.shape.rank - count),
        collapsed_slice_dims=range(count),
        start_index_map=range(count),
        index_vector_dim=rank,
        slice_sizes=(*[1] * count, *x.shape.dimensions[count:]),
    )


def put_rows(x: Term, indices: Term | Sequence[Term], value: Term, combine: HloComputation | None = None) -> Term:
    """`x[indices] = value`, in the order of the indices. One that is out of range is dropped."""
    indices = [indices] if isinstance(indices, Term) else indices
    rank, count = indices[0].shape.rank, len(indices)
    if combine is None:
        old, new = (compose.parameter(number, Shape.array(x.element_type, ())) for number in range(2))
        combine = HloComputation.reaching("replace", (old, new), new)
    return x.apply(
        "scatter",
        *(_stacked(indices), value),
        to_apply=combine,
        update_window_dims=range(rank, value.shape.rank),
        inserted_window_dims=range(count),
        scatter_dims_to_operand_dims=range(count),
        index_vector_dim=rank,
    )


def _stacked(indices: Sequence[Term]) -> Term:
    first, *others = (index[..., None] for index in indices)
    return first.apply("concatenate", *others, dimension=first.shape.rank - 1) if others else first
