from xlacore._ext.pjrt.ffi_abi cimport Api, State
from xlacore._ext.pjrt.table cimport Error


cdef Api *runtime() noexcept nogil
cdef void free_state(State state) noexcept nogil
# Raises a handler's error, if there is one, and frees it.
cdef int check(Error *error) except -1
