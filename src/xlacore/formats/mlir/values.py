"""MLIR's tensor types and attribute values, as Python holds them."""

from __future__ import annotations

import functools
import re
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from xlacore.element_type import PRED, SMALL_TYPES, ElementType
from xlacore.errors import InvalidArgumentError, UnimplementedError
from xlacore.formats.elements import ELIDED, read_elements
from xlacore.formats.mlir.open_shapes import OpenArray, fixed
from xlacore.shape import Shape, array_shape

T = TypeVar("T")

_TENSOR = re.compile(r"tensor<(\*x|(?:(?:\d{1,19}|\?)x)*+)([^,]*)(?:,.*)?>", re.ASCII)
_ELEMENT_TYPES = {
    spelling: ElementType.of(name)
    for spelling, name in {
        **{f"{prefix}{bits}": f"{sign}{bits}" for prefix, sign in [("i", "s"), ("si", "s"), ("ui", "u")]
           for bits in (1, 2, 4, 8, 16, 32, 64)},
        **{name: name for name in ("f16", "bf16", "f32", "f64")},
        **{f"f{t.name[1:]}": str(t) for t in SMALL_TYPES if t.is_float},
        "i1": "pred", "index": "s64", "complex<f32>": "c64", "complex<f64>": "c128",
    }.items()
}  # fmt: skip
_MAX_LISTED = 1 << 16  # Elements of a tensor that stands for a list of dimensions or replicas.


def tensor_shape(text: str) -> Shape:
    """The shape of a type such as "tensor<2x3xf32>"."""
    return fixed(tensor_type(text))


@functools.lru_cache(maxsize=4096)
def tensor_type(text: str) -> Shape | OpenArray:
    if not (found := _TENSOR.fullmatch("".join(text.split()))):
        raise InvalidArgumentError(f"expected a type such as tensor<2x3xf32>; got {text:.60}")
    sizes, name = found.groups()
    if name.startswith("!quant"):
        raise UnimplementedError(f"quantized types are not supported: {text:.80}")
    if name not in _ELEMENT_TYPES:
        if re.fullmatch(r"[su]?i\d+|t?f\d+\w*|complex<\w+>", name):
            raise UnimplementedError(f"the element type {name:.40} is not supported")
        raise InvalidArgumentError(f"{name:.40} in {text:.60} is not an element type")
    element_type, listed = _ELEMENT_TYPES[name], sizes.split("x")[:-1]
    if "*" in listed:
        return OpenArray(element_type, None)
    if "?" in listed:
        return OpenArray(element_type, tuple(None if size == "?" else int(size) for size in listed))
    return array_shape(element_type, tuple(map(int, listed)))


class Symbol(str):
    """A reference to a function, without its "@"."""


class Layouts(NamedTuple):
    """A convolution's `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`."""

    input: list[str]
    kernel: list[str]
    output: list[str]


class Elements:
    """A `dense<...>` attribute. It is decoded on demand, so an attribute that nothing reads cannot fail."""

    def __init__(self, body: str, type_text: str, resources: dict[str, str] | None = None) -> None:
        self._body = body
        self._type_text = type_text
        self._resources = resources

    @property
    def shape(self) -> Shape:
        return tensor_shape(self._type_text)

    @functools.cached_property
    def values(self) -> NDArray[Any]:
        """The elements; with rank 0 if one value fills the shape."""
        if not self.shape.size and not self._body.strip('[], \r\n"').removeprefix("0x"):
            return np.zeros((), self.shape.dtype)
        if self._resources is not None:
            if self._body not in self._resources:
                raise InvalidArgumentError(f"{ELIDED}: use `jax.export`, or no --mlir-elide-elementsattrs-if-larger")
            return self._from_hex(self._resources[self._body][10:])  # The first four bytes are an alignment.
        if self._body.startswith('"0x'):
            return self._from_hex(self._body[3:-1])
        return read_elements(self._body, self.shape, "[")

    def _from_hex(self, digits: str) -> NDArray[Any]:
        shape = self.shape
        try:
            data = np.frombuffer(bytes.fromhex(digits), np.uint8)
        except ValueError as error:
            raise InvalidArgumentError(f"a hexadecimal constant is damaged: {error}") from None
        if shape.element_type is PRED:
            # Older printers pack eight to a byte, and write a splat as 0x00 or 0xFF.
            if data.size != shape.size and data.size == (shape.size + 7) // 8:
                data = np.unpackbits(data, count=shape.size, bitorder="little")
            data = data != 0
        elif shape.element_type.bits < 8:  # Some printers extend a sign through the byte.
            data = data & np.uint8((1 << shape.element_type.bits) - 1)
        if data.size not in (shape.nbytes, shape.element_type.itemsize):
            raise InvalidArgumentError(f"a constant of {shape} takes {shape.nbytes} bytes; got {data.size}")
        return data.view(shape.dtype).reshape(shape.dimensions if data.size == shape.nbytes else ())


class Dictionary(dict[str, Any]):
    """Named attributes. The getters take an attribute's spellings, pretty and generic, and check its type."""

    text = ""  # As it was written.

    def of(self, kind: type[T], *names: str, default: T | None = None) -> T:
        value = self._find(names, default)
        if not isinstance(value, kind):
            raise InvalidArgumentError(f"the attribute {names[-1]} has the wrong type: {value!r:.60}")
        return value

    def ints(self, *names: str, default: list[int] | None = None) -> list[int]:
        return self._checked(_listed(self._find(names, default)), names)

    def int_lists(self, *names: str, default: list[list[int]] | None = None) -> list[list[int]]:
        rows = _listed(self._find(names, default))
        return [self._checked(row, names) for row in (rows if isinstance(rows, list) else [rows])]

    def _find(self, names: tuple[str, ...], default: Any) -> Any:
        for name in names:
            if name in self:
                return self[name]
        if default is None:
            raise InvalidArgumentError(f"the attribute {names[-1]} is missing")
        return default

    @staticmethod
    def _checked(values: Any, names: tuple[str, ...]) -> list[int]:
        if not isinstance(values, list) or not all(isinstance(value, int) for value in values):
            raise InvalidArgumentError(f"the attribute {names[-1]} must list integers; got {values!r:.60}")
        return values


def _listed(value: Any) -> Any:
    return as_list(value.values, value.shape) if isinstance(value, Elements) else value


def as_list(values: NDArray[Any], shape: Shape) -> Any:
    """The nested lists of a small tensor whose `values` may be a splat."""
    if max(shape.size, *shape.dimensions, 0) > _MAX_LISTED or shape.rank > 2:
        raise InvalidArgumentError(f"{shape} is too large for a list of dimensions or replicas")
    return np.broadcast_to(values, shape.dimensions or (1,)).tolist()
