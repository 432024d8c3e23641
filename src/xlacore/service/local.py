"""The service that runs programs in this process."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import Any

from xlacore._ext.call import NativeRoute, QueueRoute, Route
from xlacore._ext.native import Cancellation
from xlacore._ext.transfer import HostTransfers
from xlacore.backends.devices import HostDevices
from xlacore.backends.platform import Platform
from xlacore.cancelling import run_cancellable
from xlacore.errors import (
    CancelledError,
    DeadlineExceededError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from xlacore.forking import no_fork
from xlacore.hlo.values import from_leaves, leaves_of
from xlacore.literal import Array, as_literal, copy_as, shared_pool
from xlacore.service.allocations import Allocations
from xlacore.service.arguments import Arguments
from xlacore.service.compile_cache import CompileCache
from xlacore.service.execution import Execution, running, stop, wait_for
from xlacore.service.handles import ChannelHandle, DeviceHandle, ExecutionHandle, GlobalData, data_map, execution_map
from xlacore.service.interface import ExecutionRequest, ServiceInterface
from xlacore.service.links import Links
from xlacore.service.options import LocalClientOptions
from xlacore.service.profile import ExecutionProfile
from xlacore.service.program import Program
from xlacore.service.signature import make_module
from xlacore.service.toolchain import Toolchain
from xlacore.service.topology import Topology
from xlacore.service.tracker import ComputationTracker, VersionedComputationHandle
from xlacore.shape import Shape


class LocalService(ServiceInterface):
    """Owns the data, executions, feeds and compiled programs of one client. Any number may share a platform."""

    def __init__(self, options: LocalClientOptions | None = None) -> None:
        options = options or LocalClientOptions()
        options.check()
        self.platform = Platform.get(options.platform)
        if reason := self.platform.unavailable_reason():
            raise UnavailableError(f"the {self.platform} platform is unavailable: {reason}")
        self.links = Links(self.platform.name, options.number_of_replicas, options.communicator)
        self.topology = Topology(self.platform, options, self.links)
        self.pool = shared_pool(self.topology.threads)
        self._tracker = ComputationTracker(self.platform.name)
        self.toolchain = Toolchain(self.platform, self._tracker.store)
        self.compile_cache = CompileCache(self.toolchain)
        self.devices = self.platform.open_devices(self.topology.ordinals, self.pool)
        self.handles = data_map(self)
        self.allocations = Allocations(self.handles, self.devices, self.links.replica_ids)
        self._executions = execution_map(self)
        self._cancellations = [Cancellation() for _ in self.topology.groups]  # A reset replaces its device's.
        is_direct = isinstance(self.devices, HostDevices) and len(self.links.replica_ids) == 1
        self.direct_transfers = HostTransfers(self.handles, self.pool) if is_direct else None

    def __repr__(self) -> str:
        return f"<LocalService {self.platform.name}>"

    @property
    def computation_tracker(self) -> ComputationTracker:
        self.handles.check_open()
        return self._tracker

    def close(self) -> None:
        """Cancels all work and frees threads, code and memory. Every later call fails."""
        if self.handles.closed:
            return
        self.handles.close()
        self._executions.close()
        self._tracker.close()
        self._cancel(range(len(self._cancellations)), "the client was destroyed")
        self.links.close()
        self.compile_cache.clear()
        self.devices.close()
        self.pool.stop()

    def memory_stats(self) -> dict[str, int]:
        self.handles.check_open()
        return {
            **self.devices.memory_stats(),
            "live_handles": len(self.handles),
            "queued_bytes": self.links.queued_bytes,
            "compile_cache_bytes": self.compile_cache.nbytes,
        }

    # Compiling

    def compile(self, computation: VersionedComputationHandle, **choices: Any) -> tuple[Program, bool]:
        """The program under the choices of `make_module`, and whether it was cached."""
        user = self.computation_tracker.resolve_any(computation.handle)
        module = make_module(user.name, user.at(computation.version), replica_count=self.links.replica_count, **choices)
        return self.compile_cache.get(user, computation.version, module, self.poll)

    def save_program(self, program: Program, with_locations: bool = True) -> list[Any]:
        """The bytes of a saved executable, in pieces."""
        with no_fork():
            from xlacore.service.saving import save

            return save(self.toolchain, program, with_locations)

    def load_program(self, source: str | os.PathLike[str] | bytes) -> Program:
        """From a saved executable's path or bytes. No call of a remote client leads here."""
        self.handles.check_open()
        with no_fork():
            from xlacore.service.saving import load

            return run_cancellable(lambda: load(self.toolchain, source, self.links.replica_count), self.poll)

    def route(self, program: Program, device: int) -> Route | None:
        """The call path for a program, if it can take one."""
        if device not in program.routes and len(self.links.replica_ids) == 1:
            place = (program, self.handles, device, self.links.replica_ids[0])
            (ordinal,) = self.topology.groups[device].ordinals
            if program.executable.native and isinstance(self.devices, HostDevices):
                program.routes[device] = NativeRoute(*place, self.pool, self._cancellations)
            elif launcher := program.executable.direct_launcher(self.devices, ordinal):
                program.routes[device] = QueueRoute(*place, launcher, self.devices, ordinal)
        return program.routes.get(device)

    # Executing

    def prepare(
        self, program: Program, values: Sequence[Any], device: int, seed: int, *, donate: bool, borrow: bool
    ) -> Execution:
        """Checks the arguments and puts them on the device."""
        start = time.perf_counter_ns()
        group = self.device_handle(device)
        cancellation = self._cancellations[device]
        arguments = Arguments(self.allocations, program, values, group, donate=donate, borrow=borrow)
        execution = Execution(program, arguments, self.allocations, self.links, group, cancellation, seed)
        execution.created_ns = start
        return execution

    def result_data(self, execution: Execution, profile: ExecutionProfile | None) -> GlobalData:
        buffers = tuple(execution.take_results())
        execution.fill(profile)
        return self.handles.add(execution.program.signature.result, execution.device.handle, buffers)

    def result_literal(self, execution: Execution, profile: ExecutionProfile | None) -> Any:
        """The first replica's result."""
        start, program = time.perf_counter_ns(), execution.program
        arrays = map(self.devices.surrender, execution.take_results(), program.result_leaves)
        literal = from_leaves(program.signature.result, arrays)
        execution.fill(profile, time.perf_counter_ns() - start)
        return literal

    def execute(self, request: ExecutionRequest) -> GlobalData:
        execution = self._prepare_request(request, borrow=True)
        execution.run()
        return self.result_data(execution, request.profile)

    def execute_and_transfer(self, request: ExecutionRequest) -> Any:
        execution = self._prepare_request(request, borrow=True)
        execution.run()
        return self.result_literal(execution, request.profile)

    def execute_async(self, request: ExecutionRequest) -> ExecutionHandle:
        execution = self._prepare_request(request, borrow=False)
        self.links.check_can_run_in_background(execution.program.module)
        handle = self._executions.add(execution.program.signature.result, request.device, (execution, request.profile))
        execution.start()
        return handle

    def wait_for_execution(
        self, handle: ExecutionHandle, profile: ExecutionProfile | None, timeout: float | None
    ) -> GlobalData:
        execution, first_profile = self._executions.contents(handle)
        if not execution.wait(timeout, self.caller_cancellation()):
            raise DeadlineExceededError(f"{execution.program.module.name} was still running after {timeout} s")
        self._executions.release(handle)
        data = self.result_data(execution, first_profile)
        execution.fill(profile)
        return data

    def cancel_execution(self, handle: ExecutionHandle) -> None:
        self._executions.contents(handle)[0].cancellation.cancel("the execution was cancelled")

    def execute_parallel(self, requests: Sequence[ExecutionRequest]) -> list[GlobalData]:
        executions = [self._prepare_request(request, borrow=True) for request in requests]
        started: list[Execution] = []
        try:
            for execution in executions:
                execution.start()
                started.append(execution)
            wait_for(started, lambda: all(e.done for e in started) or any(e.failed for e in started), None)
        finally:
            stop(started, "a parallel execution failed")
        results, cancelled = [], None
        for execution, request in zip(executions, requests, strict=True):
            try:
                results.append(self.result_data(execution, request.profile))
            except CancelledError as error:  # It may only be the consequence of a later one's failure.
                cancelled = cancelled or error
        if cancelled:
            raise cancelled
        return results

    def _prepare_request(self, request: ExecutionRequest, *, borrow: bool) -> Execution:
        per_kernel = request.profile is not None and request.profile.per_kernel
        self.device_handle(request.device)
        program, cached = self.compile(
            request.computation, result_layout=request.output_layout, profile_kernels=per_kernel
        )
        if request.output_layout is None and not per_kernel and self.route(program, request.device):
            self.compile_cache.set_default(int(request.computation.handle), request.computation.version, program)
        execution = self.prepare(program, request.arguments, request.device, request.seed, donate=False, borrow=borrow)
        execution.compiled_now = not cached
        return execution

    # Devices

    def device_handle(self, device: int) -> DeviceHandle:
        self.handles.check_open()
        groups = self.topology.groups
        if not 0 <= device < len(groups):
            raise InvalidArgumentError(f"there is no device {device}; this client has {len(groups)}")
        return groups[device]

    def get_device_handles(self, count: int) -> list[DeviceHandle]:
        self.handles.check_open()
        groups = self.topology.groups
        if count > len(groups):
            raise ResourceExhaustedError(
                f"{count} device handles of {len(groups[0].ordinals)} replicas each need more than the client's "
                f"{len(self.topology.ordinals)} devices; see LocalClientOptions.device_count"
            )
        return list(groups[:count])

    def reset_device(self, device: int) -> None:
        group = self.device_handle(device)
        self._cancel([device], "the device was reset")
        self.links.reset(device)
        self.allocations.free_device(device)
        for ordinal in group.ordinals:
            self.devices.reset(ordinal)

    def _cancel(self, devices: Sequence[int], reason: str) -> None:
        cancellations = [self._cancellations[device] for device in devices]
        for device, cancellation in zip(devices, cancellations, strict=True):
            cancellation.cancel(reason)
            if not self.handles.closed:
                self._cancellations[device] = Cancellation()
        stop(running.under(cancellations), reason)

    # Data

    def transfer_to_server(self, literal: Any, device: int) -> GlobalData:
        return self.allocations.put([literal] * len(self.links.replica_ids), self.device_handle(device))

    def transfer_to_replicas(self, literals: Sequence[Any], device: int) -> GlobalData:
        group, links = self.device_handle(device), self.links
        if len(literals) == links.replica_count:
            literals = [literals[replica_id] for replica_id in links.replica_ids]
        elif len(literals) != len(links.replica_ids):  # An MPI rank may give just its own.
            raise InvalidArgumentError(
                f"expected a literal for each of {links.replica_count} replicas; got {len(literals)}"
            )
        return self.allocations.put(literals, group)

    def transfer(self, data: GlobalData, shape_with_layout: Shape | None, replica_id: int | None) -> Any:
        return self.allocations.get(data, shape_with_layout, replica_id)

    def transfer_to_server_in_process(self, shape: Shape, buffer: Any) -> GlobalData:
        return self.allocations.put_bytes(shape, buffer, self.device_handle(0))

    def transfer_in_process(self, data: GlobalData, destination: Any) -> None:
        self.allocations.get_bytes(data, destination)

    def deconstruct_tuple(self, data: GlobalData) -> list[GlobalData]:
        return self.allocations.split(data)

    def unregister(self, data: GlobalData) -> None:
        self.handles.release(data)

    def get_shape(self, data: GlobalData) -> Shape:
        self.handles.contents(data)
        return data.shape

    def view(self, data: GlobalData) -> Array | None:
        return self.devices.view(self.handles.contents(data)[0])

    def to_dlpack(self, data: GlobalData, options: dict[str, Any]) -> Any:
        return self.devices.to_dlpack(self.handles.contents(data)[0], data.shape, **options)

    def dlpack_device(self, data: GlobalData) -> tuple[int, int]:
        return self.devices.dlpack_device(self.device_handle(data.device).ordinals[0])

    def cuda_array_interface(self, data: GlobalData) -> dict[str, Any]:
        if not (data.is_live and data.shape.is_array):
            raise AttributeError("only live arrays have __cuda_array_interface__")
        return self.devices.cuda_array_interface(self.handles.contents(data)[0], data.shape)

    # Feeds and channels

    def transfer_to_infeed(self, literal: Any, replica_id: int | None, device: int) -> None:
        self.device_handle(device)
        literal = as_literal(literal)
        owned = self._copy(literal, Shape.of(literal).row_major())
        self.links.to_infeed(device, self._or_first(replica_id), owned, self.caller_cancellation())

    def transfer_from_outfeed(self, shape: Shape, replica_id: int | None, device: int, timeout: float | None) -> Any:
        self.device_handle(device)
        replica_id = self._or_first(replica_id)
        value = self.links.from_outfeed(device, replica_id, shape, timeout, self.caller_cancellation())
        return value if shape.is_row_major else self._copy(value, shape)

    def poll(self) -> None:
        """Raises when a caller who is waiting for a compile has to give up."""
        self.handles.check_open()
        if cancellation := self.caller_cancellation():
            cancellation.check()

    def caller_cancellation(self) -> Cancellation | None:
        """What ends the present call's wait, if its caller can go away as a remote one can."""
        return None

    def create_channel_handle(self) -> ChannelHandle:
        self.handles.check_open()
        return ChannelHandle(self.links.new_channel_id())

    def _copy(self, value: Any, shape: Shape) -> Any:
        pairs = zip(leaves_of(value), shape.leaves(), strict=True)
        return from_leaves(shape, (copy_as(array, leaf, self.pool) for array, leaf in pairs))

    def _or_first(self, replica_id: int | None) -> int:
        return self.links.replica_ids[0] if replica_id is None else replica_id
