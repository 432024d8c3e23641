"""Loaded programs, kept while their computations live and there is room."""

from __future__ import annotations

import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable
from queue import SimpleQueue

from xlacore._ext.call import Route
from xlacore._ext.interrupts import Finalizer
from xlacore._ext.monitor import Lock
from xlacore.cancelling import Poll, run_cancellable, wait_until
from xlacore.forking import renew_after_fork
from xlacore.hlo.config import HloModuleConfig
from xlacore.hlo.ir import HloModule
from xlacore.service.program import Program
from xlacore.service.store import compile_cache_capacity
from xlacore.service.toolchain import Toolchain
from xlacore.service.tracker import UserComputation

_Key = tuple[int, int, HloModuleConfig]  # The computation's number, its version, and the config.


class _Attempt:
    """One thread's compile, for which others may wait."""

    def __init__(self) -> None:
        self.running = Lock()  # Only ever taken by `with`, so however the compile ends, this says so.
        self._bells: set[SimpleQueue[None]] = set()

    def build(self, work: Callable[[], tuple[Program, bool]], poll: Poll) -> tuple[Program, bool]:
        return run_cancellable(work, lambda: None if self._bells else poll())

    def wait(self, poll: Poll) -> None:
        bell: SimpleQueue[None] = SimpleQueue()
        try:
            self._bells.add(bell)
            wait_until(lambda: not self.running.native.locked(), bell, poll)
        finally:
            self._bells.discard(bell)

    def wake_waiters(self) -> None:
        for bell in self._bells.copy():
            bell.put(None)


class CompileCache:
    """Bounded in bytes, least recently used first out. The newest program stays, however large."""

    def __init__(self, toolchain: Toolchain) -> None:
        self.toolchain = toolchain
        self.capacity = compile_cache_capacity()
        self.nbytes = 0
        self.compilations = 0
        # What `execute` with default options runs, by a computation's number and version. It is read without the lock.
        self.default_routes: dict[tuple[int, int], dict[int, Route]] = {}
        self._programs: OrderedDict[_Key, tuple[Program, weakref.ref[UserComputation]]] = OrderedDict()
        self.after_fork()
        renew_after_fork(self)

    def after_fork(self) -> None:
        self._lock = Lock(reentrant=True)  # The collector may free a computation while this thread holds it.
        self._attempts: dict[bytes | _Key, _Attempt] = {}

    def __len__(self) -> int:
        return len(self._programs)

    def get(self, computation: UserComputation, version: int, module: HloModule, poll: Poll) -> tuple[Program, bool]:
        """The program, and whether it was cached. When many threads ask at once, one compiles and the rest wait.

        `poll` raises once this caller has to give up. A compile goes on for as long as anyone waits for it.
        """
        key = (computation.number, version, module.config)
        if cached := self._find(key):
            return cached, True
        content_key = run_cancellable(functools.partial(self.toolchain.key, module), poll)
        attempt_key = content_key or key  # A waiter with an equal program then finds its code in the store.
        while True:
            own = _Attempt()
            with own.running:
                with self._lock:
                    if cached := self._find(key):
                        return cached, True
                    first = self._attempts.get(attempt_key)
                    if first is None or not first.running.native.locked():
                        first = self._attempts[attempt_key] = own
                if first is own:
                    try:
                        program, was_stored = own.build(lambda: self.toolchain.build(module, content_key), poll)
                        self._add(key, program, computation, was_stored)
                    finally:
                        self._attempts.pop(attempt_key, None)
                    break
            first.wait(poll)  # If that attempt fails, the next waiter makes its own, and gets its own error.
        own.wake_waiters()
        return program, was_stored

    def _find(self, key: _Key) -> Program | None:
        with self._lock:
            if cached := self._programs.get(key):
                self._programs.move_to_end(key)
                return cached[0]
            return None

    def _add(self, key: _Key, program: Program, computation: UserComputation, was_stored: bool) -> None:
        with self._lock:
            self.compilations += not was_stored
            self._programs[key] = program, weakref.ref(computation, Finalizer(lambda _: self._remove(key)))
            self.nbytes += program.weight
            self._make_room(key)

    def set_default(self, number: int, version: int, program: Program) -> None:
        with self._lock:
            if (number, version, program.module.config) in self._programs:
                self.default_routes[number, version] = program.routes

    def clear(self) -> None:
        with self._lock:
            while self._programs:
                self._remove(next(iter(self._programs)))

    def _make_room(self, newest: _Key) -> None:
        second_chances = len(self._programs)
        while self.nbytes > self.capacity and len(self._programs) > 1:
            key = next(iter(self._programs))
            program, _ = self._programs[key]
            if second_chances > 0 and (used := [route for route in list(program.routes.values()) if route.used]):
                for route in used:
                    route.used = False
                second_chances -= 1
            elif key != newest:
                self._remove(key)
            if key in self._programs:
                self._programs.move_to_end(key)

    def _remove(self, key: _Key) -> None:
        with self._lock:
            if removed := self._programs.get(key):
                if self.default_routes.get(key[:2]) is removed[0].routes:
                    del self.default_routes[key[:2]]
                del self._programs[key]  # No call comes between this and the count, so no Ctrl-C can.
                self.nbytes -= removed[0].weight
