"""What the two kinds of loop nest share: their interface, and the cost of reading along an axis."""

from __future__ import annotations

import abc
import math
from collections.abc import Mapping, Sequence

from xlacore.backends.cpu.loops.axes import Access, Axes
from xlacore.backends.cpu.loops.tiles import Span, block_near
from xlacore.codegen.addressing import MAX_SHUFFLED_VECTORS, Array
from xlacore.codegen.elements import Elements
from xlacore.hlo.index import Point
from xlacore.hlo.ir import Instruction

# From this many operations, a second copy of a loop's body costs more to compile than masks cost to run.
HEAVY_OPERATIONS = 8
# The least work that is handed to a thread at a time.
_ITEM_CYCLES = 2_000
_BYTES_PER_CYCLE = 16


def lanes_for(size: int, natural: int) -> int:
    return min(natural, 1 << (size - 1).bit_length())


def read_cost(access: Access, axis: int, lanes: int) -> float:
    stride = access.strides[axis]
    if stride is None or abs(stride) > MAX_SHUFFLED_VECTORS:
        return 1.5 * lanes
    return 2 * abs(stride) - 1 if stride else 0.5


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
        wanted = math.prod(sizes) * max(_ITEM_CYCLES / self.cycles(), 1 / 512)
        for axis in reversed(self.order):
            others = math.prod(blocks) // blocks[axis]
            blocks[axis] = block_near(sizes[axis], int(wanted / others), self.least_block(axis))
            if blocks[axis] < sizes[axis]:
                break
        return blocks
