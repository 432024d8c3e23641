"""Copies between arrays, on the pool, converting their layouts."""

import importlib

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from xlacore._ext.boxes cimport BUFFER_BYTES, Axis, Box, Way, divide_up
from xlacore._ext.layout cimport BOUNCE_BYTES, Plan, is_beyond_caches, make_plan, simplify
from xlacore._ext.machine cimport vector_bytes
from xlacore._ext.moves cimport CACHE_LINE, Kernels, Neighbours, Offsets
from xlacore._ext.pool cimport ThreadPool, parallel_for, with_stack

cnp.import_array()

cdef enum:
    PAGE = 4096
    RECENT_PLANS = 64
    PARALLEL_BYTES = 256 << 10
    THREAD_BYTES = 64 << 10  # Less is copied before a further thread could begin.

cdef const Kernels *choices[4]  # From the widest, and then NULL.
cdef list recent_plans = [None] * RECENT_PLANS


cpdef limit_vector_bytes(int most):
    """Uses the kernels of every width that this processor has, up to this one. Tests narrow it."""
    cdef int count = 0, width
    for width in (64, 32, 16):
        if width <= min(most, vector_bytes()):
            capsule = importlib.import_module(f"xlacore._ext.kernels{width}").table
            choices[count] = <const Kernels *>PyCapsule_GetPointer(capsule, NULL)
            count += 1
    choices[count] = NULL
    recent_plans[:] = [None] * RECENT_PLANS


limit_vector_bytes(64)


cdef struct Job:
    char *target
    const char *source
    ptrdiff_t size
    void *plan
    void *pool


cdef void copy_pages(void *closure, int64_t begin, int64_t end) noexcept nogil:
    cdef Job *job = <Job *>closure
    cdef ptrdiff_t start = begin * PAGE, size = min(end * PAGE, job.size) - start
    if is_beyond_caches(job.size):
        choices[0].stream(job.target + start, job.source + start, size)
    else:
        memcpy(job.target + start, job.source + start, size)


cdef inline Offsets box_offsets(Plan plan, int64_t box) noexcept nogil:
    cdef Offsets offsets = Offsets(0, 0)
    cdef ptrdiff_t count, position
    cdef int index
    cdef Axis *axis
    for index in range(plan.box.rank):
        axis = &plan.box.axes[index]
        if axis.extent < axis.size:
            count = divide_up(axis.size, axis.extent)
            position = min(box % count * axis.extent, axis.size - axis.extent)
            box //= count
            offsets.source += position * axis.source
            offsets.target += position * axis.target
    return offsets


cdef inline char *on_cache_line(char *memory) noexcept nogil:
    return memory + -<uintptr_t>memory % CACHE_LINE


cdef inline void move_box(Way way, char *target, const char *source) noexcept nogil:
    if way.early.kernel:
        move_twice(way, target, source)
    else:
        way.last.kernel(target, source, &way.last.pattern)


cdef void move_twice(Way way, char *target, const char *source) noexcept nogil:
    cdef char memory[BUFFER_BYTES + CACHE_LINE]
    way.early.kernel(on_cache_line(memory), source, &way.early.pattern)
    way.last.kernel(target, on_cache_line(memory), &way.last.pattern)


cdef void convert_boxes(void *closure, int64_t begin, int64_t end) noexcept nogil:
    cdef Job *job = <Job *>closure
    if (<Plan>job.plan).bounce.runs.count:
        convert_with_bounce(<Plan>job.plan, job, begin, end)
        return
    cdef int64_t box
    cdef Offsets at
    for box in range(begin, end):
        at = box_offsets(<Plan>job.plan, box)
        move_box((<Plan>job.plan).way, job.target + at.target, job.source + at.source)


cdef void convert(void *job) noexcept nogil:
    cdef Job *own = <Job *>job
    parallel_for(own.pool, convert_boxes, job, (<Plan>own.plan).box_count, own.size // THREAD_BYTES + 1)


cdef void convert_with_bounce(Plan plan, Job *job, int64_t begin, int64_t end) noexcept nogil:
    cdef char memory[BOUNCE_BYTES + 2 * CACHE_LINE]
    cdef char *buffer = on_cache_line(memory) + CACHE_LINE
    cdef int64_t box
    cdef ptrdiff_t step
    cdef Neighbours neighbours = Neighbours(False, 0, NULL)
    cdef Offsets at, following = box_offsets(plan, begin)
    for box in range(begin, end):
        at, following = following, box_offsets(plan, box + 1)
        step = following.target - at.target
        if box + 1 == end or not CACHE_LINE <= step <= plan.bounce.runs.size:
            step = 0
        neighbours = Neighbours(neighbours.step != 0, step, job.source + following.source)
        move_box(plan.way, buffer, job.source + at.source)
        choices[0].drain(job.target + at.target, buffer, &plan.bounce, neighbours)


cdef int copy_bytes(char *target, const char *source, size_t size, ThreadPool pool) except -1:
    """Copies between places that do not overlap."""
    cdef Job job = Job(target, source, size, NULL, NULL)
    if job.size < PARALLEL_BYTES:
        memcpy(target, source, size)
    else:
        with nogil:
            parallel_for(pool.state, copy_pages, &job, (size + PAGE - 1) // PAGE, size // THREAD_BYTES)
    return 0


cdef Plan plan_for(const Box *whole):
    cdef size_t slot = whole.size
    cdef int index
    for index in range(whole.rank):
        slot = (slot * 31 + whole.axes[index].size * 1021 + whole.axes[index].source) * 0x9E3779B97F4A7C15ULL >> 32
    cdef Plan plan = <Plan>recent_plans[slot % RECENT_PLANS]
    cdef const Axis *axis
    if plan is not None and plan.box.rank == whole.rank and plan.box.size == whole.size:
        for index in range(whole.rank):
            axis = &whole.axes[index]
            if plan.box.axes[index].size != axis.size or plan.box.axes[index].source != axis.source:
                break
        else:
            return plan
    plan = recent_plans[slot % RECENT_PLANS] = make_plan(whole, choices)
    return plan


cdef bint overlaps(cnp.ndarray dense, cnp.ndarray other) noexcept:
    cdef char *low = cnp.PyArray_BYTES(other)
    cdef char *high = low + cnp.PyArray_ITEMSIZE(other)
    cdef ptrdiff_t reach
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(other)):
        reach = (cnp.PyArray_DIM(other, axis) - 1) * cnp.PyArray_STRIDE(other, axis)
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low < cnp.PyArray_BYTES(dense) + cnp.PyArray_NBYTES(dense) and cnp.PyArray_BYTES(dense) < high


cpdef copy_array(cnp.ndarray destination, cnp.ndarray source, ThreadPool pool):
    """As `destination[...] = source`. NumPy does what is unusual: byte swaps, overlaps and scattered targets."""
    cdef Box whole
    if not (
        cnp.PyArray_ISWRITEABLE(destination) and cnp.PyArray_SAMESHAPE(destination, source)
        and cnp.PyArray_SIZE(source) and cnp.PyArray_EquivArrTypes(destination, source)
        and simplify(&whole, destination, source)
    ) or overlaps(destination, source):
        cnp.PyArray_CopyInto(destination, source)
        return
    if whole.rank == 0:
        copy_bytes(cnp.PyArray_BYTES(destination), cnp.PyArray_BYTES(source), whole.size, pool)
        return
    cdef Plan plan = plan_for(&whole)
    cdef size_t size = cnp.PyArray_NBYTES(source)
    cdef Job job = Job(cnp.PyArray_BYTES(destination), cnp.PyArray_BYTES(source), size, <void *>plan, pool.state)
    with_stack(convert, &job, plan.box_count == 1)
