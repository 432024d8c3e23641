"""Checks that the shape rules share. `make` puts the op's name before each message."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from xlacore.errors import InvalidArgumentError
from xlacore.hlo.definition import Attributes
from xlacore.hlo.ir import HloComputation
from xlacore.shape import Shape, array_shape

Item = TypeVar("Item")

# Sets of `ElementType.kind` letters.
ANY, NUMBER, ORDERED, INTEGER, BITS, FLOATING, INEXACT = "biufc", "iufc", "biuf", "iu", "biu", "f", "fc"
_KIND_NAMES = {"b": "pred", "i": "signed integer", "u": "unsigned integer", "f": "floating-point", "c": "complex"}


def require(condition: object, message: str, *values: Any) -> None:
    """Raises unless the condition holds. The values fill the message's `{}`, and cost nothing when it does."""
    if not condition:
        raise InvalidArgumentError(message.format(*values))


def require_array(shape: Shape, kinds: str = ANY, role: str = "the operand") -> Shape:
    if shape.element_type.kind not in kinds:
        require(shape.is_array, "{} must be an array; got {}", role, shape)
        names = " or ".join(_KIND_NAMES[kind] for kind in kinds)
        raise InvalidArgumentError(f"{role} must have a {names} type; got {shape}")
    return shape


def require_same_type(first: Shape, second: Shape) -> None:
    if require_array(first).element_type is not require_array(second).element_type:
        raise InvalidArgumentError(f"the operands must have the same element type; got {first} and {second}")


def require_same_dimensions(shapes: Sequence[Shape], role: str = "the operands") -> None:
    for shape in shapes:
        if require_array(shape).dimensions != shapes[0].dimensions:
            raise InvalidArgumentError(f"{role} must have the same dimensions; got {shapes[0]} and {shape}")


def require_dimension(dimension: int, shape: Shape, name: str = "dimension") -> None:
    require(0 <= dimension < shape.rank, "{} must be a dimension of {}; got {}", name, shape, dimension)


def require_dimensions(dimensions: Sequence[int], rank: int, name: str, *, increasing: bool = False) -> None:
    """The dimensions are distinct, and each is one of `rank`."""
    ordered = sorted({*dimensions})
    if len(ordered) != len(dimensions) or (ordered and not (ordered[0] >= 0 and ordered[-1] < rank)):
        raise InvalidArgumentError(f"{name} must be distinct dimensions of an array of rank {rank}; got {dimensions}")
    if increasing and [*dimensions] != ordered:
        raise InvalidArgumentError(f"{name} must be sorted; got {dimensions}")


def require_lengths(attributes: Attributes, names: Iterable[str], length: int, shape: Shape) -> None:
    for name in names:
        values = attributes[name]
        require(len(values) == length, "{} must have {} entries for {}; got {}", name, length, shape, values)


def require_choice(attributes: Attributes, name: str, choices: Sequence[str]) -> None:
    require(attributes[name] in choices, "{} must be one of {}; got {!r}", name, choices, attributes[name])


def require_signature(
    computation: HloComputation, parameters: Sequence[Shape], result: Shape | None, role: str = "to_apply"
) -> None:
    """The computation takes these parameters and, unless `result` is None, gives that result."""
    if [p.shape for p in computation.parameters] != list(parameters) or result not in (None, computation.root.shape):
        gives = "" if result is None else f" and give {result}"
        raise InvalidArgumentError(
            f"{role} must take ({', '.join(map(str, parameters))}){gives}; "
            f"got {computation.name}{computation.program_shape}"
        )


def require_scalar_function(
    computation: HloComputation, inputs: Sequence[Shape], result: Shape, role: str = "to_apply"
) -> None:
    """The computation takes a scalar of each input's type. It may run any number of times, so it has no effects."""
    if computation.has_effect:
        raise InvalidArgumentError(f"{role} cannot have side effects, and {computation.name} has some")
    require_signature(computation, [scalar_of(shape) for shape in inputs], result, role)


def require_reducer(computation: HloComputation, inputs: Sequence[Shape], role: str = "to_apply") -> None:
    """The computation combines two scalars of each input's type into one."""
    require_scalar_function(computation, [*inputs, *inputs], bare_or_tuple([scalar_of(x) for x in inputs]), role)


def require_scalar_of(shape: Shape, value: Shape, role: str) -> None:
    if value.rank or value.element_type is not require_array(shape).element_type:
        raise InvalidArgumentError(f"{role} must be {scalar_of(require_array(shape))}; got {value}")


def scalar_of(shape: Shape) -> Shape:
    return array_shape(shape.element_type, ())


def bare_or_tuple(shapes: Sequence[Shape]) -> Shape:
    """The shape of a variadic result: one value bare, and any other number as a tuple."""
    return shapes[0] if len(shapes) == 1 else Shape.tuple(*shapes)


def pick(values: Sequence[Item], positions: Iterable[int]) -> tuple[Item, ...]:
    return tuple(map(values.__getitem__, positions))


def ranking(values: Sequence[int]) -> list[int]:
    """The positions in the order of their values, ties as they stand. Of a permutation, that is its inverse."""
    return sorted(range(len(values)), key=values.__getitem__)


def other_dimensions(rank: int, *taken: Sequence[int]) -> tuple[int, ...]:
    """The dimensions, in order, that none of `taken` lists."""
    return tuple(sorted(set(range(rank)).difference(*taken)))


def variadic_value(arrays: Sequence[Any]) -> Any:
    """The value that goes with `bare_or_tuple`."""
    return arrays[0] if len(arrays) == 1 else tuple(arrays)
