"""Locks and waits that Ctrl-C leaves in order: a lock, a bell, and a lock on which threads can wait for a change.

`threading.Condition` is written in Python, so Ctrl-C can come between its steps and leave its lock in the wrong state.
Python 3.14 can also raise it between an `__enter__` and its block, which leaves any of `threading`'s locks held.
"""

import threading

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    NOWAIT_LOCK, WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock,
    PyThread_type_lock,
)
from libc.math cimport INFINITY

from xlacore._ext.machine cimport current_thread, nanoseconds

from xlacore.errors import FailedPreconditionError

# The main thread alone wakes unasked, since only it runs signal handlers and a signal may land on another thread.
cdef double SIGNAL_CHECK_SECONDS = 0.05


cdef class Holdable:
    """What `with` holds and always lets go."""

    cdef unsigned long owner
    cdef int depth

    cdef int holds(self) noexcept:
        return self.depth if self.owner == current_thread() else 0

    cdef int release(self) except -1:
        raise NotImplementedError

    @property
    def __exit__(self):
        cdef Exit exit = Exit.__new__(Exit)
        exit.held, exit.outer_holds = self, self.holds()
        return exit


@cython.no_gc
@cython.freelist(8)
cdef class Exit:
    """`with` fetches one before it enters. If it drops this uncalled, the block never began."""

    cdef Holdable held
    cdef int outer_holds

    def __call__(self, *exception):
        held, self.held = self.held, None
        held.release()

    def __dealloc__(self):
        if self.held is not None and self.held.holds() > self.outer_holds:
            self.held.release()


cdef class Lock(Holdable):
    cdef readonly object native  # From `threading`, for waits with a timeout and for forks.

    def __cinit__(self, *, bint reentrant=False):
        self.native = threading.RLock() if reentrant else threading.Lock()

    def __enter__(self):
        self.native.acquire()
        self.owner, self.depth = current_thread(), self.holds() + 1

    cdef int release(self) except -1:
        self.depth -= 1
        self.native.release()
        return 0


cdef class Bell:
    """One thread sleeps on it. Any thread or signal handler may ring it, and a ring that comes early is kept."""

    cdef object silence  # A lock, held except from a ring to the wait that hears it.
    cdef bint has_rung

    def __cinit__(self):
        self.silence = threading.Lock()
        self.silence.acquire()

    def ring(self):
        if not self.has_rung:
            self.has_rung = True
            self.silence.release()

    def wait(self, double seconds, cancellation=None):
        """Sleeps until a ring, a cancel or the end of the time. It may return sooner, so ask again what is awaited."""
        if threading.get_ident() == threading.main_thread().ident:
            seconds = min(seconds, SIGNAL_CHECK_SECONDS)
        try:
            if cancellation is not None:
                cancellation.watch(self)
            if self.silence.acquire(True, seconds if seconds < threading.TIMEOUT_MAX / 2 else -1):
                self.has_rung = False
        finally:
            if cancellation is not None:
                cancellation.unwatch(self)


cdef class Monitor(Holdable):
    cdef PyThread_type_lock lock
    cdef dict sleepers  # What each waits for, by its bell, in the order in which they came.

    def __cinit__(self):
        self.lock, self.sleepers = PyThread_allocate_lock(), {}
        if not self.lock:
            raise MemoryError

    def __dealloc__(self):
        if self.lock:
            PyThread_free_lock(self.lock)

    cdef void acquire(self) noexcept:
        if not PyThread_acquire_lock(self.lock, NOWAIT_LOCK):
            with nogil:
                PyThread_acquire_lock(self.lock, WAIT_LOCK)
        self.owner, self.depth = current_thread(), 1

    cdef int release(self) except -1:
        self.depth = 0
        PyThread_release_lock(self.lock)
        return 0

    def __enter__(self):
        if self.holds():
            raise FailedPreconditionError("a signal handler cannot use what the call that it interrupted is using")
        self.acquire()

    def notify_all(self):
        while self.sleepers:
            self.sleepers.popitem()[0].ring()

    def notify_one(self):
        """Wakes the first sleeper that is ready. Where this is used, every thread must call it as it leaves."""
        for bell, ready in self.sleepers.items():
            if ready():
                bell.ring()
                del self.sleepers[bell]
                return

    def wait_until(self, ready, cancellation=None, timeout=None):
        """Sleeps until `ready()`, or gives False when the time is up. A cancel raises. Hold the monitor."""
        cdef double left, deadline = INFINITY if timeout is None else nanoseconds() * 1e-9 + timeout
        while not ready():
            left = deadline - nanoseconds() * 1e-9
            if left <= 0:
                return False
            self.sleep(ready, left, cancellation)
            if cancellation is not None:
                cancellation.check()  # First: a cancelled waiter must not take what was meant for the next one.
        return True

    cdef int sleep(self, ready, double seconds, cancellation) except -1:
        cdef Bell bell = Bell()
        self.sleepers[bell] = ready
        self.release()
        try:
            bell.wait(seconds, cancellation)
            PyErr_CheckSignals()  # While a handler can still have the lock.
        finally:
            self.acquire()
            self.sleepers.pop(bell, None)
        return 0
