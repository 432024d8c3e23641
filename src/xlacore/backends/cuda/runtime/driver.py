"""The driver, and each GPU's context and stream.

pycuda gives devices, contexts, memory, modules, streams and events. `cuda-bindings` adds the graphs that it lacks.
All of xlacore's work on a GPU goes to one stream, so memory can be reused as soon as its last use is queued. No kernel
runs for long, so executions that share the stream still take turns.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import os
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import Any, Protocol

from xlacore._ext.monitor import Lock
from xlacore.backends.cuda.runtime.memory import MemoryPool
from xlacore.errors import FailedPreconditionError, InternalError, ResourceExhaustedError

_OLDEST_CAPABILITY = 70
_NON_BLOCKING = 1  # A stream that does not wait for the default one.
_OUT_OF_MEMORY = 2
_PACKAGES = {"pycuda.driver": "pycuda", "cuda.bindings.driver": "cuda-bindings", "cuda.pathfinder": "cuda-pathfinder"}

_opening = Lock()
_gpus: dict[int, Gpu] = {}


@functools.cache
def _start() -> tuple[str | None, int]:
    """Why the driver cannot be used, if it cannot, and the process that asked."""
    for module, package in _PACKAGES.items():
        try:
            importlib.import_module(module)
        except ModuleNotFoundError:
            return f"{package} is not installed; install xlacore[cuda]", 0
        except ImportError as error:
            return f"{package} cannot be loaded, which is usual without NVIDIA's driver: {error}", 0
    cuda = importlib.import_module("pycuda.driver")
    try:
        cuda.init()
        found = capabilities()
    except cuda.Error as error:
        return f"the driver finds no usable GPU: {error}", 0
    if not found:
        return "the driver finds no GPU", 0
    if min(found) < _OLDEST_CAPABILITY:
        return f"a GPU has compute capability {min(found) / 10}, below 7.0; hide it with CUDA_VISIBLE_DEVICES", 0
    return None, os.getpid()


def unavailable_reason() -> str | None:
    reason, process = _start()
    if reason is None and process != os.getpid():
        return "CUDA was started before this process was forked; use the spawn start method"
    return reason


@functools.cache
def capabilities() -> tuple[int, ...]:
    """Each device's compute capability, such as 90."""
    device = importlib.import_module("pycuda.driver").Device
    return tuple(
        [10 * major + minor for major, minor in (device(k).compute_capability() for k in range(device.count()))]
    )


def describe(ordinal: int) -> str:
    device = importlib.import_module("pycuda.driver").Device(ordinal)
    return f"{device.name()}, sm_{capabilities()[ordinal]}, {device.total_memory() / 2**30:.0f} GiB"


def opened(ordinals: Iterable[int]) -> list[Gpu]:
    return [_gpus[ordinal] for ordinal in ordinals if ordinal in _gpus]


def any_gpu() -> Gpu:
    """One that has a context already, if there is one."""
    return open_gpu(min(_gpus, default=0))


def open_gpu(ordinal: int) -> Gpu:
    if ordinal in _gpus:
        return _gpus[ordinal]
    with _opening:
        if ordinal not in _gpus:
            _gpus[ordinal] = Gpu(ordinal)
            # At exit the driver frees everything. pycuda would try to, perhaps on the wrong thread.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(_gpus[ordinal]))
        return _gpus[ordinal]


def checked(outcome: tuple[Any, ...]) -> Any:
    """The value of a `cuda-bindings` call, which returns its status first."""
    if status := outcome[0]:
        kind = ResourceExhaustedError if status == _OUT_OF_MEMORY else InternalError
        raise kind(f"the CUDA driver failed: {status.name}")
    return outcome[-1]


class Resource(Protocol):
    def close(self) -> None: ...


class Gpu:
    """One device, shared by every client for the life of the process. Calls of the driver go inside `with gpu:`."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.cuda: Any = importlib.import_module("pycuda.driver")
        self.bindings: Any = importlib.import_module("cuda.bindings.driver")
        # Held to launch, to record a graph and to free, but never to wait for the host.
        self.lock = Lock(reentrant=True)
        self.resources: set[Resource] = set()
        self.retired: list[Resource] = []  # Any thread may add to it, at any time.
        self.extras: dict[type, Any] = {}
        try:
            device = self.cuda.Device(ordinal)
            self._context = device.retain_primary_context()  # The one that cuBLAS and PyTorch use too.
        except self.cuda.Error as error:
            raise self._translated(error) from None
        self._handle = self.bindings.CUcontext(self._context.handle)
        self.memory = MemoryPool(self, device.total_memory())
        with self.owning():
            self.stream, self.recording_stream = (self.cuda.Stream(_NON_BLOCKING) for _ in range(2))
            self._timers = self.cuda.Event(), self.cuda.Event()
        self.stream_handle = self.bindings.CUstream(self.stream.handle)

    def __enter__(self) -> None:
        """Goes past pycuda's own stack of contexts, which aborts the process if a thread ends with one on it."""
        if (outcome := self.bindings.cuCtxPushCurrent(self._handle))[0]:
            if reason := unavailable_reason():
                raise FailedPreconditionError(reason)
            checked(outcome)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.bindings.cuCtxPopCurrent()
        if error is not None and isinstance(error, self.cuda.Error):
            raise self._translated(error) from None

    def _translated(self, error: BaseException) -> Exception:
        kind = ResourceExhaustedError if isinstance(error, self.cuda.MemoryError) else InternalError
        return kind(f"GPU {self.ordinal}: {error}")

    @contextlib.contextmanager
    def owning(self) -> Iterator[None]:
        """For making and freeing pycuda's objects, which ask its own stack for their context."""
        with self, self.lock:
            self._context.push()
            try:
                yield
            finally:
                self.cuda.Context.pop()

    def extra(self, kind: type) -> Any:
        """This device's one instance of a class, made when first wanted."""
        if kind not in self.extras:
            with self.owning():
                if kind not in self.extras:
                    self.extras[kind] = kind(self)
        return self.extras[kind]

    def synchronize(self) -> None:
        with self:
            self.stream.synchronize()

    def time(self, enqueue: Callable[[], object]) -> float:
        """The seconds that the device takes over some work."""
        start, end = self._timers
        with self, self.lock:
            start.record(self.stream)
            enqueue()
            end.record(self.stream)
            end.synchronize()
            return float(end.time_since(start)) / 1000

    def collect(self) -> None:
        """Frees the retired resources, once nothing that is queued can use them."""
        with self.owning():
            if count := len(self.retired):
                self.stream.synchronize()
            for _ in range(count):
                resource = self.retired.pop(0)
                self.resources.discard(resource)
                resource.close()
