"""Copies of an operand's block on the stack: converted, padded, and laid out as the tile reads them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from xlacore.backends.cpu.dense.contraction import Access, Axis, AxisOverlap, Position, overlap
from xlacore.backends.cpu.kernel import pieces
from xlacore.codegen.addressing import advance
from xlacore.codegen.elements import Elements
from xlacore.codegen.memory import Pointer
from xlacore.codegen.transposing import store_transposed
from xlacore.codegen.values import Value
from xlacore.hlo.index import Index, lane_index, unflatten
from xlacore.integer_math import ceil_div, floor_power_of_two

Extents = Mapping[Axis, int]

_MAX_TRANSPOSED = 8
_MAX_LANE_RATIO = 2
# Rows that are a multiple of this many vectors apart would compete for a few sets of the cache.
_CONFLICT_VECTORS = 16


def shared_windows(access: Access, lane_axis: Axis) -> list[AxisOverlap]:
    """The windows whose overlap a stage can keep. Lanes need their elements close together."""
    return [window for window in access.windows if window.coarse is not lane_axis or window.ratio <= _MAX_LANE_RATIO]


def padded_row(extent: int, lanes: int) -> int:
    """The room for a stage's row of vectors."""
    vectors = ceil_div(extent, lanes)
    return (vectors + (vectors % _CONFLICT_VECTORS == 0)) * lanes


class _Run(NamedTuple):
    """A loop of the copy, over one or more of the stage's dimensions."""

    axes: tuple[Axis, ...]
    extents: tuple[int, ...]
    source_stride: int
    stride: int

    @property
    def extent(self) -> int:
        return math.prod(self.extents)


class Stage:
    """The layout of a block. Its dimensions keep the source's order, except that the lanes' comes last."""

    def __init__(self, access: Access, block: Extents, lane_axis: Axis, lanes: int) -> None:
        self.access = access
        extents, windows = overlap(shared_windows(access, lane_axis), {axis: block[axis] for axis in access.strides})
        last = next((window.fine for window in windows if window.coarse is lane_axis), lane_axis)
        self.strides: dict[Axis, int] = {}
        self.size = 1
        self._runs: list[_Run] = []  # Innermost first.
        for axis in sorted(extents, key=lambda axis: (axis is not last, abs(access.strides[axis]) or math.inf)):
            self.strides[axis] = self.size
            if extents[axis] > 1:
                self._add_run(_Run((axis,), (extents[axis],), access.strides[axis], self.size), lanes)
            is_aligned = axis is last and not any(window.fine is last for window in windows)
            self.size *= padded_row(extents[axis], lanes) if is_aligned else extents[axis]
        for coarse, fine, ratio in windows:
            self.strides[coarse] = self.strides[fine] * ratio

    def _add_run(self, run: _Run, lanes: int) -> None:
        inner = self._runs[-1] if self._runs else None
        if (
            inner is not None
            and (run.source_stride, run.stride) == (inner.source_stride * inner.extent, inner.stride * inner.extent)
            and (not self.access.is_guarded or inner.extent < min(lanes, 4))
        ):
            self._runs[-1] = inner._replace(axes=run.axes + inner.axes, extents=run.extents + inner.extents)
        else:
            self._runs.append(run)

    def fill(self, elements: Elements, memory: Pointer, origin: Position, watch: Callable[[Value], None]) -> None:
        """Copies the block that begins at a position. `watch` is shown each vector."""
        function = elements.function
        runs = self._runs or [_Run((), (), 0, 1)]
        last = runs[0]
        across = next((run for run in runs[1:] if run.source_stride == self.access.unit and run.extent >= 4), None)
        lanes = min(function.target.lanes(memory.type), floor_power_of_two(last.extent)) if last.stride == 1 else 1
        if across is None or lanes == 1 or abs(last.source_stride) <= self.access.unit:
            across = None
        else:
            lanes = min(lanes, _MAX_TRANSPOSED, floor_power_of_two(across.extent))
            runs = [across, *(run for run in runs if run is not across)]

        def element(indices: Sequence[Index]) -> Value:
            position = {axis: origin[axis] for axis in self.access.strides}
            for run, index in zip(runs, indices, strict=True):
                for axis, step in zip(run.axes, unflatten(index, run.extents), strict=True):
                    position[axis] += step
            vector = elements.at(*self.access.read(position)).spread(lanes)
            watch(vector)
            return vector

        with ExitStack() as loops:
            starts: list[Index] = []
            for run in reversed(runs):
                start = loops.enter_context(pieces(function, lanes if run in (last, across) else 1, run.extent))
                memory = advance(memory, start * run.stride)
                starts.insert(0, start)
            first = starts[0] + lane_index(lanes)
            if across is None:
                memory.store(element([first, *starts[1:]]))
            else:
                rows = [element([first, starts[1] + row, *starts[2:]]) for row in range(lanes)]
                store_transposed(rows, memory, across.stride)
