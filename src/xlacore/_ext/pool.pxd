from libc.stdint cimport int64_t

from xlacore._ext.context cimport xla_task

ctypedef void (*Action)(void *argument) noexcept nogil
ctypedef void (*Hook)() noexcept nogil


cdef class ThreadPool:
    cdef void *state
    cdef readonly int threads
    cdef object __weakref__


# As `xla_context.parallel_for`, over a pool's `state`.
cdef void parallel_for(void *state, xla_task task, void *closure, int64_t count, int64_t most_threads) noexcept nogil
# Sets what `parallel_for` calls between naps, once its caller has only other threads' items to wait for.
cdef void call_while_waiting(Hook hook) noexcept
# Runs the function on a thread that has a large stack, and waits for it. False if there is no thread to be had.
cdef bint on_new_stack(Action action, void *argument) noexcept nogil
# Does that if the caller has too little stack for kernels, which take up to 512 KiB. It releases the GIL to wait.
cdef int with_stack(Action action, void *argument, bint keeps_gil) except -1
