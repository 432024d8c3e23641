"""Keeps a forked child from inheriting locks that only the parent's other threads could release."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, Protocol, cast

from xlacore._ext.monitor import Lock

_LONGEST_WAIT_SECONDS = 5.0


class Renewable(Protocol):
    def after_fork(self) -> None: ...


_renewables: weakref.WeakSet[Renewable] = weakref.WeakSet()
_held_locks: list[Any] = []


def renew_after_fork(owner: Renewable) -> None:
    """Has the child call `owner.after_fork()`, in which to replace locks and forget other threads' work."""
    _renewables.add(owner)


def hold_across_fork(lock: Any) -> None:
    """Has every fork take another library's `threading` lock, so that the child never finds it mid-call."""
    _held_locks.append(lock)


_thread = threading.local()
_gates: weakref.WeakSet[Any] = weakref.WeakSet()  # One for each thread, which holds it within `no_fork`.
_new_gates = Lock(reentrant=True)
_background: set[Lock] = set()


def no_fork() -> contextlib.AbstractContextManager[object]:
    """Compiling imports modules and takes other libraries' locks, so a fork waits for it, and it for a fork."""
    if not hasattr(_thread, "gate"):
        with _new_gates:
            gate = Lock(reentrant=True)
            _gates.add(gate.native)
            _thread.gate = gate
    return cast(contextlib.AbstractContextManager[object], _thread.gate)


@contextlib.contextmanager
def in_background() -> Iterator[None]:
    """Work that may outlast the `no_fork` that started it. A fork and an exit wait for it, but it waits for neither."""
    with (lock := Lock()):
        _background.add(lock)
        try:
            yield
        finally:
            _background.discard(lock)


def _acquire(lock: Any, deadline: float | None) -> bool:
    return bool(lock.acquire(timeout=-1 if deadline is None else max(deadline - time.monotonic(), 0)))


def _take(lock: Any, deadline: float | None = None) -> None:
    _thread.taken.append(lock)  # First, in case of Ctrl-C.
    _acquire(lock, deadline)


def _wait_for_background(deadline: float | None) -> None:
    for lock in _background.copy():
        if _acquire(lock.native, deadline):
            lock.native.release()


def _other_gates() -> list[Any]:
    own = _thread.gate.native if hasattr(_thread, "gate") else None
    return [gate for gate in _gates if gate is not own]


def _before_fork() -> None:
    _thread.taken, deadline = [], time.monotonic() + _LONGEST_WAIT_SECONDS
    _take(_new_gates.native)
    for gate in _other_gates():
        _take(gate, deadline)
    _wait_for_background(deadline)
    for lock in _held_locks[:]:  # Last, since the others may need them.
        _take(lock)


def _in_parent() -> None:
    for lock in _thread.taken:
        with contextlib.suppress(RuntimeError):  # The wait for it ended early.
            lock.release()
    _thread.taken = []


def _in_child() -> None:
    for lock in [_new_gates.native, *_held_locks, *_other_gates()]:
        lock._at_fork_reinit()
    _background.clear()
    for owner in list(_renewables):
        owner.after_fork()


def exit_without_waiting(status: int) -> None:
    """Ends the process at once if an exit would have to wait for work in the background."""
    if _background:
        os._exit(status)


def _at_exit() -> None:
    """An exit destroys the static objects of libraries, under any thread that is still using them."""
    dies_of_ctrl_c = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1")
    if not dies_of_ctrl_c:  # Python then raises the signal again, which destroys nothing.
        _wait_for_background(None)


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
atexit.register(_at_exit)
