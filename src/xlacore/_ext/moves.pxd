# What the planner of layout conversions tells the kernels.

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint8_t


cdef enum:
    CACHE_LINE = 64
    LANE = 16  # The cheap shuffles stay within so many bytes.
    MAX_DEPTH = 32
    ELSEWHERE = 0x80  # In a selector: another window has this byte.


cdef struct Offsets:
    ptrdiff_t source
    ptrdiff_t target


# Moves, and the spots at which to repeat them. Element (i, j) of a spot goes from
# rows[i].source + j * size to columns[j].target + i * size.
cdef struct Pattern:
    ptrdiff_t size, row_count, column_count, spot_count
    Offsets *rows
    Offsets *columns
    Offsets *spots
    bint follows_target  # Whether tiles are taken along the target's runs, and not along the source's.
    # For shuffles: each vector of the result takes its bytes from `depth` windows of the source.
    ptrdiff_t window_count, depth
    Offsets *windows
    # For shuffles, a vector for each window, with the position in it of each byte. For transposes of elements that
    # are no power of two, one vector that pads them and one that packs them again.
    uint8_t *selectors


cdef struct Runs:
    Offsets *starts
    ptrdiff_t count, size


# A box may go to a bounce buffer in the cache, where a spare cache line precedes each run, and then be copied out.
cdef struct Bounce:
    Runs runs  # From the bounce buffer to the target.
    Runs source_runs  # To prefetch.
    bint streams


cdef struct Neighbours:
    bint goes_on  # Whether this box goes on with the runs of the last.
    ptrdiff_t step  # How far into this box's runs those of the next begin, or 0 if they lie elsewhere.
    const char *next_source


ctypedef void (*Kernel)(char *target, const char *source, const Pattern *) noexcept nogil


cdef struct Kernels:
    ptrdiff_t width  # Of a vector, in bytes.
    bint can_select  # Whether there is an instruction that permutes bytes.
    Kernel move, transpose, shuffle
    # Copies without caching the target.
    void (*stream)(char *target, const char *source, ptrdiff_t size) noexcept nogil
    void (*drain)(char *target, char *buffer, const Bounce *, Neighbours) noexcept nogil
