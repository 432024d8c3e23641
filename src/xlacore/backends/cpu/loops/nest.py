"""What the two kinds of loop nest share: their interface, and the cost of reading along an axis."""

from __future__ import annotations

import abc
import math
from collections.abc import Mapping, Sequence

from xlacore.backends.cpu.loops.squares import SQUARE_COST, is_transposed
from xlacore.backends.cpu.loops.tiles import Span, block_near
from xlacore.backends.cpu.polling import STRETCH_CYCLES
from xlacore.codegen.addressing import MAX_SHUFFLED_VECTORS, Array
from xlacore.codegen.axes import Axes
from xlacore.codegen.elements import Elements
from xlacore.hlo.index import Point
from xlacore.hlo.ir import Instruction
from xlacore.integer_math import ceil_power_of_two

# From this many operations, a second copy of a loop's body costs more to compile than masks cost to run.
_HEAVY_OPERATIONS = 8
# The least work that is handed to a thread at a time.
_ITEM_CYCLES = 2_000
_BYTES_PER_CYCLE = 16


def lanes_for(size: int, natural: int) -> int:
    return min(natural, ceil_power_of_two(size))


def read_cost(axes: Axes, axis: int, partner: int | None, lanes: int) -> float:
    """The instructions that load everything for one vector along the axis."""
    cost = 0.0
    for access in axes.reads:
        stride = access.strides[axis]
        if partner is not None and is_transposed(access, axis, partner):
            cost += SQUARE_COST * lanes / min(lanes, axes.sizes[partner])
        elif stride is None or abs(stride) > MAX_SHUFFLED_VECTORS:
            cost += 2 * lanes
        else:
            cost += 2 * abs(stride) - 1 if stride else 0.5
    return cost


class Nest(abc.ABC):
    """Loops that compute stages over a box of their points. `order` lists the parallel axes, outermost first."""

    axes: Axes
    order: list[int]
    lanes: int
    vector_axis: int | None
    instructions_per_point: float
    bytes_per_point: float

    @abc.abstractmethod
    def emit(
        self, elements: Elements, origin: Point, spans: Sequence[Span], outputs: Mapping[Instruction, list[Array]]
    ) -> None:
        """Writes the outputs at `origin` plus each point that the spans of the parallel axes cover."""

    def widen(self, most: int, operations: int, budget: int) -> int:
        """Makes a vector span more registers, while the body stays in budget and little of the last one is wasted."""
        factor = 1
        size = 0 if self.vector_axis is None else self.axes.sizes[self.vector_axis]
        while factor < most and 2 * factor * operations <= budget:
            if size < 2 * self.lanes or -size % (2 * self.lanes) > size // 8:
                break
            factor, self.lanes = 2 * factor, 2 * self.lanes
        return factor

    def prefers_masks(self, operations: int) -> bool:
        """Whether one masked body is better than one for whole vectors and another for the tail."""
        assert self.vector_axis is not None
        is_shuffled = any(access.strides[self.vector_axis] not in (0, 1, None) for access in self.axes.reads)
        return operations >= _HEAVY_OPERATIONS * (8 if is_shuffled else 1)

    def least_block(self, axis: int) -> int:
        """What a tile's length along an axis must be a multiple of."""
        return self.lanes if axis == self.vector_axis else 1

    def cycles(self) -> float:
        per_point = max(self.instructions_per_point / 2, self.bytes_per_point / _BYTES_PER_CYCLE)
        return per_point * math.prod(self.axes.sizes)

    def blocks(self) -> list[int]:
        """A tile's length along each parallel axis: whole from the inside out, until it holds enough work."""
        sizes = self.axes.sizes[: self.axes.first_group]
        blocks = [1 if axis in self.order else size for axis, size in enumerate(sizes)]
        for axis in self.order:
            blocks[axis] = min(self.least_block(axis), sizes[axis])
        wanted = math.prod(sizes) * min(max(_ITEM_CYCLES, self.cycles() / 512), STRETCH_CYCLES) / self.cycles()
        for axis in reversed(self.order):
            others = math.prod(blocks) // blocks[axis]
            blocks[axis] = block_near(sizes[axis], int(wanted / others), self.least_block(axis))
            if blocks[axis] < sizes[axis]:
                break
        return blocks
