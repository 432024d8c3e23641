"""What the formats share about source locations."""

from __future__ import annotations

import bisect
import functools
import re
from typing import Any

from xlacore.hlo.locations import Location


def location_fields(location: Location) -> dict[str, Any]:
    """As a protocol buffer has it. A file's name need not be Unicode, which its strings must be."""
    return {"file": location.file.encode(errors="backslashreplace").decode(), "line": location.line}


def location_from(message: Any) -> Location:
    return Location(message.file, message.line)


class FileLines:
    """The lines of a program's own file, which stand in for locations where its text has none."""

    def __init__(self, path: str, text: str) -> None:
        self._path, self._text = path, text

    @functools.cached_property
    def _newlines(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self._text)]

    def at(self, position: int) -> tuple[Location, ...]:
        return (Location(self._path, bisect.bisect_left(self._newlines, position) + 1),)
