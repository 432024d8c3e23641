"""Runs other libraries' work on threads of its own, since Python raises KeyboardInterrupt only on the main one.

So no library is left half-way through a step, and the caller can stop waiting for a call that cannot be stopped.
"""

from __future__ import annotations

import _imp
import contextlib
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Generic

from xlacore._ext.interrupts import start_thread
from xlacore.cancelling import Result, run_cancellable, wait_until
from xlacore.errors import CancelledError
from xlacore.forking import in_background

_STACK_BYTES = 16 << 20  # LLVM recurses, and is written for main threads, which have half of this.


class _Thread(threading.local):
    runs_jobs = False


_this_thread = _Thread()


def run_job(work: Callable[[], Result]) -> Result:
    """The work's result. Within a job, it costs no further thread."""
    return work() if _this_thread.runs_jobs else run_jobs([work], 1)[0]


def run_jobs(works: Sequence[Callable[[], Result]], threads: int) -> list[Result]:
    """Each work's result. They start in order, on so many threads at most.

    Once one fails or the caller leaves, no more start, and those that are running see a cancel.
    """
    _drop_import_lock()
    batch = _Batch(works)
    try:
        for _ in range(min(threads, len(works))):
            try:
                start_thread(batch.serve, _STACK_BYTES)
            except RuntimeError:  # The process has all the threads that it may, or Python is exiting.
                batch.work()
        wait_until(lambda: batch.errors or len(batch.results) == len(works), batch.bell)
        if batch.errors:
            raise batch.errors.pop(0)
        return [batch.results[number] for number in range(len(works))]
    finally:
        batch.is_abandoned = True


def _drop_import_lock() -> None:
    """Ctrl-C within `importlib` can leave its global lock with this thread, and a job could then import nothing."""
    with contextlib.suppress(RuntimeError):  # Another thread has it.
        while _imp.lock_held():
            _imp.release_lock()


class _Batch(Generic[Result]):
    def __init__(self, works: Sequence[Callable[[], Result]]) -> None:
        self._pending = enumerate(works)
        self.results: dict[int, Result] = {}
        self.errors: list[BaseException] = []
        self.bell: SimpleQueue[None] = SimpleQueue()
        self.is_abandoned = False

    def serve(self) -> None:
        _this_thread.runs_jobs = True
        with in_background():
            self.work()
        self.bell.put(None)

    def work(self) -> None:
        try:
            for number, work in self._pending:
                self._poll()
                self.results[number] = run_cancellable(work, self._poll)
        except BaseException as error:
            if not self.is_abandoned:
                self.errors.append(error)

    def _poll(self) -> None:
        if self.is_abandoned:
            raise CancelledError("nobody waits for the job")
