"""Plans the conversion of any strided array to a dense layout.

The array is cut into equal boxes that fit in the cache, and that have long runs on both sides. The last along an axis
overlaps the one before.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free
from libc.stddef cimport ptrdiff_t
from libc.stdlib cimport llabs

from xlacore._ext.boxes cimport (
    Axis, Box, by_target, cheapest_way, divide_up, padded, source_run_axes, table, target_run_axes,
)
from xlacore._ext.moves cimport CACHE_LINE, LANE, Kernels, Runs

from xlacore import host
from xlacore.integer_math import floor_power_of_two

cnp.import_array()

cdef enum:
    LARGE_ELEMENT = 512
    MOST_BOX_BYTES = 128 << 10  # A box, with its rows padded, must fit the bounce buffer.
    CACHE_WAY_BYTES = 4096

cdef ptrdiff_t first_level, second_level, last_level
first_level, second_level, last_level = host.caches() or host.Caches()
# A box and its copy stay well within the second level. An array that fits there whole takes boxes for the first.
cdef ptrdiff_t large_box_bytes = min(second_level // 4, MOST_BOX_BYTES)
cdef ptrdiff_t small_box_bytes = min(floor_power_of_two(first_level), large_box_bytes)


cdef bint is_beyond_caches(ptrdiff_t size) noexcept nogil:
    """Whether a copy is bound by memory: its source and its target would take half of a cache that others use too."""
    return 4 * size >= last_level


cdef bint simplify(Box *box, cnp.ndarray target, cnp.ndarray source) noexcept:
    """Orders and merges the axes, and makes a run that both arrays share into one element.

    Returns whether the target is dense.
    """
    cdef int index, place, count = 0
    cdef Axis *axes = box.axes
    cdef Axis axis
    for index in range(cnp.PyArray_NDIM(target)):
        axis = Axis(
            cnp.PyArray_DIM(target, index), cnp.PyArray_STRIDE(source, index), cnp.PyArray_STRIDE(target, index), 1,
            cnp.PyArray_STRIDE(target, index),
        )
        if axis.size != 1:
            place = count
            while place and axes[place - 1].target > axis.target:
                axes[place] = axes[place - 1]
                place -= 1
            axes[place] = axis
            count += 1
    box.size, box.rank = cnp.PyArray_ITEMSIZE(target), 0
    cdef ptrdiff_t dense = box.size
    for index in range(count):
        axis = axes[index]
        if axis.target != dense:
            return False
        dense *= axis.size
        if not box.rank and axis.source == box.size:
            box.size *= axis.size
        elif box.rank and axis.source == axes[box.rank - 1].source * axes[box.rank - 1].size:
            axes[box.rank - 1].size *= axis.size
        else:
            axes[box.rank] = axis
            box.rank += 1
    return True


cdef Plan make_plan(const Box *whole, const Kernels **choices):
    cdef Plan plan = Plan.__new__(Plan)
    cdef Box *box = &plan.box
    cdef int index, place
    box[0] = whole[0]
    for index in range(box.rank):
        place = index
        while place and llabs(box.axes[box.by_source[place - 1]].source) > llabs(box.axes[index].source):
            box.by_source[place] = box.by_source[place - 1]
            place -= 1
        box.by_source[place] = index
    cdef ptrdiff_t total = box.axes[box.rank - 1].target * box.axes[box.rank - 1].size
    cdef bint is_large = is_beyond_caches(total)
    # In the cache short writes cost more than short reads. Beyond it, the bounce buffer joins them.
    plan.choose_box(large_box_bytes if 4 * total > 3 * second_level else small_box_bytes, 0.5 if is_large else 2)
    plan.way = cheapest_way(box, choices)
    cdef bint is_crowded = plan.crowds_cache_sets()
    if box.size < LARGE_ELEMENT and plan.box_count > 1:
        # While most of the array is in the second level, that makes up for conflicts in the first.
        if is_large or (is_crowded and (2 * total > 3 * second_level or plan.way.store_bytes < CACHE_LINE)):
            plan.use_bounce_buffer(is_large)
    plan.way.last.pattern.follows_target = is_crowded and not plan.bounce.runs.count
    plan.way.build()
    return plan


cdef class Plan:
    def __dealloc__(self):
        PyMem_Free(self.bounce.runs.starts)
        PyMem_Free(self.bounce.source_runs.starts)

    cdef int choose_box(self, ptrdiff_t box_bytes, double lean) except -1:
        """Doubles the box until it is large enough, keeping the target's runs about `lean` times the source's."""
        cdef Box *box = &self.box
        cdef ptrdiff_t volume = box.size, source_run, target_run, side
        cdef int along_source, along_target, index
        cdef Axis *axis
        while 3 * volume <= 2 * box_bytes:
            along_source = along_target = 0
            source_run = target_run = 1
            while along_target < box.rank:
                target_run *= box.axes[along_target].extent
                if box.axes[along_target].extent < box.axes[along_target].size:
                    break
                along_target += 1
            else:
                break
            while True:
                axis = &box.axes[box.by_source[along_source]]
                source_run *= axis.extent
                if axis.extent < axis.size:
                    break
                along_source += 1
            if target_run <= lean * source_run:
                axis = &box.axes[along_target]
            volume //= axis.extent
            axis.extent = axis.size if 3 * axis.extent >= axis.size else 2 * axis.extent
            volume *= axis.extent
        self.box_count = 1
        for index in range(box.rank):  # Even out the overlap, in whole vectors where they matter.
            axis = &box.axes[index]
            axis.extent = divide_up(axis.size, divide_up(axis.size, axis.extent))
            if axis.extent * box.size > CACHE_LINE and box.size <= LANE:
                side = CACHE_LINE // padded(box.size)
                axis.extent = min(divide_up(axis.extent, side) * side, axis.size)
            self.box_count *= divide_up(axis.size, axis.extent)
        return 0

    cdef bint crowds_cache_sets(self) noexcept:
        """Whether many of a box's runs in the target would compete for the same few places in the cache."""
        cdef int index, steps
        cdef Axis *axis
        for index in range(1, self.box.rank):
            axis = &self.box.axes[index]
            if axis.extent >= 8 and axis.target >= CACHE_WAY_BYTES // 4:
                for steps in range(1, 9):
                    if (steps * axis.target + LANE) % CACHE_WAY_BYTES <= 2 * LANE:
                        return True
        return False

    cdef int use_bounce_buffer(self, bint streams) except -1:
        """Has boxes written to a buffer in the cache, if they fit and their runs are whole cache lines."""
        cdef Box *box = &self.box
        cdef Box outward = box[0]
        cdef ptrdiff_t run
        cdef int index, inner = target_run_axes(box, &run)
        run *= box.size
        # An odd number of cache lines spreads the runs over the cache's sets.
        cdef ptrdiff_t stride = (divide_up(run, CACHE_LINE) + 1 | 1) * CACHE_LINE
        for index in range(inner, box.rank):
            outward.axes[index].source = stride
            stride *= box.axes[index].extent
        if stride > BOUNCE_BYTES or run < CACHE_LINE:
            return 0
        for index in range(inner, box.rank):
            box.axes[index].written = outward.axes[index].source
        cdef Runs *runs = &self.bounce.runs
        runs.starts, runs.size = table(&outward, by_target + inner, box.rank - inner, NULL, &runs.count), run
        self.bounce.streams = streams
        inner, runs = source_run_axes(box, &run), &self.bounce.source_runs
        if streams and run * box.size >= CACHE_LINE:
            runs.starts = table(box, box.by_source + inner, box.rank - inner, NULL, &runs.count)
            runs.size = run * box.size
        return 0
