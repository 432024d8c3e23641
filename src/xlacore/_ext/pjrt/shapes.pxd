from libc.stdint cimport int64_t

from xlacore._ext.memory cimport ArrayType
from xlacore._ext.pjrt.abi cimport MemoryLayout


cdef class BufferType(ArrayType):
    cdef int code
    cdef int visible_rank  # A token is held as an empty vector, and has rank 0.
    cdef bytes layout
    cdef const char *layout_text


cdef BufferType type_of_shape(shape)
cdef BufferType type_for(int code, const int64_t *dims, size_t rank, const MemoryLayout *layout)
