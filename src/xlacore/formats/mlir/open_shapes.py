"""Types that leave sizes open, such as `tensor<?x4xf32>`. The ops' shape rules fill those in."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from xlacore.element_type import ElementType
from xlacore.errors import InvalidArgumentError, UnimplementedError
from xlacore.shape import Dimensions, Shape, array_shape


@dataclasses.dataclass(frozen=True)
class OpenArray:
    element_type: ElementType
    dimensions: tuple[int | None, ...] | None  # None if even the rank is open.

    def __str__(self) -> str:
        sizes = "*" if self.dimensions is None else ",".join("?" if n is None else str(n) for n in self.dimensions)
        return f"{self.element_type}[{sizes}]"

    def filled(self, sizes: Dimensions) -> Shape | None:
        """With its open sizes taken from these; None if the rank is another."""
        if self.dimensions is None:
            return array_shape(self.element_type, sizes)
        if len(sizes) != len(self.dimensions):
            return None
        pairs = zip(self.dimensions, sizes, strict=True)
        return array_shape(self.element_type, tuple(given if own is None else own for own, given in pairs))


@dataclasses.dataclass(frozen=True)
class OpenTuple:
    elements: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.elements))})"


Type = Shape | OpenArray | OpenTuple


def tuple_type(elements: Sequence[Type]) -> Type:
    fixed_ones = [each for each in elements if isinstance(each, Shape)]
    return Shape.tuple(*fixed_ones) if len(fixed_ones) == len(elements) else OpenTuple(tuple(elements))


def admits(declared: Type, shape: Shape) -> bool:
    if isinstance(declared, OpenArray):
        return shape.is_array and declared.filled(shape.dimensions) == shape
    if isinstance(declared, OpenTuple):
        return shape.is_tuple and admit_all(declared.elements, shape.elements)
    return declared == shape


def admit_all(declared: Sequence[Type], shapes: Sequence[Shape]) -> bool:
    return len(declared) == len(shapes) and all(map(admits, declared, shapes))


def fixed(declared: Type) -> Shape:
    """For an op that has nothing but its declared type to go by."""
    if not isinstance(declared, Shape):
        raise UnimplementedError(f"the sizes of {declared} do not follow from the operands; export with concrete ones")
    return declared


def parameter_shape(declared: Type, number: int, sizes: Iterator[Dimensions]) -> Shape:
    """Takes sizes for each array in it, as long as there are any, and uses those that are open."""
    if isinstance(declared, OpenTuple):
        return Shape.tuple(*(parameter_shape(each, number, sizes) for each in declared.elements))
    if isinstance(declared, Shape):
        for _ in declared.leaves():
            next(sizes, None)
        return declared
    if (given := next(sizes, None)) is None:
        raise InvalidArgumentError(
            f"parameter {number} is {declared}, with symbolic sizes: give the shape of each argument, "
            "in `argument_shapes` or with --shape"
        )
    if (shape := declared.filled(given)) is None:
        raise InvalidArgumentError(f"parameter {number} takes {declared}; got the dimensions {list(given)}")
    return shape
