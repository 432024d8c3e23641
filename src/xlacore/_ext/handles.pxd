from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t


cdef class HandleMap


cdef class Handle:
    cdef readonly HandleMap owner
    cdef readonly int64_t handle
    cdef readonly object shape
    cdef readonly int device
    cdef object contents  # None once released.
    cdef object __weakref__


cdef struct Slot:
    PyObject *handle  # Borrowed; NULL in a free slot.
    uint32_t generation
    uint32_t next_free


cdef class HandleMap:
    cdef readonly object service
    cdef readonly bint closed
    cdef type handle_type
    cdef object stale_error
    cdef str stale_message
    cdef Slot *slots
    cdef uint32_t capacity, used, first_free
    cdef Py_ssize_t live

    cpdef Handle add(self, shape, int device, contents)
    cpdef contents(self, handle)
    cpdef discard(self, Handle handle)
    cdef void vacate(self, Handle handle) noexcept
