"""Loops that cover arrays with whole vectors, and need no masks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from xlacore.backends.cpu.kernel import Kernel, piece_start
from xlacore.backends.cpu.schedule import Section
from xlacore.codegen.addressing import counted
from xlacore.codegen.elements import Elements, Known
from xlacore.codegen.function import Function
from xlacore.codegen.values import Value
from xlacore.hlo.index import ZERO, Index, Point, lane_index, unflatten
from xlacore.hlo.ir import Instruction
from xlacore.hlo.reducers import results_of
from xlacore.integer_math import ceil_div, floor_power_of_two

# Loops join the parallel one, at the price of a division for each, until it has this many items.
_ENOUGH_ITEMS = 64


def vector_lanes(kernel: Kernel) -> int:
    """The lanes that fill a register with the hero's widest array. Halves are computed as f32."""
    types = [x.shape.element_type for x in kernel.hero.operands]
    return kernel.target.vector_bytes // max(4 if t.is_half else t.itemsize for t in types)


def work(kernel: Kernel) -> int:
    """Roughly the instructions that it takes to compute a vector of the hero's operands and to combine it."""
    computations = (kernel.computation, *kernel.hero.called)
    return sum(20 if i.definition.transcendental else bool(i.operands) for c in computations for i in c.instructions)


def strips(function: Function, size: int, lanes: int) -> Iterator[tuple[Index, int]]:
    """Covers each of `range(size)` once. Yields a vector's start and lanes inside a loop, then shorter ones."""
    whole, rest = divmod(size, lanes)
    if whole:
        with counted(function, whole) as strip:
            yield strip * lanes, lanes
    while rest:
        lanes = floor_power_of_two(rest)
        yield Index.of(size - rest), lanes
        rest -= lanes


class VectorTiling:
    """Vectors over an array. Each has `step` positions of one dimension, and the whole of the later ones."""

    def __init__(self, sizes: Sequence[int], lanes: int) -> None:
        self.sizes = tuple(sizes) or (1,)
        self._rank = len(sizes)
        self.dimension, self.block = len(self.sizes) - 1, 1
        while self.dimension and 2 * self.block * self.sizes[self.dimension] <= lanes:
            self.block *= self.sizes[self.dimension]
            self.dimension -= 1
        self.step = min(lanes // self.block, self.sizes[self.dimension])
        if self.step < self.sizes[self.dimension] and self.block == 1:
            self.step = floor_power_of_two(self.step)
        self.lanes = self.step * self.block
        self.counts = (*self.sizes[: self.dimension], ceil_div(self.sizes[self.dimension], self.step))

    def start(self, function: Function, tile: Point) -> Index:
        """The first position along the split dimension. The last vector overlaps the one before it."""
        return piece_start(function, tile[-1], self.step, self.sizes[self.dimension])

    def point(self, tile: Point, start: Index) -> Point:
        first, *rest = unflatten(lane_index(self.lanes), (self.step, *self.sizes[self.dimension + 1 :]))
        return (*tile[:-1], start + first, *rest)[: self._rank]


@contextmanager
def nested(function: Function, counts: Sequence[int]) -> Iterator[Point]:
    """A loop for each count."""
    with ExitStack() as loops:
        yield tuple([loops.enter_context(counted(function, count)) if count > 1 else ZERO for count in counts])


@contextmanager
def parallel_nest(kernel: Kernel, counts: Sequence[int], cycles: float) -> Iterator[Point]:
    """`nested`, with the outer loops shared among threads."""
    split = next((d for d in range(1, len(counts)) if math.prod(counts[:d]) >= _ENOUGH_ITEMS), len(counts))
    with (
        kernel.tasks(Section(math.prod(counts[:split]), cycles)) as item,
        nested(kernel.function, counts[split:]) as inner,
    ):
        yield (*unflatten(item, counts[:split]), *inner)


def store_results(
    kernel: Kernel, elements: Elements, point: Point, values: Sequence[Value], streams: bool = False
) -> None:
    """Writes the kernel's results at a point, from the hero's values there and through its epilogue."""
    hero = kernel.hero
    known: dict[Instruction, Known] = {hero: Known(values[0])}
    for instruction in kernel.computation.instructions:
        if instruction.opcode == "get-tuple-element" and instruction.operands[0] is hero:
            known[instruction] = Known(values[instruction["index"]])
    if kernel.computation.root is not hero:
        epilogue = Elements(kernel.function, {**elements.sources, **known})
        values = [epilogue.at(result, point) for result in results_of(kernel.computation)]
    for number, value in enumerate(values):
        result = kernel.result(number)
        result.streams = streams
        result.store(point, value)
