"""An array as the independent rows that a sort or a scan works on."""

from __future__ import annotations

import math

from xlacore.hlo.index import ZERO, Index, Point, flatten, unflatten
from xlacore.hlo.ir import Instruction


class Rows:
    """`count` rows of `length` elements that lie `stride` apart, along the dimension of a sort or a scan."""

    def __init__(self, op: Instruction) -> None:
        self.dimension: int = op["dimension"]
        sizes = self._sizes = op.operands[0].shape.dimensions
        self.others = sizes[: self.dimension] + sizes[self.dimension + 1 :]
        self.count, self.length = math.prod(self.others), sizes[self.dimension]
        self.stride: int = math.prod(sizes[self.dimension + 1 :])

    def point(self, row: Index, position: Index) -> Point:
        others = unflatten(row, self.others)
        return (*others[: self.dimension], position, *others[self.dimension :])

    def start(self, row: Index) -> Index:
        """The flat position of the row's first element."""
        return flatten(self.point(row, ZERO), self._sizes)
