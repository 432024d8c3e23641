"""Plans the conversion of any strided array to a dense layout.

The array is cut into equal boxes that fit in the cache, and that have long runs on both sides. A
box is moved by repeating one pattern, in which tables of offsets stand for any number of axes:

- a matrix, where the source's fastest axes and the target's are different ones and long enough;
- otherwise a line of the target, gathered by byte shuffles or element by element.

The last box or pattern along an axis overlaps the one before, so that there are no edge cases.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from xlacore._ext.moves cimport ELSEWHERE, Kernels, Offsets, move

cnp.import_array()

cdef enum:
    VECTOR = 16
    LINE_BYTES = 256  # Of a pattern that is a line.
    LARGE_ELEMENT = 512
    BOX_BYTES = 64 << 10
    CACHE_WAY_BYTES = 4096


cdef inline ptrdiff_t magnitude(ptrdiff_t stride) noexcept:
    return stride if stride >= 0 else -stride


cdef inline ptrdiff_t divide_up(ptrdiff_t size, ptrdiff_t step) noexcept:
    return (size + step - 1) // step


cdef void *zeros(size_t count, size_t size) except NULL:
    cdef void *memory = PyMem_Calloc(count, size)
    if not memory:
        raise MemoryError
    return memory


cdef int simplify(Axis *axes, cnp.ndarray target, cnp.ndarray source, ptrdiff_t *size) noexcept:
    """Orders and merges the axes, and makes a run that both arrays share into one element.

    Returns the number of axes left, or -1 if the target is not dense.
    """
    cdef int index, place, count = 0, rank = 0
    cdef Axis axis
    for index in range(cnp.PyArray_NDIM(target)):
        axis = Axis(
            cnp.PyArray_DIM(target, index), cnp.PyArray_STRIDE(source, index), cnp.PyArray_STRIDE(target, index), 1, 0
        )
        if axis.size != 1:
            place = count
            while place and axes[place - 1].target > axis.target:
                axes[place] = axes[place - 1]
                place -= 1
            axes[place] = axis
            count += 1
    size[0] = cnp.PyArray_ITEMSIZE(target)
    cdef ptrdiff_t dense = size[0]
    for index in range(count):
        axis = axes[index]
        if axis.target != dense:
            return -1
        dense *= axis.size
        if not rank and axis.source == size[0]:
            size[0] *= axis.size
        elif rank and axis.source == axes[rank - 1].source * axes[rank - 1].size:
            axes[rank - 1].size *= axis.size
        else:
            axes[rank] = axis
            rank += 1
    return rank


cdef Plan make_plan(const Axis *axes, int rank, ptrdiff_t size, const Kernels *kernels):
    cdef Plan plan = Plan.__new__(Plan)
    cdef int index, place
    memcpy(plan.axes, axes, rank * sizeof(Axis))
    plan.rank, plan.pattern.size = rank, size
    for index in range(rank):
        plan.axes[index].staged = axes[index].target
        place = index
        while place and magnitude(axes[plan.by_source[place - 1]].source) > magnitude(axes[index].source):
            plan.by_source[place] = plan.by_source[place - 1]
            place -= 1
        plan.by_source[place] = index
    cdef bint is_large = axes[rank - 1].target * axes[rank - 1].size >= BEYOND_CACHE_BYTES
    plan.choose_box(2 * BOX_BYTES if is_large else BOX_BYTES)
    if size < LARGE_ELEMENT and plan.box_count > 1 and (is_large or plan.crowds_cache_sets()):
        plan.stage()
    if not plan.plan_matrix(kernels):
        plan.plan_line(kernels)
    return plan


cdef class Plan:
    def __dealloc__(self):
        PyMem_Free(self.pattern.rows)
        PyMem_Free(self.pattern.columns)
        PyMem_Free(self.pattern.spots)
        PyMem_Free(self.pattern.windows)
        PyMem_Free(self.pattern.selectors)
        PyMem_Free(self.runs)
        PyMem_Free(self.source_runs)

    cdef int choose_box(self, ptrdiff_t box_bytes) except -1:
        """Doubles the box along whichever side has the shorter run, until it is large enough."""
        cdef ptrdiff_t size = self.pattern.size, volume = size, source_run, target_run, count
        cdef int along_source, along_target, index
        cdef Axis *axis
        while 3 * volume <= 2 * box_bytes:
            along_source = along_target = 0
            source_run = target_run = 1
            while along_target < self.rank:
                target_run *= self.axes[along_target].extent
                if self.axes[along_target].extent < self.axes[along_target].size:
                    break
                along_target += 1
            else:
                break
            while True:
                axis = &self.axes[self.by_source[along_source]]
                source_run *= axis.extent
                if axis.extent < axis.size:
                    break
                along_source += 1
            if target_run <= 2 * source_run:  # Short writes cost more than short reads.
                axis = &self.axes[along_target]
            volume //= axis.extent
            axis.extent = axis.size if 3 * axis.extent >= axis.size else 2 * axis.extent
            volume *= axis.extent
        self.box_count = 1
        for index in range(self.rank):
            axis = &self.axes[index]
            count = divide_up(axis.size, axis.extent)
            self.box_count *= count
            if count > 1:  # Even out the overlap, in whole vectors where they matter.
                axis.extent = divide_up(axis.size, count)
                if axis.extent > 4 * VECTOR:
                    axis.extent = divide_up(axis.extent, VECTOR) * VECTOR
        return 0

    cdef bint crowds_cache_sets(self) noexcept:
        """Whether many of a box's runs in the target would compete for the same few places in the cache."""
        cdef int index, steps
        for index in range(1, self.rank):
            if self.axes[index].extent >= 8 and self.axes[index].target >= CACHE_WAY_BYTES // 4:
                for steps in range(1, 9):
                    if (steps * self.axes[index].target + VECTOR) % CACHE_WAY_BYTES <= 2 * VECTOR:
                        return True
        return False

    cdef int stage(self) except -1:
        cdef int index, first_outer = 0
        cdef ptrdiff_t run = self.pattern.size
        while first_outer < self.rank:
            run *= self.axes[first_outer].extent
            first_outer += 1
            if self.axes[first_outer - 1].extent < self.axes[first_outer - 1].size:
                break
        # An odd number of cache lines spreads the runs over the cache's sets.
        cdef ptrdiff_t stride = (divide_up(run, 64) | 1) * 64, total = stride
        for index in range(first_outer, self.rank):
            total *= self.axes[index].extent
        if total > STAGE_BYTES:
            return 0
        for index in range(first_outer, self.rank):
            self.axes[index].staged = stride
            stride *= self.axes[index].extent
        self.run_bytes = run
        self.runs = <Offsets *>zeros(total // run, sizeof(Offsets))
        self.run_count = 1
        for index in range(first_outer, self.rank):
            self.run_count = expand(
                self.runs, self.run_count, self.axes[index].extent, 1, self.axes[index].staged, self.axes[index].target
            )
        return self.find_source_runs()

    cdef int find_source_runs(self) except -1:
        cdef int inner = 0
        self.source_run_bytes = self.pattern.size
        while inner < self.rank and self.axes[self.by_source[inner]].source == self.source_run_bytes:
            self.source_run_bytes *= self.axes[self.by_source[inner]].extent
            inner += 1
        if self.source_run_bytes >= 64:
            self.source_runs = self.table(self.by_source + inner, self.rank - inner, NULL, &self.source_run_count)
        return 0

    cdef Offsets *table(self, const int *order, int count, const ptrdiff_t *steps, ptrdiff_t *length) except NULL:
        """The offsets of every step through the box along some axes, the first of them fastest."""
        cdef int index
        cdef ptrdiff_t step
        cdef Axis *axis
        length[0] = 1
        for index in range(count):
            length[0] *= divide_up(self.axes[order[index]].extent, steps[order[index]] if steps else 1)
        cdef Offsets *offsets = <Offsets *>zeros(length[0], sizeof(Offsets))
        length[0] = 1
        for index in range(count):
            axis = &self.axes[order[index]]
            step = steps[order[index]] if steps else 1
            length[0] = expand(offsets, length[0], axis.extent, step, axis.source, axis.staged)
        return offsets

    cdef bint plan_matrix(self, const Kernels *kernels) except -1:
        cdef ptrdiff_t size = self.pattern.size, row_bytes = size, column_bytes = size
        cdef ptrdiff_t covered[MAX_AXES]
        cdef int order[MAX_AXES]
        cdef int index, rows = 0, columns = 0
        cdef bint rows_grow, columns_grow
        for index in range(self.rank):
            covered[index], order[index] = 0, index
        while rows + columns < self.rank:
            index = self.by_source[columns]
            rows_grow = not covered[rows] and self.axes[rows].staged == row_bytes
            columns_grow = not covered[index] and self.axes[index].source == column_bytes
            if rows_grow and (row_bytes <= column_bytes or not columns_grow):
                index = rows
                rows += 1
                row_bytes *= self.axes[index].extent
            elif columns_grow:
                columns += 1
                column_bytes *= self.axes[index].extent
            else:
                break
            covered[index] = self.axes[index].extent
        if min(row_bytes, column_bytes) < VECTOR or row_bytes < 4 * size or (size < 16 and column_bytes < 4 * size):
            return False
        self.kernel = kernels.transpose if kernels.transpose else move
        self.pattern.rows = self.table(order, rows, NULL, &self.pattern.row_count)
        self.pattern.columns = self.table(self.by_source, columns, NULL, &self.pattern.column_count)
        self.place_spots(covered)
        return True

    cdef int plan_line(self, const Kernels *kernels) except -1:
        cdef ptrdiff_t size = self.pattern.size, line = size, wanted = max(LINE_BYTES, 16 * size), step, extent
        cdef ptrdiff_t covered[MAX_AXES]
        cdef int index
        memset(covered, 0, sizeof(covered))
        self.pattern.rows = <Offsets *>zeros(4 * wanted // size + 4, sizeof(Offsets))
        self.pattern.columns = <Offsets *>zeros(1, sizeof(Offsets))
        self.pattern.row_count = self.pattern.column_count = 1
        for index in range(self.rank):
            if line >= wanted or self.axes[index].staged != line:
                break
            extent = self.axes[index].extent
            step = 1
            while step * line < wanted:
                step *= 2
            if extent <= 2 * step:
                step = extent
            elif extent < 16 * step:
                step = divide_up(extent, divide_up(extent, step))
            covered[index] = step
            self.pattern.row_count = expand(
                self.pattern.rows, self.pattern.row_count, step, 1, self.axes[index].source, line
            )
            line *= step
        self.place_spots(covered)
        if kernels.shuffle64 and self.plan_shuffle(64):
            self.kernel = kernels.shuffle64
        elif kernels.shuffle16 and self.plan_shuffle(16):
            self.kernel = kernels.shuffle16
        else:
            self.kernel = move
        return 0

    cdef int place_spots(self, const ptrdiff_t *covered) except -1:
        """Repeats a pattern that covers so much of each axis, or with 0 none of it, over the box."""
        cdef ptrdiff_t steps[MAX_AXES]
        cdef int index
        for index in range(self.rank):
            steps[index] = max(covered[index], 1)
        self.pattern.spots = self.table(self.by_source, self.rank, steps, &self.pattern.spot_count)
        return 0

    cdef bint plan_shuffle(self, ptrdiff_t width) except -1:
        """Finds windows for the line, if they are clearly fewer than its elements. None reaches beyond its bytes."""
        cdef ptrdiff_t size = self.pattern.size, line = size * self.pattern.row_count, vector, start, depth = 0
        cdef ptrdiff_t low = 0, high = 0, index, most = width // size // 2, vectors = divide_up(line, width)
        for index in range(self.pattern.row_count):
            low = min(low, self.pattern.rows[index].source)
            high = max(high, self.pattern.rows[index].source + size)
        if line < width or high - low < width or not most:
            return False
        cdef ptrdiff_t sources[64]
        cdef uint8_t unused[64 * 32]
        cdef Offsets windows[32]
        for vector in range(vectors):
            byte_sources(self.pattern.rows, size, min(vector * width, line - width), width, sources)
            depth = max(depth, cover(sources, width, high, most, windows, unused))
            if depth > most:
                return False
        self.pattern.depth, self.pattern.window_count = depth, depth * vectors
        self.pattern.windows = <Offsets *>zeros(depth * vectors, sizeof(Offsets))
        self.pattern.selectors = <uint8_t *>zeros(depth * vectors, width)
        memset(self.pattern.selectors, ELSEWHERE, depth * vectors * width)
        for vector in range(vectors):
            start = min(vector * width, line - width)
            for index in range(vector * depth, (vector + 1) * depth):
                self.pattern.windows[index] = Offsets(low, start)
            byte_sources(self.pattern.rows, size, start, width, sources)
            cover(
                sources, width, high, depth, self.pattern.windows + vector * depth,
                self.pattern.selectors + vector * depth * width,
            )
        return True


cdef ptrdiff_t expand(
    Offsets *offsets, ptrdiff_t length, ptrdiff_t extent, ptrdiff_t step, ptrdiff_t source, ptrdiff_t target
) noexcept:
    """Repeats a table at each step along one more axis, and returns its new length."""
    cdef ptrdiff_t block, index, position, blocks = divide_up(extent, step)
    for block in range(1, blocks):
        position = min(block * step, extent - step)
        for index in range(length):
            offsets[block * length + index] = Offsets(
                offsets[index].source + position * source, offsets[index].target + position * target
            )
    return length * blocks


cdef void byte_sources(
    const Offsets *rows, ptrdiff_t size, ptrdiff_t start, ptrdiff_t width, ptrdiff_t *sources
) noexcept:
    cdef ptrdiff_t index, element = start // size, byte = start % size
    for index in range(width):
        sources[index] = rows[element].source + byte
        byte += 1
        if byte == size:
            element, byte = element + 1, 0


cdef ptrdiff_t cover(
    const ptrdiff_t *sources, ptrdiff_t width, ptrdiff_t end, ptrdiff_t most, Offsets *windows, uint8_t *selectors
) noexcept:
    """Covers one vector's source bytes with windows, lowest first. Returns their number, or more than `most`."""
    cdef ptrdiff_t index, count = 0, start, lowest = end
    for index in range(width):
        lowest = min(lowest, sources[index])
    while lowest < end:
        if count == most:
            return most + 1
        start, lowest = min(lowest, end - width), end
        windows[count].source = start
        for index in range(width):
            if sources[index] >= start + width:
                lowest = min(lowest, sources[index])
            elif sources[index] >= start and (not count or sources[index] >= windows[count - 1].source + width):
                selectors[count * width + index] = sources[index] - start
        count += 1
    return count
