"""Calls a user's FFI handler, with a frame of its buffers and attributes."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memcpy
from posix.unistd cimport usleep

from xlacore._ext.machine cimport atomic_add, atomic_load
from xlacore._ext.pjrt.abi cimport Head
from xlacore._ext.pjrt.ffi_abi cimport (
    ARRAY, BUFFER, DICTIONARY, EXECUTE, INSTANTIATE, PREPARE, SCALAR, STAGE_COUNT, STRING, Attributes, Buffer, Buffers,
    Context, Frame, Function, Scalar, Span, State, Vector,
)
from xlacore._ext.pjrt.ffi_runtime cimport check, free_state, runtime
from xlacore._ext.pjrt.table cimport Error

from array import array

from xlacore.element_type import ElementType
from xlacore.errors import UnimplementedError

cnp.import_array()

# XLA's own codes, which are not PJRT's.
TYPE_NAMES = (
    "invalid", "pred", "s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64", "f16", "f32", "f64", "tuple", "opaque",
    "c64", "bf16", "token", "c128", "f8e5m2", "f8e4m3fn", "s4", "u4", "f8e4m3b11fnuz", "f8e5m2fnuz", "f8e4m3fnuz",
    "s2", "u2", "f8e4m3", "f8e3m4", "s1", "u1", "f4e2m1fn", "f8e8m0fnu", "buffer", "f6e3m2fn", "f6e2m3fn", "f8e5m3fnu",
)

cdef enum:
    NAP_MICROSECONDS = 20

cdef int64_t run_count = 0


cdef Error *call_and_wait(Function function, Frame *frame) noexcept nogil:
    frame.future = NULL
    cdef Error *error = function(frame)
    if frame.future:
        while not atomic_load(&frame.future.is_set):
            usleep(NAP_MICROSECONDS)
        error = error if error else frame.future.error
        free(frame.future)
    return error


cdef int type_code(element_type) except -1:
    if str(element_type) not in TYPE_NAMES or 0 < element_type.bits < 8:  # XLA packs those, and xlacore does not.
        raise UnimplementedError(f"an FFI call cannot take {element_type}")
    return TYPE_NAMES.index(str(element_type))


@cython.final
cdef class Handler:
    """One call in a program: a handler with its attributes and its state. Any number of threads may run it."""

    cdef Function functions[<int>STAGE_COUNT]
    cdef State state  # What it set when it was instantiated.
    cdef list memory  # All that the structs point into.
    cdef Py_ssize_t argument_count, count
    cdef const Buffer *buffers  # The arguments and then the results, without data.
    cdef const void *kinds
    cdef Attributes attributes

    def __init__(self, addresses, arguments, results, dict attributes not None):
        """`addresses` has a function or 0 for each stage. The attributes are bytes, arrays of rank 0 or 1, or dicts."""
        cdef Buffer buffer
        self.memory, self.argument_count, self.count = [], len(arguments), len(arguments) + len(results)
        for stage in range(<int>STAGE_COUNT):
            self.functions[stage] = <Function><uintptr_t>addresses[stage]
        buffers = []
        for shape in [*arguments, *results]:
            dimensions = self.keep(array("q", shape.dimensions).tobytes())
            buffer = Buffer(Head(sizeof(Buffer), NULL), type_code(shape.element_type), NULL, shape.rank, dimensions)
            buffers.append((<char *>&buffer)[: sizeof(Buffer)])
        self.buffers = <const Buffer *>self.keep(b"".join(buffers))
        self.kinds = self.keep(array("i", [BUFFER] * self.count).tobytes())
        self.attributes = self.encode_all(attributes)
        self.run(INSTANTIATE, INSTANTIATE, [None] * self.count, 0, 1)

    def __dealloc__(self):
        free_state(self.state)

    def __call__(self, environment, arguments, results):
        self.run(PREPARE, EXECUTE, [*arguments, *results], environment.replica_id, environment.replica_count)

    cdef int run(self, int first, int last, list arrays, int partition, int partition_count) except -1:
        cdef Context context
        cdef Frame frame
        cdef Error *error = NULL
        cdef Py_ssize_t index
        cdef int stage
        cdef bytearray room = bytearray(self.count * (sizeof(Buffer) + sizeof(Buffer *)))
        cdef Buffer *buffers = <Buffer *>memcpy(<char *>room, self.buffers, self.count * sizeof(Buffer))
        cdef Buffer **pointers = <Buffer **>(buffers + self.count)
        for index in range(self.count):
            pointers[index] = &buffers[index]
            if arrays[index] is not None:
                buffers[index].data = cnp.PyArray_DATA(<cnp.ndarray?>arrays[index])
        for stage in range(<int>STAGE_COUNT):
            context.states[stage] = self.state if stage == INSTANTIATE else State(NULL, 0)
        context.run_id = atomic_add(&run_count, 1)
        context.partition, context.partition_count = partition, partition_count
        frame.head, frame.api = Head(sizeof(Frame), NULL), runtime()
        frame.context, frame.attributes = &context, self.attributes
        frame.arguments = Buffers(Head(sizeof(Buffers), NULL), self.argument_count, self.kinds, pointers)
        frame.results = Buffers(
            frame.arguments.head, self.count - self.argument_count, self.kinds, pointers + self.argument_count
        )
        with nogil:
            for stage in range(first, last + 1):
                if self.functions[stage] != NULL and error == NULL:
                    frame.stage = stage
                    error = call_and_wait(self.functions[stage], &frame)
            for stage in range(<int>PREPARE, <int>STAGE_COUNT):
                free_state(context.states[stage])
        self.state = context.states[<int>INSTANTIATE]
        return check(error)

    cdef const char *keep(self, bytes data) except NULL:
        self.memory.append(data)
        return data

    cdef uintptr_t keep_struct(self, const void *start, size_t size) except 0:
        return <uintptr_t>self.keep((<const char *>start)[:size])

    cdef Attributes encode_all(self, dict attributes) except *:
        """A handler looks names up by bisection."""
        names = sorted(attributes, key=str.encode)
        encoded = [self.encode(attributes[name]) for name in names]
        return Attributes(
            Head(sizeof(Attributes), NULL),
            len(names),
            self.keep(array("i", [kind for kind, _ in encoded]).tobytes()),
            self.keep(array("Q", [self.encode(name.encode())[1] for name in names]).tobytes()),
            self.keep(array("Q", [address for _, address in encoded]).tobytes()),
        )

    cdef tuple encode(self, value):
        """Its kind, and the address of its struct."""
        cdef Attributes nested
        cdef Span span
        cdef Scalar scalar
        cdef Vector vector
        if isinstance(value, dict):
            nested = self.encode_all(value)
            return DICTIONARY, self.keep_struct(&nested, sizeof(nested))
        if isinstance(value, bytes):
            span = Span(self.keep(value), len(value))
            return STRING, self.keep_struct(&span, sizeof(span))
        vector = Vector(type_code(ElementType.of(value.dtype)), value.size, self.keep(value.tobytes()))
        if value.ndim:
            return ARRAY, self.keep_struct(&vector, sizeof(vector))
        scalar = Scalar(vector.type, vector.data)
        return SCALAR, self.keep_struct(&scalar, sizeof(scalar))
