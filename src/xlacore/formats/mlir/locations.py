"""Reads MLIR's `loc(...)`, once somebody asks for a line. One that is malformed has no lines, and is no error."""

from __future__ import annotations

import functools
import re

from xlacore.formats.scanner import STRING, unquote
from xlacore.hlo.locations import Location

# One or more whole lines that each define a location. JAX writes more of them than operations, so they go by unread.
DEFINITIONS = re.compile(
    rf'(?:#loc\d*+ = loc\((?:[^"\n=%{{}}]++|{STRING})*+(?:(?<=\))|(?<=\)\r))\s*+(?=#\w++ =|module\b|\Z))++', re.ASCII
)
_DEFINITION = re.compile(r"(#\w++) = loc([^\n]*+)")
_PART = re.compile(
    rf"(?P<file>{STRING})\s*+:\s*+(?P<line>\d{{1,9}}+)|{STRING}|<(?:{STRING}|[^<>\"])*+>"
    r"|(?P<alias>#[\w$.]++)|(?P<open>[(\[])|(?P<close>[)\]])"
)
# These bound the work on a text whose aliases nest or fuse without end.
_MOST_DEPTH, _MOST_FUSED = 100, 64


class LocationTable:
    """A text's location aliases."""

    def __init__(self) -> None:
        self.blocks: list[str] = []  # Matches of `DEFINITIONS`.
        self.others: dict[str, str] = {}  # What follows `loc` in each definition of any other form.
        self._found: dict[str, tuple[Location, ...]] = {}

    @functools.cached_property
    def _definitions(self) -> dict[str, str]:
        return {name: text for block in self.blocks for name, text in _DEFINITION.findall(block)} | self.others

    def read(self, text: str, depth: int = 0) -> tuple[Location, ...]:
        """A name gives the lines of what it wraps, a call site those of its innermost frame, and `fused` all."""
        if text not in self._found:
            self._found[text] = self._read(text, depth)
        return self._found[text]

    def _read(self, text: str, depth: int) -> tuple[Location, ...]:
        # For each open bracket: whether it fuses, and its locations so far. Parentheses keep the first that they get.
        groups: list[tuple[bool, dict[Location, None]]] = [(False, {})]
        for part in _PART.finditer(text):
            found: tuple[Location, ...] = ()
            if part["open"]:
                groups.append((part["open"] == "[", {}))
            elif part["close"] and len(groups) > 1:
                found = tuple(groups.pop()[1])
            fuses, collected = groups[-1]
            if collected and not (fuses and len(collected) < _MOST_FUSED):
                continue
            if part["file"] and int(part["line"]):
                found = (Location(unquote(part["file"], mlir=True), int(part["line"])),)
            elif part["alias"] and depth < _MOST_DEPTH:
                found = self.read(self._definitions.get(part["alias"], ""), depth + 1)
            collected.update(dict.fromkeys(found))
        return tuple(groups[0][1])[:_MOST_FUSED]
