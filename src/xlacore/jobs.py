"""Runs other libraries' work on threads of its own, since Python raises KeyboardInterrupt only on the main one.

So no library is left half-way through a step, and the caller can stop waiting for a call that cannot be stopped.
"""

from __future__ import annotations

import _imp
import contextlib
import threading
from collections import deque
from collections.abc import Callable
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
    if _this_thread.runs_jobs:
        return work()
    jobs: Jobs[Result] = Jobs(1)
    try:
        jobs.submit(lambda: work)
        return jobs.results()[0]
    finally:
        jobs.abandon()


def _drop_import_lock() -> None:
    """Ctrl-C within `importlib` can leave its global lock with this thread, and a job could then import nothing."""
    with contextlib.suppress(RuntimeError):  # Another thread has it.
        while _imp.lock_held():
            _imp.release_lock()


class Jobs(Generic[Result]):
    """Work on so many threads at most, beside the caller. A thread ends as soon as it finds none waiting.

    The latest job goes first: a compile's jobs grow as it goes, and threads end together if short ones come last.
    Once a job fails or the caller abandons them, no more start, and those that are running see a cancel.
    """

    def __init__(self, threads: int) -> None:
        self._most_threads = threads
        self._waiting: deque[tuple[int, Callable[[], Callable[[], Result]]]] = deque()
        self._count = 0
        self._results: dict[int, Result] = {}
        self._errors: list[BaseException] = []
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._threads: set[object] = set()  # A token for each that is running,
        self._unprepared: set[object] = set()  # and for each that has yet to prepare its first job.
        self._is_abandoned = False

    def submit(self, prepare: Callable[[], Callable[[], Result]]) -> None:
        """A job calls `prepare`, and then what that returns, which should release the GIL.

        The caller waits while a new thread prepares. If it ran on, that thread would seldom get the GIL.
        """
        self._waiting.append((self._count, prepare))
        self._count += 1
        self._start_thread()
        wait_until(lambda: not self._unprepared, self._bell)

    def results(self) -> list[Result]:
        """Each job's result, in the order of submission."""

        def is_over() -> bool:
            self._start_thread()  # The last one may have ended just as a job came.
            return bool(self._errors) or len(self._results) == self._count

        wait_until(is_over, self._bell)
        if self._errors:
            raise self._errors.pop(0)
        return [self._results[number] for number in range(self._count)]

    def share_done(self) -> float:
        return len(self._results) / max(self._count, 1)

    def abandon(self) -> None:
        self._is_abandoned = True

    def _start_thread(self) -> None:
        if not self._waiting or self._errors or len(self._threads) >= self._most_threads:
            return
        _drop_import_lock()
        token = object()
        self._threads.add(token)
        self._unprepared.add(token)
        try:
            start_thread(lambda: self._serve(token), _STACK_BYTES)
        except RuntimeError:  # The process has all the threads that it may, or Python is exiting.
            self._work(token)

    def _serve(self, token: object) -> None:
        _this_thread.runs_jobs = True
        with in_background():
            self._work(token)

    def _work(self, token: object) -> None:
        try:
            while not self._errors and (job := self._take()):
                number, prepare = job
                work = run_cancellable(prepare, self._poll)
                if token in self._unprepared:
                    self._unprepared.discard(token)
                    self._bell.put(None)
                self._results[number] = run_cancellable(work, self._poll)
        except BaseException as error:
            if not self._is_abandoned:
                self._errors.append(error)
        self._unprepared.discard(token)
        self._threads.discard(token)
        self._bell.put(None)

    def _take(self) -> tuple[int, Callable[[], Callable[[], Result]]] | None:
        self._poll()
        try:
            return self._waiting.pop()
        except IndexError:
            return None

    def _poll(self) -> None:
        if self._is_abandoned:
            raise CancelledError("nobody waits for the job")
