cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

from xlacore._ext.pjrt.devices cimport Memory
from xlacore._ext.pjrt.shapes cimport BufferType
from xlacore._ext.pool cimport ThreadPool


cdef class Buffer:
    cdef cnp.ndarray array  # None once it is deleted and nothing outside views it.
    cdef BufferType type
    cdef ThreadPool pool
    cdef Memory *memory
    cdef void *data
    cdef bint is_deleted
    cdef bint is_exclusive  # The memory is neither borrowed nor shared with another buffer: the array is writeable.
    cdef Py_ssize_t views  # NumPy's and DLPack's.
    cdef int64_t next_destroyed
    # Where the latest call that donates anything met it first.
    cdef uint64_t call
    cdef Py_ssize_t position
    cdef bint was_donated

    cdef void delete(self) noexcept


# The handle of a new buffer. Without an array, it is deleted from the start.
cdef void *new_buffer(cnp.ndarray array, BufferType type, Memory *memory, ThreadPool pool) except NULL
# Frees what `Buffer_Destroy` has put aside. Call it before allocating.
cdef void free_destroyed() noexcept
