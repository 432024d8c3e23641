"""A lock on which threads can wait for a change.

`threading.Condition` is written in Python, so Ctrl-C can come between its steps and leave its lock in the wrong state.
"""

import threading

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    NOWAIT_LOCK, WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock,
    PyThread_type_lock,
)
from libc.math cimport INFINITY

from xlacore._ext.machine cimport current_thread, nanoseconds

from xlacore.errors import FailedPreconditionError

# A waiter wakes this often, since a signal may land on another thread.
POLL_SECONDS = 0.05


cdef class Monitor:
    cdef PyThread_type_lock lock
    cdef unsigned long owner
    cdef list sleepers

    def __cinit__(self):
        self.lock, self.sleepers = PyThread_allocate_lock(), []
        if not self.lock:
            raise MemoryError

    def __dealloc__(self):
        if self.lock:
            PyThread_free_lock(self.lock)

    cdef void acquire(self) noexcept:
        if not PyThread_acquire_lock(self.lock, NOWAIT_LOCK):
            with nogil:
                PyThread_acquire_lock(self.lock, WAIT_LOCK)
        self.owner = current_thread()

    cdef void release(self) noexcept:
        self.owner = 0
        PyThread_release_lock(self.lock)

    def __enter__(self):
        if self.owner == current_thread():
            raise FailedPreconditionError("a signal handler cannot use what the call that it interrupted is using")
        self.acquire()

    def __exit__(self, *exception):
        self.release()

    def notify_all(self):
        while self.sleepers:
            self.sleepers.pop().release()

    def wait_until(self, ready, poll=None, timeout=None):
        """Sleeps until `ready()`, or gives False when the time is up. `poll` raises to give up. Hold the monitor."""
        cdef double left, deadline = INFINITY if timeout is None else nanoseconds() * 1e-9 + timeout
        while not ready():
            left = deadline - nanoseconds() * 1e-9
            if left <= 0:
                return False
            self.sleep(min(left, POLL_SECONDS))
            if poll is not None:
                poll()  # Before looking again: a cancelled waiter must not take what was meant for the next one.
        return True

    cdef int sleep(self, double seconds) except -1:
        bell = threading.Lock()
        bell.acquire()
        self.sleepers.append(bell)
        self.release()
        try:
            bell.acquire(True, seconds)
            PyErr_CheckSignals()  # While a handler can still have the lock.
        finally:
            self.acquire()
            if bell in self.sleepers:
                self.sleepers.remove(bell)
        return 0
