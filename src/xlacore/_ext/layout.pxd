cimport numpy as cnp
from libc.stddef cimport ptrdiff_t

from xlacore._ext.moves cimport Kernel, Kernels, Offsets, Pattern


cdef enum:
    MAX_AXES = 64  # NumPy's limit.
    STAGE_BYTES = 320 << 10
    BEYOND_CACHE_BYTES = 12 << 20  # From this size on, a copy is bound by memory.


cdef struct Axis:
    ptrdiff_t size
    ptrdiff_t source  # Strides, in bytes.
    ptrdiff_t target
    ptrdiff_t extent  # Of a box.
    ptrdiff_t staged  # The stride at which the kernel writes.


cdef class Plan:
    cdef Axis axes[MAX_AXES]  # From the target's fastest to its slowest.
    cdef int by_source[MAX_AXES]
    cdef int rank
    cdef ptrdiff_t box_count
    cdef Kernel kernel
    cdef Pattern pattern
    # A staged box is written to a buffer in the cache, and then copied out in these runs.
    cdef Offsets *runs
    cdef ptrdiff_t run_count, run_bytes
    cdef Offsets *source_runs  # For prefetching.
    cdef ptrdiff_t source_run_count, source_run_bytes

    cdef int choose_box(self, ptrdiff_t box_bytes) except -1
    cdef bint crowds_cache_sets(self) noexcept
    cdef int stage(self) except -1
    cdef int find_source_runs(self) except -1
    cdef bint plan_matrix(self, const Kernels *kernels) except -1
    cdef int plan_line(self, const Kernels *kernels) except -1
    cdef bint plan_shuffle(self, ptrdiff_t width) except -1
    cdef int place_spots(self, const ptrdiff_t *covered) except -1
    cdef Offsets *table(self, const int *order, int count, const ptrdiff_t *steps, ptrdiff_t *length) except NULL


cdef int simplify(Axis *axes, cnp.ndarray target, cnp.ndarray source, ptrdiff_t *size) noexcept
cdef Plan make_plan(const Axis *axes, int rank, ptrdiff_t size, const Kernels *kernels)
