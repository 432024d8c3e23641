"""Threads that stay, for a caller who starts small replicated executions one after another."""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue

from xlacore.forking import renew_after_fork

_Inbox = SimpleQueue[Callable[[], None]]


class Crew:
    """Waking a thread takes a fifth as long as starting one. There are about as many as were ever busy at once."""

    def __init__(self) -> None:
        self.after_fork()
        renew_after_fork(self)

    def after_fork(self) -> None:
        self._idle: list[_Inbox] = []

    def start(self, work: Callable[[], None]) -> None:
        """Raises RuntimeError, as `Thread.start` does, if there is no thread to be had."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = _Inbox()
            threading.Thread(target=self._serve, args=(inbox,), name="replicas of xlacore", daemon=True).start()
        inbox.put(work)

    def _serve(self, inbox: _Inbox) -> None:
        while True:
            inbox.get()()
            self._idle.append(inbox)
