"""The client: every call that works over any service, local or remote."""

from __future__ import annotations

import contextlib
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from xlacore.array_like import refuse_masked
from xlacore.client.computation import Computation
from xlacore.client.loading import ComputationSource, versioned_handle
from xlacore.errors import InvalidArgumentError, UnimplementedError
from xlacore.hlo.tokens import without_tokens
from xlacore.service.handles import ChannelHandle, DeviceHandle, ExecutionHandle, GlobalData
from xlacore.service.interface import ExecutionRequest, ServiceInterface
from xlacore.service.profile import ExecutionProfile
from xlacore.service.tracker import ComputationTracker
from xlacore.shape import Shape, as_shape

Device = DeviceHandle | int | None
_MAY_BE_UNTYPED = frozenset({bool, int, float, complex, tuple})


@dataclass
class ComputationInstance:
    """One of the executions of `Client.execute_parallel`."""

    computation: Computation
    arguments: Sequence[Any] = ()
    device: Device = None
    output_layout: Shape | str | None = None
    profile: ExecutionProfile | None = None
    seed: int = 0


class Client(ComputationSource):
    """Runs computations on a service. It is thread-safe.

    Arguments are `GlobalData` or literals. A device is a `DeviceHandle`, or its number; by default
    the first. A `replica_id` is by default 0, or an MPI rank's own.
    """

    def __init__(self, stub: ServiceInterface) -> None:
        self._stub = stub

    def __repr__(self) -> str:
        return f"<Client of {self._stub!r}>"

    @property
    def stub(self) -> ServiceInterface:
        """The service that this client calls."""
        return self._stub

    @property
    def computation_tracker(self) -> ComputationTracker:
        return self._stub.computation_tracker

    def execute(
        self,
        computation: Computation,
        arguments: Sequence[Any] = (),
        *,
        output_layout: Shape | str | None = None,
        profile: ExecutionProfile | None = None,
        seed: int = 0,
        device: Device = None,
    ) -> GlobalData:
        """Compiles on first use, and runs every replica to the end. Seed 0 draws fresh numbers; others repeat."""
        return self._stub.execute(_request(computation, arguments, device, output_layout, profile, seed))

    def execute_and_transfer(
        self,
        computation: Computation,
        arguments: Sequence[Any] = (),
        *,
        output_layout: Shape | str | None = None,
        profile: ExecutionProfile | None = None,
        seed: int = 0,
        device: Device = None,
    ) -> Any:
        """As `execute`, returning the first replica's result as a literal."""
        return self._stub.execute_and_transfer(_request(computation, arguments, device, output_layout, profile, seed))

    def execute_async(
        self,
        computation: Computation,
        arguments: Sequence[Any] = (),
        *,
        output_layout: Shape | str | None = None,
        profile: ExecutionProfile | None = None,
        seed: int = 0,
        device: Device = None,
    ) -> ExecutionHandle:
        """Checks, compiles and starts an execution on a thread of its own. Literal arguments are copied."""
        return self._stub.execute_async(_request(computation, arguments, device, output_layout, profile, seed))

    def wait_for_execution(
        self, handle: ExecutionHandle, *, profile: ExecutionProfile | None = None, timeout: float | None = None
    ) -> GlobalData:
        """The result, or the execution's error. Consumes the handle, unless the time, in seconds, runs out."""
        return self._stub.wait_for_execution(handle, checked_profile(profile), _seconds(timeout))

    def cancel_execution(self, handle: ExecutionHandle) -> None:
        """Asks it to stop. Waiting for it then raises `CancelledError`, unless it had finished."""
        self._stub.cancel_execution(handle)

    def execute_parallel(self, instances: Iterable[ComputationInstance]) -> list[GlobalData]:
        """Runs all at once, instance i on device i unless it names one. One failure cancels the rest."""
        requests = []
        for index, each in enumerate(checked_list("instances", instances)):
            if not isinstance(each, ComputationInstance):
                raise InvalidArgumentError(f"instance {index} must be a ComputationInstance; got {type(each).__name__}")
            device = self._stub.get_device_handles(index + 1)[index] if each.device is None else each.device
            requests.append(
                _request(each.computation, each.arguments, device, each.output_layout, each.profile, each.seed)
            )
        return self._stub.execute_parallel(requests)

    def load_executable(self, source: str | os.PathLike[str] | bytes, *, device: Device = None) -> Any:
        """Only a `LocalClient` can."""
        raise UnimplementedError("a saved executable holds machine code, which no server accepts; load a snapshot")

    def get_device_handles(self, count: int) -> list[DeviceHandle]:
        """The first `count` groups of replicas."""
        if (count := _integer("count", count)) < 1:
            raise InvalidArgumentError(f"the count of device handles must be at least 1; got {count}")
        return self._stub.get_device_handles(count)

    def transfer_to_server(self, literal: Any, device: Device = None) -> GlobalData:
        """Copies a literal to every replica. A dense array keeps its layout."""
        return self._stub.transfer_to_server(literal, device_number(device))

    def transfer_to_replicas(self, literals: Iterable[Any], device: Device = None) -> GlobalData:
        """Copies each literal to its own replica."""
        return self._stub.transfer_to_replicas(checked_list("literals", literals), device_number(device))

    def transfer(
        self, data: GlobalData, shape_with_layout: Shape | str | None = None, replica_id: int | None = None
    ) -> Any:
        """A literal that the caller owns, in the layout given or else the stored one."""
        return self._stub.transfer(data, _optional_shape(shape_with_layout), _replica(replica_id))

    def transfer_to_server_in_process(self, shape: Shape | str, buffer: Any) -> GlobalData:
        """Stores the first bytes of a contiguous buffer verbatim, as an array of that shape and layout."""
        refuse_masked(buffer)
        return self._stub.transfer_to_server_in_process(as_shape(shape), buffer)

    def transfer_in_process(self, data: GlobalData, destination: Any) -> None:
        """Copies an array's stored bytes verbatim to the start of a contiguous, writeable buffer."""
        refuse_masked(destination)
        self._stub.transfer_in_process(data, destination)

    def transfer_to_infeed(self, literal: Any, replica_id: int | None = None, device: Device = None) -> None:
        """Queues a copy for a program's `infeed`, waiting while the queue is full."""
        self._stub.transfer_to_infeed(literal, _replica(replica_id), device_number(device))

    def transfer_from_outfeed(
        self, shape: Shape | str, replica_id: int | None = None, device: Device = None, timeout: float | None = None
    ) -> Any:
        """The oldest value that a program gave to `outfeed`, waiting for one at most `timeout` seconds."""
        return self._stub.transfer_from_outfeed(
            as_shape(shape), _replica(replica_id), device_number(device), _seconds(timeout)
        )

    def create_channel_handle(self) -> ChannelHandle:
        """A channel that joins one `send` to one `recv`, in computations that run at the same time."""
        return self._stub.create_channel_handle()

    def deconstruct_tuple(self, data: GlobalData) -> list[GlobalData]:
        """A handle for each element, without copying. They outlive the tuple."""
        return self._stub.deconstruct_tuple(data)

    def unregister(self, data: GlobalData) -> None:
        """Frees the data. Its memory stays valid for running executions and live views."""
        self._stub.unregister(data)

    def get_shape(self, data: GlobalData) -> Shape:
        """The shape, with the stored layout."""
        return self._stub.get_shape(data)

    def reset_device(self, device: Device = None) -> None:
        """Cancels the device's work, empties its feeds and frees its data."""
        self._stub.reset_device(device_number(device))


def _request(
    computation: Computation,
    arguments: Sequence[Any],
    device: Device,
    output_layout: Shape | str | None,
    profile: ExecutionProfile | None,
    seed: int,
) -> ExecutionRequest:
    handle, values = versioned_handle(computation), checked_list("arguments", arguments)
    return ExecutionRequest(
        handle,
        with_typed_scalars(values, lambda: without_tokens(computation.hlo).program_shape.parameters),
        _optional_shape(output_layout),
        checked_seed(seed),
        device_number(device),
        checked_profile(profile),
    )


def with_typed_scalars(values: Sequence[Any], parameters: Callable[[], Sequence[Shape]]) -> Sequence[Any]:
    """A Python scalar has no dtype of its own, so it takes its parameter's, as it takes an operand's in a builder."""
    if _MAY_BE_UNTYPED.isdisjoint(map(type, values)) or len(shapes := parameters()) != len(values):
        return values
    return list(map(_typed, values, shapes))


def _typed(value: Any, shape: Shape) -> Any:
    if type(value) is tuple:
        return tuple(with_typed_scalars(value, lambda: shape.elements))
    if type(value) in _MAY_BE_UNTYPED and shape.is_array:
        from xlacore.hlo import compose

        with contextlib.suppress(InvalidArgumentError):  # The service then refuses it, and names the parameter.
            return compose.lift(value, shape.element_type, "argument")["literal"]
    return value


def device_number(device: Device) -> int:
    if device is None:
        return 0
    return device.handle if isinstance(device, DeviceHandle) else _integer("a device, unless a DeviceHandle,", device)


def checked_list(name: str, values: Iterable[Any]) -> list[Any]:
    # A bare array would iterate, and pass for a list of its rows.
    if type(values) is not list and (hasattr(values, "__array__") or not isinstance(values, Iterable)):
        raise InvalidArgumentError(f"{name} must be a list; got {type(values).__name__}")
    return list(values)


def checked_seed(seed: int) -> int:
    if not -(1 << 63) <= (seed := _integer("a seed", seed)) < 1 << 64:
        raise InvalidArgumentError(f"a seed must fit in 64 bits; got {seed}")
    return seed % (1 << 64)


def checked_profile(profile: ExecutionProfile | None) -> ExecutionProfile | None:
    if profile is not None and not isinstance(profile, ExecutionProfile):
        raise InvalidArgumentError(f"profile must be an ExecutionProfile; got {profile!r}")
    return profile


def _integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidArgumentError(f"{name} must be an integer; got {value!r}") from None


def _replica(replica_id: int | None) -> int | None:
    return None if replica_id is None else _integer("replica_id", replica_id)


def _optional_shape(shape: Shape | str | None) -> Shape | None:
    return None if shape is None else as_shape(shape)


def _seconds(timeout: float | None) -> float | None:
    if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout >= 0):
        raise InvalidArgumentError(f"a timeout is None or a number of seconds from 0 up; got {timeout!r}")
    return None if timeout is None else float(timeout)
