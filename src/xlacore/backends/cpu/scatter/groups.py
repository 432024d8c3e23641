"""A scatter as the CPU sees it: rows, each of which takes a batch of windows."""

from __future__ import annotations

import math

from xlacore.codegen.scatters import ScatterGeometry
from xlacore.hlo.index import ZERO, Index, Point, unflatten
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.rules import pick


class ScatterGroups(ScatterGeometry):
    """The updates' dimensions fall into three groups: independent `rows`, the `batch` of windows, and the `window`."""

    def __init__(self, hero: Instruction) -> None:
        super().__init__(hero)
        first_indexed = min(self.indexed, default=0)
        self.rows = [u for u, d in sorted(self.runs_along.items()) if u not in self.spanned or d < first_indexed]
        self.batch = [u for u in self.scattered if u not in self.rows]
        self.window = [u for u in self.spanned if u not in self.rows and self.sizes[u] > 1]
        self.row_count, self.count, self.window_size = (
            math.prod(pick(self.sizes, group)) for group in (self.rows, self.batch, self.window)
        )
        self.types = [update.shape.element_type for update in self.updates]
        self.itemsize = max(element_type.itemsize for element_type in self.types)
        # From `run_start` on, a window's dimensions are contiguous in the result, and make one run.
        self.run_start, self.run = len(self.window), 1
        while self.run_start and self.shape.strides[self.runs_along[self.window[self.run_start - 1]]] == self.run:
            self.run_start -= 1
            self.run *= self.sizes[self.window[self.run_start]]

    @property
    def offset_limit(self) -> int:
        """Every window's offset in its row is below this."""
        sizes, strides = self.shape.dimensions, self.shape.strides
        return max((sizes[d] * strides[d] for d in self.indexed), default=1)

    @property
    def windows_are_aligned(self) -> bool:
        """Whether two windows either coincide or are disjoint."""
        return all(extent == 1 for extent in self.indexed.values())

    @property
    def run_is_fixed(self) -> bool:
        """Whether no index moves a window along its run."""
        return all(self.runs_along[u] not in self.indexed for u in self.window[self.run_start :])

    def point(self, row: Index, position: Index, window: Point = ()) -> Point:
        """A point of the updates, from its flat row and position in the batch."""
        parts = dict(zip(self.window, window, strict=False))
        for group, flat in ((self.rows, row), (self.batch, position)):
            parts.update(zip(group, unflatten(flat, pick(self.sizes, group)), strict=True))
        return tuple([parts.get(u, ZERO) for u in range(len(self.sizes))])
