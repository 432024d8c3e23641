"""The compute pool.

One job runs at a time, on as many threads as it can feed. Its items are cut into pieces, and each
of those threads owns a contiguous share of them, so consecutive kernels find their data in the same
core's cache. A thread takes half of what is left of a share at a time: its own from the front, then
the others' from the back. The job is done when all pieces are, so a worker that never wakes delays
nothing.

A worker spins for a while after a job, and then sleeps until one needs it. Each thread wakes the
two below it in a binary tree, so that the caller does not pay for all of them.
"""

import os
import weakref

from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memset
from posix.signal cimport SIG_SETMASK, sigfillset, sigset_t
from posix.stdlib cimport posix_memalign
from posix.unistd cimport usleep

from xlacore._ext.context cimport xla_task
from xlacore._ext.machine cimport (
    atomic_add, atomic_load, atomic_replace, atomic_store, enter_default_mode, nanoseconds, restore_mode, spin_hint,
    stack_left, xla_float_mode,
)

from xlacore.errors import ResourceExhaustedError


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_attr_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_attr_init(pthread_attr_t *)
    int pthread_attr_setstacksize(pthread_attr_t *, size_t)
    int pthread_attr_destroy(pthread_attr_t *)
    int pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *) noexcept nogil, void *)
    int pthread_join(pthread_t, void **)
    int pthread_sigmask(int, const sigset_t *, sigset_t *)
    int pthread_mutex_init(pthread_mutex_t *, const void *)
    int pthread_mutex_lock(pthread_mutex_t *)
    int pthread_mutex_unlock(pthread_mutex_t *)
    int pthread_cond_init(pthread_cond_t *, const void *)
    int pthread_cond_wait(pthread_cond_t *, pthread_mutex_t *)
    int pthread_cond_signal(pthread_cond_t *)
    int sched_yield()


cdef enum:
    LINE = 128  # Two cache lines, since processors fetch them in pairs.
    PIECES_PER_THREAD = 16
    STACK_BYTES = 8 << 20
    LEAST_STACK_BYTES = 768 << 10
    SPINS_PER_CLOCK_READ = 64
    YIELD_AFTER_NANOSECONDS = 20_000
    SLEEP_AFTER_NANOSECONDS = 500_000
    NAP_MICROSECONDS = 50


cdef struct Share:
    int64_t pieces  # The unclaimed range: its start in the low half and its end in the high half.
    char padding[LINE - 8]


cdef struct Worker:
    int64_t is_asleep
    int64_t number  # That of its share. The caller is thread 0.
    Pool *pool
    pthread_t thread
    pthread_mutex_t mutex
    pthread_cond_t wake


cdef struct Pool:
    # What spinning workers read. The job may be read only while holding a piece of it.
    int64_t generation
    int64_t stopping
    xla_task task
    void *closure
    int64_t count
    int64_t pieces
    int64_t width  # The job's threads.
    Share *shares
    char padding0[LINE - 64]
    int64_t unfinished
    char padding1[LINE - 8]
    # What callers read.
    int64_t busy
    int64_t threads
    int64_t started  # The last worker's number.
    int64_t cannot_start
    Worker *workers


cdef inline int64_t first_item(int64_t count, int64_t pieces, int64_t piece) noexcept nogil:
    return count // pieces * piece + count % pieces * piece // pieces


cdef void work(Pool *pool, int64_t own, int64_t width, int64_t generation) noexcept nogil:
    cdef int64_t turn, left, start, end, taken, rest, done
    cdef int64_t index = own
    for turn in range(width):
        done = 0
        while True:
            left = atomic_load(&pool.shares[index].pieces)
            start, end = left & 0xFFFFFFFFLL, left >> 32
            if start == end:
                break
            taken = (end - start + 1) // 2
            if turn == 0:
                rest = left + taken
            else:
                rest = left - (taken << 32)
                start = end - taken
            if atomic_replace(&pool.shares[index].pieces, left, rest):
                pool.task(
                    pool.closure,
                    first_item(pool.count, pool.pieces, start),
                    first_item(pool.count, pool.pieces, start + taken),
                )
                done += taken
        if (done and not atomic_add(&pool.unfinished, -done)) or atomic_load(&pool.generation) != generation:
            return
        index = index + 1 if index + 1 < width else 0


cdef inline bint is_needed(Worker *worker, int64_t last_job) noexcept nogil:
    return atomic_load(&worker.pool.generation) != last_job and worker.number < atomic_load(&worker.pool.width)


cdef void wait_until_needed(Worker *worker, int64_t last_job) noexcept nogil:
    cdef int64_t waited = 0, start = 0
    cdef int spin
    while waited < SLEEP_AFTER_NANOSECONDS:
        for spin in range(SPINS_PER_CLOCK_READ):
            if is_needed(worker, last_job):
                return
            spin_hint()
        start = start or nanoseconds()
        waited = nanoseconds() - start
        if waited > YIELD_AFTER_NANOSECONDS:
            sched_yield()  # A thread with work may need this core.
    pthread_mutex_lock(&worker.mutex)
    atomic_add(&worker.is_asleep, 1)
    while not is_needed(worker, last_job):
        pthread_cond_wait(&worker.wake, &worker.mutex)
    atomic_add(&worker.is_asleep, -1)
    pthread_mutex_unlock(&worker.mutex)


cdef void wait_until_finished(Pool *pool) noexcept nogil:
    """The caller never yields: on a busy machine it would get its core back only after a whole time slice."""
    cdef int64_t start = 0
    cdef int spin
    while True:
        for spin in range(SPINS_PER_CLOCK_READ):
            if not atomic_load(&pool.unfinished):
                return
            spin_hint()
        start = start or nanoseconds()
        if nanoseconds() - start > SLEEP_AFTER_NANOSECONDS:
            usleep(NAP_MICROSECONDS)
            if while_waiting:
                while_waiting()


cdef void wake(Worker *worker) noexcept nogil:
    if atomic_load(&worker.is_asleep):
        pthread_mutex_lock(&worker.mutex)
        pthread_mutex_unlock(&worker.mutex)
        pthread_cond_signal(&worker.wake)


cdef void take_part(Pool *pool, int64_t own, int64_t generation) noexcept nogil:
    cdef int64_t below, width = atomic_load(&pool.width)
    for below in range(2 * own + 1, min(2 * own + 3, width)):
        wake(&pool.workers[below])
    work(pool, own, width, generation)


cdef void *run_worker(void *argument) noexcept nogil:
    cdef Worker *worker = <Worker *>argument
    cdef int64_t last_job = 0
    enter_default_mode()
    while True:
        wait_until_needed(worker, last_job)
        last_job = atomic_load(&worker.pool.generation)
        if atomic_load(&worker.pool.stopping):
            return NULL
        take_part(worker.pool, worker.number, last_job)


cdef bint start_thread(pthread_t *thread, void *(*main)(void *) noexcept nogil, void *argument) noexcept nogil:
    cdef pthread_attr_t attributes
    cdef sigset_t everything, before
    pthread_attr_init(&attributes)
    pthread_attr_setstacksize(&attributes, STACK_BYTES)
    sigfillset(&everything)
    pthread_sigmask(SIG_SETMASK, &everything, &before)  # Signals belong to Python's threads.
    cdef bint has_started = pthread_create(thread, &attributes, main, argument) == 0
    pthread_sigmask(SIG_SETMASK, &before, NULL)
    pthread_attr_destroy(&attributes)
    return has_started


cdef void start_workers(Pool *pool, int64_t width) noexcept nogil:
    """Starts as many as the system allows; the shares of the others get stolen."""
    cdef Worker *worker
    while pool.started + 1 < width and not pool.cannot_start:
        worker = &pool.workers[pool.started + 1]
        if start_thread(&worker.thread, run_worker, worker):
            pool.started += 1
        else:
            pool.cannot_start = True


cdef struct Errand:
    Action action
    void *argument


cdef void *run_errand(void *errand) noexcept nogil:
    (<Errand *>errand).action((<Errand *>errand).argument)
    return NULL


cdef bint on_new_stack(Action action, void *argument) noexcept nogil:
    cdef pthread_t thread
    cdef Errand errand
    errand.action, errand.argument = action, argument
    return start_thread(&thread, run_errand, &errand) and pthread_join(thread, NULL) == 0


cdef int with_stack(Action action, void *argument, bint keeps_gil) except -1:
    cdef bint has_room = stack_left() >= LEAST_STACK_BYTES, has_run = True
    if has_room and keeps_gil:
        action(argument)
        return 0
    with nogil:
        if has_room:
            action(argument)
        else:
            has_run = on_new_stack(action, argument)
    if not has_run:
        raise ResourceExhaustedError("this thread's stack is too small, and no other thread can be started")
    return 0


cdef Hook while_waiting = NULL


cdef void call_while_waiting(Hook hook) noexcept:
    global while_waiting
    while_waiting = hook


cdef void parallel_for(void *state, xla_task task, void *closure, int64_t count, int64_t most_threads) noexcept nogil:
    cdef Pool *pool = <Pool *>state
    cdef int64_t width = min(count, most_threads, pool.threads)
    cdef int64_t thread, piece, pieces = min(count, width * PIECES_PER_THREAD)
    if width <= 1:
        if count > 0:
            task(closure, 0, count)
        return
    # While another job has the workers, go on alone and ask again after each piece.
    for piece in range(pieces):
        if not atomic_load(&pool.busy) and atomic_replace(&pool.busy, False, True):
            break
        task(closure, first_item(count, pieces, piece), first_item(count, pieces, piece + 1))
    else:
        return
    pool.task, pool.closure, pool.count, pool.pieces = task, closure, count, pieces
    atomic_store(&pool.width, width)
    atomic_store(&pool.unfinished, pieces - piece)
    for thread in range(width):
        atomic_store(
            &pool.shares[thread].pieces,
            piece + share_start(width, pieces - piece, thread)
            | piece + share_start(width, pieces - piece, thread + 1) << 32,
        )
    start_workers(pool, width)
    take_part(pool, 0, atomic_add(&pool.generation, 1))
    wait_until_finished(pool)
    atomic_store(&pool.busy, False)


cdef inline int64_t share_start(int64_t width, int64_t pieces, int64_t thread) noexcept nogil:
    return (pieces * thread + width - 1) // width


cdef void stop_workers(Pool *pool) noexcept nogil:
    while not atomic_replace(&pool.busy, False, True):
        usleep(NAP_MICROSECONDS)
    atomic_store(&pool.stopping, True)
    atomic_store(&pool.width, pool.threads)
    atomic_add(&pool.generation, 1)
    while pool.started:
        wake(&pool.workers[pool.started])
        pthread_join(pool.workers[pool.started].thread, NULL)
        pool.started -= 1
    pool.cannot_start = False
    atomic_store(&pool.stopping, False)
    atomic_store(&pool.busy, False)


cdef class ThreadPool:
    """A cap of `threads` on each job, its caller included. A worker starts with the first job that needs it."""

    def __cinit__(self, int threads):
        if threads < 1:
            raise ValueError("a pool has at least one thread")
        self.threads = threads
        if posix_memalign(&self.state, LINE, state_bytes(threads)):
            raise MemoryError
        initialise(self)
        _pools.add(self)

    def __dealloc__(self):
        if self.state:
            stop_workers(<Pool *>self.state)
            free(self.state)

    def stop(self):
        """Ends the workers. A later job starts new ones."""
        with nogil:
            stop_workers(<Pool *>self.state)


cdef size_t state_bytes(int threads) noexcept:
    """The pool, then the shares, then the workers."""
    return 3 * LINE + threads * (sizeof(Share) + sizeof(Worker))


cdef void initialise(ThreadPool owner) noexcept:
    cdef Pool *pool = <Pool *>owner.state
    cdef int number
    memset(pool, 0, state_bytes(owner.threads))
    pool.threads = owner.threads
    pool.shares = <Share *>(<char *>pool + 3 * LINE)
    pool.workers = <Worker *>(pool.shares + owner.threads)
    for number in range(owner.threads):
        pool.workers[number].pool, pool.workers[number].number = pool, number
        pthread_mutex_init(&pool.workers[number].mutex, NULL)
        pthread_cond_init(&pool.workers[number].wake, NULL)


cdef class DefaultFloatMode:
    """Within this context the thread keeps subnormals and rounds to nearest, whatever another library has set."""

    cdef xla_float_mode found

    def __enter__(self):
        self.found = enter_default_mode()

    def __exit__(self, *exception):
        restore_mode(self.found)


def stop_all_pools():
    for pool in list(_pools):
        pool.stop()


def _forget_workers():
    for pool in _pools:
        initialise(pool)


_pools = weakref.WeakSet()
os.register_at_fork(after_in_child=_forget_workers)
