"""DLPack and `__cuda_array_interface__`.

NumPy does the bookkeeping for both, on arrays whose address is the device's. Nothing may read such an array.
"""

from __future__ import annotations

import ctypes
import operator
from typing import Any

import numpy as np

from xlacore._ext.dlpack import export_array, import_array
from xlacore.backends.cuda.runtime.driver import Gpu, checked, open_gpu
from xlacore.backends.cuda.runtime.memory import DeviceBuffer
from xlacore.backends.devices import DLPACK_CPU
from xlacore.capsules import open_capsule
from xlacore.errors import InvalidArgumentError
from xlacore.literal import Array
from xlacore.shape import Shape

DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
# Where a tensor's device is, in each kind of capsule.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}


def _on_device(capsule: Any, kind: int, ordinal: int) -> Any:
    name, address = open_capsule(capsule)
    (ctypes.c_int32 * 2).from_address(address + _DEVICE_OFFSETS[name])[:] = [kind, ordinal]
    return capsule


class _Described:
    """Has NumPy make an array from a description, and keep its owner alive."""

    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__ = {key: interface.get(key) for key in ("shape", "typestr", "data", "strides")}
        self.__array_interface__["version"] = 3
        self._owner = owner


def array_interface(buffer: DeviceBuffer, shape: Shape) -> dict[str, Any]:
    """The work that makes the data has ended by the time that this returns, so there is no stream to wait for."""
    buffer.pool.gpu.synchronize()
    buffer.is_exported = True
    itemsize = shape.element_type.itemsize
    return {
        "shape": shape.dimensions,
        "typestr": shape.dtype.str,
        "data": (buffer.address if shape.size else 0, False),  # PyTorch refuses memory that is marked read-only.
        "strides": None if shape.is_row_major else tuple([stride * itemsize for stride in shape.strides]),
        "version": 3,
        "stream": None,
    }


def to_capsule(buffer: DeviceBuffer, shape: Shape, max_version: tuple[int, int] | None) -> Any:
    interface = array_interface(buffer, shape) | {"data": (buffer.address, False)}
    if shape.element_type.ml_dtypes_name:
        interface["typestr"] = shape.element_type.storage.dtype.str
    array = np.asarray(_Described(interface, buffer)).view(shape.dtype)
    options = {} if max_version is None else {"max_version": max_version}
    return _on_device(export_array(array, options), DLPACK_CUDA, buffer.pool.gpu.ordinal)


class _AsHostTensor:
    def __init__(self, value: Any, gpu: Gpu) -> None:
        self._value, self._gpu = value, gpu

    def __dlpack__(self, **_: Any) -> Any:
        """The producer makes our stream wait for its own."""
        return _on_device(self._value.__dlpack__(stream=self._gpu.stream.handle), DLPACK_CPU, 0)


def foreign_array(value: Any, near: Gpu) -> tuple[Array, Gpu] | None:
    """Another library's array and its device, on whose stream it can be read; None if it is on no GPU."""
    try:
        if hasattr(value, "__dlpack_device__"):
            kind, ordinal = value.__dlpack_device__()
            if kind not in (DLPACK_CUDA, _DLPACK_MANAGED):
                return None
            gpu = open_gpu(ordinal)
            return import_array(_AsHostTensor(value, gpu)), gpu
        interface = getattr(value, "__cuda_array_interface__", None)
        if interface is None:
            return None
        if interface.get("mask") is not None:
            raise ValueError("it has a mask")
        stream = interface.get("stream")
        if stream is not None and operator.index(stream) <= 0:
            raise ValueError(f"its stream is {stream}, which the interface forbids")
        if not interface["data"][0]:
            return np.empty(interface["shape"], interface["typestr"]), near
        array = np.asarray(_Described(interface, value))
    except (TypeError, ValueError, BufferError, RuntimeError, KeyError) as error:
        raise InvalidArgumentError(f"cannot read {type(value).__name__} as an array: {error}") from error
    with near:
        attribute = near.bindings.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        gpu = open_gpu(int(checked(near.bindings.cuPointerGetAttribute(attribute, interface["data"][0]))))
    with gpu:
        if stream is None:
            with gpu.lock:
                gpu.cuda.Context.synchronize()  # Older producers do not say which stream they used.
        else:  # It may be another device's or context's. The driver too knows the default streams as 1 and 2.
            checked(gpu.bindings.cuStreamSynchronize(gpu.bindings.CUstream(stream)))
    return array, gpu
