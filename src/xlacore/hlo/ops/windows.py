"""The geometry of sliding windows, which reductions over windows and convolutions share."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xlacore.hlo.definition import Attributes
from xlacore.hlo.ops.arithmetic import Array
from xlacore.hlo.ops.movement import padded_size
from xlacore.hlo.ops.rules import require
from xlacore.shape import Dimensions


class Window(NamedTuple):
    """Each field has an entry for each dimension that the window slides along."""

    sizes: Dimensions
    strides: Dimensions
    low: Dimensions
    high: Dimensions
    base_dilations: Dimensions
    dilations: Dimensions

    @staticmethod
    def of(attributes: Attributes) -> Window:
        """The window of a reduce-window or a select-and-scatter."""
        sizes = attributes["window_dimensions"]
        ones = (1,) * len(sizes)
        strides, low, high = attributes["window_strides"], attributes["padding_low"], attributes["padding_high"]
        dilations = attributes.get("base_dilations", ones), attributes.get("window_dilations", ones)
        return Window(sizes, strides, low, high, *dilations)

    def counts(self, base: Sequence[int]) -> Dimensions:
        """How many places the window takes along each dimension of the base."""
        for role, values in (
            ("sizes", self.sizes),
            ("strides", self.strides),
            ("base dilations", self.base_dilations),
            ("dilations", self.dilations),
        ):
            require(min(values, default=1) > 0, "the window's {} must be positive; got {}", role, values)
        counts = []
        for extent, size, stride, low, high, base_dilation, dilation in zip(base, *self, strict=True):
            room = padded_size(extent, low, high, base_dilation - 1) - padded_size(size, 0, 0, dilation - 1)
            counts.append(max(room // stride + 1, 0))
        return tuple(counts)

    def along(self, dimension: int) -> Window:
        """The window that slides along one of its dimensions alone."""
        fields = zip(self, (1, 1, 0, 0, 1, 1), strict=True)
        return Window(*(tuple([n if d == dimension else idle for d, n in enumerate(field)]) for field, idle in fields))

    def direction(self, base: Sequence[int], dimension: int) -> int:
        """1 if every window reaches the start of the dimension, -1 if every one reaches its end, else 0."""
        size, stride, low, _, base_dilation, dilation = (field[dimension] for field in self)
        if size == 1 or base_dilation > 1 or dilation > 1:
            return 0
        if (self.counts(base)[dimension] - 1) * stride <= low:
            return 1
        return -1 if size - low >= base[dimension] else 0

    def cumulative(self, base: Sequence[int]) -> tuple[int, int]:
        """The one dimension that it slides along, and its `direction`, which is 0 unless the window is cumulative."""
        dimension = next((d for d in range(len(base)) if self == self.along(d)), None)
        return (0, 0) if dimension is None else (dimension, self.direction(base, dimension))

    def unfolded(self, x: Array, value: Array) -> tuple[Array, Window]:
        """The base with its padding and holes filled in, and the window to slide along that one's last dimensions.

        What long strides and dilations skip is left out, so the array is no larger than the work on it.
        """
        first = x.ndim - len(self.sizes)
        strides, dilations = list(self.strides), list(self.dilations)
        for d, count in enumerate(self.counts(x.shape[first:])):
            reach = (count - 1) * strides[d] + (self.sizes[d] - 1) * dilations[d] + 1
            if reach <= count * self.sizes[d]:
                positions = np.arange(reach)
            else:
                positions = np.add.outer(np.arange(count) * strides[d], np.arange(self.sizes[d]) * dilations[d]).ravel()
                strides[d], dilations[d] = self.sizes[d], 1
            sources, holes = np.divmod(positions - self.low[d], self.base_dilations[d])
            inside = (holes == 0) & (sources >= 0) & (sources < x.shape[first + d])
            filled = np.full((*x.shape[: first + d], len(positions), *x.shape[first + d + 1 :]), value, x.dtype)
            np.moveaxis(filled, first + d, 0)[inside] = np.moveaxis(x, first + d, 0)[sources[inside]]
            x = filled
        none, ones = (0,) * len(strides), (1,) * len(strides)
        return x, Window(self.sizes, tuple(strides), none, none, ones, tuple(dilations))

    def taps(self, counts: Sequence[int]) -> Iterator[tuple[Dimensions, tuple[slice, ...]]]:
        """Each element of the window in index order, with the slice of the unfolded base that passes under it."""
        for tap in itertools.product(*map(range, self.sizes)):
            steps = zip(tap, self.dilations, counts, self.strides, strict=True)
            yield tap, tuple(slice(at * gap, at * gap + count * stride, stride) for at, gap, count, stride in steps)
