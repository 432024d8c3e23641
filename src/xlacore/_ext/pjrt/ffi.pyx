"""The runtime's side of XLA's FFI, whose header jaxlib ships as `xla/ffi/api/c_api.h`: calls a user's handler."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, strcpy, strlen
from posix.stdlib cimport posix_memalign
from posix.unistd cimport usleep

from xlacore._ext.machine cimport atomic_add, atomic_load, atomic_store
from xlacore._ext.pjrt.abi cimport Head
from xlacore._ext.pjrt.table cimport INTERNAL, UNIMPLEMENTED

from array import array

from xlacore._ext.pjrt.table import STATUS_CODES
from xlacore.element_type import ElementType
from xlacore.errors import InternalError, UnimplementedError

cnp.import_array()

# XLA's own codes, which are not PJRT's.
TYPE_NAMES = (
    "invalid", "pred", "s8", "s16", "s32", "s64", "u8", "u16", "u32", "u64", "f16", "f32", "f64", "tuple", "opaque",
    "c64", "bf16", "token", "c128", "f8e5m2", "f8e4m3fn", "s4", "u4", "f8e4m3b11fnuz", "f8e5m2fnuz", "f8e4m3fnuz",
    "s2", "u2", "f8e4m3", "f8e3m4", "s1", "u1", "f4e2m1fn", "f8e8m0fnu", "buffer", "f6e3m2fn", "f6e2m3fn", "f8e5m3fnu",
)

cdef enum:
    MINOR_VERSION = 3
    BUFFER = 1  # The one kind of argument and of result.
    NOT_FOUND = 5
    FUNCTION_COUNT = 21
    MOST_TYPES = 1024
    NAP_MICROSECONDS = 20

cdef enum AttributeKind:
    ARRAY = 1
    DICTIONARY = 2
    SCALAR = 3
    STRING = 4

cdef enum Stage:
    INSTANTIATE
    PREPARE
    INITIALIZE
    EXECUTE
    STAGE_COUNT

cdef struct Span:
    const char *start
    size_t size

cdef struct Scalar:
    int type
    const void *value

cdef struct Vector:
    int type
    size_t size
    const void *data

cdef struct Buffer:
    Head head
    int type
    void *data
    int64_t rank
    const void *dimensions

cdef struct Buffers:
    Head head
    int64_t size
    const void *kinds
    Buffer **buffers

cdef struct Attributes:
    Head head
    int64_t size
    const void *kinds
    const void *names
    const void *values

cdef struct Api:
    Head head
    Head version_head
    int major_version
    int minor_version
    void *internal_api
    void *functions[FUNCTION_COUNT]

cdef struct Frame:
    Head head
    Api *api
    Context *context
    int stage
    Buffers arguments
    Buffers results
    Attributes attributes
    Future *future

cdef struct Error:
    int code
    char *message

cdef struct Future:
    int64_t is_set
    Error *error

cdef struct State:
    void *data
    int64_t type_id

cdef struct Context:
    State states[<int>STAGE_COUNT]
    int64_t run_id
    int32_t partition, partition_count

ctypedef Error *(*Function)(Frame *) noexcept nogil
ctypedef void (*Action)(void *) noexcept nogil


# What a handler may ask of the runtime. Each takes its own struct, which starts with a head.

cdef struct CreateErrorArgs:
    Head head
    const char *message
    int code

cdef struct ReadErrorArgs:
    Head head
    Error *error
    const char *message
    int code  # Only from version 0.4 on.

cdef struct FutureArgs:
    Head head
    Future *future
    Error *error  # Only for SetError.

cdef struct RegisterTypeArgs:
    Head head
    Span name
    int64_t *type_id
    const TypeInfo *info

cdef struct TypeInfo:
    Head head
    Action deleter

cdef struct StateArgs:
    Head head
    Context *context
    int stage
    int64_t *type_id
    void *data

cdef struct AllocateArgs:
    Head head
    Context *context
    size_t size
    size_t alignment
    void *data

cdef struct PairArgs:
    Head head
    Context *context
    void *first
    void *second

cdef struct RunIdArgs:
    Head head
    Context *context
    int64_t run_id

cdef struct DeviceArgs:
    Head head
    Context *context
    int32_t ids[4]

cdef Api api
cdef Error no_memory = Error(INTERNAL, "out of memory")
cdef Action deleters[MOST_TYPES]  # By type id.
cdef int64_t type_count = 0, run_count = 0


cdef Error *new_error(int code, const char *message) noexcept nogil:
    cdef Error *error = <Error *>malloc(sizeof(Error) + strlen(message) + 1)
    if not error:
        return &no_memory
    error[0] = Error(code, strcpy(<char *>(error + 1), message))
    return error


cdef void free_error(Error *error) noexcept nogil:
    if error != &no_memory:
        free(error)


cdef Error *create_error(CreateErrorArgs *args) noexcept nogil:
    return new_error(args.code, args.message)


cdef void read_error(ReadErrorArgs *args) noexcept nogil:
    args.message = args.error.message
    if args.head.struct_size > <size_t>(<char *>&args.code - <char *>args):
        args.code = args.error.code


cdef void destroy_error(ReadErrorArgs *args) noexcept nogil:
    free_error(args.error)


cdef Error *unimplemented(void *args) noexcept nogil:
    return new_error(UNIMPLEMENTED, "xlacore does not implement this function of XLA's FFI")


cdef Error *add_type(RegisterTypeArgs *args) noexcept nogil:
    """A type that comes with an id keeps it, and then has no deleter here."""
    if args.type_id[0]:
        return NULL
    cdef int64_t type_id = atomic_add(&type_count, 1)
    if type_id >= MOST_TYPES:
        return new_error(INTERNAL, "too many types have been registered")
    args.type_id[0], deleters[type_id] = type_id, args.info.deleter if args.info else NULL
    return NULL


cdef Error *set_state(StateArgs *args) noexcept nogil:
    args.context.states[args.stage] = State(args.data, args.type_id[0])
    return NULL


cdef Error *get_state(StateArgs *args) noexcept nogil:
    cdef State state = args.context.states[args.stage]
    if not state.data or state.type_id != args.type_id[0]:
        return new_error(NOT_FOUND, "no state of this type was set")
    args.data = state.data
    return NULL


cdef void free_state(State state) noexcept nogil:
    if state.data and 0 < state.type_id < MOST_TYPES and deleters[state.type_id]:
        deleters[state.type_id](state.data)


cdef Error *allocate_memory(AllocateArgs *args) noexcept nogil:
    return &no_memory if posix_memalign(&args.data, max(args.alignment, sizeof(void *)), args.size) else NULL


cdef Error *free_memory(PairArgs *args) noexcept nogil:
    free(args.second)
    return NULL


cdef Error *schedule(PairArgs *args) noexcept nogil:
    """The pool that a handler sees has one thread: its own."""
    (<Action>args.first)(args.second)
    return NULL


cdef Error *thread_count(PairArgs *args) noexcept nogil:
    (<int64_t *>args.first)[0] = 1
    return NULL


cdef Error *create_future(FutureArgs *args) noexcept nogil:
    args.future = <Future *>calloc(1, sizeof(Future))
    return NULL if args.future else &no_memory


cdef Error *set_available(FutureArgs *args) noexcept nogil:
    atomic_store(&args.future.is_set, True)
    return NULL


cdef Error *set_error(FutureArgs *args) noexcept nogil:
    args.future.error = args.error
    return set_available(args)


cdef Error *run_id(RunIdArgs *args) noexcept nogil:
    args.run_id = args.context.run_id
    return NULL


cdef Error *device_ordinal(DeviceArgs *args) noexcept nogil:
    args.ids[0] = args.context.partition
    return NULL


cdef Error *logical_device(DeviceArgs *args) noexcept nogil:
    args.ids[:] = [0, args.context.partition, 1, args.context.partition_count]
    return NULL


api.head, api.version_head = Head(sizeof(Api), NULL), Head(sizeof(Head) + 2 * sizeof(int), NULL)
api.major_version, api.minor_version = 0, MINOR_VERSION
api.functions[:] = [
    <void *>create_error, <void *>read_error, <void *>destroy_error,
    <void *>unimplemented, <void *>unimplemented,  # Registering a handler; a stream.
    <void *>add_type,
    <void *>unimplemented,  # User data.
    <void *>set_state, <void *>get_state, <void *>allocate_memory, <void *>free_memory,
    <void *>schedule, <void *>thread_count, <void *>create_future, <void *>set_available, <void *>set_error,
    <void *>run_id, <void *>device_ordinal,
    <void *>unimplemented, <void *>unimplemented,  # Extensions; options.
    <void *>logical_device,
]


def register_type(uintptr_t type_id, uintptr_t type_info):
    """Takes the addresses of an `XLA_FFI_TypeId`, which it fills, and of an `XLA_FFI_TypeInfo` or 0."""
    cdef RegisterTypeArgs args
    args.type_id, args.info = <int64_t *>type_id, <const TypeInfo *>type_info
    check(add_type(&args))


cdef int check(Error *error) except -1:
    if not error:
        return 0
    code, message = error.code, error.message.decode("utf-8", "replace")
    free_error(error)
    raise next((kind for kind, known in STATUS_CODES.items() if known == code), InternalError)(message)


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
        context.run_id, context.partition, context.partition_count = atomic_add(&run_count, 1), partition, partition_count
        frame.head, frame.api, frame.context, frame.attributes = Head(sizeof(Frame), NULL), &api, &context, self.attributes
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
