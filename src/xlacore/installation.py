"""Tells this build of xlacore from every other, so that code is run only by the build that generated it."""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES

_IMPORTED_NS = time.time_ns()  # The package imports this module first.


def _files() -> Iterator[os.DirEntry[str]]:
    folders = sorted(set(sys.modules["xlacore"].__path__))  # An editable install keeps its extensions apart.
    for folder in folders:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith((".py", EXTENSION_SUFFIXES[0])):
                yield entry
            elif entry.name != "__pycache__" and entry.is_dir():
                folders.append(entry.path)


def is_unchanged() -> bool:
    """Whether the files are as they were at the import. If not, this process may hold a mixture of two builds."""
    try:
        return not any(_IMPORTED_NS < entry.stat().st_ctime_ns <= time.time_ns() for entry in _files())
    except OSError:
        return False


@functools.cache
def digest() -> str:
    """Of the contents of the sources and extensions, so that it is the same wherever one wheel is installed.

    Where they cannot be read, or have changed since the import, it matches no other process's.
    """
    import hashlib

    total, count = hashlib.sha256(), 0
    try:
        for entry in _files():
            with open(entry, "rb", buffering=0) as file:
                contents, changed_ns = file.read(), os.fstat(file.fileno()).st_ctime_ns
            if _IMPORTED_NS < changed_ns <= time.time_ns():
                return os.urandom(32).hex()
            total.update(os.fsencode(f"{entry.name} {len(contents)} "))
            total.update(contents)
            count += entry.name.endswith(".py")
    except OSError:
        return os.urandom(32).hex()
    return total.hexdigest() if count else os.urandom(32).hex()
