"""Compiled programs, kept while their computations live and there is room."""

from __future__ import annotations

import os
import threading
import weakref
from collections import OrderedDict

from xlacore._ext.call import Route
from xlacore.backends.compiler import Compiler
from xlacore.errors import InvalidArgumentError
from xlacore.forking import renew_after_fork
from xlacore.hlo.config import HloModuleConfig
from xlacore.hlo.ir import HloModule
from xlacore.service.program import Program
from xlacore.service.tracker import UserComputation

_DEFAULT_CAPACITY = 256 << 20

_Key = tuple[int, int, HloModuleConfig]  # The computation's number, its version, and the config.


class CompileCache:
    """Bounded in bytes, least recently used first out. The newest program stays, however large."""

    def __init__(self, compiler: Compiler) -> None:
        capacity = os.environ.get("XLACORE_COMPILE_CACHE_BYTES") or str(_DEFAULT_CAPACITY)
        if not capacity.isdecimal():
            raise InvalidArgumentError(f"XLACORE_COMPILE_CACHE_BYTES must be a number of bytes; got {capacity!r}")
        self.compiler = compiler
        self.capacity = int(capacity)
        self.nbytes = 0
        self.compilations = 0
        # What `execute` with default options runs, by a computation's number and version. It is read without the lock.
        self.default_routes: dict[tuple[int, int], dict[int, Route]] = {}
        self._programs: OrderedDict[_Key, tuple[Program, weakref.ref[UserComputation]]] = OrderedDict()
        self.after_fork()
        renew_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()  # The collector may free a computation while this thread holds it.
        self._compiling: dict[_Key, threading.Lock] = {}

    def __len__(self) -> int:
        return len(self._programs)

    def get(self, computation: UserComputation, version: int, module: HloModule) -> tuple[Program, bool]:
        """The program, and whether it was cached. When many threads ask at once, one compiles and the rest wait."""
        key = (computation.number, version, module.config)
        while True:
            with self._lock:
                if cached := self._programs.get(key):
                    self._programs.move_to_end(key)
                    return cached[0], True
                in_progress = self._compiling.get(key)
                if in_progress is None:
                    in_progress = self._compiling[key] = threading.Lock()
                    in_progress.acquire()
                    break
            with in_progress:  # If that attempt fails, the next waiter makes its own, and gets its own error.
                pass
        try:
            program = Program(self.compiler, module)
            with self._lock:
                self.compilations += 1
                self._programs[key] = program, weakref.ref(computation, lambda _: self._remove(key))
                self.nbytes += program.weight
                self._make_room(key)
            return program, False
        finally:
            self._compiling.pop(key, None)
            in_progress.release()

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
            key, (program, _) = next(iter(self._programs.items()))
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
            if removed := self._programs.pop(key, None):
                self.nbytes -= removed[0].weight
                if self.default_routes.get(key[:2]) is removed[0].routes:
                    del self.default_routes[key[:2]]
