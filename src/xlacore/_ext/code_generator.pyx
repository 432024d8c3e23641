"""LLVM's code generator as one call without the GIL.

llvmlite's wrappers take the GIL back a dozen times for each module. Beside a thread that is emitting the next one in
Python, each of those waits for a whole switch interval.
"""

from libc.stdint cimport uintptr_t

from xlacore.errors import InternalError


cdef extern from "<stdbool.h>":
    ctypedef bint c_bool "bool"

ctypedef void *(*Create)() noexcept nogil
ctypedef void (*Dispose)(void *) noexcept nogil
ctypedef void *(*Parse)(void *, const char *, char **) noexcept nogil
ctypedef void (*SetText)(void *, const char *) noexcept nogil
ctypedef c_bool (*Verify)(void *, char **) noexcept nogil
ctypedef void *(*Emit)(void *, void *, int, char **) noexcept nogil
ctypedef const char *(*Start)(void *) noexcept nogil
ctypedef size_t (*Size)(void *) noexcept nogil


cdef class CodeGenerator:
    """`address_of` finds a function of llvmlite's C library. Those used here need no lock on objects of their own."""

    cdef Create create_context
    cdef Dispose dispose_context, dispose_module, dispose_buffer, dispose_string
    cdef Parse parse
    cdef SetText set_data_layout
    cdef Verify verify
    cdef Emit emit
    cdef Start buffer_start
    cdef Size buffer_size

    def __init__(self, address_of):
        self.create_context = <Create><uintptr_t>address_of("ContextCreate")
        self.dispose_context = <Dispose><uintptr_t>address_of("ContextDispose")
        self.dispose_module = <Dispose><uintptr_t>address_of("DisposeModule")
        self.dispose_buffer = <Dispose><uintptr_t>address_of("DisposeMemoryBuffer")
        self.dispose_string = <Dispose><uintptr_t>address_of("DisposeString")
        self.parse = <Parse><uintptr_t>address_of("ParseAssembly")
        self.set_data_layout = <SetText><uintptr_t>address_of("SetDataLayout")
        self.verify = <Verify><uintptr_t>address_of("VerifyModule")
        self.emit = <Emit><uintptr_t>address_of("TargetMachineEmitToMemory")
        self.buffer_start = <Start><uintptr_t>address_of("GetBufferStart")
        self.buffer_size = <Size><uintptr_t>address_of("GetBufferSize")

    def generate(self, uintptr_t machine, const char *data_layout, const char *text, bint as_object):
        """An object or assembly. The module gets a context of its own, so that its constants are freed."""
        cdef char *message = NULL
        cdef void *context
        cdef void *module
        cdef void *buffer = NULL
        with nogil:
            context = self.create_context()
            module = self.parse(context, text, &message)
            if module:
                self.set_data_layout(module, data_layout)
                if not self.verify(module, &message):
                    self.dispose_string(message)
                    message = NULL
                    buffer = self.emit(<void *>machine, module, as_object, &message)
                self.dispose_module(module)
            self.dispose_context(context)
        try:
            if not buffer:
                raise InternalError(f"LLVM refuses the generated code: {message.decode('utf-8', 'replace')}")
            return self.buffer_start(buffer)[:self.buffer_size(buffer)]
        finally:
            self.dispose_string(message)
            if buffer:
                self.dispose_buffer(buffer)
