"""Lets replicas that reach a small collective together meet without the GIL: only the last to come enters Python.

It is a short cut. A replica that is kept waiting is diverted to `service/rendezvous.py`, which can wait for ever, sees
a cancel, and explains a deadlock.
"""

cimport cython
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock,
)
from libc.stdlib cimport calloc, free

cnp.import_array()


cdef extern from "pythread.h" nogil:
    bint acquire_within "PyThread_acquire_lock_timed"(PyThread_type_lock, long long microseconds, bint interruptible)

cdef enum:
    PATIENCE_MICROSECONDS = 2000  # After so long a wait, the rendezvous adds only a few percent.


@cython.final
cdef class Gathering:
    """The replicas of one execution."""

    def __cinit__(self, Py_ssize_t count):
        self.seats, self.lock = <Seat *>calloc(count, sizeof(Seat)), PyThread_allocate_lock()
        if not (self.seats and self.lock):
            raise MemoryError
        while self.count < count:
            bell = self.seats[self.count].bell = PyThread_allocate_lock()
            if not bell:
                raise MemoryError
            PyThread_acquire_lock(bell, WAIT_LOCK)
            self.count += 1

    def __dealloc__(self):
        for replica in range(self.count):
            PyThread_free_lock(self.seats[replica].bell)
        if self.lock:
            PyThread_free_lock(self.lock)
        free(self.seats)


@cython.final
cdef class Member:
    """One replica in a gathering."""

    def __cinit__(self, Gathering gathering not None, Py_ssize_t replica, cnp.ndarray groups not None, serve):
        """`groups` is a dense `int32` table with each replica's group at each host site, or -1 where none gathers.

        `serve(instruction, buffers)` runs a collective, given each member's operands and results by its replica.
        """
        self.gathering, self.replica, self.groups, self.serve = gathering, replica, groups, serve
        self.group_numbers = <const int32_t *>cnp.PyArray_DATA(groups)

    cdef bint meets(self, int64_t site, Py_ssize_t other) noexcept nogil:
        cdef const int32_t *numbers = self.group_numbers + site * self.gathering.count
        return numbers[other] == numbers[self.replica] and numbers[other] >= 0

    cdef State arrive(self, int64_t site, Buffers buffers) noexcept nogil:
        """Gives SERVED, DIVERTED or SERVING, after which it must `dismiss` the others. Call it without the GIL."""
        cdef Seat *seat = &self.gathering.seats[self.replica]
        PyThread_acquire_lock(self.gathering.lock, WAIT_LOCK)
        cdef State state = self.take_seat(site, buffers)
        seat.state = state
        PyThread_release_lock(self.gathering.lock)
        if state != WAITING:
            return state
        if not acquire_within(seat.bell, PATIENCE_MICROSECONDS, False):
            PyThread_acquire_lock(self.gathering.lock, WAIT_LOCK)
            state = seat.state
            if state == WAITING:
                seat.state = DIVERTED
            PyThread_release_lock(self.gathering.lock)
            if state != WAITING:  # Another replica is using this one's memory, or has rung just now.
                PyThread_acquire_lock(seat.bell, WAIT_LOCK)
        return seat.state

    cdef State take_seat(self, int64_t site, Buffers buffers) noexcept nogil:
        """Hold the lock."""
        cdef Seat *seats = self.gathering.seats
        cdef Seat *own = &seats[self.replica]
        cdef bint is_last = True
        cdef Py_ssize_t other
        own.site, own.buffers, own.arrivals = site, buffers, own.arrivals + 1
        for other in range(self.gathering.count):
            if other == self.replica or not self.meets(site, other):
                continue
            if seats[other].state == WAITING and seats[other].site == site:
                continue
            is_last = False
            # It has been diverted, or waits in another branch, so waiting for it here would be in vain.
            if seats[other].arrivals == own.arrivals and seats[other].state in (WAITING, DIVERTED):
                self.divert_group(site)
                return DIVERTED
        if not is_last:
            return WAITING
        self.mark_group(site, SERVING)
        return SERVING

    cdef void dismiss(self, int64_t site, bint is_served) noexcept nogil:
        """If the work has failed, the others learn why in the rendezvous."""
        cdef Py_ssize_t other
        PyThread_acquire_lock(self.gathering.lock, WAIT_LOCK)
        self.mark_group(site, SERVED if is_served else DIVERTED)
        PyThread_release_lock(self.gathering.lock)  # First, since a replica that wakes may take this one's core.
        for other in range(self.gathering.count):
            if other != self.replica and self.meets(site, other):
                PyThread_release_lock(self.gathering.seats[other].bell)

    cdef void mark_group(self, int64_t site, State state) noexcept nogil:
        """Hold the lock."""
        cdef Py_ssize_t other
        for other in range(self.gathering.count):
            if self.meets(site, other):
                self.gathering.seats[other].state = state

    cdef void divert_group(self, int64_t site) noexcept nogil:
        """Wakes those of it that wait. Hold the lock."""
        cdef Py_ssize_t other
        for other in range(self.gathering.count):
            if self.meets(site, other) and self.gathering.seats[other].state == WAITING:
                self.gathering.seats[other].state = DIVERTED
                PyThread_release_lock(self.gathering.seats[other].bell)
