"""A local service's data, and its transfers to and from the devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xlacore._ext.handles import HandleMap
from xlacore.backends.devices import Buffer, Devices
from xlacore.errors import InvalidArgumentError
from xlacore.hlo.values import from_leaves
from xlacore.limits import check_tuple_depth
from xlacore.literal import Array, array_type, as_array
from xlacore.service.handles import DeviceHandle, GlobalData
from xlacore.service.signature import check_layout
from xlacore.shape import Shape


class Allocations:
    """A handle's contents are one flat tuple of buffers: the first replica's leaves, then the next one's."""

    def __init__(self, handles: HandleMap[GlobalData], devices: Devices, replica_ids: tuple[int, ...]) -> None:
        self.handles = handles
        self.devices = devices
        self.replica_ids = replica_ids

    def put(self, literals: Sequence[Any], device: DeviceHandle) -> GlobalData:
        """Copies one literal to each replica. All are stored in the layout of the first."""
        buffers: list[Buffer] = []
        shape = self._put(literals[0], device.ordinals[0], buffers, 0)
        for literal, ordinal in zip(literals[1:], device.ordinals[1:], strict=True):
            own: list[Buffer] = []
            found = self._put(literal, ordinal, own, 0)
            if found.row_major() != shape.row_major():
                raise InvalidArgumentError(f"every replica's value must have one shape; got {shape} and {found}")
            buffers += self.in_layout(own, found, shape, ordinal)
        return self.handles.add(shape, device.handle, tuple(buffers))

    def get(self, data: GlobalData, layout: Shape | None, replica_id: int | None) -> Any:
        buffers = self.buffers(data, replica_id)
        layout = check_layout("shape_with_layout", layout, data.shape)
        return from_leaves(layout, map(self.devices.get, buffers, data.shape.leaves(), layout.leaves()))

    def put_bytes(self, shape: Shape, source: Any, device: DeviceHandle) -> GlobalData:
        array = _over_bytes(shape, source)
        buffers = tuple([self.devices.put(array, shape, ordinal) for ordinal in device.ordinals])
        return self.handles.add(shape, device.handle, buffers)

    def get_bytes(self, data: GlobalData, destination: Any) -> None:
        buffers = self.handles.contents(data)
        array = _over_bytes(data.shape, destination)
        if not array.flags.writeable:
            raise InvalidArgumentError("the destination is read-only")
        self.devices.read(buffers[0], data.shape, array)

    def buffers(self, data: GlobalData, replica_id: int | None = None) -> Sequence[Buffer]:
        """One replica's leaves."""
        contents = self.handles.contents(data)
        if replica_id is not None and replica_id not in self.replica_ids:
            raise InvalidArgumentError(f"replica_id must be one of {list(self.replica_ids)}; got {replica_id!r}")
        return self.by_replica(contents)[0 if replica_id is None else self.replica_ids.index(replica_id)]

    def split(self, data: GlobalData) -> list[GlobalData]:
        replicas = self.by_replica(self.handles.contents(data))
        if not data.shape.is_tuple:
            raise InvalidArgumentError(f"only a tuple can be deconstructed; got {data.shape}")
        elements, end = [], 0
        for shape in data.shape.elements:
            start, end = end, end + sum(1 for _ in shape.leaves())
            buffers = tuple([buffer for leaves in replicas for buffer in leaves[start:end]])
            elements.append(self.handles.add(shape, data.device, buffers))
        return elements

    def free_device(self, device: int) -> None:
        for data in self.handles.live_handles():
            if data.device == device:
                self.handles.discard(data)

    def _put(self, literal: Any, ordinal: int, buffers: list[Buffer], depth: int) -> Shape:
        if isinstance(literal, tuple):
            check_tuple_depth(depth)
            return Shape.tuple(*[self._put(element, ordinal, buffers, depth + 1) for element in literal])
        if type(literal) is not np.ndarray and (foreign := self.devices.copy_foreign(literal, ordinal)):
            buffers.append(foreign[1])
            return foreign[0]
        array = as_array(literal)
        shape = Shape.of(array)
        buffers.append(self.devices.put(array, shape, ordinal))
        return shape

    def in_layout(self, buffers: Sequence[Buffer], shape: Shape, layout: Shape, ordinal: int) -> Sequence[Buffer]:
        if shape == layout:
            return buffers
        return [
            buffer if stored == wanted else self.devices.relayout(buffer, stored, wanted, ordinal)
            for buffer, stored, wanted in zip(buffers, shape.leaves(), layout.leaves(), strict=True)
        ]

    def by_replica(self, contents: Sequence[Buffer]) -> list[Sequence[Buffer]]:
        count = len(contents) // len(self.replica_ids)
        return [contents[index * count : (index + 1) * count] for index in range(len(self.replica_ids))]


def _over_bytes(shape: Shape, buffer: Any) -> Array:
    if not shape.is_array:
        raise InvalidArgumentError(f"an in-process transfer moves one array; got {shape}")
    return array_type(shape).over_buffer(buffer)
