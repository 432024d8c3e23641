"""The shapes that a caller gives for a program's arguments, which fix its symbolic sizes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from xlacore.element_type import ElementType
from xlacore.errors import InvalidArgumentError
from xlacore.shape import Dimensions, ProgramShape, Shape, as_shape


def as_shapes(given: Iterable[Any]) -> list[Shape]:
    """Each is a shape, its string, or anything with a `shape` and a `dtype`."""
    if not isinstance(given, list | tuple):
        raise InvalidArgumentError(f"argument_shapes lists a shape for each parameter; got {given!r:.80}")
    return [
        Shape.array(ElementType.of(each.dtype), each.shape) if hasattr(each, "shape") else as_shape(each)
        for each in given
    ]


def sizes_of(shapes: Sequence[Shape]) -> tuple[Dimensions, ...]:
    return tuple(leaf.dimensions for shape in shapes for leaf in shape.leaves())


def require_takes(signature: ProgramShape, shapes: Sequence[Shape]) -> None:
    if len(shapes) != len(signature.parameters):
        count = len(signature.parameters)
        raise InvalidArgumentError(f"the program takes {count} argument(s); got {len(shapes)} shape(s)")
    for number, (taken, given) in enumerate(zip(signature.parameters, shapes, strict=True)):
        if given not in (taken, taken.row_major()):
            raise InvalidArgumentError(f"parameter {number} takes {taken}; got {given}{_difference(taken, given)}")


def _difference(taken: Shape, given: Shape) -> str:
    if taken.is_array and given.is_array and taken.rank == given.rank:
        for dimension, (own, other) in enumerate(zip(taken.dimensions, given.dimensions, strict=True)):
            if own != other:
                return f", but dimension {dimension} must be {own}"
    return "; only `argument_layouts` of a compile changes a layout" * (taken.row_major() == given.row_major())
