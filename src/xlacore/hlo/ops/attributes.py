"""Turns the values that callers give for attributes into the form that instructions hold."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xlacore.array_like import as_array
from xlacore.element_type import ElementType
from xlacore.errors import InvalidArgumentError, XlaError
from xlacore.hlo.definition import REQUIRED, Attribute, Kind
from xlacore.hlo.ir import HloComputation
from xlacore.shape import as_shape

BOOL, INT, FLOAT, STRING, INTS = map(Attribute, (Kind.BOOL, Kind.INT, Kind.FLOAT, Kind.STRING, Kind.INTS))
ELEMENT_TYPE, SHAPE, COMPUTATION = map(Attribute, (Kind.ELEMENT_TYPE, Kind.SHAPE, Kind.COMPUTATION))
OPTIONAL_INTS = Attribute(Kind.INTS, ())
FLAG = Attribute(Kind.BOOL, False)

# Generated code and snapshots hold integers in 64 bits.
_INT_LIMIT = 1 << 63


def normalised(schema: Mapping[str, Attribute], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every attribute of the schema, in its order, with defaults filled in."""
    attributes = {}
    unread = len(given)
    for name, attribute in schema.items():
        if name in given:
            value, unread = given[name], unread - 1
            try:
                value = _CONVERTERS[attribute.kind._name_](value)
            except XlaError:
                raise
            except (TypeError, ValueError, OverflowError):
                raise InvalidArgumentError(f"{name} must be {attribute.kind.value}; got {value!r:.200}") from None
        elif (value := attribute.default) is REQUIRED:
            raise InvalidArgumentError(f"the attribute {name} is missing")
        attributes[name] = value
    if unread:
        raise InvalidArgumentError(f"has no attribute {min(given.keys() - schema.keys())}")
    return attributes


def _bool(value: Any) -> bool:
    if value not in (0, 1):
        raise TypeError
    return bool(value)


def _ints(values: Any) -> tuple[int, ...]:
    integers = tuple(map(operator.index, values))
    for integer in integers:
        if not -_INT_LIMIT <= integer < _INT_LIMIT:
            raise InvalidArgumentError(f"integer attributes must fit in 64 bits; got one of {integer.bit_length()}")
    return integers


def _instance(expected: type, value: Any) -> Any:
    if not isinstance(value, expected):
        raise TypeError
    return value


def _literal(value: Any) -> np.ndarray[Any, Any]:
    array = as_array(value)
    dtype = ElementType.of(array.dtype).dtype
    flags = array.flags
    if flags.writeable or not (flags.c_contiguous and flags.aligned and array.dtype == dtype):
        array = np.array(array, dtype, order="C")
        array.flags.writeable = False
    return array


# Keyed by name, since an enum member hashes in Python.
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    Kind.BOOL.name: _bool,
    Kind.INT.name: lambda value: _ints((value,))[0],
    Kind.FLOAT.name: lambda value: float(_instance(numbers.Real, value)),
    Kind.STRING.name: lambda value: _instance(str, value),
    Kind.INTS.name: _ints,
    Kind.INT_LISTS.name: lambda lists: tuple(map(_ints, lists)),
    Kind.ELEMENT_TYPE.name: ElementType.of,
    Kind.SHAPE.name: as_shape,
    Kind.LITERAL.name: _literal,
    Kind.COMPUTATION.name: lambda value: _instance(HloComputation, value),
    Kind.COMPUTATIONS.name: lambda values: tuple(_instance(HloComputation, value) for value in values),
}
