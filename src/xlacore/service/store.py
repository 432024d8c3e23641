"""Results that were slow to compute, by a digest of what they came from: in a client's memory, and on disk."""

from __future__ import annotations

import os
from collections import OrderedDict
from typing import NamedTuple

from xlacore import disk_cache
from xlacore._ext.monitor import Lock
from xlacore.errors import InvalidArgumentError
from xlacore.forking import renew_after_fork

_DEFAULT_CAPACITY = 256 << 20
_LEAST_CHARGE = 64 << 10  # For an entry, which bounds their number too.


def compile_cache_capacity() -> int:
    """The bound on a client's loaded programs. Its store holds up to a quarter as much."""
    capacity = os.environ.get("XLACORE_COMPILE_CACHE_BYTES") or str(_DEFAULT_CAPACITY)
    if not capacity.isdecimal():
        raise InvalidArgumentError(f"XLACORE_COMPILE_CACHE_BYTES must be a number of bytes; got {capacity!r}")
    return int(capacity)


def digest(label: bytes, contents: bytes) -> bytes:
    import hashlib

    total = hashlib.sha256(b"%d %b" % (len(label), label))
    total.update(contents)
    return total.digest()


class Found(NamedTuple):
    data: bytes
    place: str  # For the log.


class Store:
    """The least recently used are dropped first. It is thread-safe."""

    def __init__(self) -> None:
        self._capacity = compile_cache_capacity() // 4
        self._entries: OrderedDict[bytes, tuple[bytes, int]] = OrderedDict()  # Each with its charge.
        self._charged = 0
        self._unwritten: set[bytes] = set()  # The keys of those that were not worth a write of their own.
        self.after_fork()
        renew_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock(reentrant=True)

    @property
    def is_on(self) -> bool:
        return not disk_cache.is_cold()

    def get(self, key: bytes) -> Found | None:
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
                return Found(entry[0], "in memory")
        if (data := disk_cache.get(key)) is None:
            return None
        self._remember(key, data)
        return Found(data, "on disk")

    def put(self, key: bytes, data: bytes, is_worth_disk: bool) -> str:
        """Keeps the data, and says where, for the log."""
        self._remember(key, data)
        if not is_worth_disk and key in self._entries:
            self._unwritten.add(key)
        return "on disk" if is_worth_disk and disk_cache.put(key, data) else "in memory only"

    def write_rest(self) -> None:
        """Writes the entries that are in memory only. Together they take a twentieth as long as one by one."""
        with self._lock:
            rest = {key: data for key, (data, _) in self._entries.items() if key in self._unwritten}
            self._unwritten = set()
        disk_cache.put_all(rest)

    def clear(self) -> None:
        """Frees the memory. The disk keeps its entries."""
        with self._lock:
            self._entries, self._charged, self._unwritten = OrderedDict(), 0, set()

    def _remember(self, key: bytes, data: bytes) -> None:
        if (charge := max(len(data), _LEAST_CHARGE)) > self._capacity:
            return
        with self._lock:
            self._charged += charge - self._entries.get(key, (b"", 0))[1]
            self._entries[key] = data, charge
            while self._charged > self._capacity:
                oldest = next(iter(self._entries))
                self._charged -= self._entries[oldest][1]  # No call comes between this and the `del`, so no Ctrl-C can.
                del self._entries[oldest]
                self._unwritten.discard(oldest)
