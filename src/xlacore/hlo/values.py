"""The values of running programs: an array, None for a token, or a tuple of values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from xlacore.shape import Shape


def leaves_of(value: Any) -> Iterator[Any]:
    """The arrays inside, in the order of `Shape.leaves`."""
    if isinstance(value, tuple):
        for element in value:
            yield from leaves_of(element)
    elif value is not None:
        yield value


def from_leaves(shape: Shape, leaves: Iterator[Any]) -> Any:
    """The value of that shape made of the next leaves."""
    if shape.is_tuple:
        return tuple([from_leaves(element, leaves) for element in shape.elements])
    return next(leaves) if shape.is_array else None


def copy_of(value: Any) -> Any:
    """An equal value in new, row-major memory."""
    if isinstance(value, tuple):
        return tuple(map(copy_of, value))
    return None if value is None else np.array(value, order="C")
