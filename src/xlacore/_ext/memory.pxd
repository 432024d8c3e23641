cimport numpy as cnp


cdef enum:
    MAX_RANK = 32
    ALIGNMENT = 64


cdef class ArrayType:
    cdef readonly object shape
    cdef cnp.dtype dtype
    cdef int rank
    cdef size_t itemsize
    cdef size_t nbytes
    cdef cnp.npy_intp dimensions[MAX_RANK]
    cdef cnp.npy_intp strides[MAX_RANK]

    cpdef cnp.ndarray empty(self)
    cdef cnp.ndarray reuse(self, cnp.ndarray donor)
    cdef cnp.ndarray over(self, void *data, int flags)
    cdef cnp.ndarray strided_over(self, void *data, cnp.npy_intp *strides, int flags)
    cdef bint has_values_like(self, cnp.ndarray array) noexcept
    cdef bint has_layout_of(self, cnp.ndarray array) noexcept


# These need the GIL, which is the allocator's only lock.
cdef void *allocate(size_t size, size_t alignment) except NULL
cdef void release(void *data) noexcept
cdef bint guarded() noexcept
