"""The memory of a service's GPUs."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from xlacore._ext.pool import ThreadPool
from xlacore.backends.compiler import Compiler
from xlacore.backends.cuda.runtime import interop
from xlacore.backends.cuda.runtime.driver import open_gpu, opened
from xlacore.backends.cuda.runtime.executable import CudaExecutable
from xlacore.backends.cuda.runtime.memory import DeviceBuffer
from xlacore.backends.cuda.runtime.transfers import download, upload
from xlacore.backends.devices import DLPACK_CPU, Devices, HostDevices
from xlacore.errors import XlaError
from xlacore.hlo import compose
from xlacore.hlo.config import HloModuleConfig
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.literal import Array, array_type
from xlacore.shape import Shape

# From this size, changing a layout on the device repays compiling a kernel for it.
RELAYOUT_BYTES = 1 << 20


class CudaDevices(Devices):
    def __init__(self, ordinals: tuple[int, ...], pool: ThreadPool) -> None:
        super().__init__(pool)
        self._ordinals = ordinals
        self._relayouts = functools.lru_cache(maxsize=32)(_compile_relayout)
        open_gpu(ordinals[0])  # A context takes time and memory, so the others get theirs when they are used.

    def put(self, array: Array, shape: Shape, ordinal: int) -> DeviceBuffer:
        gpu = open_gpu(ordinal)
        buffer = gpu.memory.allocate(shape.nbytes)
        upload(gpu, buffer.address, array, shape, self.pool)
        return buffer

    def read(self, buffer: DeviceBuffer, shape: Shape, destination: Array) -> None:
        download(buffer.pool.gpu, buffer.address, shape, destination, self.pool)

    def relayout(self, buffer: DeviceBuffer, shape: Shape, layout: Shape, ordinal: int) -> Any:
        if shape.nbytes < RELAYOUT_BYTES:
            return super().relayout(buffer, shape, layout, ordinal)
        return self._relayouts(shape, layout).enqueue(buffer.pool.gpu, [buffer])[0]

    def copy_foreign(self, value: Any, ordinal: int) -> tuple[Shape, DeviceBuffer] | None:
        gpu = open_gpu(ordinal)
        if (found := interop.foreign_array(value, gpu)) is None:
            return None
        array, owner = found
        shape = Shape.of(array)
        if owner is gpu and array.size and array_type(shape).can_read_in_place(array):
            buffer = gpu.memory.allocate(shape.nbytes)
            with gpu:
                gpu.cuda.memcpy_dtod_async(buffer.address, array.ctypes.data, shape.nbytes, gpu.stream)
                gpu.stream.synchronize()  # Its owner may change it once this returns.
            return shape, buffer
        # One with gaps, or on another device, passes through the host.
        low, high = byte_bounds(array)
        span = np.empty(high - low if array.size else 0, np.uint8)
        download(owner, low, Shape.of(span), span, self.pool)
        if array.size:
            array = np.ndarray(array.shape, array.dtype, span, array.ctypes.data - low, array.strides)
        return shape, self.put(array, shape, ordinal)

    def to_dlpack(self, buffer: DeviceBuffer, shape: Shape, **options: Any) -> Any:
        ordinal = buffer.pool.gpu.ordinal
        wanted = tuple(options.get("dl_device") or self.dlpack_device(ordinal))
        if wanted == self.dlpack_device(ordinal):
            if options.get("copy"):
                buffer = self.put(self.get(buffer, shape, shape), shape, ordinal)
            return interop.to_capsule(buffer, shape, options.get("max_version"))
        if wanted[0] != DLPACK_CPU or options.get("copy") is False:
            raise BufferError(f"data on GPU {ordinal} can be exported there, or copied to the CPU; got device {wanted}")
        return HostDevices(self.pool).to_dlpack(
            self.get(buffer, shape, shape), shape, max_version=options.get("max_version")
        )

    def dlpack_device(self, ordinal: int) -> tuple[int, int]:
        return interop.DLPACK_CUDA, ordinal

    def cuda_array_interface(self, buffer: DeviceBuffer, shape: Shape) -> dict[str, Any]:
        if shape.element_type.ml_dtypes_name:
            raise AttributeError(f"__cuda_array_interface__ has no {shape.element_type}; use DLPack")
        return interop.array_interface(buffer, shape)

    def memory_stats(self) -> dict[str, int]:
        pools = [gpu.memory for gpu in opened(self._ordinals)]
        return {
            "bytes_in_use": sum(pool.in_use for pool in pools),
            "peak_bytes_in_use": sum(pool.peak for pool in pools),
            "bytes_cached": sum(pool.held - pool.in_use for pool in pools),
            "bytes_limit": sum(pool.limit for pool in pools),
        }

    def reset(self, ordinal: int) -> None:
        for gpu in opened([ordinal]):
            gpu.memory.release()

    def close(self) -> None:
        self._relayouts.cache_clear()
        for gpu in opened(self._ordinals):
            with contextlib.suppress(XlaError):  # After a fault or a fork, nothing can be freed.
                gpu.memory.release()


def _compile_relayout(shape: Shape, layout: Shape) -> CudaExecutable:
    x = compose.parameter(0, shape.row_major())
    config = HloModuleConfig((shape,), layout)
    executable = Compiler.get_for_platform("cuda").compile(
        HloModule("relayout", HloComputation("relayout", [x], x), config)
    )
    assert isinstance(executable, CudaExecutable)
    return executable
