cimport numpy as cnp

from xlacore._ext.pool cimport ThreadPool


cpdef copy_array(cnp.ndarray destination, cnp.ndarray source, ThreadPool pool)
cdef int copy_bytes(char *destination, const char *source, size_t size, ThreadPool pool) except -1
