"""The part of NVIDIA's driver that xlacore uses, simulated, with its rules enforced.

A stream runs nothing until someone waits for it, so a missing wait gives wrong values.
"""

import collections
import itertools
import re
import threading
import time

import numpy as np
from support.gpu import machine
from support.gpu.machine import Fault

DEVICES, CAPABILITY, MEMORY_BYTES = 64, (9, 0), 1 << 29

sources = {}  # The LLVM IR behind each PTX text.
calls = collections.Counter()
streams = {}  # By handle. Handles do not fit 32 bits, as real ones do not.
_handles = itertools.count(1 << 40)
_allocated = [{} for _ in range(DEVICES)]
_pinned = []


class _ContextStack(threading.local):
    def __init__(self):
        self.ordinals = []


contexts = _ContextStack()


def current(ordinal=None):
    if not contexts.ordinals or ordinal not in (None, contexts.ordinals[-1]):
        raise Fault(f"the context of device {ordinal} is not current; the stack is {contexts.ordinals}")
    return contexts.ordinals[-1]


def _streams_here():
    return [stream for stream in list(streams.values()) if stream.ordinal == current()]


def synchronize_context():
    for stream in _streams_here():
        stream.synchronize()


def allocate(size):
    """An address, or None if there is no room."""
    calls["allocate"] += 1
    allocated = _allocated[current()]
    if size <= 0:
        raise Fault("an allocation cannot be empty")
    if size + sum(allocated.values()) > MEMORY_BYTES:
        return None
    address = machine.allocate(size, current())
    allocated[address] = size
    return address


def allocated_bytes():
    return sum(size for allocated in _allocated for size in allocated.values())


def free(address):
    del _allocated[current()][address]
    machine.free(address)


def pin(array):
    _pinned.append(array)
    return array


def _is_pinned(array):
    return any(np.may_share_memory(array, pinned) for pinned in _pinned)


def load_module(ptx):
    """Its kernels, and the bytes of the constants that follow them in PTX that was compiled ahead of time."""
    current()
    if not ptx.endswith(b"\0"):
        raise Fault("PTX must end with a zero byte")
    code, _, constants = ptx[:-1].decode().partition("\n.visible .global")
    words = [int(word, 16) for word in re.findall("0x[0-9a-f]+", constants)]
    return machine.load_kernels(sources[code], code), np.array(words, np.uint64).view(np.uint8)


class Stream:
    def __init__(self):
        self.ordinal, self.handle = current(), next(_handles)
        self.recorded = None
        self._queue, self._draining = collections.deque(), threading.RLock()
        streams[self.handle] = self

    def add(self, work, may_record=False):
        current(self.ordinal)
        if self.recorded is not None and not may_record:
            raise Fault("only kernels and library calls are meant to be recorded")
        (self._queue if self.recorded is None else self.recorded).append(work)

    def run_until(self, is_done):
        with self._draining:
            while self._queue and not is_done():
                try:
                    self._queue.popleft()()
                except Fault:
                    self._queue.clear()
                    raise

    def synchronize(self):
        calls["synchronize"] += 1
        if self.recorded is not None:
            raise Fault("a stream is waited for while it is being recorded")
        marker = Event()
        marker.record(self)
        marker.synchronize()

    def launch(self, kernel, grid, block, words):
        calls["kernel"] += 1
        kernel.check_launch(grid, block, words)
        self.add(lambda: kernel.run(grid[0], block[0], words), may_record=True)

    def launch_graph(self, graph):
        calls["graph"] += 1
        for work in graph:
            self.add(work)

    def upload(self, address, host):
        """Pageable memory is read at once, and pinned memory when the copy's turn comes."""
        source = host if _is_pinned(host) else host.copy()
        self.add(lambda: np.copyto(machine.memory_at(address, source.size), source))

    def download(self, host, address):
        self.add(lambda: np.copyto(host, machine.memory_at(address, host.size)))

    def copy(self, destination, source, size):
        self.add(lambda: np.copyto(machine.memory_at(destination, size), machine.memory_at(source, size)))

    def fill(self, address, byte, size):
        self.add(lambda: machine.memory_at(address, size).fill(byte))


class Event:
    def __init__(self):
        self._stream, self._times = None, [None]

    def record(self, stream):
        times = self._times = []
        self._stream = stream
        stream.add(lambda: times.append(time.perf_counter()))

    def synchronize(self):
        if self._stream is not None:
            self._stream.run_until(lambda: self._times)

    def time_since(self, start):
        if not (self._times and start._times):
            raise Fault("an event's time is read before it has happened")
        return 1000 * (self._times[0] - start._times[0])
