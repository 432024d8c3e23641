"""Reads a program file of any kind."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.errors import InvalidArgumentError
from xlacore.formats import kinds
from xlacore.formats.scanner import as_text, token
from xlacore.formats.snapshot import MAGIC, SessionModule
from xlacore.formats.snapshot.envelope import EXECUTABLE_MAGIC
from xlacore.hlo.ir import HloModule
from xlacore.shape import Dimensions

_MLIR_START = token(r'module\b|builtin\.|func\.|sdy\.|["!]|\#[\w.]++ =')
_HLO_START = token(r"HloModule\b|ENTRY\b|FileNames\b|%?[\w.\-]++ [({]")


def parse_program(data: bytes, path: str | None = None, sizes: Sequence[Dimensions] = ()) -> HloModule:
    """Reads StableHLO, HLO text, a snapshot, or the snapshot in a saved executable. The contents tell which.

    `sizes` has the dimensions of the arguments' arrays, for StableHLO that leaves some open.
    """
    if data.startswith(EXECUTABLE_MAGIC[:4]):
        from xlacore.formats.snapshot import saved_executable

        return SessionModule.from_bytes(saved_executable.read(memoryview(data)).snapshot, copy=False).hlo_module
    if data.startswith(MAGIC[:4]):
        return SessionModule.from_bytes(data).hlo_module
    text = None if kinds.is_serialized(data) else as_text(data)
    if text is None or _MLIR_START.match(text):
        from xlacore.formats.serialized import read_stablehlo

        return read_stablehlo(text or data, sizes, path)
    if not text or text.isspace():
        raise InvalidArgumentError("the file is empty")
    if not _HLO_START.match(text):
        raise kinds.no_program(None)
    from xlacore.formats.hlo_text import parse_hlo

    return parse_hlo(text, path)
