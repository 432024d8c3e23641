"""Which elements of its operands an element of an instruction is made from.

This is what lets movement cost nothing: fusion follows these maps to decide, and emitters follow them to load.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from xlacore.hlo.index import ZERO, Guard, Index, Point, Symbol, flatten, never_holds, unflatten, within
from xlacore.hlo.ir import Instruction

# What one dimension may add to a position in memory: the sum over all 32 then fits an s64, with room to spare.
_MAX_POSITION = 1 << 56
_MAIN_SHARE = 0.75  # With less, too few whole vectors lie within the operand to repay code of their own.


class Read(NamedTuple):
    """An operand's element. Where the guard fails it is not used, and the point may be out of range."""

    operand: Instruction
    point: Point
    guard: Guard = ()


# Gives the value of an integer operand at a point, clamped to `0..high`.
Fetch = Callable[[Instruction, Point, int], Index]


def _broadcast(instruction: Instruction, point: Point, _: Fetch) -> list[Read]:
    return [Read(instruction.operands[0], tuple([point[d] for d in instruction["dimensions"]]))]


def reshaped(point: Sequence[Index], outer: Sequence[int], inner: Sequence[int]) -> Point:
    """A point among the `outer` dimensions, as one among the `inner`.

    Each run of dimensions that has the same size on both sides maps by itself, which keeps indices simple.
    """
    mapped: list[Index] = []
    first = last = 0
    while len(mapped) < len(inner):
        end, wanted, covered = len(mapped) + 1, inner[len(mapped)], 1
        while covered != wanted:
            if covered < wanted:
                covered, last = covered * outer[last], last + 1
            else:
                wanted, end = wanted * inner[end], end + 1
        mapped += unflatten(flatten(point[first:last], outer[first:last]), inner[len(mapped) : end])
        first = last
    return tuple(mapped)


def _reshape(instruction: Instruction, point: Point, _: Fetch) -> list[Read]:
    operand = instruction.operands[0]
    return [Read(operand, reshaped(point, instruction.shape.dimensions, operand.shape.dimensions))]


def _transpose(instruction: Instruction, point: Point, _: Fetch) -> list[Read]:
    by_dimension = dict(zip(instruction["dimensions"], point, strict=True))
    return [Read(instruction.operands[0], tuple([by_dimension[d] for d in range(len(point))]))]


def _reverse(instruction: Instruction, point: Point, _: Fetch) -> list[Read]:
    sizes, flipped = instruction.shape.dimensions, instruction["dimensions"]
    return [
        Read(instruction.operands[0], tuple([sizes[d] - 1 - i if d in flipped else i for d, i in enumerate(point)]))
    ]


def _slice(instruction: Instruction, point: Point, _: Fetch) -> list[Read]:
    steps = zip(point, instruction["starts"], instruction["strides"], instruction.shape.dimensions, strict=True)
    mapped = tuple([(index * stride if size > 1 else ZERO) + start for index, start, stride, size in steps])
    return [Read(instruction.operands[0], mapped)]


def _pad(instruction: Instruction, point: Point, _: Fetch) -> list[Read]:
    operand, filler = instruction.operands
    mapped: list[Index] = []
    guard: Guard = ()
    for d, size in enumerate(operand.shape.dimensions):
        step = instruction["interior"][d] + 1 if size > 1 else 1
        spread = point[d] - instruction["low"][d]
        if instruction["low"][d] > 0:
            guard += within(spread, 0, spread.high)
        if instruction["high"][d] > 0:
            guard += within(spread, spread.low, (size - 1) * step)
        index, gap = divmod(spread, step)
        guard += within(gap, 0, 0)
        mapped.append(index)
    return [Read(operand, tuple(mapped), guard), Read(filler, ())]


def _concatenate(instruction: Instruction, point: Point, _: Fetch) -> list[Read]:
    dimension = instruction["dimension"]
    index = point[dimension]
    reads: list[Read] = []
    for number, operand in enumerate(instruction.operands, 1):
        size = operand.shape.dimensions[dimension]
        guard = within(index, 0 if reads else index.low, size - 1 if number < len(instruction.operands) else index.high)
        reads.append(Read(operand, (*point[:dimension], index, *point[dimension + 1 :]), guard))
        index = index - size
    return reads


def window_origin(starts: Sequence[Instruction], sizes: Sequence[int], window: Sequence[int], fetch: Fetch) -> Point:
    """Where a dynamic slice or update begins."""
    slack = [size - extent for size, extent in zip(sizes, window, strict=True)]
    return tuple([fetch(start, (), high) if high else ZERO for start, high in zip(starts, slack, strict=True)])


def _dynamic_slice(instruction: Instruction, point: Point, fetch: Fetch) -> list[Read]:
    operand, *starts = instruction.operands
    origin = window_origin(starts, operand.shape.dimensions, instruction.shape.dimensions, fetch)
    return [Read(operand, tuple([start + index for start, index in zip(origin, point, strict=True)]))]


def _gather(instruction: Instruction, point: Point, fetch: Fetch) -> list[Read]:
    operand, indices = instruction.operands
    sizes, window = operand.shape.dimensions, instruction["slice_sizes"]
    batch = [index for d, index in enumerate(point) if d not in instruction["offset_dims"]]
    vector_dimension = instruction["index_vector_dim"]
    dropped = instruction["collapsed_slice_dims"] + instruction["operand_batching_dims"]
    offsets = (point[d] for d in instruction["offset_dims"])
    mapped = [ZERO if d in dropped else next(offsets) for d in range(len(sizes))]
    for d, paired in zip(instruction["operand_batching_dims"], instruction["start_indices_batching_dims"], strict=True):
        mapped[d] = batch[paired - (paired > vector_dimension)]
    for component, d in enumerate(instruction["start_index_map"]):
        where = [Index.of(component)] if vector_dimension < indices.shape.rank else []
        if high := sizes[d] - max(window[d], 1):
            mapped[d] += fetch(indices, (*batch[:vector_dimension], *where, *batch[vector_dimension:]), high)
    return [Read(operand, tuple(mapped))]


def reduced_point(reduce: Instruction, kept: Sequence[Index], reduced: Sequence[Index]) -> Point:
    """The point in a reduction's inputs, from its parts along the kept and the reduced dimensions."""
    parts = (iter(kept), iter(reduced))
    return tuple([next(parts[d in reduce["dimensions"]]) for d in range(len(kept) + len(reduced))])


def reduced_sizes(reduce: Instruction) -> tuple[int, ...]:
    return tuple([reduce.operands[0].shape.dimensions[d] for d in reduce["dimensions"]])


def _reduce(instruction: Instruction, point: Point, _: Fetch) -> list[Read]:
    """The initial value, then every term in order: only for the short reductions that fuse like elementwise ops."""
    operand, initial = instruction.operands
    terms = itertools.product(*(map(Index.of, range(size)) for size in reduced_sizes(instruction)))
    return [Read(initial, ()), *(Read(operand, reduced_point(instruction, point, term)) for term in terms)]


_MAPS = {
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "reverse": _reverse,
    "slice": _slice,
    "pad": _pad,
    "concatenate": _concatenate,
    "dynamic-slice": _dynamic_slice,
    "gather": _gather,
    "reduce": _reduce,
}
# The ops whose value is the first of their reads whose guard holds.
MOVEMENT = frozenset(_MAPS) - {"reduce"}


def _near(point: Point, instruction: Instruction) -> Point:
    """The point, moved back into range where it is so far outside that the instruction's map could overflow.

    A guard has failed there, so the element is not used. Each pad or strided slice of a chain moves it further out.
    """
    sizes = instruction.shape.dimensions
    if all(index.low >= 0 and index.high < size for index, size in zip(point, sizes, strict=True)):
        return point
    elements = max(instruction.shape.size, *(operand.shape.size for operand in instruction.operands))
    return tuple(
        index.clamped(0, size - 1) if max(-index.low, index.high) * elements > _MAX_POSITION * size else index
        for index, size in zip(point, sizes, strict=True)
    )


def operand_reads(instruction: Instruction, point: Point, fetch: Fetch) -> list[Read]:
    if instruction.opcode not in _MAPS:
        return [Read(operand, point) for operand in instruction.operands]
    return _MAPS[instruction.opcode](instruction, _near(point, instruction), fetch)


def main_read(instruction: Instruction, reads: Sequence[Read]) -> Read | None:
    """Of a pad's or a concatenation's reads, that of an operand which is nearly all of it."""
    if instruction.opcode != "concatenate" and (instruction.opcode != "pad" or any(instruction["interior"])):
        return None
    read = max(reads, key=lambda read: read.operand.shape.size)
    is_main = read.operand.shape.size >= _MAIN_SHARE * instruction.shape.size and read.operand.shape.rank
    return read if is_main else None


class Trace:
    """Follows elements back to the sources, which are the instructions held in memory, without generating code.

    `in_interior`, it follows only each `main_read`, and takes its guard to hold.
    """

    def __init__(self, sources: Container[Instruction], in_interior: bool = False) -> None:
        self._in_interior = in_interior
        self.assumed: list[Index] = []  # The margins of those guards.
        self.reads: list[Read] = []
        self.computed: list[Instruction] = []  # Once for each point that it is computed at.
        self.margins: list[Index] = []  # Of the guards on the way.
        self.counted: list[Index] = []  # What the iotas on the way give.
        self._sources = sources
        self._seen: set[Read] = set()
        self._fetched: dict[tuple[Instruction, Point, int], Symbol] = {}

    def follow(self, *reads: Read) -> Trace:
        pending = list(reads)
        while pending:
            read = pending.pop()
            if read in self._seen or never_holds(read.guard):
                continue
            self._seen.add(read)
            if read.operand in self._sources:
                self.reads.append(read)
            else:
                pending += self.expand(read)
        return self

    def expand(self, read: Read) -> list[Read]:
        """The reads that make up an element, even of a source."""
        self.computed.append(read.operand)
        inner = operand_reads(read.operand, read.point, self.fetch)
        if self._in_interior and (main := main_read(read.operand, inner)):
            self.assumed += main.guard
            inner = [main._replace(guard=())]
        if read.operand.opcode == "iota":
            self.counted.append(read.point[read.operand["dimension"]])
        self.margins += [margin for r in inner if not never_holds(r.guard) for margin in r.guard]
        return [Read(r.operand, r.point, read.guard + r.guard) for r in inner] if read.guard else inner

    def depends_on_data(self, index: Index) -> bool:
        return any(index.stride(atom) != 0 for atom in self._fetched.values())

    def fetch(self, operand: Instruction, point: Point, high: int) -> Index:
        key = (operand, point, high)
        if key not in self._fetched:
            self.follow(Read(operand, point))
            self._fetched[key] = Symbol(0, high, sources=point)
        return Index.of(self._fetched[key])


def free_point(dimensions: Sequence[int]) -> Point:
    """Any point of an array: a new symbol for each dimension."""
    return tuple([Index.of(Symbol(0, size - 1)) for size in dimensions])
