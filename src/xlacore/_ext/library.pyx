"""Calls routines of a BLAS or LAPACK library, whose threads do not survive a fork or an exit in the middle of a call.

Both wait here until no call is under way, and new calls wait for them. Import this after the library, so that its
handlers run first.
"""

from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport atexit
from posix.unistd cimport usleep

from xlacore._ext.machine cimport atomic_add, atomic_load, atomic_store, stack_left
from xlacore._ext.pool cimport on_new_stack


cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil, void (*)() noexcept nogil)

cdef enum:
    STACK_BYTES = 4 << 20  # OpenBLAS's parallel LU needs about half of this.
    NAP_MICROSECONDS = 100

# A routine that takes fewer arguments ignores the rest.
ctypedef void (*Routine)(
    void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *,
    void *, void *,
) noexcept nogil

cdef int64_t calls = 0, closers = 0


cdef void apply(void *call) noexcept nogil:
    cdef void **a = <void **>call
    (<Routine>a[0])(
        a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14], a[15], a[16]
    )


cdef void call_routine(void **call) noexcept nogil:
    """`call` has CALL_WORDS words: the routine's address, and then its arguments."""
    atomic_add(&calls, 1)
    while atomic_load(&closers):
        atomic_add(&calls, -1)
        while atomic_load(&closers):
            usleep(NAP_MICROSECONDS)
        atomic_add(&calls, 1)
    if stack_left() >= STACK_BYTES or not on_new_stack(apply, call):
        apply(call)
    atomic_add(&calls, -1)


cdef void close() noexcept nogil:
    atomic_add(&closers, 1)
    while atomic_load(&calls):
        usleep(NAP_MICROSECONDS)


cdef void reopen() noexcept nogil:
    atomic_add(&closers, -1)


cdef void start_afresh() noexcept nogil:
    atomic_store(&calls, 0)
    atomic_store(&closers, 0)


pthread_atfork(close, reopen, start_afresh)
atexit(close)

CALL_WORDS = 17
CALLER_ADDRESS = <uintptr_t>&call_routine
