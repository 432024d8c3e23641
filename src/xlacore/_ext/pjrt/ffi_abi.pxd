"""The part of XLA's FFI that the plugin implements. jaxlib ships its header as `xla/ffi/api/c_api.h`."""

from libc.stdint cimport int32_t, int64_t

from xlacore._ext.pjrt.abi cimport Head
from xlacore._ext.pjrt.table cimport Error


cdef enum:
    MINOR_VERSION = 3
    BUFFER = 1  # The one kind of argument and of result.
    FUNCTION_COUNT = 21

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
