"""Finds the axes to loop over: dimensions split and merged until every access is as simple as it can be."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from xlacore.codegen.target import Target
from xlacore.element_type import PRED
from xlacore.hlo.index import Index, Point, Quotient, Symbol, flatten
from xlacore.hlo.indexing import Read, Trace, reshaped
from xlacore.hlo.ir import Instruction
from xlacore.passes.fusion.rules import operation_cost
from xlacore.shape import Dimensions

# Follows everything that the nest reads for one point of its domain; returns the positions that it writes.
Visit = Callable[[Trace, Point], list[Index]]


@dataclass
class Access:
    """How a position moves along each axis: by a constant, or irregularly (None)."""

    strides: list[int | None]
    read: Read | None = None
    guarded_axes: frozenset[int] = frozenset()  # Those along which its guard changes, if all the axes are kept.


class Axes:
    """The loops over a domain.

    `groups` are runs of dimensions, such as the kept and the reduced ones, whose axes stay apart. The first
    dimension is never split if `is_ragged`, which says that its length varies when the program runs.
    """

    def __init__(
        self, groups: Sequence[Dimensions], visit: Visit, sources: Container[Instruction], is_ragged: bool = False
    ) -> None:
        self._groups = groups
        split = [[size for size in group if size > 1] for group in groups]
        while True:
            symbols = [[Symbol(0, size - 1) for size in group] for group in split]
            self._split = split
            trace = Trace(sources)
            written = visit(trace, self.point([Index.of(symbol) for group in symbols for symbol in group]))
            read = [flatten(r.point, r.operand.shape.dimensions) for r in trace.reads]
            tested = trace.margins + trace.counted
            cuts = _cuts([*read, *written, *tested])
            if is_ragged:
                cuts.pop(symbols[0][0], None)
            if not any(symbol in cuts for group in symbols for symbol in group):
                break
            split = [[part for s in group for part in _parts(s, cuts.get(s))] for group in symbols]
        indices = [*read, *written, *tested]
        columns: list[list[int | None]] = []
        self._split = []
        for group in symbols:
            sizes: list[int] = []
            for symbol in group:
                size, column = symbol.high + 1, [index.stride(symbol) for index in indices]
                if sizes and all(
                    a is not None and b is not None and a == b * size for a, b in zip(columns[-1], column, strict=True)
                ):
                    sizes[-1], columns[-1] = sizes[-1] * size, column
                else:
                    sizes.append(size)
                    columns.append(column)
            self._split.append(sizes)
        self.sizes = [size for group in self._split for size in group]
        self.first_group = len(self._split[0])
        accesses = [Access([column[number] for column in columns]) for number in range(len(indices))]
        for access, source in zip(accesses, trace.reads, strict=False):
            access.read = source
        self.reads, self.writes = accesses[: len(read)], accesses[len(read) : len(read) + len(written)]
        self.tests = accesses[len(read) + len(written) :]
        for access in self.reads if len(groups) == 1 else ():
            if access.read and access.read.guard:
                margins = (test for x, test in zip(trace.margins, self.tests, strict=False) if x in access.read.guard)
                access.guarded_axes = frozenset(k for test in margins for k, s in enumerate(test.strides) if s != 0)
        # For each axis, the indices at which a guard that depends on nothing else begins or ceases to hold.
        self.edges: list[set[int]] = [set() for _ in self.sizes]
        self.padded_at_last: set[int] = set()  # The axes at whose last index alone some guard fails.
        looped = {symbol for group in symbols for symbol in group}
        for margin, test in zip(trace.margins, self.tests, strict=False):
            moving = [(axis, stride) for axis, stride in enumerate(test.strides) if stride]
            if margin.low < 0 and margin.terms.keys() <= looped:
                self.padded_at_last.update(axis for axis, stride in moving if margin.low >= stride)
            if len(moving) == 1 and margin.terms.keys() <= looped:
                ((axis, stride),) = moving
                self.edges[axis].add(-(margin.offset // stride) if stride > 0 else margin.offset // -stride + 1)
        self.computed = trace.computed
        self.operations = sum(map(operation_cost, trace.computed))

    def point(self, indices: Sequence[Index]) -> Point:
        """The point of the domain at an index along each axis."""
        point: Point = ()
        for dimensions, sizes in zip(self._groups, self._split, strict=True):
            point += reshaped(indices[: len(sizes)], sizes, dimensions)
            indices = indices[len(sizes) :]
        return point

    def natural_lanes(self, target: Target) -> int:
        """The lanes that fill a register with the width of element that most of the work is in."""
        widths: collections.Counter[int] = collections.Counter()
        for instruction in self.computed:
            element_type = instruction.shape.element_type
            if element_type is not PRED and (cost := operation_cost(instruction)):
                widths[4 if element_type.is_half else element_type.itemsize] += cost
        for instruction in [access.read.operand for access in self.reads if access.read] or self.computed:
            widths[instruction.shape.element_type.itemsize] += 1
        width = max(widths, key=lambda size: (widths[size], size), default=4)
        return target.vector_bytes // max(width, max(widths, default=4) // 4)

    def bytes_read(self) -> float:
        """For each point, on average, leaving out what is read again and again."""
        by_source: dict[Instruction, float] = collections.defaultdict(float)
        for access in self.reads:
            assert access.read is not None
            repeats = math.prod(size for size, stride in zip(self.sizes, access.strides, strict=True) if stride == 0)
            by_source[access.read.operand] += 1 / repeats
        points = math.prod(self.sizes)
        # Neighbouring reads of one array, as in a stencil, find each other's elements in the cache.
        return sum(min(n, max(x.shape.size / points, 1)) * x.shape.element_type.itemsize for x, n in by_source.items())


def _cuts(indices: Sequence[Index]) -> dict[Symbol, int]:
    """The symbols that are divided by a factor of their range. Two loops in place of one remove the division."""
    cuts = {}
    for index in indices:
        for atom in index.atoms():
            if isinstance(atom, Quotient):
                for inner, coefficient in atom.dividend.terms.items():
                    if isinstance(inner, Symbol) and atom.divisor % coefficient == 0:
                        factor = atom.divisor // abs(coefficient)
                        if 1 < factor <= inner.high and (inner.high + 1) % factor == 0:
                            cuts[inner] = factor
    return cuts


def _parts(symbol: Symbol, factor: int | None) -> list[int]:
    return [symbol.high + 1] if factor is None else [(symbol.high + 1) // factor, factor]
