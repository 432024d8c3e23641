"""A local service's data: transfers to and from its devices, and arguments for its programs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xlacore._ext.handles import HandleMap
from xlacore.backends.devices import Buffer, Devices
from xlacore.errors import InvalidArgumentError, UnimplementedError
from xlacore.hlo.values import from_leaves
from xlacore.limits import check_tuple_depth
from xlacore.literal import Array, array_type, as_array
from xlacore.service.handles import DeviceHandle, GlobalData
from xlacore.service.program import Program
from xlacore.service.signature import check_layout
from xlacore.shape import Shape


class Arguments:
    """The buffers of one execution, as its program's layouts want them."""

    __slots__ = ("donated_handles", "leaves", "reusable")

    def __init__(self, replicas: int) -> None:
        self.leaves: list[list[Buffer]] = [[] for _ in range(replicas)]  # By replica.
        self.donated_handles: list[GlobalData] = []
        self.reusable: list[set[int]] = [set() for _ in range(replicas)]  # Donated leaves that nothing else refers to.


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
            buffers += self._in_layout(own, found, shape, ordinal)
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
        return self._by_replica(contents)[0 if replica_id is None else self.replica_ids.index(replica_id)]

    def split(self, data: GlobalData) -> list[GlobalData]:
        replicas = self._by_replica(self.handles.contents(data))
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

    def gather(
        self, program: Program, values: Sequence[Any], device: DeviceHandle, *, donate: bool, borrow: bool
    ) -> Arguments:
        """Checks the arguments. With `borrow`, literals may be read where they lie."""
        signature, name = program.signature, program.module.name
        if len(values) != len(signature.parameters):
            missing = signature.parameter_names[len(values) :]
            raise InvalidArgumentError(
                f"{name}{signature} takes {len(signature.parameters)} arguments; got {len(values)}"
                + (f", so parameter {len(values)} ({missing[0]}) is missing" if missing else "")
            )
        arguments = Arguments(len(device.ordinals))
        donated: list[tuple[GlobalData, int]] = []
        for number, (value, shape) in enumerate(zip(values, signature.parameters, strict=True)):
            is_donated = donate and number in program.donate
            try:
                self._gather(value, shape, device, borrow, arguments.leaves, donated if is_donated else None)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(
                    f"{name}: parameter {number} ({signature.parameter_names[number]}) is {shape}; {error}"
                ) from None
        for data, first in donated:
            arguments.donated_handles.append(data)
            count = sum(1 for _ in data.shape.leaves())
            for item in self.handles.sole_items(data):
                replica, leaf = divmod(item, count)
                if arguments.leaves[replica][first + leaf] is self.handles.contents(data)[item]:
                    arguments.reusable[replica].add(first + leaf)
        return arguments

    def _gather(
        self,
        value: Any,
        shape: Shape,
        device: DeviceHandle,
        borrow: bool,
        leaves: list[list[Buffer]],
        donated: list[tuple[GlobalData, int]] | None,
    ) -> None:
        if isinstance(value, GlobalData):
            contents = self.handles.contents(value)
            if value.device != device.handle:
                raise InvalidArgumentError(f"got data on device {value.device} for a run on device {device.handle}")
            if donated is not None:
                donated.append((value, len(leaves[0])))
            if value.shape is shape and len(leaves) == 1:
                leaves[0] += contents
                return
            if value.shape.row_major() != shape.row_major():
                raise InvalidArgumentError(f"got {value.shape}")
            for gathered, buffers, ordinal in zip(leaves, self._by_replica(contents), device.ordinals, strict=True):
                gathered += self._in_layout(buffers, value.shape, shape, ordinal)
        elif shape.is_tuple:
            if not isinstance(value, tuple) or len(value) != len(shape.elements):
                raise InvalidArgumentError(f"got {_describe(value)} for a tuple of {len(shape.elements)}")
            for element, element_shape in zip(value, shape.elements, strict=True):
                self._gather(element, element_shape, device, borrow, leaves, donated)
        elif isinstance(value, tuple):
            raise InvalidArgumentError(f"got {_describe(value)} for an array")
        else:
            for gathered, ordinal in zip(leaves, device.ordinals, strict=True):
                gathered.append(self._argument(value, shape, ordinal, borrow))

    def _argument(self, value: Any, shape: Shape, ordinal: int, borrow: bool) -> Buffer:
        if type(value) is not np.ndarray and (foreign := self.devices.copy_foreign(value, ordinal)):
            if foreign[0].row_major() != shape.row_major():
                raise InvalidArgumentError(f"got {foreign[0]}")
            return self._in_layout([foreign[1]], foreign[0], shape, ordinal)[0]
        array = as_array(value)
        if array.shape != shape.dimensions or not has_type(array, shape):
            hint = f", which is never cast; pass {shape.dtype} values" if array.shape == shape.dimensions else ""
            raise InvalidArgumentError(f"got {_describe(array)}{hint}")
        return (self.devices.borrow if borrow else self.devices.put)(array, shape, ordinal)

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

    def _in_layout(self, buffers: Sequence[Buffer], shape: Shape, layout: Shape, ordinal: int) -> Sequence[Buffer]:
        if shape == layout:
            return buffers
        return [
            buffer if stored == wanted else self.devices.relayout(buffer, stored, wanted, ordinal)
            for buffer, stored, wanted in zip(buffers, shape.leaves(), layout.leaves(), strict=True)
        ]

    def _by_replica(self, contents: Sequence[Buffer]) -> list[Sequence[Buffer]]:
        count = len(contents) // len(self.replica_ids)
        return [contents[index * count : (index + 1) * count] for index in range(len(self.replica_ids))]


def has_type(array: Array, shape: Shape) -> bool:
    dtype = shape.element_type.dtype
    return bool(array.dtype == dtype or (not array.dtype.isnative and array.dtype.newbyteorder("=") == dtype))


def destinations_in(out: Any, shape: Shape) -> list[Array]:
    """The arrays of a caller's `out`, checked against the result's shape."""
    if shape.is_tuple and isinstance(out, tuple | list) and len(out) == len(shape.elements):
        return [array for pair in zip(out, shape.elements, strict=True) for array in destinations_in(*pair)]
    if not (shape.is_array and isinstance(out, np.ndarray) and out.shape == shape.dimensions and has_type(out, shape)):
        raise InvalidArgumentError(f"out must be arrays of the result's shape; got {_describe(out)} for {shape}")
    if not out.flags.writeable:
        raise InvalidArgumentError(f"out must be writeable; the array for {shape} is read-only")
    return [out]


def _describe(value: Any) -> str:
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if not isinstance(value, np.ndarray):
        return type(value).__name__
    try:
        return f"{Shape.of(value).row_major()} ({value.dtype.name})"
    except (InvalidArgumentError, UnimplementedError):
        return f"an array of {value.dtype}{list(value.shape)}"


def _over_bytes(shape: Shape, buffer: Any) -> Array:
    if not shape.is_array:
        raise InvalidArgumentError(f"an in-process transfer moves one array; got {shape}")
    return array_type(shape).over_buffer(buffer)
