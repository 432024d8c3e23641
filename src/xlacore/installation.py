"""Tells this build of xlacore from every other, so that code is run only by the build that generated it."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from typing import NamedTuple

_IMPORTED_NS = time.time_ns()  # The package imports this module first.


def _files() -> Iterator[os.DirEntry[str]]:
    folders = sorted(set(sys.modules["xlacore"].__path__))  # An editable install keeps its extensions apart.
    for folder in folders:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.endswith((".py", EXTENSION_SUFFIXES[0])):
                yield entry
            elif entry.name != "__pycache__" and entry.is_dir():
                folders.append(entry.path)


def _has_changed(status: os.stat_result) -> bool:
    return _IMPORTED_NS < status.st_ctime_ns <= time.time_ns()  # A file server's clock may be ahead.


def is_unchanged() -> bool:
    """Whether the files are as they were at the import. If not, this process may hold a mixture of two builds."""
    try:
        return not any(_has_changed(entry.stat()) for entry in _files())
    except OSError:
        return False


class Stamp(NamedTuple):
    """What can be told without reading the files, in a fifth of the time."""

    size: int  # Of them all. It is equal wherever the digest is.
    identity: str  # Of these very files. Where it is equal, so is the digest.


@functools.cache
def stamp() -> Stamp:
    import hashlib

    with contextlib.suppress(OSError):
        files = [(entry.path, entry.stat()) for entry in _files()]
        if _are_what_runs(files):
            facts = [(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in files]
            return Stamp(sum(status.st_size for _, status in files), hashlib.sha256(ascii(facts).encode()).hexdigest())
    return Stamp(0, _unique())


@functools.cache
def digest() -> str:
    """Of the contents of the sources and extensions, so that it is the same wherever one wheel is installed."""
    import hashlib

    total, files = hashlib.sha256(), []
    with contextlib.suppress(OSError):
        for entry in _files():
            with open(entry, "rb", buffering=0) as file:
                contents = file.read()
                files.append((entry.path, os.fstat(file.fileno())))
            total.update(os.fsencode(f"{entry.name} {len(contents)} "))
            total.update(contents)
        if _are_what_runs(files):
            return total.hexdigest()
    return _unique()


def _are_what_runs(files: list[tuple[str, os.stat_result]]) -> bool:
    """A frozen application has no sources."""
    return any(path.endswith(".py") for path, _ in files) and not any(_has_changed(status) for _, status in files)


def _unique() -> str:
    """For files that cannot be read, or have changed since the import. It matches no other process's."""
    return os.urandom(32).hex()
