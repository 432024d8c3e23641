"""A computation with everything that it calls, ready to be stored or sent."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from xlacore.errors import InvalidArgumentError
from xlacore.formats.files import atomic_write, read_file
from xlacore.formats.snapshot.envelope import Envelope, seal
from xlacore.formats.snapshot.message import decode, encode
from xlacore.hlo.ir import HloModule
from xlacore.limits import MAX_INSTRUCTIONS


class SessionModule:
    """A snapshot. Get one from `Computation.snapshot`, and give it to `Client.load_snapshot`."""

    def __init__(self, hlo_module: HloModule) -> None:
        self.hlo_module = hlo_module

    @property
    def name(self) -> str:
        return self.hlo_module.name

    def pieces(self, with_locations: bool = True) -> Iterator[Any]:
        """The bytes of `to_bytes` as a series of buffers, without a copy of the large constants."""
        return seal(*encode(self.hlo_module, with_locations))

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        return b"".join(self.pieces())

    @staticmethod
    def from_bytes(
        data: bytes | bytearray | memoryview, *, max_instructions: int = MAX_INSTRUCTIONS, copy: bool = True
    ) -> SessionModule:
        """Reads a snapshot, and checks all of it. Without `copy`, the caller promises never to change `data`."""
        try:
            view = memoryview(data)
        except TypeError:
            raise InvalidArgumentError(f"a snapshot is bytes; got {type(data).__name__}") from None
        envelope = Envelope(memoryview(view.tobytes()) if copy and not isinstance(data, bytes) else view.toreadonly())
        return SessionModule(decode(envelope.message, envelope.next_block, max_instructions))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole file, or leaves what was there."""
        with atomic_write(path) as file:
            file.writelines(self.pieces())

    @staticmethod
    def load(path: str | os.PathLike[str]) -> SessionModule:
        """Reads a file that `save` wrote, and checks all of it."""
        return SessionModule.from_bytes(read_file(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return SessionModule.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"<SessionModule {self.name!r}: {self.hlo_module.entry.program_shape.abridged()}>"
