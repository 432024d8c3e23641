"""The bytes around a snapshot's message. Every format version has this same envelope."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from xlacore.errors import InvalidArgumentError

MAGIC = b"\x89XLA\r\n\x1a\n"  # Not text, and spoilt by any transfer that treats it as text.
_HEADER = struct.Struct("<8sQQ")  # The magic, the file's size, the message's size.
_CHECKSUM = struct.Struct("<I")
_BLOCK_ALIGNMENT = 64


def seal(message: bytes, blocks: Sequence[Any]) -> Iterator[Any]:
    """The file, in pieces; the blocks are not copied."""
    pieces, size = [message], _HEADER.size + len(message)
    for block in blocks:
        padding = bytes(-size % _BLOCK_ALIGNMENT)
        pieces += [padding, block.data]
        size += len(padding) + len(block)
    checksum = 0
    for piece in [_HEADER.pack(MAGIC, size + _CHECKSUM.size, len(message)), *pieces]:
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield _CHECKSUM.pack(checksum)


def _read_header(data: memoryview) -> int:
    """The message's size."""
    size = len(data)
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise InvalidArgumentError(f"this is not an xlacore snapshot: it begins with {bytes(data[:16])!r}")
    if size < _HEADER.size + _CHECKSUM.size:
        raise InvalidArgumentError(f"the snapshot is truncated: it has only {size} bytes")
    _, declared, message_size = _HEADER.unpack_from(data)
    if size != declared:
        fault = "truncated" if size < declared else "corrupted"
        raise InvalidArgumentError(f"the snapshot is {fault}: it has {size} bytes, and its header says {declared}")
    return int(message_size)


class Envelope:
    """A file whose checksum holds, read from front to back."""

    def __init__(self, data: memoryview) -> None:
        message_size = _read_header(data)
        self._data = data[: -_CHECKSUM.size]
        if _CHECKSUM.pack(zlib.crc32(self._data)) != data[-_CHECKSUM.size :]:
            raise InvalidArgumentError("the snapshot is corrupted: its checksum does not match its contents")
        self._position = _HEADER.size
        self.message = self._read(message_size)

    def next_block(self, size: int) -> memoryview:
        self._position += -self._position % _BLOCK_ALIGNMENT
        return self._read(size)

    def _read(self, size: int) -> memoryview:
        start, self._position = self._position, self._position + size
        if self._position > len(self._data):
            raise InvalidArgumentError(f"the snapshot is malformed: it lacks {size} bytes at offset {start}")
        return self._data[start : self._position]
