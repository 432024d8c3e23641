"""PJRT's client, devices and memories. They are all the host, under different names."""

from libc.stdint cimport int64_t, uintptr_t
from libc.stdio cimport snprintf
from libc.stdlib cimport calloc
from libc.string cimport strlen

from xlacore._ext.pjrt cimport abi
from xlacore._ext.pjrt.table cimport (
    INVALID_ARGUMENT, handle_destructor, new_error, new_handle, provide, succeed, with_gil,
)

from array import array

from xlacore.errors import InvalidArgumentError

MEMORY_KINDS = ("device", "pinned_host", "unpinned_host")

cdef tuple encoded_kinds = tuple([kind.encode() for kind in MEMORY_KINDS])
cdef const char *kind_names[KIND_COUNT]
cdef list every_device = []  # Their addresses, by id. Clients share them.
cdef object make_client = None
cdef int64_t stablehlo_version[3]
cdef abi.NamedValue version_attribute


def configure(client_factory, newest_stablehlo):
    """Says how to make a `Client`, and in which version of StableHLO jaxlib is to write programs."""
    global make_client
    make_client = client_factory
    stablehlo_version[:] = newest_stablehlo


cdef Device *new_device(int id) except NULL:
    cdef Device *device = <Device *>calloc(1, sizeof(Device))
    cdef Memory *memory
    if not device:
        raise MemoryError
    device.id, device.itself = id, device
    snprintf(device.name, NAME_BYTES, "CpuDevice(id=%d)", id)
    snprintf(device.short_name, NAME_BYTES, "cpu:%d", id)
    for kind in range(KIND_COUNT):
        memory = device.memories[kind] = &device.storage[kind]
        memory.device, memory.kind = device, kind
        snprintf(memory.name, NAME_BYTES, "%s:%d", kind_names[kind], id)
    return device


cdef class Client:
    """A subclass adds `compile(code, options)` and `deserialize(data, options)`, which give an `Executable`."""

    def __init__(self, int device_count, ThreadPool pool not None, str version not None):
        self.device_count, self.pool = device_count, pool
        while len(every_device) < device_count:
            every_device.append(<uintptr_t>new_device(len(every_device)))
        devices = every_device[:device_count]
        memories = [<uintptr_t>(<Device *><uintptr_t>d).memories[kind] for d in devices for kind in range(KIND_COUNT)]
        self.device_table, self.memory_table = array("Q", devices).tobytes(), array("Q", memories).tobytes()
        self.devices, self.memories = <Device **><char *>self.device_table, <Memory **><char *>self.memory_table
        self.version = version.encode()
        self.version_text = self.version

    cdef Device *device(self, int id) except NULL:
        if not 0 <= id < self.device_count:
            raise InvalidArgumentError(f"there is no device {id}; JAX has {self.device_count}")
        return self.devices[id]


cdef inline void *give(abi.SpanArgs *args, const void *items, size_t count) noexcept nogil:
    args.items, args.count = items, count
    return NULL


cdef inline void *give_text(abi.SpanArgs *args, const char *text) noexcept nogil:
    return give(args, text, strlen(text))


# The client

cdef void *plugin_attributes(abi.AttributesArgs *args) noexcept nogil:
    args.attributes, args.count = &version_attribute, 1
    return NULL


cdef int client_create(abi.CreateClientArgs *args) except -1:
    args.client = new_handle(<Client?>make_client())
    return 0


cdef void *platform_name(abi.SpanArgs *args) noexcept nogil:
    """JAX picks lowering rules, callbacks, donation and DLPack by this name."""
    return give_text(args, "cpu")


cdef void *platform_version(abi.SpanArgs *args) noexcept nogil:
    return give_text(args, (<Client>args.handle).version_text)


cdef void *process_index(abi.IntArgs *args) noexcept nogil:
    args.value = 0
    return NULL


cdef void *client_devices(abi.SpanArgs *args) noexcept nogil:
    return give(args, (<Client>args.handle).devices, (<Client>args.handle).device_count)


cdef void *client_memories(abi.SpanArgs *args) noexcept nogil:
    return give(args, (<Client>args.handle).memories, (<Client>args.handle).device_count * KIND_COUNT)


cdef void *look_up_device(abi.LookupArgs *args) noexcept nogil:
    if not 0 <= args.id < (<Client>args.handle).device_count:
        return new_error(INVALID_ARGUMENT, "no device has this id")
    args.device = (<Client>args.handle).devices[args.id]
    return NULL


cdef void *default_assignment(abi.AssignmentArgs *args) noexcept nogil:
    cdef int id, count = args.num_replicas * args.num_partitions
    if count > (<Client>args.client).device_count or <size_t>count > args.size:
        return new_error(INVALID_ARGUMENT, "there are too few devices for so many replicas and partitions")
    for id in range(count):
        args.assignment[id] = id
    return NULL


# Devices

cdef void *device_description(abi.PointerArgs *args) noexcept nogil:
    args.value = args.handle
    return NULL


cdef void *device_id(abi.IntArgs *args) noexcept nogil:
    args.value = (<Device *>args.handle).id
    return NULL


cdef void *device_kind(abi.SpanArgs *args) noexcept nogil:
    return give_text(args, "xlacore cpu")


cdef void *device_name(abi.SpanArgs *args) noexcept nogil:
    return give_text(args, (<Device *>args.handle).name)


cdef void *device_short_name(abi.SpanArgs *args) noexcept nogil:
    return give_text(args, (<Device *>args.handle).short_name)


cdef void *description_attributes(abi.CountedArgs *args) noexcept nogil:
    args.items, args.count = NULL, 0
    return NULL


cdef void *device_attributes(abi.OwnedSpanArgs *args) noexcept nogil:
    args.items, args.count, args.owner, args.deleter = NULL, 0, NULL, <void *>succeed
    return NULL


cdef void *is_addressable(abi.FlagArgs *args) noexcept nogil:
    args.value = True
    return NULL


cdef void *device_memories(abi.SpanArgs *args) noexcept nogil:
    return give(args, (<Device *>args.handle).memories, KIND_COUNT)


cdef void *default_memory(abi.PointerArgs *args) noexcept nogil:
    args.value = (<Device *>args.handle).memories[0]
    return NULL


# Memories

cdef void *memory_id(abi.IntArgs *args) noexcept nogil:
    args.value = (<Memory *>args.handle).device.id * KIND_COUNT + (<Memory *>args.handle).kind
    return NULL


cdef void *memory_kind(abi.SpanArgs *args) noexcept nogil:
    return give_text(args, kind_names[(<Memory *>args.handle).kind])


cdef void *memory_kind_id(abi.IntArgs *args) noexcept nogil:
    args.value = (<Memory *>args.handle).kind
    return NULL


cdef void *memory_name(abi.SpanArgs *args) noexcept nogil:
    return give_text(args, (<Memory *>args.handle).name)


cdef void *memory_devices(abi.SpanArgs *args) noexcept nogil:
    return give(args, &(<Memory *>args.handle).device.itself, 1)


cdef int fill_table() except -1:
    for kind in range(KIND_COUNT):
        kind_names[kind] = <bytes>encoded_kinds[kind]
    version_attribute.head = abi.Head(sizeof(abi.NamedValue), NULL)
    version_attribute.name = "stablehlo_current_version"
    version_attribute.name_size = strlen(version_attribute.name)
    version_attribute.type = abi.NamedValue_kInt64List
    version_attribute.value.integers, version_attribute.value_size = stablehlo_version, 3

    provide(abi.Plugin_Attributes, <void *>plugin_attributes)
    provide(abi.Client_Create, with_gil(<void *>client_create))
    provide(abi.Client_Destroy, <void *>handle_destructor())
    provide(abi.Client_PlatformName, <void *>platform_name)
    provide(abi.Client_PlatformVersion, <void *>platform_version)
    provide(abi.Client_ProcessIndex, <void *>process_index)
    provide(abi.Client_Devices, <void *>client_devices)
    provide(abi.Client_AddressableDevices, <void *>client_devices)
    provide(abi.Client_AddressableMemories, <void *>client_memories)
    provide(abi.Client_LookupDevice, <void *>look_up_device)
    provide(abi.Client_LookupAddressableDevice, <void *>look_up_device)
    provide(abi.Client_DefaultDeviceAssignment, <void *>default_assignment)
    provide(abi.DeviceDescription_Id, <void *>device_id)
    provide(abi.DeviceDescription_ProcessIndex, <void *>process_index)
    provide(abi.DeviceDescription_Attributes, <void *>description_attributes)
    provide(abi.DeviceDescription_Kind, <void *>device_kind)
    provide(abi.DeviceDescription_DebugString, <void *>device_short_name)
    provide(abi.DeviceDescription_ToString, <void *>device_name)
    provide(abi.Device_GetDescription, <void *>device_description)
    provide(abi.Device_GetAttributes, <void *>device_attributes)
    provide(abi.Device_IsAddressable, <void *>is_addressable)
    provide(abi.Device_LocalHardwareId, <void *>device_id)
    provide(abi.Device_AddressableMemories, <void *>device_memories)
    provide(abi.Device_DefaultMemory, <void *>default_memory)
    provide(abi.Memory_Id, <void *>memory_id)
    provide(abi.Memory_Kind, <void *>memory_kind)
    provide(abi.Memory_Kind_Id, <void *>memory_kind_id)
    provide(abi.Memory_DebugString, <void *>memory_name)
    provide(abi.Memory_ToString, <void *>memory_name)
    provide(abi.Memory_AddressableByDevices, <void *>memory_devices)
    return 0


fill_table()
