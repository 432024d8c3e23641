cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_type_lock
from libc.stdint cimport int32_t, int64_t


cdef enum State:
    AWAY
    WAITING
    SERVING  # Its group is complete, and the last to come computes for it.
    SERVED
    DIVERTED  # To the ordinary host call.

cdef struct Buffers:
    const void *const *operands
    void *const *results
    PyObject *owner  # Of their memory.

cdef struct Seat:
    State state
    int64_t site
    int64_t arrivals
    Buffers buffers
    PyThread_type_lock bell  # Held, except from a dismissal until the replica wakes.


cdef class Gathering:
    cdef Py_ssize_t count
    cdef Seat *seats  # By replica.
    cdef PyThread_type_lock lock


cdef class Member:
    cdef Gathering gathering
    cdef Py_ssize_t replica
    cdef cnp.ndarray groups
    cdef const int32_t *group_numbers
    cdef object serve

    cdef bint meets(self, int64_t site, Py_ssize_t other) noexcept nogil
    cdef State arrive(self, int64_t site, Buffers buffers) noexcept nogil
    cdef State take_seat(self, int64_t site, Buffers buffers) noexcept nogil
    cdef void dismiss(self, int64_t site, bint is_served) noexcept nogil
    cdef void mark_group(self, int64_t site, State state) noexcept nogil
    cdef void divert_group(self, int64_t site) noexcept nogil
