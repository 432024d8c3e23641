from libc.stddef cimport ptrdiff_t

from xlacore._ext.moves cimport Kernel, Kernels, Offsets, Pattern


cdef enum:
    MAX_AXES = 64  # NumPy's limit.
    BUFFER_BYTES = 192 << 10  # Between two passes.


cdef struct Axis:
    ptrdiff_t size
    ptrdiff_t source  # Strides, in bytes.
    ptrdiff_t target
    ptrdiff_t extent  # Of a box.
    ptrdiff_t written  # The stride at which the kernel writes.


cdef struct Box:
    Axis axes[MAX_AXES]  # From the target's fastest to its slowest.
    int by_source[MAX_AXES]
    int rank
    ptrdiff_t size  # Of an element.


cdef struct Pass:
    Kernel kernel
    Pattern pattern


cdef class Way:
    cdef const Box *box
    cdef double cost  # About so many nanoseconds for each element.
    cdef ptrdiff_t store_bytes
    cdef Pass early  # If it has a kernel, this goes to a buffer, from which the last pass reads.
    cdef Pass last

    cdef int build(self) except -1


cdef int by_target[MAX_AXES]  # The order that the axes have.

cdef int source_run_axes(const Box *box, ptrdiff_t *run) noexcept
cdef int target_run_axes(const Box *box, ptrdiff_t *run) noexcept
cdef Way cheapest_way(const Box *box, const Kernels **choices)
cdef Offsets *table(const Box *box, const int *order, int count, const ptrdiff_t *steps, ptrdiff_t *length) except NULL


cdef inline ptrdiff_t divide_up(ptrdiff_t size, ptrdiff_t step) noexcept nogil:
    return (size + step - 1) // step


cdef inline ptrdiff_t padded(ptrdiff_t size) noexcept:
    """The power of two that an element takes in a register."""
    cdef ptrdiff_t power = 1
    while power < size:
        power *= 2
    return power
