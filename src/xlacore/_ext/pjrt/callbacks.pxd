from xlacore._ext.pjrt cimport abi
from xlacore._ext.pool cimport ThreadPool


cdef class CallbackHost:
    cdef list callbacks
    cdef ThreadPool pool


cdef list host_callbacks(abi.ExecuteOptions *options)
