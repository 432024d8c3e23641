"""JAX's Python callbacks, which come with each call as the user data of its context."""

import traceback

cimport cython
cimport numpy as cnp
from libc.stdlib cimport calloc, free

from xlacore._ext.copying cimport copy_array
from xlacore._ext.pjrt.table cimport INTERNAL, UNIMPLEMENTED, extend, new_error, provide

from xlacore.errors import InternalError

cnp.import_array()


cdef struct Context:
    abi.HostCallbacks *callbacks


cdef void *create_context(abi.HandleArgs *args) noexcept nogil:
    args.handle = calloc(1, sizeof(Context))
    return NULL if args.handle else new_error(INTERNAL, "out of memory")


cdef void *destroy_context(abi.HandleArgs *args) noexcept nogil:
    free(args.handle)
    return NULL


cdef void *add_user_data(abi.UserDataArgs *args) noexcept nogil:
    if (<Context *>args.context).callbacks:
        return new_error(UNIMPLEMENTED, "a call takes no user data but JAX's callbacks")
    (<Context *>args.context).callbacks = <abi.HostCallbacks *>args.data
    return NULL


cdef void *refuse_registration(void *args) noexcept nogil:
    return new_error(UNIMPLEMENTED, "register handlers and their types through jax.ffi, for the platform cpu")


cdef list host_callbacks(abi.ExecuteOptions *options):
    cdef abi.HostCallbacks *table = (<Context *>options.context).callbacks if options.context else NULL
    return [Callback(<object>table.callbacks[index]) for index in range(table.count)] if table else []


@cython.final
cdef class Callback:
    """Its exception comes back as jaxlib's would: a `JaxRuntimeError` that holds the traceback."""

    cdef object function

    def __cinit__(self, function):
        self.function = function

    def __call__(self, *operands):
        try:
            return self.function(*operands)
        except Exception:
            raise InternalError(f"CpuCallback error calling callback: {traceback.format_exc()}") from None


@cython.final
cdef class CallbackHost:
    """The host of code whose only host sites are callbacks. No view of the run's memory outlives a call of it."""

    def __cinit__(self, list callbacks, ThreadPool pool):
        self.callbacks, self.pool = callbacks, pool

    def __call__(self, instruction, list operands, list destinations):
        cdef Py_ssize_t index
        # A token, which comes first among the operands and the results, is no leaf.
        copies = [None] * (len(instruction.operands) - len(operands))
        copies += [cnp.PyArray_NewCopy(operand, cnp.NPY_CORDER) for operand in operands]
        results = self.callbacks[int(instruction.attributes["backend_config"])](*copies)
        cdef Py_ssize_t first = len(results) - len(destinations)
        for index in range(len(destinations)):
            copy_array(destinations[index], cnp.PyArray_FROM_O(results[first + index]), self.pool)


cdef int add_ffi() except -1:
    cdef void *functions[3]
    functions[:] = [<void *>refuse_registration, <void *>add_user_data, <void *>refuse_registration]
    return extend(abi.Extension_Type_FFI, functions, 3)


add_ffi()
provide(abi.ExecuteContext_Create, <void *>create_context)
provide(abi.ExecuteContext_Destroy, <void *>destroy_context)
