from libc.stdint cimport int64_t

from xlacore._ext.context cimport xla_task


cdef class ThreadPool:
    cdef void *state
    cdef readonly int threads
    cdef object __weakref__


# As `xla_context.parallel_for`, over a pool's `state`.
cdef void parallel_for(void *state, xla_task task, void *closure, int64_t count) noexcept nogil
