"""Copies between the host and a device. Large ones pass through pinned chunks, so that the two halves overlap."""

from __future__ import annotations

import numpy as np

from xlacore._ext.copying import copy_array
from xlacore._ext.monitor import Lock
from xlacore._ext.pool import ThreadPool
from xlacore.backends.cuda.runtime.driver import Gpu
from xlacore.literal import Array, array_type, copy_as
from xlacore.shape import Shape

# The driver buffers this much by itself at no loss.
DIRECT_BYTES = 256 * 1024
CHUNK_BYTES, _CHUNKS = 4 << 20, 4
_WITHOUT_TIMING = 2


def _bytes_of(array: Array, shape: Shape) -> Array:
    """Of an array that lies in the shape's layout."""
    dense = array if shape.is_row_major else array.transpose(shape.minor_to_major[::-1])
    return dense.reshape(-1).view(np.uint8)


def upload(gpu: Gpu, address: int, array: Array, shape: Shape, pool: ThreadPool) -> None:
    """Queues the copy. The array may change as soon as this returns."""
    if not shape.nbytes:
        return
    source = _bytes_of(array if array_type(shape).can_read_in_place(array) else copy_as(array, shape, pool), shape)
    with gpu:
        if shape.nbytes <= DIRECT_BYTES:
            # The driver reads pageable memory at once, but pinned memory, as the caller's may be, only in its turn.
            gpu.cuda.memcpy_htod_async(address, source.tobytes(), gpu.stream)
        else:
            gpu.extra(_PinnedRing).upload(address, source, pool)


def download(gpu: Gpu, address: int, shape: Shape, destination: Array, pool: ThreadPool) -> None:
    """Waits for the work that is queued."""
    if not shape.nbytes:
        return
    kind = array_type(shape)
    dense = destination if kind.can_read_in_place(destination) else kind.empty()
    with gpu:
        if shape.nbytes <= DIRECT_BYTES:
            gpu.cuda.memcpy_dtoh_async(_bytes_of(dense, shape), address, gpu.stream)
            gpu.stream.synchronize()
        else:
            gpu.extra(_PinnedRing).download(address, _bytes_of(dense, shape), pool)
    if dense is not destination:
        copy_array(destination, dense, pool)


class _PinnedRing:
    """A ring of pinned chunks, each with an event for the last copy that used it."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._lock = gpu, Lock()
        self._chunks = list(gpu.cuda.pagelocked_empty((_CHUNKS, CHUNK_BYTES), np.uint8))
        self._events = [gpu.cuda.Event(_WITHOUT_TIMING) for _ in range(_CHUNKS)]

    def _parts(self, array: Array) -> list[tuple[int, Array, Array]]:
        """Each part's offset, its memory, and as much of its chunk."""
        step = min(max(array.size // _CHUNKS, DIRECT_BYTES), CHUNK_BYTES) // 4096 * 4096
        parts = [(start, array[start : start + step]) for start in range(0, array.size, step)]
        return [(start, part, self._chunks[k % _CHUNKS][: part.size]) for k, (start, part) in enumerate(parts)]

    def upload(self, address: int, source: Array, pool: ThreadPool) -> None:
        gpu = self._gpu
        with self._lock:
            for number, (offset, part, chunk) in enumerate(self._parts(source)):
                event = self._events[number % _CHUNKS]
                event.synchronize()
                copy_array(chunk, part, pool)
                gpu.cuda.memcpy_htod_async(address + offset, chunk, gpu.stream)
                event.record(gpu.stream)

    def download(self, address: int, destination: Array, pool: ThreadPool) -> None:
        gpu, parts = self._gpu, self._parts(destination)
        with self._lock:
            for number in range(len(parts) + _CHUNKS):
                event = self._events[number % _CHUNKS]
                if number >= _CHUNKS:
                    event.synchronize()
                    copy_array(*parts[number - _CHUNKS][1:], pool)
                if number < len(parts):
                    offset, _, chunk = parts[number]
                    gpu.cuda.memcpy_dtoh_async(chunk, address + offset, gpu.stream)
                    event.record(gpu.stream)
