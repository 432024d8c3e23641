"""What a client asks of a service, in this process or another."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from xlacore.errors import FailedPreconditionError
from xlacore.literal import Array
from xlacore.service.handles import ChannelHandle, DeviceHandle, ExecutionHandle, GlobalData
from xlacore.service.profile import ExecutionProfile
from xlacore.service.tracker import ComputationTracker, VersionedComputationHandle
from xlacore.shape import Shape


class ExecutionRequest(NamedTuple):
    computation: VersionedComputationHandle
    arguments: Sequence[Any]  # Each is GlobalData, an array-like, or a tuple of such.
    output_layout: Shape | None = None
    seed: int = 0  # From 0 to 2^64 - 1.
    device: int = 0
    profile: ExecutionProfile | None = None


class ServiceInterface(abc.ABC):
    """The calls of `Client`, after it has checked the arguments' Python types and filled in defaults.

    A device is a `DeviceHandle`'s number. A `replica_id` of None is the first replica that the service
    holds. Literals are as the user gave them; `literal.as_literal` makes them arrays. Handles come from
    `data_map` and `execution_map`, and hold whatever the service needs to find, and finally to free, what they name.
    """

    @property
    @abc.abstractmethod
    def computation_tracker(self) -> ComputationTracker:
        """Where computations are built, always in the caller's process. Raises once the service is closed."""

    @abc.abstractmethod
    def execute(self, request: ExecutionRequest) -> GlobalData: ...

    def execute_and_transfer(self, request: ExecutionRequest) -> Any:
        with self.execute(request) as data:
            return self.transfer(data, None, None)

    @abc.abstractmethod
    def execute_async(self, request: ExecutionRequest) -> ExecutionHandle:
        """The request's profile is filled when the execution is waited for."""

    @abc.abstractmethod
    def wait_for_execution(
        self, handle: ExecutionHandle, profile: ExecutionProfile | None, timeout: float | None
    ) -> GlobalData: ...

    @abc.abstractmethod
    def cancel_execution(self, handle: ExecutionHandle) -> None: ...

    @abc.abstractmethod
    def execute_parallel(self, requests: Sequence[ExecutionRequest]) -> list[GlobalData]: ...

    @abc.abstractmethod
    def get_device_handles(self, count: int) -> list[DeviceHandle]: ...

    @abc.abstractmethod
    def transfer_to_server(self, literal: Any, device: int) -> GlobalData: ...

    @abc.abstractmethod
    def transfer_to_replicas(self, literals: Sequence[Any], device: int) -> GlobalData: ...

    @abc.abstractmethod
    def transfer(self, data: GlobalData, shape_with_layout: Shape | None, replica_id: int | None) -> Any: ...

    @abc.abstractmethod
    def transfer_to_infeed(self, literal: Any, replica_id: int | None, device: int) -> None: ...

    @abc.abstractmethod
    def transfer_from_outfeed(
        self, shape: Shape, replica_id: int | None, device: int, timeout: float | None
    ) -> Any: ...

    @abc.abstractmethod
    def create_channel_handle(self) -> ChannelHandle: ...

    @abc.abstractmethod
    def deconstruct_tuple(self, data: GlobalData) -> list[GlobalData]: ...

    @abc.abstractmethod
    def unregister(self, data: GlobalData) -> None: ...

    @abc.abstractmethod
    def get_shape(self, data: GlobalData) -> Shape: ...

    @abc.abstractmethod
    def reset_device(self, device: int) -> None: ...

    # The rest share memory with the caller, which only a service in its process can do.

    def transfer_to_server_in_process(self, shape: Shape, buffer: Any) -> GlobalData:
        _not_in_process("transfer_to_server_in_process")

    def transfer_in_process(self, data: GlobalData, destination: Any) -> None:
        _not_in_process("transfer_in_process")

    def view(self, data: GlobalData) -> Array | None:
        """A read-only array over the memory of the first replica, if the caller can address it."""
        return None

    def to_dlpack(self, data: GlobalData, options: dict[str, Any]) -> Any:
        from xlacore._ext.dlpack import export_array

        if options.get("copy") is False:
            raise BufferError("data in another process cannot be exported without a copy")
        return export_array(self.transfer(data, None, None), options)

    def dlpack_device(self, data: GlobalData) -> tuple[int, int]:
        return 1, 0  # DLPack's name for the host.

    def cuda_array_interface(self, data: GlobalData) -> dict[str, Any]:
        raise AttributeError("__cuda_array_interface__")


def _not_in_process(call: str) -> NoReturn:
    raise FailedPreconditionError(f"{call} needs a service in this process; use transfer_to_server and transfer")
