"""A sum of products over named axes: the one form that dots and convolutions take."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xlacore.backends.cpu.dense.products import Product
from xlacore.backends.cpu.dense.spans import Span
from xlacore.element_type import ElementType
from xlacore.hlo.index import ZERO, Guard, Index, Point, Quotient, Symbol, flatten, unflatten, within
from xlacore.hlo.indexing import MOVEMENT, Fetch, Read, Trace, operand_reads
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS

# The stride of an axis along which addresses follow no line.
IRREGULAR = 1 << 62
# Cutting a result's axis into shorter pieces than this would cost more than it saves.
_MIN_PIECE = 8
_SHORT_AXIS = 32  # Two vectors of the widest kind.
# A tile's mirror image touches a cache line for every few sums. That takes half as long as sums of so many bytes do.
_LEAST_MIRRORED_BYTES = 1536


class Limit(NamedTuple):
    """A summed axis stops early, where `phase + axis * phase.size` reaches `end`."""

    phase: Axis
    end: int


@dataclass(eq=False)
class Axis:
    """A loop. One with `parts` runs over several axes in row-major order.

    The finished sums along a pooled axis are reduced to one element of the result.
    """

    size: int
    is_summed: bool = False
    parts: tuple[Axis, ...] = ()
    limit: Limit | None = None
    is_pooled: bool = False


Position = Mapping[Axis, Index]


class Coordinate(NamedTuple):
    """The index along one dimension: `offset` plus each axis times its step."""

    steps: Mapping[Axis, int]
    offset: int = 0


class AxisOverlap(NamedTuple):
    """Two axes that reach the same elements, like a convolution's place and tap.

    A step along `coarse` is `ratio` steps along `fine`.
    """

    coarse: Axis
    fine: Axis
    ratio: int


def fold_overlaps(
    overlaps: Iterable[AxisOverlap], extents: dict[Axis, int]
) -> tuple[dict[Axis, int], list[AxisOverlap]]:
    """Folds each coarse axis into its fine one, where they overlap at these extents. Also gives those overlaps."""
    folded = []
    for overlap in overlaps:
        if overlap.ratio < extents[overlap.fine]:
            extents[overlap.fine] += (extents.pop(overlap.coarse) - 1) * overlap.ratio
            folded.append(overlap)
    return extents, folded


@dataclass(eq=False)
class AxisMap:
    """How the axes run over an instruction's elements, and over the memory behind those.

    `conversions` is the types that an element passes through, starting with the one in memory. It is empty when
    elements have to be computed. `strides` then describes the largest array that they are computed from.
    """

    instruction: Instruction
    coordinates: Sequence[Coordinate]
    strides: dict[Axis, int] = field(default_factory=dict)
    conversions: tuple[ElementType, ...] = ()
    overlaps: tuple[AxisOverlap, ...] = ()
    is_guarded: bool = False
    word: int = 2

    def read(self, position: Position) -> Read:
        """The element at a position, in which a missing axis is at 0."""
        indices = dict(position)
        for axis, index in position.items():
            if axis.parts:
                indices.update(zip(axis.parts, unflatten(index, [part.size for part in axis.parts]), strict=True))
        point = []
        guard: Guard = ()
        for (steps, offset), size in zip(self.coordinates, self.instruction.shape.dimensions, strict=True):
            index = ZERO
            for axis, step in steps.items():
                if axis in indices:
                    index = indices[axis] * step if index is ZERO else index + indices[axis] * step
            index += offset
            point.append(index)
            if index.low < 0 or index.high >= size:
                guard += within(index, 0, size - 1)
        return Read(self.instruction, tuple(point), guard)

    def measure(self, axes: Iterable[Axis], sources: Container[Instruction]) -> list[tuple[Axis, int]]:
        """Finds the strides. Returns each axis that is irregular until it is cut, with the length of its pieces."""
        named = {axis for steps, _ in self.coordinates for axis in steps}
        symbols = {axis: Symbol(0, axis.size - 1) for axis in axes if (axis.parts or (axis,))[0] in named}
        point = self.read({axis: Index.of(symbol) for axis, symbol in symbols.items()}).point
        trace = Trace(sources)
        read, self.conversions = locate(self.instruction, point, sources, trace.fetch)
        if not self.conversions:
            read = max(trace.follow(read).reads, key=lambda r: r.operand.shape.size, default=Read(read.operand, ()))
        flat = flatten(read.point, read.operand.shape.dimensions) if read.point else ZERO
        self.is_guarded = bool(read.guard)
        self.strides = {
            axis: IRREGULAR if (s := flat.stride(symbol)) is None else s for axis, symbol in symbols.items()
        }
        if IRREGULAR not in self.strides.values():
            return []
        self.conversions = ()
        quotients = [atom for atom in flat.terms if isinstance(atom, Quotient)]
        return [(a, q.divisor) for q in quotients for a, symbol in symbols.items() if q.dividend == Index.of(symbol)]

    @property
    def unit(self) -> int:
        """The stride along which vectors load cheaply. It is 2 or 4 where only the first of each word is counted."""
        return 1 if 1 in self.strides.values() else self.word

    def find_overlaps(self) -> None:
        overlaps = []
        for steps, _ in self.coordinates:
            if len(steps) > 1:
                fine, *others = sorted(steps, key=lambda axis: (abs(steps[axis]), -axis.size))
                ratios = [(coarse, *divmod(steps[coarse], steps[fine])) for coarse in others]
                overlaps += [
                    AxisOverlap(coarse, fine, ratio) for coarse, ratio, rest in ratios if ratio > 0 and not rest
                ]
        self.overlaps = tuple(fold_overlaps(overlaps, {axis: axis.size for axis in self.strides})[1])


def locate(
    instruction: Instruction, point: Point, sources: Container[Instruction], fetch: Fetch
) -> tuple[Read, tuple[ElementType, ...]]:
    """Follows an element towards memory. If it gets there by movement and conversion, also gives its types."""
    types = [instruction.shape.element_type]
    while instruction not in sources:
        if instruction.opcode != "convert" and instruction.opcode not in MOVEMENT:
            return Read(instruction, point), ()
        read, *others = operand_reads(instruction, point, fetch)
        if read.guard or (others and instruction.opcode != "pad"):
            return Read(instruction, point), ()
        instruction, point = read.operand, read.point
        if instruction.shape.element_type is not types[0]:
            types.insert(0, instruction.shape.element_type)
    return Read(instruction, point), tuple(types)


class Contraction:
    """Each element of `finished` is made from one sum of `lhs * rhs` over the summed axes.

    That is the `result`, unless it is pooled. The operands already have the type of the sum. An `ordered` sum keeps the
    order of its axes and of their terms.

    `unpadded` gives the first and last index along each dimension of lhs that has zeros around those. If exchanging the
    two `mirrored` axes leaves each sum as it is, a tile is also stored in its mirror image.
    """

    def __init__(
        self,
        computation: HloComputation,
        axes: Sequence[Axis],
        operands: tuple[AxisMap, AxisMap],
        finished: AxisMap,
        result: AxisMap,
        product: Product,
        unpadded: Mapping[int, tuple[int, int]] | None = None,
    ) -> None:
        self.axes = [axis for axis in axes if axis.size > 1 or axis.limit]
        self.operands = operands
        self.finished = finished
        self.result = result
        self.product = product
        for operand in operands:
            operand.word = max(product.factors_in_word, 2)
        self._unpadded = unpadded or {}
        self.ordered = volume(axis for axis in axes if axis.is_summed) <= MAX_ORDERED_TERMS
        self.type = operands[0].instruction.shape.element_type
        self._arrays: dict[AxisMap, Container[Instruction]] = dict.fromkeys(operands, computation.parameters)
        self._arrays |= {finished: [finished.instruction]} | {result: [computation.root]}
        for array in self._arrays:
            array.coordinates = [
                Coordinate({axis: step for axis, step in steps.items() if axis in self.axes}, offset)
                for steps, offset in array.coordinates
            ]
        while cuts := [cut for cut in self._measure() if self._is_worth_cutting(*cut)]:
            self._cut(*cuts[0])
        for array in operands:
            array.find_overlaps()
        self._sort()
        if self._merge():
            self._measure()
        self._classify()

    def _classify(self) -> None:
        self.kept = [axis for axis in self.axes if not axis.is_summed]
        self.summed = [axis for axis in self.axes if axis.is_summed]
        self.phases = {axis.limit.phase for axis in self.summed if axis.limit}
        self.pooled = sorted(
            [axis for axis in self.kept if axis.is_pooled], key=lambda axis: -self.finished.strides[axis]
        )
        self.mirrored = self._mirrored_axes(self._arrays[self.operands[0]])
        self.tile_spans = list(filter(self._has_axes_of, self._tile_spans()))
        spans = [Span(self.operands[0].coordinates[d], *ends) for d, ends in self._unpadded.items()]
        self.tap_spans = [
            span
            for span in filter(self._has_axes_of, spans)
            if sum(axis.is_summed for axis in span.coordinate.steps) == 1
        ]

    def join_short_axes(self) -> bool:
        """Makes one axis of those that the same arrays have, if all are too short for a tile. Says if there were any.

        Addresses then follow no line, so operands are gathered into panels. That is how a tensor network's
        contraction, whose axes have 2 or 4 elements and come in any order, becomes a product of matrices.
        """
        roles: dict[tuple[bool, ...], list[Axis]] = {}
        for axis in self.axes:
            roles.setdefault(tuple(axis in array.strides for array in self._arrays), []).append(axis)
        short = [
            axes
            for role, axes in roles.items()
            if not all(role) and len(axes) > 1 and max(axis.size for axis in axes) < _SHORT_AXIS
        ]
        if not short:
            return False
        for axes in short:
            parts = tuple(part for axis in axes for part in axis.parts or (axis,))
            self.axes[self.axes.index(axes[-1])] = Axis(volume(axes), axes[0].is_summed, parts)
            self.axes = [axis for axis in self.axes if axis not in axes]
        self._measure()
        self._classify()
        return True

    def _mirrored_axes(self, sources: Container[Instruction]) -> dict[Axis, Axis]:
        """Each with the other, if the operands are one array and differ only in having one of them."""
        lhs, rhs = self.operands
        own = [[axis for axis in x.strides if axis not in other.strides] for x, other in ((lhs, rhs), (rhs, lhs))]
        if list(map(len, own)) != [1, 1] or volume(self.summed) * self.type.itemsize < _LEAST_MIRRORED_BYTES:
            return {}
        (row,), (column,) = own
        if row.size != column.size or self.phases or self.pooled:
            return {}
        position = {axis: Index.of(Symbol(0, axis.size - 1)) for axis in self.axes}
        position[column], fetch = position[row], Trace(sources).fetch
        reads = [locate(x.instruction, x.read(position).point, sources, fetch) for x in self.operands]
        return {row: column, column: row} if reads[0] == reads[1] and lhs.conversions else {}

    def _has_axes_of(self, span: Span) -> bool:
        """They are merged with others only where the span covers them."""
        return all(axis in self.axes for axis in span.coordinate.steps)

    def _tile_spans(self) -> Iterator[Span]:
        if self.mirrored:
            row, column = self.mirrored
            yield Span(Coordinate({column: 1, row: -1}), 0, column.size)
        for coordinate, size in zip(self.result.coordinates, self.result.instruction.shape.dimensions, strict=True):
            if min(coordinate.steps.values(), default=0) < 0:  # Only a phase runs backwards.
                yield Span(coordinate, 0, size - 1)

    def _measure(self) -> list[tuple[Axis, int]]:
        return [cut for array, sources in self._arrays.items() for cut in array.measure(self.axes, sources)]

    def _is_free(self, axis: Axis) -> bool:
        return not axis.is_pooled and not any(other.limit and axis in (other, other.limit.phase) for other in self.axes)

    def _is_worth_cutting(self, axis: Axis, piece: int) -> bool:
        return axis.size % piece == 0 and (axis.is_summed or piece >= _MIN_PIECE) and self._is_free(axis)

    def _cut(self, axis: Axis, piece: int) -> None:
        outer, inner = Axis(axis.size // piece, axis.is_summed), Axis(piece, axis.is_summed)
        place = self.axes.index(axis)
        self.axes[place : place + 1] = outer, inner
        for array in self._arrays:
            for steps, _ in array.coordinates:
                assert isinstance(steps, dict)
                if step := steps.pop(axis, 0):
                    steps.update({outer: step * piece, inner: step})

    def _sort(self) -> None:
        """Kept axes come first, in the result's order. Summed axes follow the larger operand's."""
        larger = max(self.operands, key=lambda array: array.instruction.shape.size)

        def place(axis: Axis) -> tuple[bool, int]:
            if axis.is_summed:
                return True, 0 if self.ordered else -abs(larger.strides[axis])
            return False, -abs(self.result.strides.get(axis, 0))

        self.axes.sort(key=place)

    def _merge(self) -> bool:
        """Makes one axis of neighbours that continue each other in every array."""
        overlapping = {
            axis for array in self.operands for overlap in array.overlaps for axis in (overlap.coarse, overlap.fine)
        }
        groups: list[list[Axis]] = []
        for axis in self.axes:
            outer = groups[-1][-1] if groups else None
            if (
                outer is not None
                and all(a not in overlapping and self._is_free(a) for a in (outer, axis))
                and all(
                    (outer in array.strides) == (axis in array.strides)
                    and array.strides.get(outer, 0) == array.strides.get(axis, 0) * axis.size
                    and not (array.is_guarded and axis in array.strides)
                    for array in self._arrays
                )
            ):
                groups[-1].append(axis)
            else:
                groups.append([axis])
        count = len(self.axes)
        self.axes = [
            group[0] if len(group) == 1 else Axis(volume(group), group[0].is_summed, tuple(group)) for group in groups
        ]
        return len(self.axes) < count


def volume(axes: Iterable[Axis]) -> int:
    product = 1
    for axis in axes:
        product *= axis.size
    return product
