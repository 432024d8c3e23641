"""Copies between arrays."""

cimport numpy as cnp
from libc.string cimport memmove

from xlacore._ext.pool cimport ThreadPool

cnp.import_array()


cdef int copy_bytes(char *destination, const char *source, size_t size, ThreadPool pool) except -1:
    memmove(destination, source, size)
    return 0


cpdef copy_array(cnp.ndarray destination, cnp.ndarray source, ThreadPool pool):
    """Copies between arrays of equal dimensions and type, whatever their strides and byte order."""
    cnp.PyArray_CopyInto(destination, source)
