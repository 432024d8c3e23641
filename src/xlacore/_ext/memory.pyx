"""Host memory: a bounded cache of warm blocks, behind device buffers, scratch and returned arrays alike.

Fresh pages cost more than the copy that fills them, so freed blocks wait in size classes, four to
each doubling, and the least recently freed go back to the system first.

With XLACORE_GUARD=1 every buffer instead ends at an inaccessible page, follows a canary, and starts
out as garbage.
"""

import os

cimport numpy as cnp
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF, PyTypeObject
from libc.stdint cimport uint8_t, uintptr_t
from libc.stdio cimport fprintf, stderr
from libc.stdlib cimport abort, free
from libc.string cimport memcpy, memset
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE, mmap, mprotect, munmap
from posix.stdlib cimport posix_memalign

from xlacore.errors import InvalidArgumentError, ResourceExhaustedError
from xlacore.host import usable_memory

cnp.import_array()


cdef extern from *:
    """
    #include <sys/mman.h>
    static inline void xla_advise_huge_pages(void *start, size_t size) {
    #ifdef MADV_HUGEPAGE
        madvise(start, size, MADV_HUGEPAGE);
    #endif
    }
    /* As NumPy does for its own arrays, but without the context variable that selects their handler. */
    static inline void xla_give_data(PyArrayObject *array, PyObject *handler) {
        ((PyArrayObject_fields *)array)->mem_handler = Py_NewRef(handler);
        PyArray_ENABLEFLAGS(array, NPY_ARRAY_OWNDATA);
    }
    """
    void advise_huge_pages "xla_advise_huge_pages"(void *start, size_t size)
    void give_data "xla_give_data"(cnp.ndarray array, object handler)
    int leading_zeros "__builtin_clzll"(unsigned long long)

    ctypedef struct PyDataMemAllocator:
        void *ctx
        void *(*malloc)(void *, size_t) noexcept
        void *(*calloc)(void *, size_t, size_t) noexcept
        void *(*realloc)(void *, void *, size_t) noexcept
        void (*free)(void *, void *, size_t) noexcept

    ctypedef struct PyDataMem_Handler:
        char name[127]
        uint8_t version
        PyDataMemAllocator allocator

    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject *, cnp.dtype, int rank, cnp.npy_intp *dimensions, cnp.npy_intp *strides, void *data, int flags,
        void *parent,
    )


cdef enum:
    MAPPED_FROM = 256 << 10
    HUGE_PAGE = 2 << 20
    # Large blocks start at different offsets, or a loop over several would use the same cache sets for all.
    COLOURS = 8
    COLOUR_STEP = 4096 + 512
    SIZE_CLASSES = 256
    CANARY = 0xA5


cdef struct Link:
    Link *newer
    Link *older


# Lies just before the data.
cdef struct Block:
    Link by_age
    Link in_class
    char *start
    size_t mapped  # 0 for a block from malloc.
    size_t capacity
    size_t size


cdef Link cached
cdef Link classes[SIZE_CLASSES]
cdef size_t bytes_in_use = 0, peak_bytes_in_use = 0, bytes_cached = 0, colour = 0
cdef size_t page = os.sysconf("SC_PAGE_SIZE")
cdef size_t memory_limit = usable_memory()
cdef size_t cache_limit = int(os.environ.get("XLACORE_MEMORY_CACHE_BYTES") or min(memory_limit // 8, 2 << 30))
cdef bint guarding = os.environ.get("XLACORE_GUARD", "0") not in ("", "0")


cdef inline void push(Link *ring, Link *link) noexcept:
    link.older, link.newer = ring.older, ring
    ring.older.newer = link
    ring.older = link


cdef inline void unlink(Link *link) noexcept:
    link.newer.older, link.older.newer = link.older, link.newer


cdef inline size_t round_up(size_t size, size_t step) noexcept:
    return (size + step - 1) & ~(step - 1)


cdef inline Link *size_class(size_t size, size_t *capacity) noexcept:
    cdef int shift = 61 - leading_zeros(max(size, <size_t>ALIGNMENT) - 1)
    cdef size_t steps = ((max(size, <size_t>ALIGNMENT) - 1) >> shift) + 1
    capacity[0] = steps << shift
    return &classes[4 * shift + steps - 5]


cdef inline char *map_pages(size_t size) noexcept:
    cdef void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    return NULL if start == MAP_FAILED else <char *>start


cdef Block *new_block(size_t capacity) noexcept:
    global colour
    cdef char *start = NULL
    cdef size_t mapped = 0, offset = sizeof(Block), slack, lead
    if capacity < MAPPED_FROM:
        if posix_memalign(<void **>&start, ALIGNMENT, offset + capacity):
            return NULL
    else:
        colour = (colour + 1) % COLOURS
        offset += colour * COLOUR_STEP
        mapped = round_up(offset + capacity, page)
        slack = HUGE_PAGE if mapped >= HUGE_PAGE else 0
        start = map_pages(mapped + slack)
        if not start:
            return NULL
        if slack:
            lead = round_up(<uintptr_t>start, HUGE_PAGE) - <uintptr_t>start
            munmap(start, lead)
            start += lead
            munmap(start + mapped, slack - lead)
            advise_huge_pages(start, mapped)
    cdef Block *block = <Block *>(start + offset) - 1
    block.start, block.mapped, block.capacity = start, mapped, capacity
    return block


cdef inline void take_from_cache(Block *block) noexcept:
    global bytes_cached
    unlink(&block.by_age)
    unlink(&block.in_class)
    bytes_cached -= block.capacity


cdef void shrink_cache(size_t limit) noexcept:
    cdef Block *oldest
    while bytes_cached > limit:
        oldest = <Block *>cached.newer
        take_from_cache(oldest)
        free_block(oldest)


cdef void free_block(Block *block) noexcept:
    if block.mapped:
        munmap(block.start, block.mapped)
    else:
        free(block.start)


cdef inline Block *block_of(void *data) noexcept:
    if guarding:  # The canary lies between the block and the data.
        return <Block *>((<uintptr_t>data - sizeof(Block) - ALIGNMENT) & ~(page - 1))
    return <Block *>data - 1


cdef void *allocate_guarded(size_t size, size_t alignment) noexcept:
    cdef size_t padded = round_up(size, alignment)
    cdef size_t accessible = round_up(sizeof(Block) + ALIGNMENT + padded, page)
    cdef char *start = map_pages(accessible + 2 * page)
    if not start:
        return NULL
    mprotect(start, page, PROT_NONE)
    mprotect(start + page + accessible, page, PROT_NONE)
    memset(start + page, CANARY, accessible)
    cdef Block *block = <Block *>(start + page)
    block.start, block.mapped = start, accessible + 2 * page
    return start + page + accessible - padded


cdef void check_canary(char *start, char *end, size_t size) noexcept:
    while start < end:
        if <uint8_t>start[0] != CANARY:
            fprintf(stderr, "XLACORE_GUARD: memory next to a buffer of %zu bytes was overwritten\n", size)
            abort()
        start += 1


cdef void *try_allocate(size_t size, size_t alignment) noexcept:
    global bytes_in_use, peak_bytes_in_use
    cdef size_t capacity
    cdef Link *ring
    cdef Block *block
    cdef void *data
    # The system would promise more than it has, and kill the process when the pages are touched.
    if bytes_in_use > memory_limit or size > memory_limit - bytes_in_use:
        return NULL
    if guarding:
        data = allocate_guarded(size, alignment)
        if not data:
            return NULL
    else:
        ring = size_class(size, &capacity)
        if ring.older != ring:
            block = <Block *>(ring.older - 1)
            take_from_cache(block)
        else:
            shrink_cache((memory_limit - bytes_in_use - size) // 2)
            block = new_block(capacity)
            if not block:
                shrink_cache(0)
                block = new_block(capacity)
            if not block:
                return NULL
        data = block + 1
    block_of(data).size = size
    bytes_in_use += size
    peak_bytes_in_use = max(peak_bytes_in_use, bytes_in_use)
    return data


cdef void *allocate(size_t size, size_t alignment) except NULL:
    """Memory on a cache line. Only a guarded buffer has no more than the alignment asked for."""
    cdef void *data = try_allocate(size, alignment)
    if not data:
        raise ResourceExhaustedError(
            f"cannot allocate {size} bytes: {bytes_in_use} are in use, and the process may have {memory_limit}"
        )
    return data


cdef void release(void *data) noexcept:
    global bytes_in_use, bytes_cached
    cdef Block *block = block_of(data)
    cdef size_t capacity
    bytes_in_use -= block.size
    if guarding:
        check_canary(<char *>(block + 1), <char *>data, block.size)
        check_canary(<char *>data + block.size, block.start + block.mapped - page, block.size)
    if guarding or block.capacity > cache_limit:
        free_block(block)
        return
    push(&cached, &block.by_age)
    push(size_class(block.size, &capacity), &block.in_class)
    bytes_cached += capacity
    if bytes_cached > cache_limit:
        shrink_cache(cache_limit)


cdef bint guarded() noexcept:
    return guarding


cdef void *numpy_malloc(void *context, size_t size) noexcept:
    return try_allocate(size, ALIGNMENT)


cdef void *numpy_calloc(void *context, size_t count, size_t size) noexcept:
    cdef void *data = try_allocate(count * size, ALIGNMENT)
    return memset(data, 0, count * size) if data else NULL


cdef void *numpy_realloc(void *context, void *old, size_t size) noexcept:
    cdef void *data = try_allocate(size, ALIGNMENT)
    if data and old:
        memcpy(data, old, min(size, block_of(old).size))
        release(old)
    return data


cdef void numpy_free(void *context, void *data, size_t size) noexcept:
    if data:
        release(data)


cdef PyDataMem_Handler handler
cdef object handler_capsule = PyCapsule_New(&handler, "mem_handler", NULL)


cdef void initialise() noexcept:
    cdef int index
    cached.newer = cached.older = &cached
    for index in range(SIZE_CLASSES):
        classes[index].newer = classes[index].older = &classes[index]
    memcpy(handler.name, <const char *>b"xlacore", 8)
    handler.version = 1
    handler.allocator = PyDataMemAllocator(NULL, numpy_malloc, numpy_calloc, numpy_realloc, numpy_free)


initialise()


cdef class Export:
    cdef Py_buffer view

    def __cinit__(self, buffer):
        if cnp.PyArray_Check(buffer):
            if buffer.dtype.hasobject:
                raise InvalidArgumentError("expected a buffer of plain data; got an array of objects")
            if not buffer.flags.forc:  # It may still be dense, in another layout.
                buffer = buffer.transpose(sorted(range(buffer.ndim), key=buffer.strides.__getitem__))
        try:
            PyObject_GetBuffer(buffer, &self.view, PyBUF_ANY_CONTIGUOUS)
        except (TypeError, ValueError, BufferError) as error:
            raise InvalidArgumentError(f"expected a contiguous buffer; got {type(buffer).__name__}: {error}") from None

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef class ArrayType:
    """An array's `Shape`, in the form that NumPy's C interface takes."""

    def __init__(self, shape):
        self.shape = shape
        self.dtype = shape.dtype
        self.rank = shape.rank
        self.itemsize = self.dtype.itemsize
        self.nbytes = shape.nbytes
        for axis, (size, stride) in enumerate(zip(shape.dimensions, shape.strides)):
            self.dimensions[axis] = size
            self.strides[axis] = stride * self.itemsize

    cpdef cnp.ndarray empty(self):
        """A new array that owns a block of the cache."""
        cdef void *data = allocate(self.nbytes, self.itemsize)
        cdef cnp.ndarray array
        try:
            array = self.over(data, cnp.NPY_ARRAY_WRITEABLE)
        except:
            release(data)
            raise
        give_data(array, handler_capsule)
        return array

    def can_read_in_place(self, cnp.ndarray array not None):
        return self.has_values_like(array) and self.has_layout_of(array) and not guarding

    def over_buffer(self, buffer):
        """An array over the first bytes of any contiguous Python buffer, and writeable if that is."""
        cdef Export export = Export(buffer)
        if <size_t>export.view.len < self.nbytes:
            raise InvalidArgumentError(f"{self.shape} takes {self.nbytes} bytes; the buffer has only {export.view.len}")
        array = self.over(export.view.buf, 0 if export.view.readonly else cnp.NPY_ARRAY_WRITEABLE)
        cnp.set_array_base(array, export)
        return array

    cdef cnp.ndarray reuse(self, cnp.ndarray donor):
        """An array in the memory of one that is no smaller, and that nothing else will use again."""
        if self.has_values_like(donor) and self.has_layout_of(donor):
            return donor
        array = self.over(cnp.PyArray_DATA(donor), cnp.NPY_ARRAY_WRITEABLE)
        cnp.set_array_base(array, (<object>donor).base or (donor,))  # The first owner, so that no chain grows.
        return array

    cdef cnp.ndarray over(self, void *data, int flags):
        """An array that borrows the memory."""
        return self.strided_over(data, self.strides, flags)

    cdef cnp.ndarray strided_over(self, void *data, cnp.npy_intp *strides, int flags):
        """The same with other strides, in bytes. Without any, it is row-major."""
        Py_INCREF(self.dtype)
        return <cnp.ndarray>PyArray_NewFromDescr(
            &PyArray_Type, self.dtype, self.rank, self.dimensions, strides, data, flags, NULL
        )

    cdef bint has_values_like(self, cnp.ndarray array) noexcept:
        """Whether the array has this dtype, in native byte order, and these dimensions."""
        cdef int axis
        if cnp.PyArray_NDIM(array) != self.rank:
            return False
        for axis in range(self.rank):
            if cnp.PyArray_DIM(array, axis) != self.dimensions[axis]:
                return False
        return <void *>cnp.PyArray_DESCR(array) == <void *>self.dtype or cnp.PyArray_EquivTypes(array.descr, self.dtype)

    cdef bint has_layout_of(self, cnp.ndarray array) noexcept:
        """Whether generated code can use an array of these dimensions where it lies."""
        cdef int axis
        for axis in range(self.rank):
            if cnp.PyArray_STRIDE(array, axis) != self.strides[axis] and self.dimensions[axis] != 1:
                return self.nbytes == 0
        return <uintptr_t>cnp.PyArray_DATA(array) & (self.itemsize - 1) == 0


def read_only_view(cnp.ndarray array not None):
    """A view that keeps the array alive. NumPy would let a view of the array itself be made writeable again."""
    Py_INCREF(array.descr)
    view = PyArray_NewFromDescr(
        &PyArray_Type, array.descr, cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array), cnp.PyArray_STRIDES(array),
        cnp.PyArray_DATA(array), 0, NULL,
    )
    cnp.set_array_base(view, (array,))
    return view


def statistics():
    """The whole process's figures, in bytes."""
    return {
        "bytes_in_use": bytes_in_use,
        "peak_bytes_in_use": peak_bytes_in_use,
        "bytes_cached": bytes_cached,
        "bytes_limit": memory_limit,
    }


def set_limit(size_t nbytes):
    """Refuses allocations that would take the bytes in use past this, and returns the limit before."""
    global memory_limit
    before, memory_limit = memory_limit, nbytes
    return before


def empty_cache():
    shrink_cache(0)
