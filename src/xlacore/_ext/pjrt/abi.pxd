"""The part of PJRT's C interface that the plugin implements. test_abi.py checks it against XLA's headers.

Every function takes one struct of arguments and results, and returns an error or NULL.
"""

from libc.stdint cimport int64_t, intptr_t, uint32_t


cdef extern from *:
    ctypedef bint flag "_Bool"


cdef enum:
    MAJOR_VERSION = 0
    MINOR_VERSION = 112
    FUNCTION_COUNT = 135  # As of that version.

# The place of each function in the table.
cdef enum Function:
    Error_Destroy = 0
    Error_Message = 1
    Error_GetCode = 2
    Plugin_Initialize = 3
    Plugin_Attributes = 4
    Event_Destroy = 5
    Event_IsReady = 6
    Event_Error = 7
    Event_Await = 8
    Event_OnReady = 9
    Client_Create = 10
    Client_Destroy = 11
    Client_PlatformName = 12
    Client_ProcessIndex = 13
    Client_PlatformVersion = 14
    Client_Devices = 15
    Client_AddressableDevices = 16
    Client_LookupDevice = 17
    Client_LookupAddressableDevice = 18
    Client_AddressableMemories = 19
    Client_Compile = 20
    Client_DefaultDeviceAssignment = 21
    Client_BufferFromHostBuffer = 22
    DeviceDescription_Id = 23
    DeviceDescription_ProcessIndex = 24
    DeviceDescription_Attributes = 25
    DeviceDescription_Kind = 26
    DeviceDescription_DebugString = 27
    DeviceDescription_ToString = 28
    Device_GetDescription = 29
    Device_IsAddressable = 30
    Device_LocalHardwareId = 31
    Device_AddressableMemories = 32
    Device_DefaultMemory = 33
    Device_MemoryStats = 34
    Memory_Id = 35
    Memory_Kind = 36
    Memory_DebugString = 37
    Memory_ToString = 38
    Memory_AddressableByDevices = 39
    Executable_Destroy = 40
    Executable_Name = 41
    Executable_NumReplicas = 42
    Executable_NumPartitions = 43
    Executable_NumOutputs = 44
    Executable_SizeOfGeneratedCodeInBytes = 45
    Executable_GetCostAnalysis = 46
    Executable_OutputMemoryKinds = 47
    Executable_OptimizedProgram = 48
    Executable_Serialize = 49
    LoadedExecutable_Destroy = 50
    LoadedExecutable_GetExecutable = 51
    LoadedExecutable_AddressableDevices = 52
    LoadedExecutable_Delete = 53
    LoadedExecutable_IsDeleted = 54
    LoadedExecutable_Execute = 55
    Executable_DeserializeAndLoad = 56
    LoadedExecutable_Fingerprint = 57
    Buffer_Destroy = 58
    Buffer_ElementType = 59
    Buffer_Dimensions = 60
    Buffer_UnpaddedDimensions = 61
    Buffer_DynamicDimensionIndices = 62
    Buffer_OnDeviceSizeInBytes = 64
    Buffer_Device = 65
    Buffer_Memory = 66
    Buffer_Delete = 67
    Buffer_IsDeleted = 68
    Buffer_CopyToDevice = 69
    Buffer_ToHostBuffer = 70
    Buffer_IsOnCpu = 71
    Buffer_ReadyEvent = 72
    Buffer_UnsafePointer = 73
    Buffer_IncreaseExternalReferenceCount = 74
    Buffer_DecreaseExternalReferenceCount = 75
    Buffer_OpaqueDeviceMemoryDataPointer = 76
    Executable_OutputElementTypes = 90
    Executable_OutputDimensions = 91
    Buffer_CopyToMemory = 92
    Client_CreateViewOfDeviceBuffer = 93
    Executable_Fingerprint = 94
    Executable_GetCompiledMemoryStats = 96
    Memory_Kind_Id = 97
    ExecuteContext_Create = 98
    ExecuteContext_Destroy = 99
    Client_CreateUninitializedBuffer = 112
    LoadedExecutable_GetDeviceAssignment = 117
    Executable_GetCompileOptions = 124
    Device_GetAttributes = 128
    LoadedExecutable_AddressableDeviceLogicalIds = 130
    Error_ForEachPayload = 132
    Executable_ParameterMemoryKinds = 134

cdef enum ExtensionType:
    Extension_Type_Layouts = 4
    Extension_Type_FFI = 5
    Extension_Type_Shardings = 19

cdef enum ValueType:
    NamedValue_kInt64List = 2
    NamedValue_kFloat = 3

cdef enum:
    HostBufferSemantics_kImmutableZeroCopy = 2
    Buffer_MemoryLayout_Type_Tiled = 0


cdef struct Head:
    size_t struct_size
    void *extension_start

cdef struct Api:
    Head head
    Head version_head
    int major_version
    int minor_version

cdef struct Extension:
    size_t struct_size
    int type
    void *next

cdef struct ErrorMethods:
    size_t struct_size
    size_t instance_size
    void *extension_start
    void *destroy
    void *message
    void *get_code
    void *for_each_payload

cdef union Value:
    const int64_t *integers
    float number

cdef struct NamedValue:
    Head head
    const char *name
    size_t name_size
    int type
    Value value
    size_t value_size

cdef struct Program:
    Head head
    char *code
    size_t code_size
    const char *format
    size_t format_size

cdef struct TiledLayout:
    Head head
    const int64_t *minor_to_major
    size_t minor_to_major_size
    const int64_t *tile_dims
    const size_t *tile_dim_sizes
    size_t num_tiles

cdef struct MemoryLayout:
    Head head
    TiledLayout tiled
    int type

cdef struct ExecuteOptions:
    Head head
    void *send_callbacks
    void *recv_callbacks
    size_t num_send_ops
    size_t num_recv_ops
    int launch_id
    const int64_t *non_donatable_input_indices
    size_t num_non_donatable_input_indices
    void *context

# XLA's `FfiLoadedHostCallbacks`, which is in no C header.
cdef struct HostCallbacks:
    void **callbacks
    uint32_t count


# Most functions ask something of one object, and share a few layouts of arguments.

cdef struct HandleArgs:
    Head head
    void *handle

cdef struct IntArgs:
    Head head
    void *handle
    int value

cdef struct FlagArgs:
    Head head
    void *handle
    flag value

cdef struct SizeArgs:
    Head head
    void *handle
    size_t value

cdef struct PointerArgs:
    Head head
    void *handle
    void *value

cdef struct SpanArgs:
    Head head
    void *handle
    const void *items
    size_t count

cdef struct CountedArgs:
    Head head
    void *handle
    size_t count
    const void *items

cdef struct RaggedArgs:
    Head head
    void *handle
    size_t count
    const void *items
    const size_t *sizes

cdef struct OwnedSpanArgs:
    Head head
    void *handle
    const void *items
    size_t count
    void *owner
    void *deleter

cdef struct LookupArgs:
    Head head
    void *handle
    int id
    void *device

cdef struct CopyArgs:
    Head head
    void *handle
    void *destination
    void *copy


cdef struct AttributesArgs:
    Head head
    const void *attributes
    size_t count

cdef struct OnReadyArgs:
    Head head
    void *event
    void *callback
    void *user_arg

cdef struct CreateClientArgs:
    Head head
    const void *create_options
    size_t num_options
    void *kv_get_callback
    void *kv_get_user_arg
    void *kv_put_callback
    void *kv_put_user_arg
    void *client

cdef struct AssignmentArgs:
    Head head
    void *client
    int num_replicas
    int num_partitions
    size_t size
    int *assignment

cdef struct MemoryStatsArgs:
    Head head
    void *device
    int64_t bytes_in_use
    int64_t peak_bytes_in_use
    flag peak_bytes_in_use_is_set
    int64_t num_allocs
    flag num_allocs_is_set
    int64_t largest_alloc_size
    flag largest_alloc_size_is_set
    int64_t bytes_limit
    flag bytes_limit_is_set
    int64_t bytes_reserved
    flag bytes_reserved_is_set

cdef struct FromHostArgs:
    Head head
    void *client
    const void *data
    int type
    const int64_t *dims
    size_t num_dims
    const int64_t *byte_strides
    size_t num_byte_strides
    int semantics
    void *device
    void *memory
    MemoryLayout *layout
    void *done_with_host_buffer
    void *buffer

cdef struct ViewArgs:
    Head head
    void *client
    void *data
    const int64_t *dims
    size_t num_dims
    int type
    MemoryLayout *layout
    void *device
    void *on_delete
    void *on_delete_arg
    intptr_t stream
    void *buffer
    void *memory

cdef struct UninitializedArgs:
    Head head
    void *client
    const int64_t *dims
    size_t num_dims
    int type
    MemoryLayout *layout
    void *device
    void *memory
    void *buffer

cdef struct ToHostArgs:
    Head head
    void *buffer
    MemoryLayout *layout
    void *destination
    size_t size
    void *event

cdef struct DefaultLayoutArgs:
    Head head
    void *client
    int type
    const int64_t *dims
    size_t num_dims
    const void *layout

cdef struct CompileArgs:
    Head head
    void *client
    const Program *program
    const char *options
    size_t options_size
    void *executable

cdef struct DeserializeArgs:
    Head head
    void *client
    const char *serialized
    size_t serialized_size
    void *executable
    const char *options
    size_t options_size

cdef struct CompiledMemoryArgs:
    Head head
    void *executable
    int64_t generated_code_size
    int64_t argument_size
    int64_t output_size
    int64_t alias_size
    int64_t temp_size
    int64_t host_generated_code_size
    int64_t host_argument_size
    int64_t host_output_size
    int64_t host_alias_size
    int64_t host_temp_size
    int64_t peak_memory
    int64_t total_size

cdef struct UserDataArgs:
    Head head
    void *context
    int64_t type_id
    void *data

cdef struct ExecuteArgs:
    Head head
    void *executable
    ExecuteOptions *options
    void ***argument_lists
    size_t num_devices
    size_t num_args
    void ***output_lists
    void **device_complete_events
    void *execute_device
