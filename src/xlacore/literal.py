"""Literals: arrays, or nested tuples of them, as callers hand them in."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xlacore._ext.copying import copy_array
from xlacore._ext.memory import ArrayType
from xlacore._ext.pool import ThreadPool
from xlacore._ext.transfer import copy_in_layout
from xlacore.array_like import as_array as as_array
from xlacore.errors import InvalidArgumentError
from xlacore.host import default_threads
from xlacore.limits import check_tuple_depth
from xlacore.shape import Shape

Array: TypeAlias = NDArray[Any]
Literal: TypeAlias = np.ndarray | np.generic | tuple  # type: ignore[type-arg]

array_type = functools.lru_cache(maxsize=1024)(ArrayType)
shared_pool = functools.cache(ThreadPool)  # One for each size, so that equal clients do not multiply the threads.


@functools.cache
def default_pool() -> ThreadPool:
    return shared_pool(default_threads())


def as_literal(value: Any, depth: int = 0) -> Any:
    """The same tree, with an ndarray at each leaf."""
    if not isinstance(value, tuple):
        return as_array(value)
    check_tuple_depth(depth)
    return tuple([as_literal(element, depth + 1) for element in value])


def copy_as(array: Array, shape: Shape, pool: ThreadPool) -> Array:
    """A copy in the shape's layout and in native byte order."""
    copy = array_type(shape).empty()
    copy_array(copy, array, pool)
    return copy


def relayout(array: Any, minor_to_major: Iterable[int]) -> Array:
    """A new array with equal values, whose dimensions lie in memory from fastest to slowest as listed."""
    if type(array) is not np.ndarray:
        if isinstance(array, tuple):
            raise InvalidArgumentError("relayout takes one array; got a tuple")
        array = as_array(array)
    return copy_in_layout(array, minor_to_major, default_pool())
