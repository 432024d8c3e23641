"""Lets a compile see that nobody wants it any more. Generated code has `Cancellation` for that."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeVar

Result = TypeVar("Result")
Poll = Callable[[], None]  # Raises to give up.

_POLL_SECONDS = 0.05  # A tenth of the time in which a compile should stop.
_poll: contextvars.ContextVar[Poll | None] = contextvars.ContextVar("poll", default=None)


def run_cancellable(work: Callable[[], Result], poll: Poll) -> Result:
    """The work's result. Each `check_cancelled` within it calls `poll`."""
    context = contextvars.copy_context()  # So that there is nothing to undo, which Ctrl-C could prevent.
    context.run(_poll.set, poll)
    return context.run(work)


def check_cancelled() -> None:
    """Whatever takes time in proportion to a program's size calls this as it goes."""
    if (poll := _poll.get()) is not None:
        poll()


def wait_until(ready: Callable[[], object], bell: SimpleQueue[None], poll: Poll = check_cancelled) -> None:
    """Sleeps until `ready()`. It wakes at the bell, and now and then for a cancel or another thread's signal."""
    while not ready():
        poll()
        with contextlib.suppress(Empty):
            bell.get(timeout=_POLL_SECONDS)
