"""Copies between arrays, on the pool, converting their layouts."""

cimport numpy as cnp
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from xlacore._ext.layout cimport BEYOND_CACHE_BYTES, MAX_AXES, STAGE_BYTES, Axis, Plan, make_plan, simplify
from xlacore._ext.moves cimport Kernels, Offsets, choose_kernels, finish_streaming
from xlacore._ext.pool cimport ThreadPool, parallel_for

cnp.import_array()

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void *address, int write, int locality) nogil

cdef enum:
    CACHE_LINE = 64
    PAGE = 4096
    FEW_ELEMENTS = 64  # NumPy moves these sooner than a plan is found.
    RECENT_PLANS = 64
    PARALLEL_BYTES = 256 << 10

cdef Kernels kernels = choose_kernels(2)
cdef list recent_plans = [None] * RECENT_PLANS


def limit_vector_level(int level):
    """For tests: 0 leaves plain C, 1 adds 128-bit vectors, and 2 all that this processor has."""
    global kernels
    kernels = choose_kernels(level)
    recent_plans[:] = [None] * RECENT_PLANS


cdef struct Job:
    char *target
    const char *source
    ptrdiff_t size
    bint streams
    void *plan


cdef inline void copy_run(char *target, const char *source, size_t size, bint streams) noexcept nogil:
    cdef size_t head = -<uintptr_t>target % CACHE_LINE, body
    if not streams or size < 2 * CACHE_LINE:
        memcpy(target, source, size)
        return
    body = (size - head) // CACHE_LINE * CACHE_LINE
    if head:
        memcpy(target, source, head)
    kernels.stream(target + head, source + head, body)
    if head + body < size:
        memcpy(target + head + body, source + head + body, size - head - body)


cdef void copy_pages(void *closure, int64_t begin, int64_t end) noexcept nogil:
    cdef Job *job = <Job *>closure
    cdef ptrdiff_t start = begin * PAGE
    copy_run(job.target + start, job.source + start, min(end * PAGE, job.size) - start, job.streams)
    finish_streaming()


cdef inline Offsets box_offsets(Plan plan, int64_t box) noexcept nogil:
    cdef Offsets offsets = Offsets(0, 0)
    cdef ptrdiff_t count, position
    cdef int index
    cdef Axis *axis
    for index in range(plan.rank):
        axis = &plan.axes[index]
        if axis.extent < axis.size:
            count = (axis.size + axis.extent - 1) // axis.extent
            position = min(box % count * axis.extent, axis.size - axis.extent)
            box //= count
            offsets.source += position * axis.source
            offsets.target += position * axis.target
    return offsets


cdef void convert_boxes(void *closure, int64_t begin, int64_t end) noexcept nogil:
    cdef Job *job = <Job *>closure
    if (<Plan>job.plan).runs:
        convert_through_stage(<Plan>job.plan, job, begin, end)
        return
    cdef int64_t box
    cdef Offsets at
    for box in range(begin, end):
        at = box_offsets(<Plan>job.plan, box)
        (<Plan>job.plan).kernel(job.target + at.target, job.source + at.source, &(<Plan>job.plan).pattern)


cdef void convert_through_stage(Plan plan, Job *job, int64_t begin, int64_t end) noexcept nogil:
    cdef char memory[STAGE_BYTES + CACHE_LINE]
    cdef char *stage = memory + -<uintptr_t>&memory[0] % CACHE_LINE
    cdef char *target
    cdef int64_t box
    cdef ptrdiff_t run
    cdef Offsets at, following = box_offsets(plan, begin)
    for box in range(begin, end):
        at, following = following, box_offsets(plan, box + 1)
        target = job.target + at.target
        if job.streams:
            fetch_run_ends(plan, target)
        plan.kernel(stage, job.source + at.source, &plan.pattern)
        for run in range(plan.run_count):
            if job.streams:
                fetch_source(plan, job.source + following.source, run, plan.run_count)
            copy_run(target + plan.runs[run].target, stage + plan.runs[run].source, plan.run_bytes, job.streams)
    finish_streaming()


cdef inline void fetch_source(Plan plan, const char *source, ptrdiff_t part, ptrdiff_t parts) noexcept nogil:
    """Asks for a part of a box ahead of time. Its runs are too short for the processor to foresee."""
    cdef ptrdiff_t run, line
    for run in range(plan.source_run_count * part // parts, plan.source_run_count * (part + 1) // parts):
        for line in range(plan.source_run_bytes // CACHE_LINE + 1):
            prefetch(source + plan.source_runs[run].source + line * CACHE_LINE, 0, 2)


cdef inline void fetch_run_ends(Plan plan, char *target) noexcept nogil:
    """Only whole cache lines can be streamed, so those at the ends of runs must be read."""
    cdef ptrdiff_t run
    cdef char *start
    for run in range(plan.run_count):
        start = target + plan.runs[run].target
        if <uintptr_t>start % CACHE_LINE:
            prefetch(start, 1, 2)
        if <uintptr_t>(start + plan.run_bytes) % CACHE_LINE:
            prefetch(start + plan.run_bytes, 1, 2)


cdef int copy_bytes(char *target, const char *source, size_t size, ThreadPool pool) except -1:
    """Copies between places that do not overlap."""
    cdef Job job = Job(target, source, size, should_stream(size), NULL)
    if job.size < PARALLEL_BYTES:
        memcpy(target, source, size)
    else:
        with nogil:
            parallel_for(pool.state, copy_pages, &job, (size + PAGE - 1) // PAGE)
    return 0


cdef inline bint should_stream(ptrdiff_t size) noexcept:
    return size >= BEYOND_CACHE_BYTES and kernels.stream


cdef Plan plan_for(const Axis *axes, int rank, ptrdiff_t size):
    cdef size_t slot = size
    cdef int index
    for index in range(rank):
        slot = (slot * 31 + axes[index].size * 1021 + axes[index].source) * 0x9E3779B97F4A7C15ULL >> 32
    cdef Plan plan = <Plan>recent_plans[slot % RECENT_PLANS]
    if plan is not None and plan.rank == rank and plan.pattern.size == size:
        for index in range(rank):
            if plan.axes[index].size != axes[index].size or plan.axes[index].source != axes[index].source:
                break
        else:
            return plan
    plan = make_plan(axes, rank, size, &kernels)
    recent_plans[slot % RECENT_PLANS] = plan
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
    cdef Axis axes[MAX_AXES]
    cdef ptrdiff_t size
    cdef int rank = -1
    if (
        cnp.PyArray_ISWRITEABLE(destination) and cnp.PyArray_SAMESHAPE(destination, source)
        and cnp.PyArray_SIZE(source) and cnp.PyArray_EquivArrTypes(destination, source)
    ):
        rank = simplify(axes, destination, source, &size)
    if rank < 0 or overlaps(destination, source) or (rank and cnp.PyArray_SIZE(source) <= FEW_ELEMENTS):
        cnp.PyArray_CopyInto(destination, source)
        return
    if rank == 0:
        copy_bytes(cnp.PyArray_BYTES(destination), cnp.PyArray_BYTES(source), size, pool)
        return
    cdef Plan plan = plan_for(axes, rank, size)
    size = cnp.PyArray_NBYTES(destination)
    cdef Job job = Job(
        cnp.PyArray_BYTES(destination), cnp.PyArray_BYTES(source), size, should_stream(size), <void *>plan
    )
    if plan.box_count == 1:
        convert_boxes(&job, 0, 1)
    else:
        with nogil:
            parallel_for(pool.state, convert_boxes, &job, plan.box_count)
