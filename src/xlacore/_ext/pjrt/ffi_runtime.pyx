"""What an FFI handler may ask of the runtime that calls it: errors, state, memory, futures and its place."""

from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport calloc, free
from posix.stdlib cimport posix_memalign

from xlacore._ext.machine cimport atomic_add, atomic_store
from xlacore._ext.pjrt.abi cimport Head
from xlacore._ext.pjrt.ffi_abi cimport (
    MINOR_VERSION, Action, AllocateArgs, CreateErrorArgs, DeviceArgs, Future, FutureArgs, PairArgs, ReadErrorArgs,
    RegisterTypeArgs, RunIdArgs, StateArgs, TypeInfo,
)
from xlacore._ext.pjrt.table cimport INTERNAL, NOT_FOUND, RESOURCE_EXHAUSTED, UNIMPLEMENTED, free_error, new_error

from xlacore._ext.pjrt.table import STATUS_CODES
from xlacore.errors import InternalError


cdef enum:
    MOST_TYPES = 1024

cdef Api api
cdef Action deleters[MOST_TYPES]  # By type id.
cdef int64_t type_count = 0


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
    if posix_memalign(&args.data, max(args.alignment, sizeof(void *)), args.size):
        return new_error(RESOURCE_EXHAUSTED, "out of memory")
    return NULL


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
    return NULL if args.future else new_error(RESOURCE_EXHAUSTED, "out of memory")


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


cdef Api *runtime() noexcept nogil:
    return &api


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
