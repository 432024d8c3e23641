"""The line of the user's code that is adding an op."""

from __future__ import annotations

import bisect
import os
from types import CodeType

from xlacore._ext.graphs import CallerOrigins
from xlacore.hlo.locations import Location

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_REMEMBERED_FUNCTIONS = 256

# By the identity of a function's code, which is kept alive here: where each run of its bytecode ends, and its line.
_tables: dict[int, tuple[CodeType, list[int], list[int | None]]] = {}


def _line_at(code: CodeType, offset: int) -> tuple[Location, ...]:
    """Python finds a line by reading the function's whole table, so asking it for each op would be quadratic."""
    if (table := _tables.get(id(code))) is None:
        if len(_tables) >= _REMEMBERED_FUNCTIONS:
            _tables.clear()
        runs = list(code.co_lines())
        table = _tables[id(code)] = code, [end for _, end, _ in runs], [line for _, _, line in runs]
    _, ends, lines = table
    line = lines[bisect.bisect_right(ends, offset)]
    return (Location(code.co_filename, line),) if line else ()


set_origins_to_caller = CallerOrigins(_PACKAGE, _line_at).set
