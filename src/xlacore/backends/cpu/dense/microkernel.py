"""Describes the *microkernel*: the innermost loops, which keep a tile of sums in registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from xlacore.backends.cpu.dense.products import Product
from xlacore.element_type import ElementType

# A count or a stride: an int, or else what stands for one that is passed when the kernel runs.
Size = Any


class Factor(NamedTuple):
    """An operand as the microkernel sees it: its types from memory to the sum's, and its strides."""

    conversions: tuple[ElementType, ...]
    row: Size
    column: int
    loops: tuple[Size, ...]
    prefetches: bool  # Whether to ask for the elements of the next tile along the columns.
    later_rows: tuple[Size, ...] = ()  # Where rows wrap, the distance of each from the first, in place of `row`.

    def map_sizes(self, change: Callable[[Size], Size]) -> Factor:
        row, loops = change(self.row), tuple(map(change, self.loops))
        return self._replace(row=row, loops=loops, later_rows=tuple(map(change, self.later_rows)))


class Microkernel(NamedTuple):
    """A function `void (lhs, rhs, [ahead], sums, [addends], *sizes)`, which takes each size that is not an int.

    Lanes run along the columns, or along the last loop if `sums_lanes`.
    """

    factors: tuple[Factor, ...]
    rows: int
    columns: int
    lanes: int
    sums_lanes: bool
    counts: tuple[Size, ...]  # Of its loops over terms, outermost first.
    row_stride: Size  # Of the sums.
    is_ragged: bool  # Whether the last loop can end inside a vector.
    may_be_empty: bool
    product: Product
    is_general: bool = False  # Whether it is one of the few that take all their sizes, and so serve all programs.
    ahead: tuple[Size, ...] = ()  # If there are any, the steps in bytes of a pointer whose line each term prefetches.

    def map_sizes(self, change: Callable[[Size], Size]) -> Microkernel:
        factors = tuple(factor.map_sizes(change) for factor in self.factors)
        counts, ahead = tuple(map(change, self.counts)), tuple(map(change, self.ahead))
        return self._replace(factors=factors, counts=counts, ahead=ahead, row_stride=change(self.row_stride))
