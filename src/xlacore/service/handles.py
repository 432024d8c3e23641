"""What a service hands out: references to data, executions, devices and channels."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from xlacore._ext.handles import Handle, HandleMap
from xlacore.errors import InvalidArgumentError, NotFoundError
from xlacore.literal import Array

if TYPE_CHECKING:
    from xlacore.service.interface import ServiceInterface


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Compares elements, as NumPy does. By default, `data == 0` would be False whatever the data."""
    return lambda data, other: compare(data.__array__(), other)


class GlobalData(Handle):
    """A value on a device, with one copy per replica. It never changes.

    It is freed by `unregister`, by leaving `with data:`, or with its last reference.
    """

    __slots__ = ("_exported",)

    @property
    def _service(self) -> ServiceInterface:
        service: ServiceInterface = self.owner.service
        return service

    def __enter__(self) -> Self:
        self.owner.contents(self)
        return self

    def __exit__(self, *exception: object) -> None:
        if self.is_live:
            self._service.unregister(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """A read-only view where the host can address the memory, and otherwise a copy."""
        self._check_is_array()
        view = None if copy else self._service.view(self)
        if view is not None:
            return np.asarray(view, dtype, copy=copy)
        if copy is False:
            raise InvalidArgumentError("this data is not in the host's memory, so it cannot be read without a copy")
        return np.asarray(self._service.transfer(self, None, None), dtype)

    def __bool__(self) -> bool:
        return bool(self.__array__())

    def __len__(self) -> int:
        self._check_is_array()
        if not self.shape.rank:
            raise TypeError(f"{self.shape} has no length")
        return int(self.shape.dimensions[0])

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __hash__ = Handle.__hash__

    def __complex__(self) -> complex:
        return complex(self.__array__())

    def __float__(self) -> float:
        return float(self.__array__())

    def __int__(self) -> int:
        return int(self.__array__())

    def __dlpack__(self, **options: Any) -> Any:
        self._check_is_array()
        return self._service.to_dlpack(self, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._service.dlpack_device(self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        interface = self._service.cuda_array_interface(self)
        self._exported = self.owner.contents(self)  # A view keeps only this object alive, registered or not.
        return interface

    def __reduce__(self) -> Any:
        raise TypeError("GlobalData cannot be copied or pickled; transfer it first")

    def __repr__(self) -> str:
        return f"<GlobalData {self.shape} {f'on device {self.device}' if self.is_live else '(freed)'}>"

    def _check_is_array(self) -> None:
        self.owner.contents(self)
        if not self.shape.is_array:
            raise InvalidArgumentError(f"{self.shape} is not an array; use deconstruct_tuple or transfer")


class ExecutionHandle(Handle):
    """An execution that was started and has not been waited for. `shape` is its result's."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<ExecutionHandle on device {self.device}{'' if self.is_live else ' (consumed)'}>"


@dataclass(frozen=True)
class DeviceHandle:
    """One group of replicas. `handle` numbers the groups, and `ordinals` has the device of each replica."""

    handle: int
    ordinals: tuple[int, ...]


class ChannelHandle(int):
    """Joins one `send` to one `recv`. It is the `channel_id` of both."""

    __slots__ = ()

    @property
    def handle(self) -> int:
        return int(self)


def data_map(service: ServiceInterface) -> HandleMap[GlobalData]:
    message = "this GlobalData was freed: it was unregistered or donated, or its device was reset"
    return HandleMap(service, GlobalData, InvalidArgumentError, message)


def execution_map(service: ServiceInterface) -> HandleMap[ExecutionHandle]:
    return HandleMap(service, ExecutionHandle, NotFoundError, "this execution has been waited for already")
