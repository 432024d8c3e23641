from libc.stdint cimport int64_t, uint64_t

from xlacore._ext.context cimport xla_entry
from xlacore._ext.gathering cimport Member
from xlacore._ext.pool cimport ThreadPool


cdef class Cancellation:
    cdef int64_t requested
    cdef readonly Cancellation parent
    cdef str reason
    cdef set bells


cdef struct Timings:
    int64_t *totals  # For each kernel, its calls and their nanoseconds.
    int64_t *timeline  # For each call, its kernel, its start and its nanoseconds.
    int64_t recorded, capacity  # Of the timeline.


cdef class NativeProgram:
    cdef object code
    cdef object owners  # Of the memory of the code and the constants.
    cdef object site_failure
    cdef xla_entry entry
    cdef size_t scratch_size
    cdef const void **constants
    cdef bint keeps_gil
    cdef bint uses_seed
    cdef tuple argument_types  # An ArrayType for each leaf.
    cdef tuple result_types
    cdef tuple aliases  # For each result leaf, the argument leaf whose memory it may take, or -1.
    cdef dict site_types

    cdef int launch(
        self, void **arguments, void **results, void *scratch, ThreadPool pool, Cancellation cancellation,
        uint64_t seed, uint64_t replica_id, object host, object memory, Timings *timings, Member member=*,
    ) except -1
