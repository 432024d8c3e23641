"""The ways to move one box of an array. Each repeats a pattern, in which tables of offsets stand for any axes.

The last pattern along an axis overlaps the one before, so that there are no edge cases.
"""

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport INFINITY
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memset

from xlacore._ext.moves cimport CACHE_LINE, ELSEWHERE, LANE, MAX_DEPTH, Kernels, Offsets, Pattern

cdef enum:
    LINE_BYTES = 256  # Of a pattern that is a line.
    LONGEST_CELL_RUN = 4  # In vectors.

by_target[:] = range(MAX_AXES)


cdef inline double element_cost(ptrdiff_t size) noexcept:
    return (0.35 if size == padded(size) else 0.6) + size / 80.0


cdef double tiles_cost(const Kernels *kernels, ptrdiff_t size, ptrdiff_t rows, ptrdiff_t columns) noexcept:
    """For each element of a matrix."""
    cdef ptrdiff_t side = kernels.width // padded(size)
    if size > LANE or side > min(rows, columns) or (size != padded(size) and not kernels.can_select):
        return INFINITY
    cdef double vector = (0.45 + kernels.width / 80.0) * (1 if size == padded(size) else 1.5)
    return vector * side * divide_up(rows, side) * divide_up(columns, side) / (rows * columns)


cdef inline double shuffle_cost(ptrdiff_t width, ptrdiff_t depth) noexcept:
    """For each vector."""
    return 0.4 + depth * (0.3 + width / 160.0)


cdef Way cheapest_way(const Box *box, const Kernels **choices):
    """`choices` lists the kernels from the widest to the narrowest, and then NULL."""
    cdef Way best = find_matrix(box, choices, True), other = find_matrix(box, choices, False)
    best = other if other.cost < best.cost else best
    other = find_line(box, choices, best.cost)
    best = other if other.cost < best.cost else best
    other = find_cells(box, choices, best.cost)
    return other if other.cost < best.cost else best


cdef class Way:
    def __cinit__(self):
        self.cost = INFINITY

    def __dealloc__(self):
        free_tables(&self.early.pattern)
        free_tables(&self.last.pattern)

    cdef int build(self) except -1:
        """Fills in the passes, now that the strides of the target or its bounce buffer are known."""
        raise NotImplementedError


cdef class Matrix(Way):
    """The target's fastest axes number a matrix's rows, and the source's fastest, which are others, its columns."""

    cdef int row_axes, column_axes

    cdef int build(self) except -1:
        cdef const Box *box = self.box
        cdef Pattern *pattern = &self.last.pattern
        cdef ptrdiff_t steps[MAX_AXES]
        cdef int index
        for index in range(box.rank):
            steps[index] = box.axes[index].extent if index < self.row_axes else 1
        for index in range(self.column_axes):
            steps[box.by_source[index]] = box.axes[box.by_source[index]].extent
        pattern.rows = table(box, by_target, self.row_axes, NULL, &pattern.row_count)
        pattern.columns = table(box, box.by_source, self.column_axes, NULL, &pattern.column_count)
        pattern.spots = table(box, box.by_source, box.rank, steps, &pattern.spot_count)
        return 0


cdef Way find_matrix(const Box *box, const Kernels **choices, bint favours_rows):
    """An axis may suit either side. It goes to the shorter, or if both are long enough, to the one favoured."""
    cdef Matrix way = Matrix.__new__(Matrix)
    cdef ptrdiff_t size = box.size, rows = 1, columns = 1
    cdef uint64_t taken = 0
    cdef int row, column
    cdef bint rows_grow, columns_grow
    while way.row_axes + way.column_axes < box.rank:
        row, column = way.row_axes, box.by_source[way.column_axes]
        rows_grow = not taken >> row & 1 and box.axes[row].target == rows * size
        columns_grow = not taken >> column & 1 and box.axes[column].source == columns * size
        if rows_grow and columns_grow:
            rows_grow = favours_rows if min(rows, columns) * size >= CACHE_LINE // 2 else rows <= columns
        if rows_grow:
            taken |= <uint64_t>1 << row
            rows *= box.axes[row].extent
            way.row_axes += 1
        elif columns_grow:
            taken |= <uint64_t>1 << column
            columns *= box.axes[column].extent
            way.column_axes += 1
        else:
            break
    way.box, way.last.pattern.size = box, size
    if min(rows, columns) * size >= LANE and rows >= 4:
        way.cost, way.store_bytes, way.last.kernel = element_cost(size), size, choices[0].move
    cdef const Kernels *best = NULL
    while choices[0]:
        if tiles_cost(choices[0], size, rows, columns) < way.cost:
            best, way.cost = choices[0], tiles_cost(choices[0], size, rows, columns)
        choices += 1
    if best:
        way.store_bytes = use_tiles(&way.last, best, size)
    return way


cdef ptrdiff_t use_tiles(Pass *tiles, const Kernels *kernels, ptrdiff_t size) except -1:
    """Returns the bytes of each store. Padded elements come and go as a side's first and last half vectors."""
    cdef ptrdiff_t width = kernels.width, step = padded(size), overlap = width - width // step * size, index, byte
    tiles.kernel, tiles.pattern.size = kernels.transpose, size
    if not overlap:
        return width
    tiles.pattern.selectors = <uint8_t *>zeros(2, width)
    for index in range(width):
        byte = index // step * size + min(index % step, size - 1)
        tiles.pattern.selectors[index] = byte if byte < width // 2 else byte + overlap
        byte = index if index < width // 2 else index - overlap
        tiles.pattern.selectors[width + index] = byte // size * step + byte % size
    return width // 2


cdef class Cells(Way):
    """For short axes that both sides' runs share. The box is cut into small cells that have long runs on both.

    One transpose puts the cells side by side in a buffer, where their elements can be read in any order. A second
    takes them apart again.
    """

    cdef Box cell
    cdef ptrdiff_t pitch  # In the buffer, from one element of a cell to the next.

    cdef int build(self) except -1:
        cdef const Box *box = self.box
        cdef Pattern *early = &self.early.pattern
        cdef Pattern *last = &self.last.pattern
        cdef Box inward = self.cell, outward = self.cell
        cdef ptrdiff_t steps[MAX_AXES]
        cdef ptrdiff_t stride = self.pitch, run
        cdef int index
        for index in range(box.rank):
            steps[index] = self.cell.axes[index].extent
            inward.axes[index].written = outward.axes[index].source = stride
            outward.axes[index].written = box.axes[index].written
            stride *= steps[index]
        cdef int columns = source_run_axes(&self.cell, &run), rows = target_run_axes(&self.cell, &run)
        early.rows = table(box, box.by_source, box.rank, steps, &early.row_count)
        early.columns = table(&inward, box.by_source, columns, NULL, &early.column_count)
        early.spots = table(&inward, box.by_source + columns, box.rank - columns, NULL, &early.spot_count)
        last.rows = table(&outward, by_target, rows, NULL, &last.row_count)
        last.columns = table(box, box.by_source, box.rank, steps, &last.column_count)
        last.spots = table(&outward, by_target + rows, box.rank - rows, NULL, &last.spot_count)
        last.follows_target = True
        return 0


cdef int source_run_axes(const Box *box, ptrdiff_t *run) noexcept:
    """How many of the source's fastest axes make one run, and its elements."""
    cdef int count = 0
    run[0] = 1
    while count < box.rank and box.axes[box.by_source[count]].source == run[0] * box.size:
        run[0] *= box.axes[box.by_source[count]].extent
        count += 1
    return count


cdef int target_run_axes(const Box *box, ptrdiff_t *run) noexcept:
    cdef int count = 0
    run[0] = 1
    while count < box.rank and box.axes[count].target == run[0] * box.size:
        run[0] *= box.axes[count].extent
        count += 1
    return count


cdef void grow_cell(Box *cell, const Box *box, const int *order, ptrdiff_t least, ptrdiff_t most) noexcept:
    """Extends a cell along some axes to so many elements, or as near as the box allows."""
    cdef ptrdiff_t run = 1, extent
    cdef int index
    for index in range(box.rank):
        extent = min(max(most // run, divide_up(least, run)), box.axes[order[index]].extent)
        cell.axes[order[index]].extent = max(cell.axes[order[index]].extent, extent)
        run *= extent
        if extent < box.axes[order[index]].extent:
            break


cdef Way find_cells(const Box *box, const Kernels **choices, double to_beat):
    cdef Cells way = Cells.__new__(Cells)
    cdef Box cell = box[0]
    cdef const Kernels *best = NULL
    cdef ptrdiff_t size = box.size, side, lengths, cells, volume, whole, rows, columns, pitch
    cdef double cost
    cdef int index
    while choices[0] and 2 * tiles_cost(choices[0], size, CACHE_LINE, CACHE_LINE) < min(to_beat, way.cost):
        side = choices[0].width // padded(size)
        for lengths in range(LONGEST_CELL_RUN * LONGEST_CELL_RUN):
            for index in range(box.rank):
                cell.axes[index].extent = 1
            grow_cell(&cell, box, box.by_source, side, side * (1 + lengths % LONGEST_CELL_RUN))
            grow_cell(&cell, box, by_target, side, side * (1 + lengths // LONGEST_CELL_RUN))
            cells = volume = whole = 1
            for index in range(box.rank):
                cells *= divide_up(box.axes[index].extent, cell.axes[index].extent)
                volume *= cell.axes[index].extent
                whole *= box.axes[index].extent
            source_run_axes(&cell, &columns)
            target_run_axes(&cell, &rows)
            cost = tiles_cost(choices[0], size, cells, columns) + tiles_cost(choices[0], size, rows, cells)
            cost *= <double>cells * volume / whole
            pitch = (divide_up(cells * size, CACHE_LINE) | 1) * CACHE_LINE  # Spread over the cache's sets.
            if cost < way.cost and volume * pitch <= BUFFER_BYTES:
                best, way.cost, way.cell, way.pitch = choices[0], cost, cell, pitch
        choices += 1
    if best:
        way.box = box
        use_tiles(&way.early, best, size)
        way.store_bytes = use_tiles(&way.last, best, size)
    return way


cdef class Line(Way):
    """A short run of the target, gathered element by element, or by shuffling the bytes of windows on the source."""

    cdef ptrdiff_t steps[MAX_AXES]
    cdef ptrdiff_t low, high  # The bounds of its bytes in the source, which no window passes.

    cdef ptrdiff_t cover(
        self, ptrdiff_t vector, ptrdiff_t width, ptrdiff_t most, Offsets *windows, uint8_t *selectors
    ) noexcept:
        """Covers one vector's bytes with windows, lowest first. Returns their number, or more than `most`."""
        cdef Pattern *line = &self.last.pattern
        cdef ptrdiff_t sources[CACHE_LINE]
        cdef ptrdiff_t place = min(vector * width, line.row_count * line.size - width), lowest = self.high
        cdef ptrdiff_t element = place // line.size, byte = place % line.size, count = 0, start, index
        for index in range(width):
            sources[index] = line.rows[element].source + byte
            lowest = min(lowest, sources[index])
            byte += 1
            if byte == line.size:
                element, byte = element + 1, 0
        for index in range(most):
            windows[index] = Offsets(self.low, place)
        while lowest < self.high:
            if count == most:
                return most + 1
            start, lowest = min(lowest, self.high - width), self.high
            windows[count].source = start
            for index in range(width):
                if sources[index] >= start + width:
                    lowest = min(lowest, sources[index])
                elif sources[index] >= start and (not count or sources[index] >= windows[count - 1].source + width):
                    selectors[count * width + index] = sources[index] - start
            count += 1
        return count

    cdef void consider_shuffles(self, const Kernels *kernels, double to_beat) noexcept:
        cdef Pattern *line = &self.last.pattern
        cdef ptrdiff_t width = kernels.width, vectors = divide_up(line.row_count * line.size, width)
        cdef ptrdiff_t most = 0, depth = 0, vector
        cdef double share = <double>vectors / line.row_count
        cdef uint8_t selectors[CACHE_LINE * MAX_DEPTH]
        cdef Offsets windows[MAX_DEPTH]
        while most < MAX_DEPTH and shuffle_cost(width, most + 1) * share < to_beat:
            most += 1
        if not (most and kernels.can_select) or min(line.row_count * line.size, self.high - self.low) < width:
            return
        for vector in range(vectors):
            depth = max(depth, self.cover(vector, width, most, windows, selectors))
            if depth > most:
                return
        self.cost, self.store_bytes, self.last.kernel = shuffle_cost(width, depth) * share, width, kernels.shuffle
        line.depth, line.window_count = depth, depth * vectors

    cdef int build(self) except -1:
        cdef Pattern *line = &self.last.pattern
        cdef ptrdiff_t width = self.store_bytes, first = 0
        line.columns, line.column_count = <Offsets *>zeros(1, sizeof(Offsets)), 1
        line.spots = table(self.box, self.box.by_source, self.box.rank, self.steps, &line.spot_count)
        if line.depth:
            line.windows = <Offsets *>zeros(line.window_count, sizeof(Offsets))
            line.selectors = <uint8_t *>zeros(line.window_count, width)
            memset(line.selectors, ELSEWHERE, line.window_count * width)
        while first < line.window_count:
            self.cover(first // line.depth, width, line.depth, line.windows + first, line.selectors + first * width)
            first += line.depth
        return 0


cdef Way find_line(const Box *box, const Kernels **choices, double to_beat):
    cdef Line way = Line.__new__(Line)
    cdef Box part = box[0]
    cdef Pattern *line = &way.last.pattern
    cdef ptrdiff_t size = box.size, run = size, wanted = max(LINE_BYTES, 16 * size), step, extent, index
    for index in range(box.rank):
        step, extent = 1, box.axes[index].extent
        if run < wanted and box.axes[index].target == run:
            step = padded(divide_up(wanted, run))
            if extent <= 2 * step:
                step = extent
            elif extent < 16 * step:
                step = divide_up(extent, divide_up(extent, step))
        way.steps[index] = part.axes[index].extent = step
        run *= step
    way.box, way.cost, way.store_bytes, way.last.kernel = box, 1.2 * element_cost(size), size, choices[0].move
    line.size, line.rows = size, table(&part, by_target, box.rank, NULL, &line.row_count)
    for index in range(line.row_count):
        way.low, way.high = min(way.low, line.rows[index].source), max(way.high, line.rows[index].source + size)
    while choices[0]:
        way.consider_shuffles(choices[0], min(to_beat, way.cost))
        choices += 1
    return way


cdef Offsets *table(const Box *box, const int *order, int count, const ptrdiff_t *steps, ptrdiff_t *length) except NULL:
    """The offsets of every step through the box along some axes, the first of them fastest."""
    cdef ptrdiff_t index, block, entry, position, step, filled = 1
    cdef const Axis *axis
    length[0] = 1
    for index in range(count):
        length[0] *= divide_up(box.axes[order[index]].extent, steps[order[index]] if steps else 1)
    cdef Offsets *offsets = <Offsets *>zeros(length[0], sizeof(Offsets))
    for index in range(count):
        axis = &box.axes[order[index]]
        step = steps[order[index]] if steps else 1
        for block in range(1, divide_up(axis.extent, step)):
            position = min(block * step, axis.extent - step)
            for entry in range(filled):
                offsets[block * filled + entry] = Offsets(
                    offsets[entry].source + position * axis.source, offsets[entry].target + position * axis.written
                )
        filled *= divide_up(axis.extent, step)
    return offsets


cdef void *zeros(size_t count, size_t size) except NULL:
    cdef void *memory = PyMem_Calloc(count, size)
    if not memory:
        raise MemoryError
    return memory


cdef void free_tables(Pattern *pattern) noexcept:
    PyMem_Free(pattern.rows)
    PyMem_Free(pattern.columns)
    PyMem_Free(pattern.spots)
    PyMem_Free(pattern.windows)
    PyMem_Free(pattern.selectors)
