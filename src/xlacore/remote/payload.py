"""Values on the wire: their structure in a message, and their elements in its payload."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from xlacore.errors import InvalidArgumentError, ResourceExhaustedError
from xlacore.limits import check_tuple_depth
from xlacore.literal import Array, array_type, as_array, copy_as, default_pool
from xlacore.remote.protocol import MAX_MESSAGE_BYTES
from xlacore.service.handles import GlobalData
from xlacore.shape import Shape

CHUNK_BYTES = 1 << 20

shape_text = functools.lru_cache(maxsize=1024)(Shape.__str__)


class Outgoing:
    """A message with its values. `head` is sent first; `chunks()` follow if `payload_follows`."""

    def __init__(
        self, message: Any, values: Iterable[Any], number_of: Callable[[GlobalData], int] | None = None
    ) -> None:
        self._pieces: list[Array] = []
        self._number_of = number_of
        for value in values:
            self._describe(value, message.values.add, 0)
        self.payload_follows = sum([piece.size for piece in self._pieces]) > CHUNK_BYTES
        if self.payload_follows:
            message.payload_follows = True
        elif self._pieces:
            message.payload = b"".join([piece.data for piece in self._pieces])
        self.head: bytes = message.SerializeToString()
        if len(self.head) > MAX_MESSAGE_BYTES:
            raise ResourceExhaustedError(
                f"a message has at most {MAX_MESSAGE_BYTES} bytes; this one needs {len(self.head)}"
            )

    def chunks(self) -> Iterator[bytes]:
        """Messages that hold only `payload`, framed here because protobuf would copy the bytes twice more."""
        for piece in self._pieces:
            for start in range(0, piece.size, CHUNK_BYTES):
                chunk = piece[start : start + CHUNK_BYTES]
                yield b"".join((_frame(chunk.size), chunk.data))

    def _describe(self, value: Any, add: Callable[..., Any], depth: int) -> None:
        if isinstance(value, tuple):
            check_tuple_depth(depth)
            add(tuple=len(value))
            for element in value:
                self._describe(element, add, depth + 1)
        elif self._number_of is not None and isinstance(value, GlobalData):
            add(data=self._number_of(value))
        else:
            array = as_array(value)
            shape, text, is_dense = _wire_form(array)
            if not is_dense:
                array = copy_as(array, shape, default_pool())
            add(array=text)
            self._pieces.append(_bytes_of(array, shape))


class Incoming:
    """The values of a message. Their memory is claimed at once, and filled by `receive`."""

    def __init__(self, message: Any, find_data: Callable[[int], GlobalData] | None = None) -> None:
        self._message = message
        self._find_data = find_data
        self._pieces: list[Array] = []
        described = iter(message.values)
        self.values = [self._allocate(first, described, 0) for first in described]

    def receive(self, messages: Iterator[bytes]) -> Sequence[Any]:
        follows = self._message.payload_follows
        source = np.frombuffer(self._message.payload, np.uint8)
        for piece in self._pieces:
            while piece.size > source.size:
                piece[: source.size] = source
                piece = piece[source.size :]
                source = _unframe(next(messages, b"") if follows else b"")
            piece[:] = source[: piece.size]
            source = source[piece.size :]
        if source.size:
            raise InvalidArgumentError("the payload is longer than its values")
        return self.values

    def _allocate(self, described: Any, rest: Iterator[Any], depth: int) -> Any:
        kind = described and described.WhichOneof("kind")
        if kind == "array":
            shape = Shape.parse(described.array)
            array = array_type(shape).empty()
            self._pieces.append(_bytes_of(array, shape))
            return array
        if kind == "tuple":
            check_tuple_depth(depth)
            return tuple([self._allocate(next(rest, None), rest, depth + 1) for _ in range(described.tuple)])
        if kind == "data" and self._find_data is not None:
            return self._find_data(described.data)
        raise InvalidArgumentError("the message lacks a value")


def _wire_form(array: Array) -> tuple[Shape, str, bool]:
    """The shape in which an array is sent, its spelling, and whether the array's memory is like that already."""
    if array.flags.c_contiguous:
        return _row_major_form(array.dtype, array.shape)
    shape = Shape.of(array)
    return shape, shape_text(shape), array.dtype.isnative and not shape.is_row_major


@functools.lru_cache(maxsize=1024)
def _row_major_form(dtype: np.dtype[Any], dimensions: tuple[int, ...]) -> tuple[Shape, str, bool]:
    shape = Shape.array(dtype, dimensions)
    return shape, str(shape), dtype.isnative


def _bytes_of(array: Array, shape: Shape) -> Array:
    """A view of the memory of an array that is dense in the shape's layout."""
    if not shape.is_row_major:
        array = array.transpose(shape.minor_to_major[::-1])
    return array.reshape(-1).view(np.uint8)


def _frame(size: int) -> bytes:
    """What comes before that many bytes in field 1 of a message: its tag, and the size as a varint."""
    frame = bytearray(b"\x0a")
    while size >= 0x80:
        frame.append(size & 0x7F | 0x80)
        size >>= 7
    frame.append(size)
    return bytes(frame)


def _unframe(message: bytes) -> Array:
    for start in range(2, min(len(message), 7)):
        if len(frame := _frame(len(message) - start)) == start and message.startswith(frame):
            return np.frombuffer(message, np.uint8, offset=start)
    raise InvalidArgumentError("the payload is shorter than its values")
