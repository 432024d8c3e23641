"""Says where a contraction has work, so that tiles and taps outside that can be passed over.

There are three kinds of waste. A convolution's taps may fall on its padding. A transposed convolution's phases share
their places, so some fall beyond the result. A matrix times its own transpose is symmetric, so one triangle is enough.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from xlacore.integer_math import ceil_div

if TYPE_CHECKING:
    from xlacore.backends.cpu.dense.contraction import Axis, Coordinate

_SAMPLED_TILES = 64  # Along an axis, to estimate a share.


class Span:
    """There is work only where the coordinate lies within `low..high`. At most one of its axes is summed: the `tap`."""

    def __init__(self, coordinate: Coordinate, low: int, high: int) -> None:
        self.coordinate, self.low, self.high = coordinate, low, high
        self.tap = next((axis for axis in coordinate.steps if axis.is_summed), None)
        self._shares: dict[tuple[int, ...], float] = {}

    def slack(self, corner: Mapping[Axis, Any], extents: Mapping[Axis, int]) -> tuple[Any, Any]:
        """How far a box of the kept axes reaches above `low` and below `high`, at the first tap.

        The box misses the span if either is negative. The corner holds indices, or else arrays of numbers.
        """
        least = most = self.coordinate.offset
        for axis, step in self.coordinate.steps.items():
            if not axis.is_summed:
                start, reach = corner[axis] * step, (extents.get(axis, 1) - 1) * step
                least, most = least + start + min(reach, 0), most + start + max(reach, 0)
        return most - self.low, self.high - least

    def taps(self, corner: Mapping[Axis, Any], extents: Mapping[Axis, int]) -> tuple[Any, Any]:
        """The start and the end of the taps at which the box meets the span. They may lie beyond the axis."""
        assert self.tap is not None
        (above, below), step = self.slack(corner, extents), self.coordinate.steps[self.tap]
        return (step - 1 - above) // step, below // step + 1

    def share(self, extents: Mapping[Axis, int]) -> float:
        """Of the tiles or blocks with these extents, those that meet the span."""
        key = tuple([extents.get(axis, 1) for axis in self.coordinate.steps])
        if key not in self._shares:
            self._shares[key] = self._share(extents)
        return self._shares[key]

    def _share(self, extents: Mapping[Axis, int]) -> float:
        kept = [axis for axis in self.coordinate.steps if not axis.is_summed]
        starts = [_sampled_starts(axis.size, extents.get(axis, 1)) for axis in kept]
        corners = dict(zip(kept, np.ix_(*starts), strict=True))
        if self.tap is None:
            return float(np.mean(np.minimum(*self.slack(corners, extents)) >= 0))
        start, end = (np.clip(each, 0, self.tap.size) for each in self.taps(corners, extents))
        piece = extents.get(self.tap, 1)
        return float(np.mean(np.ceil(end / piece) - start // piece)) / ceil_div(self.tap.size, piece)


@functools.lru_cache(maxsize=256)
def _sampled_starts(size: int, extent: int) -> Any:
    """As floats, which no dilation makes overflow."""
    count = ceil_div(size, extent)
    numbers = np.floor((np.arange(min(count, _SAMPLED_TILES)) + 0.5) * max(count / _SAMPLED_TILES, 1))
    return np.minimum(numbers * extent, size - extent)
