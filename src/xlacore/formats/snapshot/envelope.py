"""The bytes around the message of a snapshot or a saved executable. Every format version has this same envelope."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from xlacore.errors import InvalidArgumentError

# Not text, and spoilt by any transfer that treats them as text.
MAGIC, EXECUTABLE_MAGIC = b"\x89XLA\r\n\x1a\n", b"\x89XLX\r\n\x1a\n"
_NOUNS = {MAGIC: "snapshot", EXECUTABLE_MAGIC: "saved executable"}
_HEADER = struct.Struct("<8sQQ")  # The magic, the file's size, the message's size.
_CHECKSUM = struct.Struct("<I")
_BLOCK_ALIGNMENT = 64


def seal(message: bytes, blocks: Sequence[Any], magic: bytes = MAGIC) -> Iterator[Any]:
    """The file, in pieces. A block is an array of bytes, or a list of buffers, and is not copied."""
    pieces, size = [message], _HEADER.size + len(message)
    for block in blocks:
        padding = bytes(-size % _BLOCK_ALIGNMENT)
        parts = block if isinstance(block, list) else [block.data]
        pieces += [padding, *parts]
        size += len(padding) + sum(map(len, parts))
    checksum = 0
    for piece in [_HEADER.pack(magic, size + _CHECKSUM.size, len(message)), *pieces]:
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield _CHECKSUM.pack(checksum)


def _read_header(data: memoryview, magic: bytes) -> int:
    """The message's size."""
    size, noun = len(data), _NOUNS[magic]
    if not magic.startswith(start := bytes(data[: len(magic)])):
        if start in _NOUNS:
            raise InvalidArgumentError(f"this is a {_NOUNS[start]}, and not a {noun}")
        raise InvalidArgumentError(f"this is not an xlacore {noun}: it begins with {bytes(data[:16])!r}")
    if size < _HEADER.size + _CHECKSUM.size:
        raise InvalidArgumentError(f"the {noun} is truncated: it has only {size} bytes")
    _, declared, message_size = _HEADER.unpack_from(data)
    if size != declared:
        fault = "truncated" if size < declared else "corrupted"
        raise InvalidArgumentError(f"the {noun} is {fault}: it has {size} bytes, and its header says {declared}")
    return int(message_size)


class Envelope:
    """A file whose checksum holds, read from front to back."""

    def __init__(self, data: memoryview, magic: bytes = MAGIC) -> None:
        message_size, self._noun = _read_header(data, magic), _NOUNS[magic]
        self._data = data[: -_CHECKSUM.size]
        if _CHECKSUM.pack(zlib.crc32(self._data)) != data[-_CHECKSUM.size :]:
            raise InvalidArgumentError(f"the {self._noun} is corrupted: its checksum does not match its contents")
        self._position = _HEADER.size
        self.message = self._read(message_size)

    def next_block(self, size: int) -> memoryview:
        self._position += -self._position % _BLOCK_ALIGNMENT
        return self._read(size)

    def _read(self, size: int) -> memoryview:
        start, self._position = self._position, self._position + size
        if self._position > len(self._data):
            raise InvalidArgumentError(f"the {self._noun} is malformed: it lacks {size} bytes at offset {start}")
        return self._data[start : self._position]
