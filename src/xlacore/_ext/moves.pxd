from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint8_t


cdef extern from "moves.h" nogil:
    enum:
        ELSEWHERE "XLA_ELSEWHERE"

    ctypedef struct Offsets "xla_offsets":
        ptrdiff_t source "from"
        ptrdiff_t target "to"

    ctypedef struct Pattern "xla_pattern":
        ptrdiff_t size, row_count, column_count, spot_count, window_count, depth
        Offsets *rows
        Offsets *columns
        Offsets *spots
        Offsets *windows
        uint8_t *selectors

    ctypedef void (*Kernel "xla_kernel")(char *target, const char *source, const Pattern *) noexcept nogil

    ctypedef struct Kernels "xla_kernels":
        Kernel transpose, shuffle16, shuffle64
        void (*stream)(char *target, const char *source, size_t size) noexcept nogil

    void move "xla_move"(char *target, const char *source, const Pattern *) noexcept
    void finish_streaming "xla_finish_streaming"()
    Kernels choose_kernels "xla_choose_kernels"(int level)
