"""The `ServiceInterface` of a server in another process."""

from __future__ import annotations

import time
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from xlacore._ext.monitor import Lock
from xlacore.client.client import Client
from xlacore.errors import DeadlineExceededError, InvalidArgumentError, ResourceExhaustedError
from xlacore.formats.snapshot import SessionModule
from xlacore.hlo.ir import HloModule
from xlacore.remote.connection import Connection
from xlacore.remote.payload import shape_text
from xlacore.remote.protocol import fill_profile, messages
from xlacore.service.handles import ChannelHandle, DeviceHandle, ExecutionHandle, GlobalData, data_map, execution_map
from xlacore.service.interface import ExecutionRequest, ServiceInterface
from xlacore.service.profile import ExecutionProfile
from xlacore.service.tracker import ComputationTracker, UserComputation, VersionedComputationHandle
from xlacore.shape import Shape


class _Held:
    """Something on the server, which is freed with this object."""

    __slots__ = ("_connection", "number")

    def __init__(self, connection: Connection, number: int) -> None:
        self._connection = connection
        self.number = number

    def __del__(self) -> None:
        self._connection.release(self.number)


class RemoteService(ServiceInterface):
    """Computations are built in this process, and each version is sent once, when it first runs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._data = data_map(self)
        self._executions = execution_map(self)
        self._tracker = ComputationTracker(runs_here=False)
        self._uploaded: weakref.WeakKeyDictionary[UserComputation, dict[int, _Held]] = weakref.WeakKeyDictionary()
        self._uploading = Lock()
        weakref.finalize(self, connection.abandon)

    def __repr__(self) -> str:
        return f"<RemoteService at {self._connection.address}>"

    @property
    def computation_tracker(self) -> ComputationTracker:
        self._data.check_open()
        return self._tracker

    def close(self) -> None:
        self._tracker.close()
        self._data.close()
        self._executions.close()
        self._connection.close()

    def memory_stats(self) -> dict[str, int]:
        return dict(self._call("memory_stats")[0].statistics)

    def execute(self, request: ExecutionRequest) -> GlobalData:
        return self._data_from(self._execute("execute", request)[0])[0]

    def execute_and_transfer(self, request: ExecutionRequest) -> Any:
        return self._execute("execute_and_transfer", request)[1][0]

    def execute_async(self, request: ExecutionRequest) -> ExecutionHandle:
        (handle,) = self._execute("execute_async", request)[0].handles
        contents = (_Held(self._connection, handle.number), request.profile)
        return self._executions.add(Shape.parse(handle.shape), handle.device, contents)

    def wait_for_execution(
        self, handle: ExecutionHandle, profile: ExecutionProfile | None, timeout: float | None
    ) -> GlobalData:
        held, first_profile = self._executions.contents(handle)
        try:
            response, _ = self._call("wait_for_execution", handle=held.number, timeout=timeout)
        except Exception as error:
            # The server may have refused the wait. If the execution failed, it knows that the handle is spent.
            if not isinstance(error, DeadlineExceededError | ResourceExhaustedError):
                self._executions.discard(handle)
            raise
        self._executions.discard(handle)
        for each in (first_profile, profile):
            if each is not None:
                fill_profile(each, response.profiles[0])
        return self._data_from(response)[0]

    def cancel_execution(self, handle: ExecutionHandle) -> None:
        self._call("cancel_execution", handle=self._executions.contents(handle)[0].number)

    def execute_parallel(self, requests: Sequence[ExecutionRequest]) -> list[GlobalData]:
        arguments = [argument for request in requests for argument in request.arguments]
        response, _ = self._call("execute_parallel", arguments, executes=list(map(self._describe, requests)))
        profiles = [request.profile for request in requests if request.profile is not None]
        for profile, message in zip(profiles, response.profiles, strict=True):
            fill_profile(profile, message)
        return self._data_from(response)

    def get_device_handles(self, count: int) -> list[DeviceHandle]:
        response, _ = self._call("get_device_handles", count=min(count, (1 << 63) - 1))
        return [DeviceHandle(device.handle, tuple(device.ordinals)) for device in response.devices]

    def transfer_to_server(self, literal: Any, device: int) -> GlobalData:
        return self._data_from(self._call("transfer_to_server", [literal], device=device)[0])[0]

    def transfer_to_replicas(self, literals: Sequence[Any], device: int) -> GlobalData:
        return self._data_from(self._call("transfer_to_replicas", literals, device=device)[0])[0]

    def transfer(self, data: GlobalData, shape_with_layout: Shape | None, replica_id: int | None) -> Any:
        held, shape = self._data.contents(data), _text(shape_with_layout)
        return self._call("transfer", handle=held.number, shape=shape, replica_id=replica_id)[1][0]

    def transfer_to_infeed(self, literal: Any, replica_id: int | None, device: int) -> None:
        self._call("transfer_to_infeed", [literal], replica_id=replica_id, device=device)

    def transfer_from_outfeed(self, shape: Shape, replica_id: int | None, device: int, timeout: float | None) -> Any:
        fields = {"shape": _text(shape), "replica_id": replica_id, "device": device, "timeout": timeout}
        return self._call("transfer_from_outfeed", (), **fields)[1][0]

    def create_channel_handle(self) -> ChannelHandle:
        return ChannelHandle(self._call("create_channel_handle")[0].channel)

    def deconstruct_tuple(self, data: GlobalData) -> list[GlobalData]:
        return self._data_from(self._call("deconstruct_tuple", handle=self._data.contents(data).number)[0])

    def unregister(self, data: GlobalData) -> None:
        self._data.release(data)  # The server hears of it before any later call.

    def get_shape(self, data: GlobalData) -> Shape:
        self._data.contents(data)
        return data.shape

    def reset_device(self, device: int) -> None:
        doomed = [data for data in self._data.live_handles() if data.device == device]
        self._call("reset_device", device=device)
        for data in doomed:
            self._data.discard(data)

    def _call(self, name: str, values: Sequence[Any] = (), /, **fields: Any) -> tuple[Any, Sequence[Any]]:
        try:
            request = messages.Request(**{name: fields})
        except ValueError as error:
            raise InvalidArgumentError(f"{name}: {error}") from None
        in_use: list[_Held] = []  # Another thread's unregister must not overtake this call.

        def number_of(data: GlobalData) -> int:
            in_use.append(self._data.contents(data))
            return in_use[-1].number

        return self._connection.call(request, values, number_of if name.startswith("execute") else None)

    def _execute(self, name: str, request: ExecutionRequest) -> tuple[Any, Sequence[Any]]:
        described, start = self._describe(request), time.perf_counter_ns()
        response, values = self._call(name, request.arguments, **described)
        if request.profile is not None and response.profiles:
            fill_profile(request.profile, response.profiles[0])
            compiling = 0 if request.profile.compilation_cache_hit else int(request.profile.compile_time_ms * 1e6)
            request.profile.compute_and_transfer_time_ns = time.perf_counter_ns() - start - compiling
        return response, values

    def _describe(self, request: ExecutionRequest) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "computation": self._upload(request.computation),
            "argument_count": len(request.arguments),
            "output_layout": _text(request.output_layout),
            "seed": request.seed,
            "device": request.device,
        }
        if request.profile is not None:
            fields.update(profile=True, per_kernel=request.profile.per_kernel)
        return fields

    def _upload(self, versioned: VersionedComputationHandle) -> int:
        computation, version = self.computation_tracker.resolve_any(versioned.handle), versioned.version
        versions = self._uploaded.setdefault(computation, {})
        if version not in versions:
            with self._uploading:
                if version not in versions:
                    snapshot = SessionModule(HloModule(computation.name, computation.at(version))).to_bytes()
                    response, _ = self._call("load_snapshot", [np.frombuffer(snapshot, np.uint8)])
                    versions[version] = _Held(self._connection, response.handles[0].number)
        return versions[version].number

    def _data_from(self, response: Any) -> list[GlobalData]:
        return [
            self._data.add(Shape.parse(handle.shape), handle.device, _Held(self._connection, handle.number))
            for handle in response.handles
        ]


class RemoteClient(Client):
    """What `connect` gives. Closing it, or dropping it and its data, frees all that it has on the server."""

    def __init__(self, stub: RemoteService) -> None:
        super().__init__(stub)
        self._remote = stub

    def memory_stats(self) -> dict[str, int]:
        """As `LocalClient.memory_stats`, on the server."""
        return self._remote.memory_stats()

    def close(self) -> None:
        self._remote.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _text(shape: Shape | None) -> str | None:
    return None if shape is None else shape_text(shape)
