"""Reading and writing users' files. A failure is an `XlaError`, and also the `OSError` that Python would raise."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from xlacore.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    XlaError,
)

_STATUSES: dict[int | None, type[XlaError]] = {
    errno.ENOENT: NotFoundError,
    **dict.fromkeys((errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG), InvalidArgumentError),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE), ResourceExhaustedError),
}


def read_file(path: str | os.PathLike[str]) -> bytes:
    with _reporting(path) as given:
        return given.read_bytes()


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Replaces the file when the block ends, and leaves it as it was if the block or the writing fails."""
    with _reporting(path) as given:
        if given.exists() and not given.is_file():  # A device or a pipe cannot be replaced, and keeps nothing.
            with given.open("wb") as stream:
                yield stream
            return
        target = given.resolve()
        partial = target.with_name(f".{os.urandom(8).hex()}.partial")
        try:
            with partial.open("xb") as file:
                if target.exists():
                    partial.chmod(target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _reporting(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Checks a path, and names it in any failure of the system's."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InvalidArgumentError(f"expected a file's path; got {path!r:.80}")
    try:
        yield Path(path)
    except XlaError:
        raise
    except OSError as error:
        raise _file_error(error.errno, error.strerror or str(error), os.fspath(path)) from None


def _file_error(number: int | None, reason: str, path: str) -> OSError:
    return _error_class(number)(number, reason, path)


@functools.cache
def _error_class(number: int | None) -> type[OSError]:
    def for_pickle(error: OSError) -> object:  # It could not find this class by its name.
        return _file_error, (number, error.strerror, error.filename)

    builtin = type(OSError(number, ""))
    return type(builtin.__name__, (builtin, _STATUSES.get(number, FailedPreconditionError)), {"__reduce__": for_pickle})
