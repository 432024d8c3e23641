"""The memory of a platform's devices."""

from __future__ import annotations

import abc
from typing import Any, TypeAlias

from xlacore._ext import memory
from xlacore._ext.copying import copy_array
from xlacore._ext.pool import ThreadPool
from xlacore.errors import UnimplementedError
from xlacore.literal import Array, array_type, copy_as
from xlacore.shape import Shape

# One dense array on one device, as an object of the platform's choosing. Its memory is freed with
# its last reference. Views must hold a reference too: donation reuses a buffer that has no other.
Buffer: TypeAlias = Any

DLPACK_CPU = 1


class Devices(abc.ABC):
    """The devices that one service uses. Shapes here are arrays, with the layout in which the buffer is stored."""

    def __init__(self, pool: ThreadPool) -> None:
        self.pool = pool

    @abc.abstractmethod
    def put(self, array: Array, shape: Shape, ordinal: int) -> Buffer:
        """Copies an array, of any strides and byte order, to a new buffer. The array may change afterwards."""

    @abc.abstractmethod
    def read(self, buffer: Buffer, shape: Shape, destination: Array) -> None:
        """Copies a buffer into an array of any strides, once queued work has produced it."""

    @abc.abstractmethod
    def memory_stats(self) -> dict[str, int]:
        """At least `bytes_in_use`, `peak_bytes_in_use`, `bytes_cached` and `bytes_limit`."""

    def get(self, buffer: Buffer, shape: Shape, layout: Shape) -> Array:
        """A new array in the layout given."""
        array = array_type(layout).empty()
        self.read(buffer, shape, array)
        return array

    def borrow(self, array: Array, shape: Shape, ordinal: int) -> Buffer:
        """As `put`, for a run that ends before the array can change."""
        return self.put(array, shape, ordinal)

    def surrender(self, buffer: Buffer, shape: Shape) -> Array:
        """As `get`, for a buffer that nothing will use again."""
        return self.get(buffer, shape, shape)

    def relayout(self, buffer: Buffer, shape: Shape, layout: Shape, ordinal: int) -> Buffer:
        return self.put(self.get(buffer, shape, shape), layout, ordinal)

    def copy_foreign(self, value: Any, ordinal: int) -> tuple[Shape, Buffer] | None:
        """Copies another library's device array without passing through the host; None for any other value."""
        return None

    def view(self, buffer: Buffer) -> Array | None:
        """A read-only array over the buffer's own memory, if the host can address it."""
        return None

    def to_dlpack(self, buffer: Buffer, shape: Shape, **options: Any) -> Any:
        """As `__dlpack__`."""
        raise UnimplementedError("this platform does not export its memory through DLPack")

    def dlpack_device(self, ordinal: int) -> tuple[int, int]:
        return DLPACK_CPU, 0

    def cuda_array_interface(self, buffer: Buffer, shape: Shape) -> dict[str, Any]:
        raise AttributeError("__cuda_array_interface__")

    def reset(self, ordinal: int) -> None:  # noqa: B027
        """Gives up what is cached for a device whose work has stopped and whose data was freed."""

    def close(self) -> None:  # noqa: B027
        """The service has ended. Buffers that views still hold must stay valid."""


class HostDevices(Devices):
    """Devices that share the host's memory. A buffer is an ndarray, which is never handed out itself while shared."""

    def put(self, array: Array, shape: Shape, ordinal: int) -> Array:
        return copy_as(array, shape, self.pool)

    def read(self, buffer: Array, shape: Shape, destination: Array) -> None:
        copy_array(destination, buffer, self.pool)

    def borrow(self, array: Array, shape: Shape, ordinal: int) -> Array:
        return array if array_type(shape).can_read_in_place(array) else self.put(array, shape, ordinal)

    def surrender(self, buffer: Array, shape: Shape) -> Array:
        return buffer

    def relayout(self, buffer: Array, shape: Shape, layout: Shape, ordinal: int) -> Array:
        return self.borrow(buffer, layout, ordinal)

    def view(self, buffer: Array) -> Array:
        return memory.read_only_view(buffer)

    def to_dlpack(self, buffer: Array, shape: Shape, **options: Any) -> Any:
        from xlacore._ext.dlpack import export_array

        # Before version 1, DLPack cannot mark memory as read-only, and NumPy refuses to export such.
        can_be_read_only = (options.get("max_version") or (0, 0))[0] >= 1
        return export_array(self.view(buffer) if can_be_read_only else buffer, options)

    def memory_stats(self) -> dict[str, int]:
        return memory.statistics()

    def reset(self, ordinal: int) -> None:
        memory.empty_cache()

    def close(self) -> None:
        memory.empty_cache()
