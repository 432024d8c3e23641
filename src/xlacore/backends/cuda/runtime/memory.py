"""A pool of device memory. Asking the driver takes far longer than a small program runs."""

from __future__ import annotations

import contextlib
import gc
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from xlacore.errors import ResourceExhaustedError
from xlacore.integer_math import ceil_power_of_two, round_up

if TYPE_CHECKING:
    from xlacore.backends.cuda.runtime.driver import Gpu

_Made = TypeVar("_Made")

_LEAST_BYTES, _PAGE_BYTES = 512, 2 << 20
_CACHED_SHARE = 4  # The pool grows only while it holds less than this fraction of the device unused.


def _room(nbytes: int) -> int:
    """Sizes come in classes, eight to each doubling, so that near ones can share blocks."""
    if nbytes <= _LEAST_BYTES:
        return _LEAST_BYTES
    step = min(max(ceil_power_of_two(nbytes) // 16, _LEAST_BYTES), _PAGE_BYTES)
    return round_up(nbytes, step)


class DeviceBuffer:
    """Goes back to its pool with its last reference, on whichever thread, without calling the driver."""

    __slots__ = ("address", "is_exported", "nbytes", "pool", "room")

    def __init__(self, pool: MemoryPool, address: int, nbytes: int, room: int) -> None:
        self.pool, self.address, self.nbytes, self.room = pool, address, nbytes, room
        self.is_exported = False  # Another library's streams may use it.

    def __del__(self) -> None:
        pool = self.pool
        pool.in_use -= self.room
        if self.is_exported:
            pool.returned.append((self.room, self.address))
        else:
            pool.unused[self.room].append(self.address)


class MemoryPool:
    def __init__(self, gpu: Gpu, limit: int) -> None:
        self.gpu, self.limit = gpu, limit
        self.in_use = self.peak = self.held = 0
        self.unused: defaultdict[int, list[int]] = defaultdict(list)  # Addresses, by their room.
        self.returned: list[tuple[int, int]] = []
        self._blocks: dict[int, Any] = {}

    def allocate(self, nbytes: int) -> DeviceBuffer:
        room = _room(nbytes)
        try:
            address = self.unused[room].pop()
        except IndexError:
            address = 0
        address = address or self._grow(room)
        self.in_use += room
        if self.in_use > self.peak:
            self.peak = self.in_use
        return DeviceBuffer(self, address, nbytes, room)

    def _grow(self, room: int) -> int:
        with self.gpu.owning():
            self._take_back()
            try:
                return self.unused[room].pop()
            except IndexError:
                pass
            if (self.held - self.in_use) * _CACHED_SHARE > self.limit:
                self.release()
            block = self.new_block(room)
            self._blocks[int(block)] = block
            self.held += room
            return int(block)

    def new_block(self, nbytes: int) -> Any:
        """Memory straight from the driver, inside `Gpu.owning`."""
        if nbytes <= self.limit:
            with contextlib.suppress(self.gpu.cuda.MemoryError):
                return self.making_room(lambda: self.gpu.cuda.mem_alloc(nbytes))
        raise ResourceExhaustedError(
            f"cannot allocate {nbytes} bytes on GPU {self.gpu.ordinal}; xlacore uses {self.in_use} of its {self.limit}"
        )

    def making_room(self, make: Callable[[], _Made]) -> _Made:
        """Makes something that takes device memory. If there is too little, the pool gives back what it can spare."""
        with contextlib.suppress(self.gpu.cuda.MemoryError, ResourceExhaustedError):
            return make()
        gc.collect()
        self.release()
        return make()

    def _take_back(self) -> None:
        if count := len(self.returned):
            self.gpu.cuda.Context.synchronize()
        for _ in range(count):
            room, address = self.returned.pop(0)
            self.unused[room].append(address)

    def release(self) -> None:
        """Gives the driver back all that is unused."""
        with self.gpu.owning():
            self.gpu.collect()
            self._take_back()
            freed = []
            for room, addresses in list(self.unused.items()):
                while addresses:
                    try:
                        freed.append(addresses.pop())
                    except IndexError:  # Another thread took the last.
                        break
                    self.held -= room
            self.gpu.stream.synchronize()
            for address in freed:
                self._blocks.pop(address).free()
