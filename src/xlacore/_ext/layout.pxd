cimport numpy as cnp
from libc.stddef cimport ptrdiff_t

from xlacore._ext.boxes cimport Box, Way
from xlacore._ext.moves cimport Bounce, Kernels


cdef enum:
    BOUNCE_BYTES = 288 << 10


cdef bint is_beyond_caches(ptrdiff_t size) noexcept nogil


cdef class Plan:
    cdef Box box
    cdef ptrdiff_t box_count
    cdef Way way
    cdef Bounce bounce  # It has no runs if boxes go straight to the target.

    cdef int choose_box(self, ptrdiff_t box_bytes, double lean) except -1
    cdef bint crowds_cache_sets(self) noexcept
    cdef int use_bounce_buffer(self, bint streams) except -1


cdef bint simplify(Box *box, cnp.ndarray target, cnp.ndarray source) noexcept
cdef Plan make_plan(const Box *whole, const Kernels **choices)
