"""Reads a program file of any kind."""

from __future__ import annotations

import os
from pathlib import Path

from xlacore.errors import InvalidArgumentError
from xlacore.formats.scanner import as_text, token
from xlacore.formats.snapshot import MAGIC, SessionModule
from xlacore.hlo.ir import HloModule

_MLIR_START = token(r'module\b|builtin\.|func\.|sdy\.|["#!]')


def read_program(path: str | os.PathLike[str]) -> HloModule:
    """Reads StableHLO text, HLO text or a snapshot. The contents tell which it is, whatever the file is called."""
    data = Path(path).read_bytes()
    if data.startswith(MAGIC[:4]):
        return SessionModule.from_bytes(data).hlo_module
    text = as_text(data)
    if not text or text.isspace():
        raise InvalidArgumentError("the file is empty")
    if _MLIR_START.match(text):
        from xlacore.formats.stablehlo import parse_stablehlo

        return parse_stablehlo(text)
    from xlacore.formats.hlo_text import parse_hlo

    return parse_hlo(text)
