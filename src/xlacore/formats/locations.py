"""The lines of a program's own file, which stand in for locations where its text has none."""

from __future__ import annotations

import bisect
import functools
import re

from xlacore.hlo.locations import Location


class FileLines:
    def __init__(self, path: str, text: str) -> None:
        self._path, self._text = path, text

    @functools.cached_property
    def _newlines(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self._text)]

    def at(self, position: int) -> tuple[Location, ...]:
        return (Location(self._path, bisect.bisect_left(self._newlines, position) + 1),)
