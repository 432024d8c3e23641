"""Stand-ins for pycuda and cuda-bindings over the simulated driver, with their signatures and pycuda's own rules."""

import enum
import struct
import threading
import types

import numpy as np
from support.gpu import driver, machine
from support.gpu.machine import Fault


class Error(Exception):
    pass


class OutOfMemory(Error):
    pass


class _OwnStack(threading.local):
    """pycuda keeps its own stack of contexts, of which only the top is on the driver's."""

    def __init__(self):
        self.contexts = []


_own = _OwnStack()


class Context:
    def __init__(self, ordinal):
        self.ordinal, self.handle = ordinal, 1000 + ordinal

    def push(self):
        if _own.contexts:
            driver.contexts.ordinals.pop()
        driver.contexts.ordinals.append(self.ordinal)
        _own.contexts.append(self)

    @staticmethod
    def pop():
        _own.contexts.pop()
        driver.contexts.ordinals.pop()
        driver.contexts.ordinals += [context.ordinal for context in _own.contexts[-1:]]

    synchronize = staticmethod(driver.synchronize_context)


class Device:
    def __init__(self, ordinal):
        if not 0 <= ordinal < driver.DEVICES:
            raise Error("cuDeviceGet failed: invalid device ordinal")
        self._ordinal = ordinal

    @staticmethod
    def count():
        return driver.DEVICES

    def name(self):
        return "simulated GPU"

    def compute_capability(self):
        return driver.CAPABILITY

    def total_memory(self):
        return driver.MEMORY_BYTES

    def retain_primary_context(self):
        return Context(self._ordinal)


class _Owned:
    """Must be made and freed with its context on pycuda's stack. Elsewhere pycuda would raise, or leak it."""

    def __init__(self):
        if not _own.contexts:
            raise Fault("explicit_context_dependent failed: no currently active context?")
        self._context = _own.contexts[-1]

    def _check_freeing(self):
        if _own.contexts[-1:] != [self._context]:
            raise Fault(f"a {type(self).__name__} is freed outside its context")


class Stream(driver.Stream, _Owned):
    def __init__(self, flags=0):
        _Owned.__init__(self)
        super().__init__()


class Event(driver.Event, _Owned):
    def __init__(self, flags=0):
        _Owned.__init__(self)
        super().__init__()


class DeviceAllocation(_Owned):
    _address = None

    def __init__(self, size):
        super().__init__()
        self._address = driver.allocate(size)
        if self._address is None:
            raise OutOfMemory("cuMemAlloc failed: out of memory")

    def __int__(self):
        return self._address

    def free(self):
        self._check_freeing()
        driver.free(self._address)
        self._address = None

    def __del__(self):
        if self._address is not None:
            self.free()


class Function:
    def __init__(self, kernel):
        self._kernel = kernel

    def prepare(self, arg_types):
        self._format = arg_types
        return self

    def prepared_async_call(self, grid, block, stream, *arguments):
        if any(type(size) is not int for size in (*grid, *block)):
            raise Fault("pycuda takes only Python's own integers for a grid and a block")
        stream.launch(self._kernel, grid, block, struct.pack(self._format, *arguments))


class Module(_Owned):
    _kernels = None

    def __init__(self, buffer):
        super().__init__()
        DeviceAllocation(len(buffer)).free()  # Code needs room on the device too.
        self._kernels, self._constants = driver.load_module(buffer)

    def get_global(self, name):
        self._global = DeviceAllocation(self._constants.size)
        machine.memory_at(int(self._global), self._constants.size)[:] = self._constants
        return int(self._global), self._constants.size

    def get_function(self, name):
        return Function(self._kernels[name])

    def __del__(self):
        if self._kernels is not None:
            self._check_freeing()
            for kernel in self._kernels.values():
                kernel.code = None


def _bytes(buffer):
    return np.frombuffer(buffer, np.uint8)


def _pagelocked_empty(shape, dtype):
    _Owned()
    return driver.pin(np.empty(shape, dtype))


PYCUDA = {
    "Error": Error,
    "MemoryError": OutOfMemory,
    "init": lambda: None,
    "Context": Context,
    "Device": Device,
    "Stream": Stream,
    "Event": Event,
    "mem_alloc": DeviceAllocation,
    "module_from_buffer": Module,
    "pagelocked_empty": _pagelocked_empty,
    "memcpy_htod_async": lambda dest, src, stream: stream.upload(dest, _bytes(src)),
    "memcpy_dtoh_async": lambda dest, src, stream: stream.download(_bytes(dest), src),
    "memcpy_dtod_async": lambda dest, src, size, stream: stream.copy(dest, src, size),
    "memset_d8_async": lambda dest, data, size, stream: stream.fill(dest, data, size),
}


class CUresult(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901


_OK = CUresult.CUDA_SUCCESS


def _begin_capture(stream, mode):
    driver.current(stream.ordinal)
    if stream.recorded is not None:
        raise Fault("a stream is being recorded already")
    stream.recorded = []
    return (_OK,)


def _end_capture(stream):
    graph, stream.recorded = stream.recorded, None
    return _OK, graph


def _destroy(graph):
    """Launches that are queued still run."""

    def refuse():
        raise Fault("a graph is used after it was destroyed")

    graph[:] = [refuse]
    return (_OK,)


BINDINGS = {
    "CUcontext": lambda handle: handle - 1000,
    "CUstream": driver.streams.__getitem__,
    "CUstreamCaptureMode": types.SimpleNamespace(CU_STREAM_CAPTURE_MODE_RELAXED=2),
    "CUpointer_attribute": types.SimpleNamespace(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL=9),
    "cuCtxPushCurrent": lambda context: (driver.contexts.ordinals.append(context) or _OK,),
    "cuCtxPopCurrent": lambda: (_OK, driver.contexts.ordinals.pop()),
    "cuPointerGetAttribute": lambda attribute, address: (_OK, machine.ordinal_of(address)),
    "cuStreamSynchronize": lambda stream: (stream.run_until(lambda: False) or _OK,),
    "cuStreamBeginCapture": _begin_capture,
    "cuStreamEndCapture": _end_capture,
    "cuGraphInstantiate": lambda graph, flags: (_OK, list(graph)),
    "cuGraphLaunch": lambda graph, stream: (stream.launch_graph(graph) or _OK,),
    "cuGraphDestroy": _destroy,
    "cuGraphExecDestroy": _destroy,
}
