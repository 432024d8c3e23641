"""Handle maps: numbered references that are released by hand, by device, or when the last one is dropped."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject, PyTypeObject

from xlacore.errors import FailedPreconditionError, InvalidArgumentError

cdef extern from "Python.h":
    Py_ssize_t reference_count "Py_REFCNT"(PyObject *)
    PyObject *tuple_item "PyTuple_GET_ITEM"(object, Py_ssize_t)

cdef extern from *:
    """
    #define xla_instantiate(type, arguments) ((type)->tp_new((type), (arguments), NULL))
    """
    object instantiate "xla_instantiate"(PyTypeObject *type, tuple arguments)

cdef uint32_t NO_SLOT = 0xFFFFFFFFu


@cython.no_gc_clear
cdef class Handle:
    """Keeps some contents alive until it is released or dropped. Only `HandleMap.add` makes one."""

    def __init__(self):
        raise TypeError(f"only a client makes a {type(self).__name__}")

    def __dealloc__(self):
        if self.contents is not None:
            self.owner.vacate(self)

    @property
    def is_live(self):
        return self.contents is not None


@cython.no_gc_clear
cdef class HandleMap:
    """The live handles of one kind in one service. Every operation on one handle takes constant time.

    The map keeps no handle alive. A handle's number is its slot and that slot's generation, so an
    old number never finds a new handle. The GIL is the only lock.
    """

    def __init__(self, service, type handle_type, stale_error, str stale_message):
        if not issubclass(handle_type, Handle):
            raise TypeError("a map's handles derive from Handle")
        self.service = service
        self.handle_type = handle_type
        self.stale_error = stale_error
        self.stale_message = stale_message
        self.first_free = NO_SLOT

    def __dealloc__(self):
        PyMem_Free(self.slots)

    def __len__(self):
        return self.live

    cpdef Handle add(self, shape, int device, contents):
        cdef Handle handle = <Handle>instantiate(<PyTypeObject *>self.handle_type, ())
        cdef uint32_t index = self.first_free
        cdef void *grown
        if self.closed:
            self.check_open()
        if index == NO_SLOT:
            if self.used == self.capacity:
                grown = PyMem_Realloc(self.slots, (2 * <size_t>self.capacity + 64) * sizeof(Slot))
                if not grown:
                    raise MemoryError
                self.slots, self.capacity = <Slot *>grown, 2 * self.capacity + 64
            index = self.used
            self.used += 1
            self.slots[index].generation = 0
        else:
            self.first_free = self.slots[index].next_free
        cdef Slot *slot = &self.slots[index]
        slot.handle = <PyObject *>handle
        slot.generation = slot.generation % 0x7FFFFFFF + 1
        self.live += 1
        handle.owner, handle.shape, handle.device, handle.contents = self, shape, device, contents
        handle.handle = <int64_t>slot.generation << 32 | index
        return handle

    cpdef contents(self, handle):
        """What a live handle of this map refers to."""
        if isinstance(handle, Handle) and (<Handle>handle).owner is self and (<Handle>handle).contents is not None:
            return (<Handle>handle).contents
        self.check_open()
        if not isinstance(handle, self.handle_type):
            raise InvalidArgumentError(f"expected {self.handle_type.__name__}; got {type(handle).__name__}")
        if (<Handle>handle).owner is self:
            raise self.stale_error(self.stale_message)
        if (<Handle>handle).owner.closed:
            raise FailedPreconditionError(f"this {self.handle_type.__name__} belongs to a client that was destroyed")
        raise self.stale_error(f"this {self.handle_type.__name__} belongs to another client")

    def find(self, int64_t number):
        """The live handle with that number."""
        cdef uint32_t index = <uint32_t>number
        self.check_open()
        if index >= self.used or not self.slots[index].handle or self.slots[index].generation != number >> 32:
            raise self.stale_error(self.stale_message)
        return <Handle>self.slots[index].handle

    def release(self, handle):
        """Releases a live handle, and returns its contents."""
        contents = self.contents(handle)
        self.discard(handle)
        return contents

    cpdef discard(self, Handle handle):
        """Releases a handle unless that has happened already."""
        if handle.contents is not None and handle.owner is self:
            self.vacate(handle)
            handle.contents = None

    def sole_items(self, Handle handle):
        """The positions, in a handle's tuple of contents, of the items that only it and the caller's list refer to."""
        if type(handle.contents) is not tuple or reference_count(<PyObject *>handle.contents) != 1:
            return []
        return [i for i in range(len(handle.contents)) if reference_count(tuple_item(handle.contents, i)) == 2]

    def live_handles(self):
        cdef list handles = []
        cdef uint32_t index
        for index in range(self.used):
            # One whose count is zero is being destroyed, and is running its finalisers.
            if self.slots[index].handle and reference_count(self.slots[index].handle):
                handles.append(<Handle>self.slots[index].handle)
        return handles

    def close(self):
        """Releases every handle, and refuses all later use."""
        self.closed = True
        for handle in self.live_handles():
            self.discard(handle)

    def check_open(self):
        if self.closed:
            raise FailedPreconditionError("the client was destroyed; get a new one")

    cdef void vacate(self, Handle handle) noexcept:
        cdef uint32_t index = <uint32_t>handle.handle
        self.slots[index].handle = NULL
        self.slots[index].next_free = self.first_free
        self.first_free = index
        self.live -= 1
