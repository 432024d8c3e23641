"""Calls routines of a BLAS or LAPACK library, on the calling thread alone.

OpenBLAS's own threads would ignore a client's cap, spin against ours, and change the order of its sums. Its count of
them is one setting for the whole process, so that is 1 while any call is under way, and is put back after the last.

A fork or an exit waits here until no call is under way, and new calls wait for them. Import this after the library, so
that its handlers run first.
"""

from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport atexit
from posix.dlfcn cimport RTLD_LAZY, dlopen, dlsym
from posix.unistd cimport usleep

from xlacore._ext.machine cimport atomic_add, atomic_load, atomic_store, stack_left
from xlacore._ext.pool cimport on_new_stack


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil, void (*)() noexcept nogil)
    int pthread_mutex_init(pthread_mutex_t *, const void *)
    int pthread_mutex_lock(pthread_mutex_t *)
    int pthread_mutex_unlock(pthread_mutex_t *)

cdef enum:
    WORDS = 17
    STACK_BYTES = 4 << 20  # Where OpenBLAS keeps its threads, its LU needs about half of this.
    NAP_MICROSECONDS = 100

# A routine that takes fewer arguments ignores the rest.
ctypedef void (*Routine)(
    void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *,
    void *, void *,
) noexcept nogil
ctypedef void (*Caller)(void **) noexcept nogil
ctypedef int (*ThreadSetter)(int) noexcept nogil  # Gives the count before.

cdef struct Batch:
    Caller caller
    char **table
    const int64_t *strides
    int64_t begin, end

cdef int64_t calls = 0, closers = 0
cdef ThreadSetter set_threads = NULL
cdef pthread_mutex_t threads_lock  # Taken only inside a counted call, and so never held across a fork.
cdef int confiners = 0, usual_threads = 1


cdef void call_routine(void **a) noexcept nogil:
    """The plain caller. A table has CALL_WORDS words: the routine's address, and then its arguments."""
    (<Routine>a[0])(
        a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14], a[15], a[16]
    )


cdef void call_each(void *argument) noexcept nogil:
    cdef Batch *batch = <Batch *>argument
    cdef void *table[WORDS]
    cdef int64_t item, word
    for item in range(batch.begin, batch.end):
        for word in range(WORDS):
            table[word] = batch.table[word] + item * batch.strides[word]
        batch.caller(table)


cdef void count_confiner(int step) noexcept nogil:
    global confiners, usual_threads
    pthread_mutex_lock(&threads_lock)
    if not confiners:
        usual_threads = set_threads(1)
    confiners += step
    if not confiners:
        set_threads(usual_threads)
    pthread_mutex_unlock(&threads_lock)


cdef void call_batch(Caller caller, char **table, const int64_t *strides, int64_t begin, int64_t end) noexcept nogil:
    """Calls for a range of a batch's items. From one to the next, each word of the table moves by its stride."""
    cdef Batch batch = Batch(caller, table, strides, begin, end)
    cdef bint confines = set_threads != NULL
    atomic_add(&calls, 1)
    while atomic_load(&closers):
        atomic_add(&calls, -1)
        while atomic_load(&closers):
            usleep(NAP_MICROSECONDS)
        atomic_add(&calls, 1)
    if confines:
        count_confiner(1)
    if stack_left() >= STACK_BYTES or not on_new_stack(call_each, &batch):
        call_each(&batch)
    if confines:
        count_confiner(-1)
    atomic_add(&calls, -1)


def find_thread_setting(bytes path):
    """Looks for OpenBLAS among the libraries that a loaded extension uses. Any other keeps its threads."""
    global set_threads
    cdef void *extension = dlopen(path, RTLD_LAZY)
    if extension and not set_threads:
        set_threads = <ThreadSetter>dlsym(extension, "openblas_set_num_threads_local")


cdef void close() noexcept nogil:
    atomic_add(&closers, 1)
    while atomic_load(&calls):
        usleep(NAP_MICROSECONDS)


cdef void reopen() noexcept nogil:
    atomic_add(&closers, -1)


cdef void start_afresh() noexcept nogil:
    atomic_store(&calls, 0)
    atomic_store(&closers, 0)


pthread_mutex_init(&threads_lock, NULL)
pthread_atfork(close, reopen, start_afresh)
atexit(close)

CALL_WORDS = WORDS
CALLER_ADDRESS = <uintptr_t>&call_routine
BATCH_CALLER_ADDRESS = <uintptr_t>&call_batch
