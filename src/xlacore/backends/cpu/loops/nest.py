"""The schedule of one loop nest."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from xlacore.backends.cpu.loops.live_points import Live
from xlacore.codegen.addressing import MAX_SHUFFLED_VECTORS
from xlacore.codegen.axes import Access, Axes
from xlacore.hlo.index import Index, Point
from xlacore.hlo.ir import Instruction
from xlacore.passes.fusion.rules import is_long_reduce

TRANSPOSED_STEPS = (1, 2)


class Vectors(NamedTuple):
    """How a nest's points are taken several at a time. Axes are numbered as in its `Axes`."""

    instructions: float  # The estimate for one point, by which the candidates are ranked.
    axis: int | None = None  # That the lanes run along; None for scalar code.
    lanes: int = 1
    # Operands that are contiguous along this other axis are read through transposed register tiles.
    transposed_axis: int | None = None
    unrolled_axes: tuple[int, ...] = ()


class Nest(NamedTuple):
    """Loops that compute stages over a box of their points: one long reduction, or any number of pointwise stages."""

    stages: Sequence[Instruction]
    axes: Axes
    vectors: Vectors
    cycles: float
    bytes_per_point: float
    masks_every_vector: bool  # If not, the last, partial vector gets a copy of the loop's body.
    # Where along the vector axis the loop is cut, so that the parts of a pad or a concatenation need no masks.
    edges: frozenset[int] = frozenset()
    has_interior_body: bool = False  # See `interior`.
    live: Live | None = None  # Along the one axis, if a mask leaves the other points nothing to do.
    peeled_axis: int | None = None  # Its last index has a body of its own, so that the others need no guard.
    is_resumed: bool = False  # Whether it takes only some terms of a reduction, and goes on from what is stored.
    streams: bool = False  # Whether its stores bypass the caches.
    prefetches: bool = False  # Whether it asks for the next tile of the kernel's arrays.

    @property
    def is_reduction(self) -> bool:
        return is_long_reduce(self.stages[0])

    @property
    def kept_sizes(self) -> list[int]:
        """Of the axes that the results have. They come first, and tasks may divide them."""
        return self.axes.sizes[: self.axes.first_group]

    @property
    def loop_order(self) -> list[int]:
        """The kept axes that are loops, outermost first."""
        _, vector_axis, _, transposed_axis, unrolled_axes = self.vectors
        looped = [axis for axis in range(self.axes.first_group) if axis not in unrolled_axes]
        return sorted(looped, key=lambda axis: (axis == self.field_axis, axis == transposed_axis, axis == vector_axis))

    @property
    def field_axis(self) -> int | None:
        """A short axis, like x, y and z, that a read interleaves with the vectors'. It goes innermost, to read once."""
        _, axis, _, transposed_axis, unrolled_axes = self.vectors
        if axis is None or transposed_axis is not None or unrolled_axes or self.is_reduction or self.has_interior_body:
            return None
        short = [(k, size) for k, size in enumerate(self.kept_sizes) if 1 < size <= MAX_SHUFFLED_VECTORS]
        reads = self.axes.reads
        return next((k for k, size in short for x in reads if (x.strides[axis], x.strides[k]) == (size, 1)), None)

    @property
    def spreads_terms(self) -> bool:
        """Whether the lanes share one result's terms."""
        return self.vectors.axis is not None and self.vectors.axis >= self.axes.first_group

    @property
    def order_of_terms(self) -> Hashable:
        """Equal for two nests of one stage if they give the same bits."""
        if self.vectors.axis is None or not self.spreads_terms:
            return None
        return self.vectors.axis - self.axes.first_group, self.vectors.lanes, *self.axes.sizes[self.axes.first_group :]

    def transposed_reads(self) -> list[Access]:
        _, axis, _, across, _ = self.vectors
        return [access for access in self.axes.reads if axis is not None and is_transposed(access, axis, across)]

    def describe(self) -> Iterator[str]:
        sizes, kept = self.axes.sizes, self.axes.first_group
        names = [f"i{k}" if k < kept else f"r{k - kept}" for k in range(len(sizes))]
        order = [*self.loop_order, *(k for k in range(len(sizes)) if k not in self.loop_order)]
        stored = ", ".join(f"{stage.opcode} {stage.shape}" for stage in self.stages)
        yield f"{stored}: for {', '.join(f'{names[k]} < {sizes[k]}' for k in order) or 'one point'}"
        instructions, axis, lanes, transposed_axis, unrolled_axes = self.vectors
        choices = ["scalar" if axis is None else f"{lanes} lanes along {names[axis]}"]
        if axis is not None and (gathers := self._gathers(axis)):
            choices.append(f"gathers {gathers} of {len(self.axes.reads)} reads")
        choices += [f"transposes along {names[k]}" for k in [transposed_axis] if k is not None]
        choices += [f"unrolls {names[k]}" for k in unrolled_axes]
        choices += ["masks every vector"] * (self.masks_every_vector and axis is not None and sizes[axis] % lanes != 0)
        choices += [f"peels the last of {names[k]}" for k in [self.peeled_axis] if k is not None]
        choices += ["needs no guards in the interior"] * self.has_interior_body
        choices += ["skips masked vectors"] * (self.live is not None)
        choices += ["streams its stores"] * self.streams + ["prefetches the next tile"] * self.prefetches
        yield f"  {', '.join(choices)}; {instructions:.2g} instructions and {self.bytes_per_point:.3g} bytes a point"

    def _gathers(self, axis: int) -> int:
        return sum(is_scattered(access, axis) for access in self.axes.reads) - len(self.transposed_reads())


def is_scattered(access: Access, axis: int) -> bool:
    """Whether its elements along the axis lie too far apart to be shuffled out of whole vectors."""
    stride = access.strides[axis]
    return stride is None or abs(stride) > MAX_SHUFFLED_VECTORS


def is_transposed(access: Access, axis: int, across: int | None) -> bool:
    """Whether a read is regular but scattered along the vectors' axis, and contiguous along the other.

    So is a part of contiguous complex numbers. Axes after the vectors' are unrolled, which decides their guards.
    """
    is_guarded = access.read and access.read.guard and min(access.guarded_axes, default=axis) <= axis
    if across is None or access.strides[across] not in TRANSPOSED_STEPS or is_guarded:
        return False
    return access.strides[axis] is not None and is_scattered(access, axis)


def shifted(origin: Point, point: Point) -> Point:
    """A point of a box, as one of the whole array. A reduction's terms, which come last, are left off."""
    return tuple([start + index for start, index in zip(origin, point, strict=False)])


def later_terms(terms: Point, distance: Index) -> Point:
    """A point among a reduction's terms, moved along their first dimension."""
    return (terms[0] + distance, *terms[1:]) if terms else ()
