"""Describes the *microkernel*: the innermost loops, which keep a tile of sums in registers."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from xlacore.backends.cpu.dense.products import Product
from xlacore.element_type import ElementType

# A count or a stride: an int, or else what stands for one that is passed when the kernel runs.
Size = Any


class Prefetch(enum.Enum):
    """What each step asks the caches for."""

    NOTHING = ""
    NEXT_COLUMNS = "its next columns"  # All of that tile's elements of this term.
    NEXT_ROWS = "its next rows"  # One of that tile's, and the rows take turns.
    AHEAD = "its next block"  # One line, so many elements beyond the step's own as the factor's `ahead` says.


class Factor(NamedTuple):
    """An operand as the microkernel sees it: its types from memory to the sum's, and its strides."""

    conversions: tuple[ElementType, ...]
    row: Size
    column: int
    loops: tuple[Size, ...]
    prefetch: Prefetch = Prefetch.NOTHING
    ahead: Size = 0


class Microkernel(NamedTuple):
    """A function `void (lhs, rhs, sums, [addends], *sizes)`, which takes each size that is not an int.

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

    def map_sizes(self, change: Callable[[Size], Size]) -> Microkernel:
        factors = [
            f._replace(row=change(f.row), loops=tuple(map(change, f.loops)), ahead=change(f.ahead))
            for f in self.factors
        ]
        return self._replace(
            factors=tuple(factors), counts=tuple(map(change, self.counts)), row_stride=change(self.row_stride)
        )
