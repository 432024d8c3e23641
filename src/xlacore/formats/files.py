"""Writing a file so that no reader ever sees half of it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Replaces the file when the block ends, and leaves it as it was if the block or the writing fails."""
    given = Path(path)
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
    except OSError as error:
        if error.filename == str(partial):
            raise type(error)(error.errno, error.strerror, str(given)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)
