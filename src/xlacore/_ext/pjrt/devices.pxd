from xlacore._ext.pool cimport ThreadPool


cdef enum:
    KIND_COUNT = 3
    NAME_BYTES = 40

cdef struct Memory:
    void *methods  # NULL: jaxlib then keeps its own data about a memory elsewhere.
    Device *device
    int kind
    char name[NAME_BYTES]

# Also its own description. Devices are never freed, so buffers need not count their references.
cdef struct Device:
    int id
    Memory *memories[KIND_COUNT]  # The first is the default.
    Device *itself  # The list of the devices that can address one of these.
    Memory storage[KIND_COUNT]
    char name[NAME_BYTES]
    char short_name[NAME_BYTES]


cdef class Client:
    cdef readonly ThreadPool pool
    cdef readonly int device_count
    cdef bytes version, device_table, memory_table
    cdef Device **devices
    cdef Memory **memories
    cdef const char *version_text

    cdef Device *device(self, int id) except NULL
