"""The three places from which an operation's source lines can come."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from xlacore.formats.locations import FileLines
from xlacore.formats.mlir.syntax import Operation, Reader
from xlacore.formats.scanner import as_text
from xlacore.hlo.locations import Location, Origin

# Prints the program again, with its locations or without, so that a compile which asks for no line pays for none.
Reprint = Callable[[bool], str]


def origin_finder(reader: Reader, path: str | None, reprint: Reprint | None) -> Callable[[Operation], Origin] | None:
    """For a text that has been read; None if it has no lines to give."""
    if reprint is not None:
        at = _Reprinted(reprint).at
    elif reader.has_locations:
        read = reader.locations.read
        return lambda operation: (read, operation.location)
    elif path is not None:
        at = FileLines(path, reader.text).at
    else:
        return None
    return lambda operation: (at, operation.position)


class _Reprinted:
    def __init__(self, reprint: Reprint) -> None:
        self._reprint = reprint

    @functools.cached_property
    def _by_position(self) -> dict[int, tuple[Location, ...]]:
        plain, located = (Reader(as_text(self._reprint(with_locations))) for with_locations in (False, True))
        pairs = zip(_walk(plain.read_file()), _walk(located.read_file()), strict=True)
        return {bare.position: located.locations.read(twin.location) for bare, twin in pairs}

    def at(self, position: int) -> tuple[Location, ...]:
        return self._by_position.get(position, ())


def _walk(operations: Sequence[Operation]) -> Iterator[Operation]:
    pending = list(operations)
    for operation in pending:
        pending += [inner for region in operation.regions for inner in region.operations]
        yield operation
