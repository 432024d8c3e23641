"""PJRT's buffers. Each holds an ndarray, as the service's do, and is ready from the start."""

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uintptr_t
from libc.string cimport memset

from xlacore._ext.copying cimport copy_array, copy_bytes
from xlacore._ext.machine cimport atomic_load, atomic_replace
from xlacore._ext.memory cimport ALIGNMENT, guarded
from xlacore._ext.pjrt cimport abi
from xlacore._ext.pjrt.devices cimport Client, Device
from xlacore._ext.pjrt.shapes cimport type_for
from xlacore._ext.pjrt.table cimport (
    INVALID_ARGUMENT, Door, Event, destructor, handle_destructor, new_error, new_handle, provide, ready_event, with_gil,
)

from xlacore._ext.memory import statistics
from xlacore.errors import InvalidArgumentError

cnp.import_array()


cdef enum:
    # Under this size, copying costs less than keeping track of a loan, and memory may wait to be freed.
    SMALL_BYTES = 16 << 10

ctypedef void (*ViewDeleter)(void *data, void *user_arg) noexcept nogil


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class Buffer:
    cdef void delete(self) noexcept:
        self.is_deleted = True
        if not self.views:
            self.array = None


cdef void *new_buffer(cnp.ndarray array, BufferType type, Memory *memory, ThreadPool pool) except NULL:
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.array, buffer.type, buffer.memory, buffer.pool = array, type, memory, pool
    buffer.is_deleted, buffer.is_exclusive = array is None, array is not None and cnp.PyArray_ISWRITEABLE(array)
    buffer.data = NULL if array is None else cnp.PyArray_DATA(array)
    return new_handle(buffer)


cdef cnp.ndarray contents(Buffer buffer):
    if buffer.is_deleted:
        raise InvalidArgumentError("the buffer has been deleted or donated")
    return buffer.array


# Making buffers

@cython.final
cdef class Loan:
    """The base of an array in its caller's memory. It tells the caller when that array has gone."""

    cdef Event returned
    cdef ViewDeleter deleter
    cdef void *data
    cdef void *deleter_arg

    def __dealloc__(self):
        if self.returned.callback:
            self.returned.callback(NULL, self.returned.user_arg)
        if self.deleter:
            self.deleter(self.data, self.deleter_arg)


cdef cnp.ndarray borrowed(BufferType type, const void *data, Loan loan):
    cdef cnp.ndarray array = type.over(<void *>data, 0)
    cnp.set_array_base(array, loan)
    return array


cdef inline Memory *memory_for(void *memory, void *device) noexcept:
    return <Memory *>memory if memory else (<Device *>device).memories[0]


cdef bint is_laid_out_as(BufferType type, const abi.FromHostArgs *args) noexcept:
    """Whether the host's array, which without strides is row-major, has the type's layout."""
    cdef Py_ssize_t axis, stride, row_major = type.itemsize
    for axis in range(<Py_ssize_t>args.num_dims - 1, -1, -1):
        stride = args.byte_strides[axis] if args.num_byte_strides else row_major
        if args.dims[axis] != 1 and type.strides[axis] != stride:
            return type.nbytes == 0
        row_major *= args.dims[axis]
    return True


cdef int from_host(abi.FromHostArgs *args) except -1:
    cdef BufferType type = type_for(args.type, args.dims, args.num_dims, args.layout)
    cdef ThreadPool pool = (<Client>args.client).pool
    cdef Loan loan = None
    cdef bint is_dense = is_laid_out_as(type, args)
    # Only an aligned array is borrowed, as on jaxlib, so that no program sees more of its own later changes here.
    cdef bint may_borrow = args.semantics >= abi.HostBufferSemantics_kImmutableZeroCopy and not guarded()
    free_destroyed()
    if may_borrow and is_dense and type.nbytes >= SMALL_BYTES and <uintptr_t>args.data % ALIGNMENT == 0:
        loan = Loan.__new__(Loan)
        loan.returned.is_pending = True
        array = borrowed(type, args.data, loan)
    elif is_dense:
        array = type.empty()
        copy_bytes(cnp.PyArray_BYTES(array), <const char *>args.data, type.nbytes, pool)
    else:
        array = type.empty()
        strides = <cnp.npy_intp *>args.byte_strides if args.num_byte_strides else NULL
        copy_array(array, type.strided_over(<void *>args.data, strides, 0), pool)
    args.done_with_host_buffer = ready_event() if loan is None else &loan.returned
    args.buffer = new_buffer(array, type, memory_for(args.memory, args.device), pool)
    return 0


cdef int create_view(abi.ViewArgs *args) except -1:
    cdef BufferType type = type_for(args.type, args.dims, args.num_dims, args.layout)
    cdef Loan loan = Loan.__new__(Loan)
    if <uintptr_t>args.data % type.itemsize:
        type = BufferType(type.shape)  # No parameter has this very type, so a call looks closer, and copies.
    array = borrowed(type, args.data, loan)
    args.buffer = new_buffer(array, type, memory_for(args.memory, args.device), (<Client>args.client).pool)
    loan.deleter, loan.data, loan.deleter_arg = <ViewDeleter>args.on_delete, args.data, args.on_delete_arg
    return 0


cdef int create_uninitialized(abi.UninitializedArgs *args) except -1:
    cdef BufferType type = type_for(args.type, args.dims, args.num_dims, args.layout)
    free_destroyed()
    args.buffer = new_buffer(type.empty(), type, memory_for(args.memory, args.device), (<Client>args.client).pool)
    return 0


cdef void *copy_of(Buffer buffer, Memory *memory) except NULL:
    free_destroyed()
    source, array = contents(buffer), buffer.type.empty()
    copy_bytes(cnp.PyArray_BYTES(array), cnp.PyArray_BYTES(source), buffer.type.nbytes, buffer.pool)
    return new_buffer(array, buffer.type, memory, buffer.pool)


cdef int copy_to_memory(abi.CopyArgs *args) except -1:
    args.copy = copy_of(<Buffer>args.handle, <Memory *>args.destination)
    return 0


cdef int copy_to_device(abi.CopyArgs *args) except -1:
    args.copy = copy_of(<Buffer>args.handle, memory_for(NULL, args.destination))
    return 0


# Reading them

cdef int to_host(abi.ToHostArgs *args) except -1:
    cdef Buffer buffer = <Buffer>args.buffer
    cdef BufferType type = buffer.type
    args.event = ready_event()
    if not args.destination:
        args.size = type.nbytes
        return 0
    if args.size < type.nbytes:
        raise InvalidArgumentError(f"{type.shape} takes {type.nbytes} bytes; the destination has {args.size}")
    if args.layout:
        type = type_for(type.code, <int64_t *>type.dimensions, type.visible_rank, args.layout)
    copy_array(type.over(args.destination, cnp.NPY_ARRAY_WRITEABLE), contents(buffer), buffer.pool)
    return 0


cdef int add_view(abi.HandleArgs *args) except -1:
    cdef Buffer buffer = <Buffer>args.handle
    contents(buffer)
    buffer.views += 1
    Py_INCREF(buffer)
    return 0


cdef int drop_view(abi.HandleArgs *args) except -1:
    cdef Buffer buffer = <Buffer>args.handle
    buffer.views -= 1
    if buffer.is_deleted:
        buffer.delete()
    Py_DECREF(buffer)
    return 0


cdef void *data_pointer(abi.PointerArgs *args) noexcept nogil:
    if (<Buffer>args.handle).is_deleted and not (<Buffer>args.handle).views:
        return new_error(INVALID_ARGUMENT, "the buffer has been deleted or donated")
    args.value = (<Buffer>args.handle).data
    return NULL


cdef void *element_type(abi.IntArgs *args) noexcept nogil:
    args.value = (<Buffer>args.handle).type.code
    return NULL


cdef void *dimensions(abi.SpanArgs *args) noexcept nogil:
    args.items, args.count = (<Buffer>args.handle).type.dimensions, (<Buffer>args.handle).type.visible_rank
    return NULL


cdef void *dynamic_dimensions(abi.SpanArgs *args) noexcept nogil:
    args.items, args.count = NULL, 0
    return NULL


cdef void *size_in_bytes(abi.SizeArgs *args) noexcept nogil:
    args.value = (<Buffer>args.handle).type.nbytes
    return NULL


cdef void *buffer_device(abi.PointerArgs *args) noexcept nogil:
    args.value = (<Buffer>args.handle).memory.device
    return NULL


cdef void *buffer_memory(abi.PointerArgs *args) noexcept nogil:
    args.value = (<Buffer>args.handle).memory
    return NULL


cdef void *is_on_cpu(abi.FlagArgs *args) noexcept nogil:
    args.value = True
    return NULL


cdef void *buffer_ready_event(abi.PointerArgs *args) noexcept nogil:
    args.value = ready_event()
    return NULL


# Ending them

cdef int buffer_delete(abi.HandleArgs *args) except -1:
    (<Buffer>args.handle).delete()
    return 0


cdef void *is_deleted(abi.FlagArgs *args) noexcept nogil:
    args.value = (<Buffer>args.handle).is_deleted
    return NULL


cdef int64_t destroyed = 0  # The address of the first in a list, which any thread adds to and the GIL's holder empties.
cdef Door destroy_now = handle_destructor()


cdef void *buffer_destroy(abi.HandleArgs *args) noexcept nogil:
    """jaxlib lets go of the GIL for this, and beside a busy thread each small array would wait 5 ms to get it back."""
    if not args.handle:
        return NULL
    if (<Buffer>args.handle).type.nbytes >= SMALL_BYTES or not (<Buffer>args.handle).is_exclusive:
        return destroy_now(args)
    while True:
        (<Buffer>args.handle).next_destroyed = atomic_load(&destroyed)
        if atomic_replace(&destroyed, (<Buffer>args.handle).next_destroyed, <int64_t>args.handle):
            return NULL


cdef void free_destroyed() noexcept:
    cdef int64_t following, address = atomic_load(&destroyed)
    while address and not atomic_replace(&destroyed, address, 0):
        address = atomic_load(&destroyed)
    while address:
        following = (<Buffer><void *>address).next_destroyed
        Py_DECREF(<object><void *>address)
        address = following


cdef int memory_stats(abi.MemoryStatsArgs *args) except -1:
    """The devices share one allocator, so each gives the whole process's figures."""
    free_destroyed()
    figures = statistics()
    memset(&args.bytes_in_use, 0, args.head.struct_size - (<char *>&args.bytes_in_use - <char *>args))
    args.bytes_in_use = figures["bytes_in_use"]
    args.peak_bytes_in_use, args.peak_bytes_in_use_is_set = figures["peak_bytes_in_use"], True
    args.bytes_limit, args.bytes_limit_is_set = figures["bytes_limit"], True
    args.bytes_reserved, args.bytes_reserved_is_set = figures["bytes_in_use"] + figures["bytes_cached"], True
    return 0


provide(abi.Client_BufferFromHostBuffer, with_gil(<void *>from_host))
provide(abi.Client_CreateViewOfDeviceBuffer, with_gil(<void *>create_view))
provide(abi.Client_CreateUninitializedBuffer, with_gil(<void *>create_uninitialized))
provide(abi.Buffer_CopyToMemory, with_gil(<void *>copy_to_memory))
provide(abi.Buffer_CopyToDevice, with_gil(<void *>copy_to_device))
provide(abi.Buffer_ToHostBuffer, with_gil(<void *>to_host))
provide(abi.Buffer_IncreaseExternalReferenceCount, with_gil(<void *>add_view))
provide(abi.Buffer_DecreaseExternalReferenceCount, destructor(<void *>drop_view))
provide(abi.Buffer_OpaqueDeviceMemoryDataPointer, <void *>data_pointer)
provide(abi.Buffer_UnsafePointer, <void *>data_pointer)
provide(abi.Buffer_ElementType, <void *>element_type)
provide(abi.Buffer_Dimensions, <void *>dimensions)
provide(abi.Buffer_UnpaddedDimensions, <void *>dimensions)
provide(abi.Buffer_DynamicDimensionIndices, <void *>dynamic_dimensions)
provide(abi.Buffer_OnDeviceSizeInBytes, <void *>size_in_bytes)
provide(abi.Buffer_Device, <void *>buffer_device)
provide(abi.Buffer_Memory, <void *>buffer_memory)
provide(abi.Buffer_IsOnCpu, <void *>is_on_cpu)
provide(abi.Buffer_ReadyEvent, <void *>buffer_ready_event)
provide(abi.Buffer_Delete, destructor(<void *>buffer_delete))
provide(abi.Buffer_IsDeleted, <void *>is_deleted)
provide(abi.Buffer_Destroy, <void *>buffer_destroy)
provide(abi.Device_MemoryStats, with_gil(<void *>memory_stats))
