"""A bounded folder of checksummed entries, which any number of processes share without locks.

An entry is written beside its place and renamed into it, and one that fails its checksum is a miss. So a race, a kill
or a failing disk can cost a compile, but never gives wrong bytes. Entries hold machine code, so a folder or a file
that another user could have written is not used.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import stat
import struct
import time
from collections.abc import Iterator, Mapping
from typing import BinaryIO, NamedTuple

import numpy as np

from xlacore import installation, log
from xlacore.errors import InvalidArgumentError

_DEFAULT_CAPACITY = 1 << 30
_ENTRY, _PARTIAL = ".entry", ".partial"
_OWN_FILE = r"[0-9a-f]{64}\.(entry|partial)"  # The folder may hold other files, which are left alone.
# Before an entry's data: the checksum of its name and the rest, and its writer's installation's identity and digest.
_HEADER = struct.Struct("32s64s64s")
_BLOCK_BYTES = 4096  # A file takes whole blocks.
_ABANDONED_SECONDS = 600  # No write takes this long, so an older partial file is that of a process that was killed.
# Listing so many files takes about a millisecond. A folder with more has a ledger, to which each write appends a byte
# for each block, and is listed only when that shows it to be full. A tenth is then freed, so that this is seldom.
_MOST_LISTED, _LEDGER, _SHARE_KEPT = 256, "xlacore.ledger", 0.9


class _File(NamedTuple):
    used_ns: int
    name: str
    size: int

    @property
    def blocks(self) -> int:
        return _blocks(self.size)


class Usage(NamedTuple):
    entries: int
    size: int


class UnsafeFolderError(PermissionError):
    pass


def is_cold() -> bool:
    """Whether nothing is to be stored or found, here or in memory, so tests and benchmarks see the compiler run."""
    return bool(os.environ.get("XLACORE_COLD_COMPILES"))


def folder() -> str | None:
    """None if the cache is turned off."""
    chosen = os.environ.get("XLACORE_CACHE_DIR")
    if chosen is not None:
        return os.path.expanduser(chosen) or None
    import platformdirs

    return str(platformdirs.user_cache_dir("xlacore"))


def capacity() -> int:
    chosen = os.environ.get("XLACORE_CACHE_BYTES") or str(_DEFAULT_CAPACITY)
    if not chosen.isdecimal():
        raise InvalidArgumentError(f"XLACORE_CACHE_BYTES must be a number of bytes; got {chosen!r}")
    return int(chosen)


def get(key: bytes) -> bytes | None:
    """What this build of xlacore put under the key, if it is still there and whole."""
    if (path := folder()) is None or not capacity():
        return None
    try:
        with _opened(path) as directory, _open(directory, name := _name(key), "rb") as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status) and status.st_size <= capacity()):
                return None
            checksum, identity, build = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
            if checksum != _checksum(name.encode(), identity, build, data := file.read()):
                log.info("the cache's entry %s is damaged, and is ignored", name)
                return None
            if identity.decode() != installation.stamp().identity and build.decode() != installation.digest():
                return None
            with contextlib.suppress(OSError):  # A read-only cache still serves.
                _mark_used(file)
            return data
    except FileNotFoundError:
        return None
    except OSError as error:
        _report(path, error)
        return None


def put(key: bytes, data: bytes) -> bool:
    """Whether the data was stored. No failure of the system's is an error."""
    return put_all({key: data})


def put_all(entries: Mapping[bytes, bytes]) -> bool:
    blocks = sum(_blocks(_HEADER.size + len(data)) for data in entries.values())
    if not entries or (path := folder()) is None or blocks * _BLOCK_BYTES > capacity():
        return False
    if not installation.is_unchanged():
        log.info("xlacore's files have changed since it was imported, so nothing is stored on disk")
        return False
    try:
        os.makedirs(path, 0o700, exist_ok=True)
        with _opened(path) as directory:
            for key, data in entries.items():
                _write(directory, _name(key), data)
            if not _has_room(directory, blocks):
                _trim(directory)
    except OSError as error:
        _report(path, error)
        return False
    return True


def usage(path: str) -> Usage:
    """Raises `OSError` for a folder that cannot be used."""
    with contextlib.suppress(FileNotFoundError), _opened(path) as directory:
        files = _files(directory)
        return Usage(sum(file.name.endswith(_ENTRY) for file in files), sum(file.size for file in files))
    return Usage(0, 0)


def clear(path: str) -> None:
    """Removes the entries of every build."""
    with contextlib.suppress(FileNotFoundError), _opened(path) as directory:
        for name in [_LEDGER, *(file.name for file in _files(directory))]:
            _remove(directory, name)


def _name(key: bytes) -> str:
    """The size gives nearly every build entries of its own. NumPy's version counts because it folds constants."""
    return _checksum(f"{installation.stamp().size} {np.__version__} ".encode(), key).hex() + _ENTRY


def _checksum(*parts: bytes) -> bytes:
    import hashlib

    total = hashlib.sha256()
    for part in parts:
        total.update(part)
    return total.digest()


def _blocks(size: int) -> int:
    return -(-size // _BLOCK_BYTES)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    """The folder's descriptor. Files are reached through it, so the folder cannot be swapped after the check."""
    directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not _is_private(os.fstat(directory)):
            raise UnsafeFolderError(None, "other users can write to it", path)
        yield directory
    finally:
        os.close(directory)


def _open(directory: int, name: str, mode: str, without_flags: int = 0) -> BinaryIO:
    def opener(name: str, flags: int) -> int:
        return os.open(name, flags & ~without_flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=directory)

    return open(name, mode, opener=opener)  # type: ignore[return-value]


def _mark_used(file: BinaryIO) -> None:
    now = time.time_ns()  # The file system's own clock is too coarse to order quick uses.
    os.utime(file.fileno(), ns=(now, now))


def _remove(directory: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=directory)


def _write(directory: int, name: str, data: bytes) -> None:
    writer = installation.stamp().identity.encode(), installation.digest().encode()
    partial = os.urandom(32).hex() + _PARTIAL
    try:
        with _open(directory, partial, "xb") as file:
            file.writelines([_HEADER.pack(_checksum(name.encode(), *writer, data), *writer), data])
            file.flush()
            _mark_used(file)
        os.replace(partial, name, src_dir_fd=directory, dst_dir_fd=directory)
    finally:
        _remove(directory, partial)


def _files(directory: int) -> list[_File]:
    """The least recently used first."""
    files, is_own = [], re.compile(_OWN_FILE).fullmatch
    for name in filter(is_own, os.listdir(directory)):
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(name, dir_fd=directory, follow_symlinks=False)
            if not stat.S_ISDIR(status.st_mode):
                files.append(_File(status.st_mtime_ns, name, status.st_size))
    return sorted(files)


def _has_room(directory: int, written_blocks: int) -> bool:
    """Enters a write in the ledger, and says whether that shows the folder to be within its bound."""
    with contextlib.suppress(FileNotFoundError), _open(directory, _LEDGER, "ab", os.O_CREAT) as ledger:
        ledger.write(bytes(written_blocks))
        ledger.flush()
        return ledger.tell() + _blocks(ledger.tell()) <= capacity() // _BLOCK_BYTES
    return False


def _trim(directory: int) -> None:
    files = _files(directory)
    has_ledger = len(files) > _MOST_LISTED
    total, most = sum(file.blocks for file in files), capacity() // _BLOCK_BYTES
    if has_ledger and total + _blocks(total) > most:
        most = max(int(most * _SHARE_KEPT), files[-1].blocks)
    abandoned_ns = time.time_ns() - _ABANDONED_SECONDS * 10**9
    for file in files:
        if total > most or (file.name.endswith(_PARTIAL) and file.used_ns < abandoned_ns):
            _remove(directory, file.name)
            total -= file.blocks
    if has_ledger:
        with _open(directory, _LEDGER, "ab") as ledger:
            ledger.truncate(total)
    else:
        _remove(directory, _LEDGER)


def _report(path: str, error: OSError) -> None:
    if isinstance(error, UnsafeFolderError):
        _warn_once(path)
    else:
        log.info("the cache in %s cannot be used: %s", path, error.strerror)


@functools.cache
def _warn_once(path: str) -> None:
    log.warning("xlacore's cache in %s is not used, since other users can write to it; see XLACORE_CACHE_DIR", path)
