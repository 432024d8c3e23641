"""Reads the source line in an instruction's `metadata`, once somebody asks for it."""

from __future__ import annotations

import functools
import re

from xlacore.formats.scanner import STRING, unquote
from xlacore.hlo.locations import Location

_FIELD = re.compile(rf"\b(\w++)\s*+=\s*+({STRING}|\d{{1,9}}+)|{STRING}", re.ASCII)
_ROW = re.compile(rf"(\d++)\s++({STRING}|\{{[^}}]*+\}})")


def has_source_lines(text: str) -> bool:
    return "stack_frame_id" in text or "source_line" in text


class DebugTables:
    """Older versions of XLA name the file and the line. Newer ones name a stack frame, in tables that open the text."""

    def __init__(self) -> None:
        self.texts: list[str] = []  # Each a title, and numbered rows.

    @functools.cached_property
    def _rows(self) -> dict[tuple[str, str | None], str]:
        return {(text.split(maxsplit=1)[0], key): row for text in self.texts for key, row in _ROW.findall(text)}

    def read(self, metadata: str) -> tuple[Location, ...]:
        fields = dict(_FIELD.findall(metadata))
        file, line = fields.get("source_file", ""), fields.get("source_line", "")
        if not file:
            frame = self._fields("StackFrames", fields.get("stack_frame_id"))
            place = self._fields("FileLocations", frame.get("file_location_id"))
            file, line = self._rows.get(("FileNames", place.get("file_name_id")), ""), place.get("line", "")
        is_whole = file.startswith('"') and line.isdigit() and int(line) > 0
        return (Location(unquote(file), int(line)),) if is_whole else ()

    def _fields(self, table: str, key: str | None) -> dict[str, str]:
        return dict(_FIELD.findall(self._rows.get((table, key), "")))
