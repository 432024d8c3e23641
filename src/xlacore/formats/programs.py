"""Reads a program file of any kind."""

from __future__ import annotations

from xlacore.errors import InvalidArgumentError
from xlacore.formats.scanner import as_text, token
from xlacore.formats.snapshot import MAGIC, SessionModule
from xlacore.formats.snapshot.envelope import EXECUTABLE_MAGIC
from xlacore.hlo.ir import HloModule

_MLIR_START = token(r'module\b|builtin\.|func\.|sdy\.|["#!]')


def parse_program(data: bytes, path: str | None = None) -> HloModule:
    """Reads StableHLO text, HLO text, a snapshot, or the snapshot in a saved executable. The contents tell which."""
    if data.startswith(EXECUTABLE_MAGIC[:4]):
        from xlacore.formats.snapshot import saved_executable

        return SessionModule.from_bytes(saved_executable.read(memoryview(data)).snapshot, copy=False).hlo_module
    if data.startswith(MAGIC[:4]):
        return SessionModule.from_bytes(data).hlo_module
    text = as_text(data)
    if not text or text.isspace():
        raise InvalidArgumentError("the file is empty")
    if _MLIR_START.match(text):
        from xlacore.formats.stablehlo import parse_stablehlo

        return parse_stablehlo(text, path=path)
    from xlacore.formats.hlo_text import parse_hlo

    return parse_hlo(text, path)
