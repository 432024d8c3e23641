"""Keeps a forked child from inheriting locks that only the parent's other threads could release."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Protocol

from xlacore._ext.monitor import Monitor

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


class _Gate:
    """Compiling imports modules and takes other libraries' locks, so a fork waits for it, and it for a fork."""

    def __init__(self) -> None:
        self._inside: list[int] = []
        self.after_fork()

    def after_fork(self) -> None:
        self._changed = Monitor()
        self._inside = [thread for thread in self._inside if thread == threading.get_ident()]
        self._forks = 0

    @contextlib.contextmanager
    def enter(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_until(lambda: not self._forks or thread in self._inside)
            self._inside.append(thread)
        try:
            yield
        finally:
            with self._changed:
                self._inside.remove(thread)
                self._changed.notify_all()

    def close(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            self._forks += 1
            self._changed.wait_until(lambda: set(self._inside) <= {thread}, timeout=_LONGEST_WAIT_SECONDS)

    def open(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()


_gate = _Gate()
no_fork = _gate.enter


def _before_fork() -> None:
    _gate.close()  # First, since whoever is inside may need the locks.
    _taken.locks = _held_locks[:]
    for lock in _taken.locks:
        lock.acquire()


def _in_parent() -> None:
    for lock in _taken.locks:
        lock.release()
    _gate.open()


def _in_child() -> None:
    for lock in _taken.locks:
        lock._at_fork_reinit()
    _gate.after_fork()
    for owner in list(_renewables):
        owner.after_fork()


_taken = threading.local()
os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
