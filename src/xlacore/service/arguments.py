"""Checks what a caller passes to one execution, and finds or makes its buffers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xlacore.array_like import refuse_masked
from xlacore.backends.devices import Buffer
from xlacore.errors import InvalidArgumentError, UnimplementedError
from xlacore.literal import Array, as_array
from xlacore.service.allocations import Allocations
from xlacore.service.handles import DeviceHandle, GlobalData
from xlacore.service.program import Program
from xlacore.shape import Shape

_Donated = list[tuple[GlobalData, int]]  # Each with the position of its first leaf.


class Arguments:
    """The buffers of one execution, in its program's layouts. With `borrow`, literals may be read where they lie."""

    __slots__ = ("_allocations", "_borrow", "_device", "donated_handles", "leaves", "reusable")

    def __init__(
        self,
        allocations: Allocations,
        program: Program,
        values: Sequence[Any],
        device: DeviceHandle,
        *,
        donate: bool,
        borrow: bool,
    ) -> None:
        signature, name = program.signature, program.module.name
        if len(values) != len(signature.parameters):
            missing = signature.parameter_names[len(values) :]
            raise InvalidArgumentError(
                f"{name}{signature} takes {len(signature.parameters)} arguments; got {len(values)}"
                + (f", so parameter {len(values)} ({missing[0]}) is missing" if missing else "")
            )
        self._allocations, self._device, self._borrow = allocations, device, borrow
        self.leaves: list[list[Buffer]] = [[] for _ in device.ordinals]  # By replica.
        self.donated_handles: list[GlobalData] = []
        self.reusable: list[set[int]] = [set() for _ in device.ordinals]  # Donated leaves that nothing else refers to.
        donated: _Donated = []
        for number, (value, shape) in enumerate(zip(values, signature.parameters, strict=True)):
            try:
                self._add(value, shape, donated if donate and number in program.donate else None)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(
                    f"{name}: parameter {number} ({signature.parameter_names[number]}) is {shape}; {error}"
                ) from None
        for data, first in donated:
            self._donate(data, first)

    def _add(self, value: Any, shape: Shape, donated: _Donated | None) -> None:
        if isinstance(value, GlobalData):
            if donated is not None:
                donated.append((value, len(self.leaves[0])))
            self._add_data(value, shape)
        elif shape.is_tuple:
            if not isinstance(value, tuple) or len(value) != len(shape.elements):
                raise InvalidArgumentError(f"got {_describe(value)} for a tuple of {len(shape.elements)}")
            for element, element_shape in zip(value, shape.elements, strict=True):
                self._add(element, element_shape, donated)
        elif isinstance(value, tuple):
            raise InvalidArgumentError(f"got {_describe(value)} for an array")
        else:
            for leaves, ordinal in zip(self.leaves, self._device.ordinals, strict=True):
                leaves.append(self._buffer_of(value, shape, ordinal))

    def _add_data(self, data: GlobalData, shape: Shape) -> None:
        allocations, device = self._allocations, self._device
        contents = allocations.handles.contents(data)
        if data.device != device.handle:
            raise InvalidArgumentError(f"got data on device {data.device} for a run on device {device.handle}")
        if data.shape is shape and len(self.leaves) == 1:
            self.leaves[0] += contents
            return
        if data.shape.row_major() != shape.row_major():
            raise InvalidArgumentError(f"got {data.shape}")
        for leaves, buffers, ordinal in zip(
            self.leaves, allocations.by_replica(contents), device.ordinals, strict=True
        ):
            leaves += allocations.in_layout(buffers, data.shape, shape, ordinal)

    def _buffer_of(self, value: Any, shape: Shape, ordinal: int) -> Buffer:
        devices = self._allocations.devices
        if type(value) is not np.ndarray and (foreign := devices.copy_foreign(value, ordinal)):
            if foreign[0].row_major() != shape.row_major():
                raise InvalidArgumentError(f"got {foreign[0]}")
            return self._allocations.in_layout([foreign[1]], foreign[0], shape, ordinal)[0]
        array = as_array(value)
        if array.shape != shape.dimensions or not _has_type(array, shape):
            hint = f", which is never cast; pass {shape.dtype} values" if array.shape == shape.dimensions else ""
            raise InvalidArgumentError(f"got {_describe(array)}{hint}")
        return (devices.borrow if self._borrow else devices.put)(array, shape, ordinal)

    def _donate(self, data: GlobalData, first: int) -> None:
        handles, count = self._allocations.handles, sum(1 for _ in data.shape.leaves())
        self.donated_handles.append(data)
        for item in handles.sole_items(data):
            replica, leaf = divmod(item, count)
            if self.leaves[replica][first + leaf] is handles.contents(data)[item]:
                self.reusable[replica].add(first + leaf)


def _has_type(array: Array, shape: Shape) -> bool:
    dtype = shape.element_type.dtype
    return bool(array.dtype == dtype or (not array.dtype.isnative and array.dtype.newbyteorder("=") == dtype))


def destinations_in(out: Any, shape: Shape) -> list[Array]:
    """The arrays of a caller's `out`, checked against the result's shape."""
    if shape.is_tuple and isinstance(out, tuple | list) and len(out) == len(shape.elements):
        return [array for pair in zip(out, shape.elements, strict=True) for array in destinations_in(*pair)]
    if not (shape.is_array and isinstance(out, np.ndarray) and out.shape == shape.dimensions and _has_type(out, shape)):
        raise InvalidArgumentError(f"out must be arrays of the result's shape; got {_describe(out)} for {shape}")
    refuse_masked(out)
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
