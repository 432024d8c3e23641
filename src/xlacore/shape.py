"""Shapes: an element type, dimensions and a layout, or a tuple of shapes."""

from __future__ import annotations

import builtins
import functools
import math
import operator
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from xlacore.array_like import as_array
from xlacore.element_type import TOKEN, ElementType
from xlacore.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from xlacore.limits import MAX_ARRAY_BYTES, MAX_RANK, MAX_TUPLE_NODES, check_tuple_depth

Dimensions = tuple[int, ...]

_ABRIDGED_LENGTH = 160


class Shape:
    """An immutable shape. Make one with `array`, `tuple`, `parse` or `of`.

    `elements` holds a tuple's shapes and `size` counts an array's elements. A tuple has no data of
    its own, so its `element_type` is `TOKEN`; `is_array`, `is_tuple` and `is_token` tell the three apart.
    """

    __slots__ = (
        "_depth", "_hash", "_nodes", "dimensions", "element_type", "elements", "is_array",
        "is_row_major", "is_tuple", "minor_to_major", "nbytes", "rank", "size",
    )  # fmt: skip

    element_type: ElementType
    dimensions: Dimensions
    minor_to_major: Dimensions
    elements: builtins.tuple[Shape, ...]
    is_array: bool
    is_tuple: bool
    is_row_major: bool
    rank: int
    size: int
    nbytes: int
    _depth: int
    _hash: int
    _nodes: int

    def __init__(
        self,
        element_type: ElementType,
        dimensions: Dimensions,
        minor_to_major: Dimensions,
        elements: builtins.tuple[Shape, ...] | None = None,
    ) -> None:
        size = math.prod(dimensions)
        children = elements or ()
        fields = {
            "element_type": element_type,
            "dimensions": dimensions,
            "minor_to_major": minor_to_major,
            "elements": children,
            "is_array": element_type is not TOKEN,
            "is_tuple": elements is not None,
            "is_row_major": minor_to_major == _row_major(len(dimensions)) and all(e.is_row_major for e in children),
            "rank": len(dimensions),
            "size": size,
            "nbytes": size * element_type.itemsize + sum(e.nbytes for e in children),
            "_depth": (elements is not None) + max((e._depth for e in children), default=0),
            "_nodes": 1 + sum(e._nodes for e in children),
            "_hash": hash((element_type, dimensions, minor_to_major, elements)),
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @staticmethod
    def array(dtype: Any, dimensions: Iterable[int], minor_to_major: Iterable[int] | None = None) -> Shape:
        """An array shape, row-major unless `minor_to_major` lists its dimensions from fastest to slowest."""
        try:
            sizes = tuple(map(operator.index, dimensions))
            layout = None if minor_to_major is None else tuple(map(operator.index, minor_to_major))
        except TypeError:
            raise InvalidArgumentError(
                f"dimensions and layouts are sequences of integers; got {dimensions!r} and {minor_to_major!r}"
            ) from None
        return array_shape(ElementType.of(dtype), sizes, layout)

    @staticmethod
    def tuple(*shapes: Shape | str) -> Shape:
        """The shape of a tuple of values."""
        shape = Shape(TOKEN, (), (), tuple(map(as_shape, shapes)))
        check_tuple_depth(shape._depth - 1)
        if shape._nodes > MAX_TUPLE_NODES:
            raise ResourceExhaustedError(f"a tuple holds at most {MAX_TUPLE_NODES} values, at all its depths together")
        return shape

    @staticmethod
    def parse(text: str) -> Shape:
        """Reads XLA's spelling, such as "f32[2,3]{0,1}" or "(s32[], pred[4])"."""
        return as_shape(text)

    @staticmethod
    def of(literal: Any) -> Shape:
        """The shape of a literal. A dense array keeps its layout; any other is row-major."""
        return _shape_of(literal, 0)

    @property
    def dtype(self) -> np.dtype[Any]:
        if not self.is_array:
            raise InvalidArgumentError(f"{self} is not an array, so it has no dtype")
        return self.element_type.dtype

    @property
    def is_token(self) -> bool:
        return not (self.is_array or self.is_tuple)

    @property
    def strides(self) -> Dimensions:
        """The distance, in elements, between neighbours along each dimension."""
        strides, stride = [0] * self.rank, 1
        for dimension in self.minor_to_major:
            strides[dimension] = stride
            stride *= self.dimensions[dimension]
        return tuple(strides)

    def row_major(self) -> Shape:
        """This shape without its layouts."""
        if self.is_row_major:
            return self
        if self.is_tuple:
            return Shape.tuple(*(element.row_major() for element in self.elements))
        return array_shape(self.element_type, self.dimensions)

    def with_type(self, element_type: ElementType) -> Shape:
        """The same dimensions of another type, in row-major order."""
        return array_shape(element_type, self.dimensions)

    def with_dimensions(self, dimensions: Iterable[int]) -> Shape:
        """The same type with other dimensions, in row-major order."""
        return array_shape(self.element_type, tuple(dimensions))

    def leaves(self) -> Iterator[Shape]:
        """The arrays inside, depth first. Tokens carry no data and are left out."""
        if self.is_array:
            yield self
        for element in self.elements:
            yield from element.leaves()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Shape) and self._fields() == other._fields())

    def __hash__(self) -> int:
        return self._hash

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Shape is immutable")

    def __reduce__(self) -> builtins.tuple[Any, ...]:
        return Shape.parse, (str(self),)

    def __str__(self) -> str:
        if self.is_tuple:
            return f"({', '.join(map(str, self.elements))})"
        layout = "" if self.is_row_major else f"{{{','.join(map(str, self.minor_to_major))}}}"
        return f"{self.element_type}[{','.join(map(str, self.dimensions))}]{layout}"

    def __repr__(self) -> str:
        return f"Shape.parse('{self}')"

    def _fields(self) -> builtins.tuple[object, ...]:
        return self.element_type, self.dimensions, self.minor_to_major, self.is_tuple, self.elements


@dataclass(frozen=True)
class ProgramShape:
    """A computation's signature."""

    parameters: tuple[Shape, ...]
    parameter_names: tuple[str, ...]
    result: Shape

    def __str__(self) -> str:
        named = (f"{name}: {shape}" for name, shape in zip(self.parameter_names, self.parameters, strict=True))
        return f"({', '.join(named)}) -> {self.result}"

    def __repr__(self) -> str:
        return f"<ProgramShape {self.abridged()}>"

    def abridged(self) -> str:
        """For a repr, which a model's hundreds of parameters would swamp."""
        text = str(self)
        return text if len(text) <= _ABRIDGED_LENGTH else f"{text[: _ABRIDGED_LENGTH - 50]} ... {text[-45:]}"


def as_shape(shape: Shape | str) -> Shape:
    """Whatever takes a shape takes its string too."""
    if isinstance(shape, Shape):
        return shape
    if isinstance(shape, str):
        return _parse_whole(shape)
    raise InvalidArgumentError(f'expected a Shape or a string such as "f32[2,3]"; got {shape!r}')


def _row_major(rank: int) -> Dimensions:
    return tuple(range(rank - 1, -1, -1))


@functools.lru_cache(maxsize=4096)
def array_shape(element_type: ElementType, dimensions: Dimensions, minor_to_major: Dimensions | None = None) -> Shape:
    """`Shape.array` for arguments that have the right types already."""
    rank = len(dimensions)
    if rank > MAX_RANK:
        raise InvalidArgumentError(f"an array has at most {MAX_RANK} dimensions; got {rank}")
    if any(size < 0 for size in dimensions):
        raise InvalidArgumentError(f"dimensions cannot be negative; got {element_type}{list(dimensions)}")
    if element_type is TOKEN and rank:
        raise InvalidArgumentError(f"a token has no dimensions; got {list(dimensions)}")
    if math.prod(size or 1 for size in dimensions) * element_type.itemsize > MAX_ARRAY_BYTES:
        raise ResourceExhaustedError(f"the size of {element_type}{list(dimensions)} overflows the limit of 2^60 bytes")
    if minor_to_major is None:
        minor_to_major = _row_major(rank)
    elif sorted(minor_to_major) != list(range(rank)):
        raise InvalidArgumentError(
            f"a layout must list each dimension of {element_type}{list(dimensions)} once; got {minor_to_major}"
        )
    return Shape(element_type, dimensions, minor_to_major)


TOKEN_SHAPE = array_shape(TOKEN, ())


def _shape_of(literal: Any, depth: int) -> Shape:
    if isinstance(literal, tuple):
        check_tuple_depth(depth)
        return Shape.tuple(*(_shape_of(element, depth + 1) for element in literal))
    array = as_array(literal)
    layout = None
    if not array.flags.c_contiguous:
        order = sorted(_row_major(array.ndim), key=array.strides.__getitem__)
        if array.transpose(order).flags.f_contiguous:
            layout = tuple(order)
    return array_shape(ElementType.of(array.dtype), array.shape, layout)


_SPACE = r"\s*(?:/\*[^*]*\*/\s*)*"
_OPEN, _CLOSE, _COMMA = (re.compile(_SPACE + re.escape(mark)) for mark in "(),")
_ARRAY = re.compile(_SPACE + r"([a-z][a-z0-9]*)\[([^\]]*)\](?:\{([\d, ]*)(?::[^}]*)?\})?", re.ASCII)


def read_shape(text: str, start: int = 0, depth: int = 0) -> tuple[Shape, int]:
    """Reads the shape that begins at `start`, and returns it with the position after it."""
    if opened := _OPEN.match(text, start):
        check_tuple_depth(depth)
        elements: list[Shape] = []
        position = opened.end()
        while not (closed := _CLOSE.match(text, position)):
            if elements:
                if not (comma := _COMMA.match(text, position)):
                    raise InvalidArgumentError(f"expected ',' or ')' in a shape; got {text[position:][:40]!r}")
                position = comma.end()
            element, position = read_shape(text, position, depth + 1)
            elements.append(element)
        return Shape.tuple(*elements), closed.end()
    if not (found := _ARRAY.match(text, start)):
        raise InvalidArgumentError(f"expected a shape such as f32[2,3]; got {text[start : start + 40]!r}")
    return _read_array(*found.groups()), found.end()


@functools.lru_cache(maxsize=1024)
def _read_array(name: str, sizes: str, layout: str | None) -> Shape:
    if name.upper() not in ElementType.__members__:
        raise InvalidArgumentError(f"{name!r} is not an element type; use one of {', '.join(map(str, ElementType))}")
    if "?" in sizes or "<=" in sizes:
        raise UnimplementedError(f"dynamic shapes are not supported: {name}[{sizes}]; export with concrete sizes")
    try:
        dimensions, order = (tuple(map(int, part.split(","))) if part.strip() else () for part in (sizes, layout or ""))
    except ValueError:
        raise InvalidArgumentError(f"dimensions and layouts are lists of integers; got {name}[{sizes}]") from None
    return array_shape(ElementType.of(name), dimensions, None if layout is None else order)


@functools.lru_cache(maxsize=1024)
def _parse_whole(text: str) -> Shape:
    shape, end = read_shape(text)
    if text[end:].strip():
        raise InvalidArgumentError(f"unexpected {text[end:][:40]!r} after the shape {shape}")
    return shape
