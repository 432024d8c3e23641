"""The innermost loops of copies. This is compiled once for each width of vector, and `table` holds the result.

Inline functions take their sizes as constants, so their loops unroll and their arrays live in registers.
"""

from cpython.pycapsule cimport PyCapsule_New
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint8_t, uintptr_t
from libc.string cimport memcpy

from xlacore._ext.moves cimport CACHE_LINE, LANE, MAX_DEPTH, Bounce, Kernels, Neighbours, Offsets, Pattern


cdef extern from "vectors.h" nogil:
    enum:
        WIDTH "XLA_WIDTH"
        CAN_SELECT "XLA_CAN_SELECT"

    ctypedef struct Vector "xla_vector":
        pass

    Vector load "xla_load_vector"(const void *source)
    Vector load_ends "xla_load_ends"(const char *source, size_t size)
    void store "xla_store_vector"(void *target, Vector)
    void store_ends "xla_store_ends"(char *target, size_t size, Vector)
    void store_uncached "xla_stream"(void *target, Vector)
    void fence "xla_finish_streaming"()
    Vector zip_low "xla_zip_low"(int size, Vector, Vector)
    Vector zip_high "xla_zip_high"(int size, Vector, Vector)
    Vector lanes "xla_lanes"(bint odd, Vector, Vector)
    Vector select "xla_select"(Vector bytes, Vector selector, Vector rest)
    const Vector ZERO "((xla_vector){0})"
    void prefetch "__builtin_prefetch"(const void *address, int write, int locality)


cdef enum:
    ROWS_AT_ONCE = 8
    SPOTS_AT_ONCE = 24


cdef inline void move_one(char *target, const char *source, ptrdiff_t size, ptrdiff_t width) noexcept nogil:
    memcpy(target, source, width)
    if size != width:
        memcpy(target + size - width, source + size - width, width)


cdef inline void move_as(
    char *target, const char *source, const Pattern *pattern, ptrdiff_t size, ptrdiff_t width
) noexcept nogil:
    """Moves elements one by one, whose size is from `width` to twice that."""
    cdef Pattern p = pattern[0]
    cdef ptrdiff_t spot, group, first, count, i, j
    cdef ptrdiff_t rows[ROWS_AT_ONCE]
    cdef const char *start
    cdef char *place
    for spot in range(p.spot_count):
        if p.column_count == 1:
            start, place = source + p.spots[spot].source, target + p.spots[spot].target
            for i in range(p.row_count):
                move_one(place + i * size, start + p.rows[i].source, size, width)
            continue
        for group in range((p.row_count + ROWS_AT_ONCE - 1) // ROWS_AT_ONCE):
            first = group * ROWS_AT_ONCE
            count = min(p.row_count - first, ROWS_AT_ONCE)
            for i in range(ROWS_AT_ONCE):
                rows[i] = p.rows[first + min(i, count - 1)].source
            for j in range(p.column_count):
                start = source + p.spots[spot].source + j * size
                place = target + p.spots[spot].target + p.columns[j].target + first * size
                # One wider move will do where an element follows on both sides, and is written later.
                if size != width and j + 1 < p.column_count and first + ROWS_AT_ONCE < p.row_count:
                    for i in range(ROWS_AT_ONCE):
                        memcpy(place + i * size, start + rows[i], 2 * width)
                    continue
                for i in range(ROWS_AT_ONCE):
                    if i < count:
                        move_one(place + i * size, start + rows[i], size, width)


cdef inline bint move_if(char *target, const char *source, const Pattern *p, ptrdiff_t width) noexcept nogil:
    if p.size == width:
        move_as(target, source, p, width, width)
    elif p.size < 2 * width:
        move_as(target, source, p, p.size, width)
    return p.size < 2 * width


cdef void move(char *target, const char *source, const Pattern *p) noexcept nogil:
    if not (
        move_if(target, source, p, 1) or move_if(target, source, p, 2) or move_if(target, source, p, 4)
        or move_if(target, source, p, 8) or move_if(target, source, p, 16) or move_if(target, source, p, 32)
        or move_if(target, source, p, 64)
    ):
        move_as(target, source, p, p.size, p.size)


cdef inline void transpose_in_lanes(Vector *rows, int size) noexcept nogil:
    """Transposes the tile in each lane of `LANE // size` vectors."""
    cdef int step, k, half = LANE // size // 2
    cdef Vector zipped[LANE]
    for step in range(4):
        if size << step < LANE:
            for k in range(half):
                zipped[2 * k] = zip_low(size, rows[k], rows[k + half])
                zipped[2 * k + 1] = zip_high(size, rows[k], rows[k + half])
            for k in range(2 * half):
                rows[k] = zipped[k]


cdef inline void transpose_lanes(Vector *rows) noexcept nogil:
    """Transposes a tile whose elements are whole lanes."""
    cdef int step, k, half = WIDTH // LANE // 2
    cdef Vector sorted_lanes[4]
    for step in range(half):
        for k in range(half):
            sorted_lanes[k] = lanes(False, rows[2 * k], rows[2 * k + 1])
            sorted_lanes[k + half] = lanes(True, rows[2 * k], rows[2 * k + 1])
        for k in range(2 * half):
            rows[k] = sorted_lanes[k]


cdef inline void transpose_tile(
    char *target, const char *source, const Offsets *rows, const Offsets *columns, int padded, ptrdiff_t size,
    const uint8_t *selectors,
) noexcept nogil:
    """A tile of one vector a side. With selectors, its elements take `padded` bytes in registers."""
    cdef int group, k, per_lane = LANE // padded
    cdef ptrdiff_t side_bytes = WIDTH // padded * size
    cdef Vector tile[WIDTH]
    cdef Vector vectors[LANE]
    for group in range(WIDTH // LANE):
        for k in range(per_lane):
            if selectors:
                vectors[k] = load_ends(source + rows[group * per_lane + k].source, side_bytes)
                vectors[k] = select(vectors[k], load(selectors), ZERO)
            else:
                vectors[k] = load(source + rows[group * per_lane + k].source)
        transpose_in_lanes(vectors, padded)
        for k in range(per_lane):
            tile[group * per_lane + k] = vectors[k]
    for k in range(per_lane):
        for group in range(WIDTH // LANE):
            vectors[group] = tile[group * per_lane + k]
        transpose_lanes(vectors)
        for group in range(WIDTH // LANE):
            if selectors:
                vectors[group] = select(vectors[group], load(selectors + WIDTH), ZERO)
                store_ends(target + columns[group * per_lane + k].target, side_bytes, vectors[group])
            else:
                store(target + columns[group * per_lane + k].target, vectors[group])


cdef inline void transpose_as(
    char *target, const char *source, const Pattern *pattern, int padded, bint is_padded
) noexcept nogil:
    """The last tile of each row and column overlaps the one before."""
    cdef Pattern p = pattern[0]
    cdef ptrdiff_t spot, outer, inner, i, j, side = WIDTH // padded, size = p.size if is_padded else padded
    cdef ptrdiff_t rows = (p.row_count + side - 1) // side, columns = (p.column_count + side - 1) // side
    cdef uint8_t selectors[2 * WIDTH]
    if is_padded:
        memcpy(selectors, p.selectors, 2 * WIDTH)
    for spot in range(p.spot_count):
        for outer in range(columns if p.follows_target else rows):
            for inner in range(rows if p.follows_target else columns):
                i = min((inner if p.follows_target else outer) * side, p.row_count - side)
                j = min((outer if p.follows_target else inner) * side, p.column_count - side)
                transpose_tile(
                    target + p.spots[spot].target + i * size, source + p.spots[spot].source + j * size,
                    p.rows + i, p.columns + j, padded, size, &selectors[0] if is_padded else NULL,
                )


cdef inline bint transpose_if(char *target, const char *source, const Pattern *p, int padded) noexcept nogil:
    if p.size == padded:
        transpose_as(target, source, p, padded, False)
    elif CAN_SELECT and padded > 2 and p.size < padded:
        transpose_as(target, source, p, padded, True)
    return p.size <= padded


cdef void transpose(char *target, const char *source, const Pattern *p) noexcept nogil:
    (
        transpose_if(target, source, p, 1) or transpose_if(target, source, p, 2) or transpose_if(target, source, p, 4)
        or transpose_if(target, source, p, 8) or transpose_if(target, source, p, 16)
    )


cdef inline void shuffle_as(char *target, const char *source, const Pattern *pattern, ptrdiff_t depth) noexcept nogil:
    """Makes one vector of the line at several spots in turn, so that its selectors stay in registers."""
    cdef Pattern p = pattern[0]
    cdef ptrdiff_t group, spot, vector, k
    cdef const char *windows[MAX_DEPTH]
    cdef Vector selectors[MAX_DEPTH]
    cdef char *place
    cdef Vector result
    for group in range((p.spot_count + SPOTS_AT_ONCE - 1) // SPOTS_AT_ONCE):
        for vector in range(p.window_count // depth):
            place = target + p.windows[vector * depth].target
            for k in range(depth):
                windows[k] = source + p.windows[vector * depth + k].source
                selectors[k] = load(p.selectors + (vector * depth + k) * WIDTH)
            for spot in range(group * SPOTS_AT_ONCE, min((group + 1) * SPOTS_AT_ONCE, p.spot_count)):
                result = ZERO
                for k in range(depth):
                    result = select(load(windows[k] + p.spots[spot].source), selectors[k], result)
                store(place + p.spots[spot].target, result)


cdef void shuffle(char *target, const char *source, const Pattern *p) noexcept nogil:
    if p.depth == 1:
        shuffle_as(target, source, p, 1)
    elif p.depth == 2:
        shuffle_as(target, source, p, 2)
    elif p.depth == 3:
        shuffle_as(target, source, p, 3)
    else:
        shuffle_as(target, source, p, p.depth)


cdef inline ptrdiff_t past_line(const char *address) noexcept nogil:
    return <uintptr_t>address % CACHE_LINE


cdef inline void copy_lines(
    char *target, const char *source, ptrdiff_t start, ptrdiff_t end, bint streams
) noexcept nogil:
    while start < end:
        if streams:
            store_uncached(target + start, load(source + start))
        else:
            store(target + start, load(source + start))
        start += WIDTH


cdef inline void copy_run(
    char *target, const char *source, ptrdiff_t size, bint has_head, bint has_tail, bint streams
) noexcept nogil:
    """Copies at least a cache line, in whole lines.

    The partial lines at its ends are its head and tail. Without a head, it starts early; without a tail, it ends early.
    """
    cdef ptrdiff_t start = -past_line(target), end = size - past_line(target + size)
    if has_head and start:
        start += CACHE_LINE
        memcpy(target, source, start)
    copy_lines(target, source, start, end, streams)
    if has_tail and end < size:
        memcpy(target + end, source + end, size - end)


cdef void stream(char *target, const char *source, ptrdiff_t size) noexcept nogil:
    if size < CACHE_LINE:
        memcpy(target, source, size)
    else:
        copy_run(target, source, size, True, True, True)
    fence()


cdef inline void fetch(const char *start, ptrdiff_t size) noexcept nogil:
    cdef const char *line = start - past_line(start)
    while line < start + size:
        prefetch(line, 0, 2)
        line += CACHE_LINE


cdef void drain(char *target, char *buffer, const Bounce *bounce, Neighbours neighbours) noexcept nogil:
    """Copies a box out of the bounce buffer, and meanwhile fetches the next, whose runs are too short to be foreseen.

    Where the next box goes on with each run, the cache line that they share waits for it in the bounce buffer.
    """
    cdef Bounce s = bounce[0]
    cdef ptrdiff_t run, fetched = 0, step = neighbours.step
    cdef char *start
    for run in range(s.runs.count):
        while fetched * s.runs.count < (run + 1) * s.source_runs.count:
            fetch(neighbours.next_source + s.source_runs.starts[fetched].source, s.source_runs.size)
            fetched += 1
        start = buffer + s.runs.starts[run].source
        copy_run(
            target + s.runs.starts[run].target, start, step or s.runs.size, not neighbours.goes_on, not step, s.streams
        )
        if step:
            memcpy(start - CACHE_LINE, start + step - CACHE_LINE, CACHE_LINE)
    if s.streams and not step:
        fence()


cdef Kernels kernels
kernels.width = WIDTH
kernels.can_select = CAN_SELECT
kernels.move = move
kernels.transpose = transpose
kernels.shuffle = shuffle
kernels.stream = stream
kernels.drain = drain
table = PyCapsule_New(&kernels, NULL, NULL)
