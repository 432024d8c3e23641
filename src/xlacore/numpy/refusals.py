"""What to tell someone whose function cannot be compiled."""

from __future__ import annotations

import inspect
import linecache
import os

import numpy as np

import xlacore
from xlacore.errors import UnimplementedError

_LIBRARY_FOLDERS = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (xlacore, np))


class TracingError(UnimplementedError):
    """The function does something that `jit` cannot compile. The message has its line, and what to write instead."""


class UnrollingWarning(UserWarning):
    """A Python loop has made a program long, and so slow to compile."""


def users_line() -> tuple[str, int]:
    """The file and the line of the innermost frame outside xlacore and NumPy."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


def refusal(problem: str, advice: str, place: tuple[str, int] | None = None) -> TracingError:
    file, line = place or users_line()
    source = linecache.getline(file, line).strip()
    return TracingError(f"{file}:{line}: {problem}. {advice}." + (f"\n    {source}" if source else ""))


def branch_on_value() -> TracingError:
    return refusal(
        "this asks whether an array's value is true, as `if`, `while`, `and` and `or` do, and it has none until the "
        "function runs",
        "Write np.where, & and |, xlacore.cond or xlacore.while_loop",
    )


def shape_from_values(what: str, place: tuple[str, int] | None = None) -> TracingError:
    return refusal(
        f"the shape of {what} depends on an array's values",
        "Keep the shape fixed, and mask the elements with np.where or a `where=` argument; or do this outside `jit`",
        place,
    )


def needs_value(what: str) -> TracingError:
    return refusal(
        f"{what} needs an array's value, and it has none until the function runs",
        "Use NumPy's functions on it, make the arrays that it is assigned to in the jitted function, pass a size as an "
        "argument, and loop with xlacore.fori_loop",
    )


def unsupported(what: str, advice: str = "Write it with the functions in docs/numpy.md") -> TracingError:
    return refusal(f"{what} is not supported on traced arrays", f"{advice}, or do this outside `jit`")
