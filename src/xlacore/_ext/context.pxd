from libc.stdint cimport int32_t, int64_t, uint64_t


cdef extern from "context.h" nogil:
    enum:
        XLA_OK
        XLA_CANCELLED
        XLA_HOST_CALL_FAILED
        XLA_CUSTOM_CALL_FAILED
        XLA_BAD_SCRATCH

    ctypedef void (*xla_task)(void *closure, int64_t begin, int64_t end) noexcept nogil

    ctypedef struct xla_context:
        int32_t (*poll)(xla_context *) noexcept nogil
        void (*parallel_for)(void *pool, xla_task task, void *closure, int64_t count, int64_t most_threads) noexcept nogil
        void *pool
        int32_t (*host_call)(xla_context *, int64_t, const void *const *, void *const *) noexcept nogil
        const void *const *constants
        int64_t (*clock)() noexcept nogil
        void (*record)(xla_context *, int64_t kernel, int64_t began) noexcept nogil
        uint64_t seed
        uint64_t draws
        uint64_t replica_id
        int64_t failed_site

    ctypedef int32_t (*xla_entry)(
        const void *const *arguments, void *const *results, void *scratch, xla_context *
    ) noexcept nogil
