"""An array as the independent rows that a sort works on."""

from __future__ import annotations

import math

from xlacore.hlo.index import Index, Point, unflatten
from xlacore.hlo.ir import Instruction


class Rows:
    """`count` rows of `length` elements that lie `stride` apart, along the dimension of a sorting op."""

    def __init__(self, sort: Instruction) -> None:
        sizes, self.dimension = sort.operands[0].shape.dimensions, sort["dimension"]
        self.others = sizes[: self.dimension] + sizes[self.dimension + 1 :]
        self.count, self.length = math.prod(self.others), sizes[self.dimension]
        self.stride = math.prod(sizes[self.dimension + 1 :])

    def point(self, row: Index, position: Index) -> Point:
        return self.inserted(unflatten(row, self.others), position)

    def inserted(self, others: Point, position: Index) -> Point:
        return (*others[: self.dimension], position, *others[self.dimension :])

    def start(self, row: Index) -> Index:
        """The flat position of the row's first element."""
        outer, inner = divmod(row, self.stride)
        return outer * (self.length * self.stride) + inner
