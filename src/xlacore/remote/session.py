"""One connected client, on the server: a service of its own, and the calls of service.proto."""

from __future__ import annotations

import itertools
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xlacore._ext.monitor import Lock
from xlacore._ext.native import Cancellation
from xlacore.client.computation import Computation
from xlacore.client.loading import versioned_handle
from xlacore.client.local import LocalClient
from xlacore.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
)
from xlacore.formats.snapshot import SessionModule
from xlacore.hlo.values import from_leaves, leaves_of
from xlacore.limits import MAX_INSTRUCTIONS
from xlacore.remote.payload import Incoming, Outgoing, shape_text
from xlacore.remote.protocol import HANDLES_PER_CALL, error_message, messages, profile_message
from xlacore.service.execution import Execution
from xlacore.service.handles import ExecutionHandle, GlobalData
from xlacore.service.interface import ExecutionRequest
from xlacore.service.local import LocalService
from xlacore.service.options import LocalClientOptions
from xlacore.service.profile import ExecutionProfile
from xlacore.shape import Shape

Kept = TypeVar("Kept")

MAX_WAITING_CALLS = 512
_BRIEF_SECONDS = 0.01
_EXECUTES = frozenset({"execute", "execute_and_transfer", "execute_async", "execute_parallel"})
_MAY_WAIT = _EXECUTES | {"wait_for_execution", "transfer_to_infeed", "transfer_from_outfeed"}
_GO_AHEAD = messages.Response(go_ahead=True).SerializeToString()


@dataclass(frozen=True)
class Permissions:
    """What the operator lets clients do."""

    allowed_custom_calls: frozenset[str] = frozenset()
    max_program_bytes: int = 4 << 30
    max_instructions: int = MAX_INSTRUCTIONS
    max_clients: int = 64


class Caller:
    """The far end of one stream of calls."""

    def __init__(self) -> None:
        self.cancellation = Cancellation()
        self.last_handle = 0
        self.awaited: list[Cancellation] = []  # The executions that its present call waits for.

    def hang_up(self) -> None:
        self.cancellation.cancel("the caller has gone")
        for cancellation in self.awaited[:]:
            cancellation.cancel("the caller has gone")


@dataclass
class _Loaded:
    computation: Computation
    has_steady_time: bool  # It has no loop, branch or host call.
    is_brief: bool = False  # Too short to be worth cancelling, so it may take the local client's faster path.


class _Started(NamedTuple):
    handle: ExecutionHandle
    profile: ExecutionProfile


class _CallersService(LocalService):
    """A service whose waits end when their caller has gone."""

    def __init__(self, options: LocalClientOptions) -> None:
        super().__init__(options)
        self.current = threading.local()  # Each stream has a thread, and `caller` is set on it.
        self._started: weakref.WeakSet[Execution] = weakref.WeakSet()  # Asynchronous, and not yet seen to be done.
        self._counting = Lock()

    def caller_cancellation(self) -> Cancellation:
        caller: Caller = self.current.caller
        return caller.cancellation

    def execute_async(self, request: ExecutionRequest) -> ExecutionHandle:
        handle = super().execute_async(request)
        with self._counting:
            self._started.add(self._executions.contents(handle)[0])
        return handle

    def runs_more_than(self, count: int) -> bool:
        """Whether more asynchronous executions than that are unfinished."""
        if len(self._started) <= count:
            return False
        with self._counting:
            self._started = weakref.WeakSet([execution for execution in self._started if not execution.done])
            return len(self._started) > count

    def prepare(self, *arguments: Any, **options: Any) -> Execution:
        execution = super().prepare(*arguments, **options)
        self.current.caller.awaited.append(execution.cancellation)
        self.caller_cancellation().check()
        return execution


class Session:
    """Handles, feeds and channels are numbered within a session, so no client can even name another's."""

    def __init__(self, options: LocalClientOptions, permissions: Permissions) -> None:
        self._permissions = permissions
        self._service = _CallersService(options)
        self._client = LocalClient(self._service)
        self._kept: dict[int, object] = {}
        self._abandoned: set[int] = set()  # The ids of calls whose handles nobody will ever hear of.
        self._waiting: dict[Caller, int] = {}  # How many calls each counts as.
        self.callers: set[Caller] = set()

    def release(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            if number % HANDLES_PER_CALL:
                self._kept.pop(number, None)
            else:
                self._abandoned.add(number // HANDLES_PER_CALL)
                while self._kept.pop(number := number + 1, None) is not None:
                    pass

    def close(self) -> None:
        self._service.close()
        self._kept.clear()

    def answer(self, message: bytes, later: Iterator[bytes], caller: Caller) -> Iterator[bytes]:
        """The replies to the call that begins with a message."""
        response = messages.Response()
        self._service.current.caller = caller
        try:
            request = messages.Request.FromString(message)
            self.release(request.release)
            caller.last_handle = request.id * HANDLES_PER_CALL
            name = request.WhichOneof("call")
            self._admit(name, request, caller)
            incoming = Incoming(request, self._find_data)
            if request.payload_follows:
                yield _GO_AHEAD
            results = name and getattr(self, f"_{name}")(getattr(request, name), incoming.receive(later), response)
            del incoming
            outgoing = Outgoing(response, results or ())
        except Exception as error:
            self.release([handle.number for handle in response.handles])
            outgoing = Outgoing(messages.Response(error=error_message(error)), ())
        finally:
            self._waiting.pop(caller, None)
            caller.awaited.clear()
        if self._abandoned and caller.last_handle // HANDLES_PER_CALL in self._abandoned:
            self.release([handle.number for handle in response.handles])
        yield outgoing.head
        if outgoing.payload_follows:
            yield from outgoing.chunks()

    def _admit(self, name: str | None, request: Any, caller: Caller) -> None:
        """Refuses what is over a limit before its payload is sent."""
        if name in _MAY_WAIT:
            self._waiting[caller] = len(request.execute_parallel.executes) if name == "execute_parallel" else 1
            room = MAX_WAITING_CALLS - sum(self._waiting.values())
            # Asynchronous executions hold back only further executions, so that they can always be fed and awaited.
            if room < 0 or (name in _EXECUTES and self._service.runs_more_than(room)):
                raise ResourceExhaustedError(
                    f"a client has at most {MAX_WAITING_CALLS} calls waiting at once, "
                    "unfinished asynchronous executions included"
                )
        elif name == "load_snapshot":
            size = sum(Shape.parse(value.array).nbytes for value in request.values)
            most = self._permissions.max_program_bytes
            if size > most:
                raise ResourceExhaustedError(f"this server takes programs of at most {most} bytes; got {size}")

    # The calls. Each fills the response, and returns the values to send with it.

    def _load_snapshot(self, call: Any, values: Sequence[Any], response: Any) -> None:
        data = _only(values)
        if data.dtype != np.uint8 or data.ndim != 1:
            raise InvalidArgumentError("a snapshot is sent as one u8 array")
        snapshot = SessionModule.from_bytes(data.data, max_instructions=self._permissions.max_instructions, copy=False)
        has_steady_time = True
        for instruction in snapshot.hlo_module.instructions():
            if instruction.definition.on_host or instruction.opcode in ("while", "conditional"):
                has_steady_time = False
            if (
                instruction.opcode == "custom-call"
                and instruction["target"] not in self._permissions.allowed_custom_calls
            ):
                raise FailedPreconditionError(
                    f"custom-call: this server does not allow {instruction['target']!r}; see its --allow-custom-call"
                )
        response.handles.add(number=self._keep(_Loaded(self._client.load_snapshot(snapshot), has_steady_time)))

    def _execute(self, call: Any, values: Sequence[Any], response: Any) -> None:
        self._give(response, [self._run("execute", call, values, response)])

    def _execute_and_transfer(self, call: Any, values: Sequence[Any], response: Any) -> list[Any]:
        return [self._run("execute_and_transfer", call, values, response)]

    def _execute_async(self, call: Any, values: Sequence[Any], response: Any) -> None:
        profile = ExecutionProfile(per_kernel=call.per_kernel)
        handle = self._service.execute_async(self._request(call, values)._replace(profile=profile))
        number = self._keep(_Started(handle, profile))
        response.handles.add(number=number, shape=shape_text(handle.shape), device=handle.device)

    def _wait_for_execution(self, call: Any, values: Sequence[Any], response: Any) -> None:
        handle, profile = self._find(call.handle, _Started, "execution")
        self._give(response, [self._service.wait_for_execution(handle, None, _timeout(call))], [profile])

    def _cancel_execution(self, call: Any, values: Sequence[Any], response: Any) -> None:
        self._service.cancel_execution(self._find(call.handle, _Started, "execution").handle)

    def _execute_parallel(self, call: Any, values: Sequence[Any], response: Any) -> None:
        rest = iter(values)
        requests = [self._request(each, list(itertools.islice(rest, each.argument_count))) for each in call.executes]
        self._give(response, self._service.execute_parallel(requests), [request.profile for request in requests])

    def _get_device_handles(self, call: Any, values: Sequence[Any], response: Any) -> None:
        for device in self._service.get_device_handles(call.count):
            response.devices.add(handle=device.handle, ordinals=device.ordinals)

    def _transfer_to_server(self, call: Any, values: Sequence[Any], response: Any) -> None:
        service, literal = self._service, _only(values, tuple)
        ordinals, leaves = service.device_handle(call.device).ordinals, list(leaves_of(literal))
        if len(ordinals) == 1 and all(isinstance(leaf, np.ndarray) for leaf in leaves):
            shape = Shape.of(literal)  # Nothing else refers to these arrays, so the host need not copy them.
            buffers = map(service.devices.borrow, leaves, shape.leaves(), itertools.repeat(ordinals[0]))
            data = service.handles.add(shape, call.device, tuple(buffers))
        else:
            data = service.transfer_to_server(literal, call.device)
        self._give(response, [data])

    def _transfer_to_replicas(self, call: Any, values: Sequence[Any], response: Any) -> None:
        self._give(response, [self._service.transfer_to_replicas(values, call.device)])

    def _transfer(self, call: Any, values: Sequence[Any], response: Any) -> list[Any]:
        service, data = self._service, self._find_data(call.handle)
        layout = Shape.parse(call.shape) if call.HasField("shape") else data.shape
        views = [service.devices.view(buffer) for buffer in service.allocations.buffers(data, _replica_id(call))]
        if layout == data.shape and all(view is not None for view in views):
            return [from_leaves(layout, iter(views))]
        return [service.transfer(data, layout, _replica_id(call))]

    def _transfer_to_infeed(self, call: Any, values: Sequence[Any], response: Any) -> None:
        self._service.transfer_to_infeed(_only(values, tuple), _replica_id(call), call.device)

    def _transfer_from_outfeed(self, call: Any, values: Sequence[Any], response: Any) -> list[Any]:
        shape = Shape.parse(call.shape)
        return [self._service.transfer_from_outfeed(shape, _replica_id(call), call.device, _timeout(call))]

    def _create_channel_handle(self, call: Any, values: Sequence[Any], response: Any) -> None:
        response.channel = self._service.create_channel_handle()

    def _deconstruct_tuple(self, call: Any, values: Sequence[Any], response: Any) -> None:
        self._give(response, self._service.deconstruct_tuple(self._find_data(call.handle)))

    def _reset_device(self, call: Any, values: Sequence[Any], response: Any) -> None:
        self._service.reset_device(call.device)

    def _memory_stats(self, call: Any, values: Sequence[Any], response: Any) -> None:
        response.statistics.update(self._service.memory_stats())

    def _run(self, method: str, call: Any, arguments: Sequence[Any], response: Any) -> Any:
        loaded = self._find(call.computation, _Loaded, "computation")
        if loaded.is_brief and not (call.profile or call.device or call.HasField("output_layout")):
            return getattr(self._client, method)(loaded.computation, arguments, seed=call.seed)
        request, start = self._request(call, arguments), time.monotonic()
        result = getattr(self._service, method)(request)
        loaded.is_brief = loaded.has_steady_time and time.monotonic() - start < _BRIEF_SECONDS
        self._give(response, [], [request.profile])
        return result

    def _request(self, call: Any, arguments: Sequence[Any]) -> ExecutionRequest:
        return ExecutionRequest(
            versioned_handle(self._find(call.computation, _Loaded, "computation").computation),
            arguments,
            Shape.parse(call.output_layout) if call.HasField("output_layout") else None,
            call.seed,
            call.device,
            ExecutionProfile(per_kernel=call.per_kernel) if call.profile else None,
        )

    def _give(
        self, response: Any, data: Sequence[GlobalData], profiles: Sequence[ExecutionProfile | None] = ()
    ) -> None:
        for each in data:
            response.handles.add(number=self._keep(each), shape=shape_text(each.shape), device=each.device)
        for profile in profiles:
            if profile is not None:
                response.profiles.append(profile_message(profile))

    def _keep(self, thing: object) -> int:
        caller: Caller = self._service.current.caller
        caller.last_handle += 1
        self._kept[caller.last_handle] = thing
        return caller.last_handle

    def _find(self, number: int, kind: type[Kept], noun: str) -> Kept:
        thing = self._kept.get(number)
        if not isinstance(thing, kind):
            error = InvalidArgumentError if kind is GlobalData else NotFoundError
            raise error(f"this client has no {noun} with the handle {number}")
        return thing

    def _find_data(self, number: int) -> GlobalData:
        return self._find(number, GlobalData, "data")


def _only(values: Sequence[Any], other_kind: type = np.ndarray) -> Any:
    if len(values) != 1 or not isinstance(values[0], np.ndarray | other_kind):
        raise InvalidArgumentError("the call takes one literal")
    return values[0]


def _replica_id(call: Any) -> int | None:
    return int(call.replica_id) if call.HasField("replica_id") else None


def _timeout(call: Any) -> float | None:
    if not call.timeout >= 0:
        raise InvalidArgumentError(f"a timeout cannot be {call.timeout}")
    return float(call.timeout) if call.HasField("timeout") else None
