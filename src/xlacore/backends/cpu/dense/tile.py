"""The innermost loops: a tile of sums that stays in registers."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from xlacore.codegen.addressing import Array
from xlacore.codegen.conversion import convert
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer, Variable
from xlacore.codegen.values import Value, multiply_add, select
from xlacore.element_type import PRED, S32, S64, ElementType
from xlacore.hlo.index import lane_index, within


class Factor(NamedTuple):
    """An operand as the tile sees it: its types from memory to the sum's, and its strides."""

    conversions: tuple[ElementType, ...]
    row: int
    column: int
    loops: tuple[int, ...]


class Tile(NamedTuple):
    """Everything that decides the code of `void (lhs, rhs, sums, *counts, [adds])`.

    Lanes run along the columns, or along the last loop if `sums_lanes`. Each loop has a count, or None for one that
    the caller passes. With `may_add`, a last argument says whether to add to the sums instead of replacing them.
    """

    factors: tuple[Factor, Factor]
    rows: int
    columns: int
    lanes: int
    sums_lanes: bool
    counts: tuple[int | None, ...]
    is_ragged: bool  # Whether the last loop can end inside a vector.
    row_stride: int
    may_add: bool
    is_logical: bool
    is_fused: bool


def power_of_two_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def vector_starts(extent: int, lanes: int) -> list[int]:
    """Where the vectors that cover an extent begin. The last overlaps its neighbour rather than overrun."""
    return [max(min(start, extent - lanes), 0) for start in range(0, extent, lanes)]


_emitted: weakref.WeakKeyDictionary[Module, dict[Tile, str]] = weakref.WeakKeyDictionary()


def tile_function(module: Module, tile: Tile) -> str:
    """The name of the tile's function, which all of a module's kernels share."""
    names = _emitted.setdefault(module, {})
    if tile not in names:
        pointers = [PointerTo(factor.conversions[0]) for factor in tile.factors]
        pointers.append(PointerTo(tile.factors[0].conversions[-1]))
        function = module.function("tile", [*pointers, *[S64] * tile.counts.count(None), *[PRED] * tile.may_add])
        _TileEmitter(function, tile).emit()
        names[tile] = function.name
    return names[tile]


class _TileEmitter:
    def __init__(self, function: Function, tile: Tile) -> None:
        self.function = function
        self.tile = tile
        self.starts = list(range(tile.columns)) if tile.sums_lanes else vector_starts(tile.columns, tile.lanes)
        zero = function.constant(0, tile.factors[0].conversions[-1], tile.lanes)
        cells = [(row, start) for row in range(tile.rows) for start in self.starts]
        if tile.rows < len(self.starts):  # What varies fastest is held in registers, so that is the shorter side.
            cells.sort(key=lambda cell: cell[1])
        self.sums = {cell: Variable(zero) for cell in cells}

    def emit(self) -> None:
        function, tile = self.function, self.tile
        passed = iter(function.parameters[3:])
        counts = [next(passed) if count is None else function.constant(count, S64) for count in tile.counts]
        pointers = [pointer.read_only() for pointer in function.parameters[:2]]
        with ExitStack() as loops:
            for level, count in enumerate(counts[:-1]):
                pointers = self._moved(pointers, level, loops.enter_context(function.loop(0, count)))
            step = tile.lanes if tile.sums_lanes else 1
            count = counts[-1]
            whole = count
            if tile.is_ragged:
                whole = count & -step if count.constant is None else count.like(count.constant & -step)
            with function.loop(0, whole, step) as term:
                self._add_products(self._moved(pointers, -1, term))
            if tile.is_ragged:
                with function.when(whole < count):
                    is_new = function.lane_numbers(step) >= (whole + step - count).cast(S32)
                    self._add_products(self._moved(pointers, -1, count - step), is_new)
        self._store(function.parameters[2], next(passed, None))

    def _moved(self, pointers: Sequence[Pointer], level: int, steps: Value) -> list[Pointer]:
        strides = [factor.loops[level] for factor in self.tile.factors]
        return [p + steps * stride if stride else p for p, stride in zip(pointers, strides, strict=True)]

    def _load(self, pointer: Pointer, factor: Factor) -> Value:
        tile = self.tile
        stride = factor.loops[-1] if tile.sums_lanes else factor.column
        filled = tile.lanes if tile.sums_lanes else min(tile.columns, tile.lanes)
        if stride == 0 or tile.lanes == 1:
            value = pointer.load()
        elif stride == 1:
            value = pointer.load(tile.lanes, self._first_lanes(filled, tile.lanes))
        else:
            # An array of exactly the elements wanted, so that no load strays beyond them.
            lane, span = lane_index(tile.lanes), abs(stride) * (filled - 1)
            first = span if stride < 0 else 0
            value = Array(pointer + -first, (span + 1,)).load((lane * stride + first,), within(lane, 0, filled - 1))
        for element_type in factor.conversions[1:]:
            value = convert(value, element_type)
        return value.spread(tile.lanes)

    def _first_lanes(self, count: int, lanes: int) -> Value | None:
        return None if count >= lanes else self.function.constants([lane < count for lane in range(lanes)], PRED)

    def _add_products(self, pointers: Sequence[Pointer], mask: Value | None = None) -> None:
        loaded: dict[tuple[int, int], Value] = {}
        for (row, start), variable in self.sums.items():
            pair = []
            for side, factor in enumerate(self.tile.factors):
                key = side, row * factor.row + start * factor.column
                if key not in loaded:
                    loaded[key] = self._load(pointers[side] + key[1], factor)
                pair.append(loaded[key])
            before = variable.get()
            if self.tile.is_logical:
                after = before | pair[0] & pair[1]
            else:
                after = multiply_add(pair[0], pair[1], before) if self.tile.is_fused else before + pair[0] * pair[1]
            variable.set(after if mask is None else select(mask, after, before))

    def _vectors(self) -> Iterator[tuple[int, Value]]:
        """The finished vectors, each with its place among the sums."""
        tile = self.tile
        for row in range(tile.rows):
            vectors = [self.sums[row, start].get() for start in self.starts]
            if tile.sums_lanes:
                yield row * tile.row_stride, _lane_totals(vectors, tile.is_logical)
            else:
                yield from zip([row * tile.row_stride + start for start in self.starts], vectors, strict=True)

    def _store(self, sums: Pointer, adds: Value | None) -> None:
        offsets, vectors = zip(*self._vectors(), strict=True)
        lanes = vectors[0].lanes
        places = [sums + offset for offset in offsets]
        # Spare lanes may be written wherever they land between rows.
        mask = None if self.tile.may_add else self._first_lanes(self.tile.columns, lanes)
        if adds is not None:
            totals = [Variable(vector) for vector in vectors]
            with self.function.when(adds):
                for total, vector, place in zip(totals, vectors, places, strict=True):
                    total.set(add(vector, place.load(lanes), self.tile.is_logical))
            vectors = tuple(total.get() for total in totals)
        for place, vector in zip(places, vectors, strict=True):
            place.store(vector, mask)


def add(a: Value, b: Value, is_logical: bool) -> Value:
    return a | b if is_logical else a + b


def _lane_totals(vectors: Sequence[Value], is_logical: bool) -> Value:
    """A vector whose first lanes are the totals of each of these."""
    count = power_of_two_above(len(vectors))
    level = [*vectors, *vectors[-1:] * (count - len(vectors))]
    while len(level) > 1:
        even, odd = (range(first, 2 * level[0].lanes, 2) for first in (0, 1))
        pairs = zip(level[::2], level[1::2], strict=True)
        level = [add(a.shuffle(even, b), a.shuffle(odd, b), is_logical) for a, b in pairs]
    (totals,) = level
    while totals.lanes > count:
        even, odd = (range(first, totals.lanes, 2) for first in (0, 1))
        totals = add(totals.shuffle(even), totals.shuffle(odd), is_logical)
    return totals
