from xlacore._ext.native cimport Cancellation, NativeProgram
from xlacore._ext.pjrt.devices cimport Client, Device
from xlacore._ext.pjrt.shapes cimport BufferType


cdef class Port:
    cdef BufferType type
    cdef bint is_token
    cdef bint donated
    cdef int memory_kind
    cdef bytes sharding


cdef class Executable:
    cdef readonly Client client
    cdef tuple parameters, results
    cdef size_t result_count, device_count, replica_count
    cdef bint donates
    cdef bint calls_back  # Of the native code.
    cdef bint is_deleted
    cdef Device **devices
    cdef NativeProgram native
    cdef Cancellation cancellation
    cdef dict answers  # What jaxlib has been given pointers into.
