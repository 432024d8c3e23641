"""The table of functions that jaxlib loads, with the errors and events that they return."""

import atexit
import os
import threading
import time
import traceback

from cpython.exc cimport PyErr_SetObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, strcpy, strlen

from xlacore._ext.machine cimport atomic_add, atomic_load, atomic_store
from xlacore._ext.pjrt cimport abi

from xlacore import errors


cdef extern from "Python.h":
    int Py_AddPendingCall(int (*)(void *) noexcept, void *)

cdef extern from "pjrt/doors.h":
    enum:
        XLA_DOOR_COUNT
    void *xla_doors[]
    void *(*xla_inside)(int, void *) noexcept
    void *(*xla_too_late)(int) noexcept nogil
    int (*xla_only_frees)(int) noexcept nogil
    int64_t xla_is_exiting, xla_visitors

cdef enum:
    # A later jaxlib may call a newer function without asking for the version, and must find an answer there.
    SPARE_FUNCTIONS = 128

STATUS_CODES = {
    errors.CancelledError: CANCELLED,
    errors.InvalidArgumentError: INVALID_ARGUMENT,
    errors.DeadlineExceededError: DEADLINE_EXCEEDED,
    errors.NotFoundError: NOT_FOUND,
    errors.ResourceExhaustedError: RESOURCE_EXHAUSTED,
    MemoryError: RESOURCE_EXHAUSTED,
    errors.FailedPreconditionError: FAILED_PRECONDITION,
    errors.UnimplementedError: UNIMPLEMENTED,
    errors.InternalError: INTERNAL,
    errors.UnavailableError: UNAVAILABLE,
    errors.UnauthenticatedError: UNAUTHENTICATED,
}


cdef struct Table:
    abi.Api api
    void *functions[<int>abi.FUNCTION_COUNT + <int>SPARE_FUNCTIONS]

cdef Table table


def capsule():
    """For `load_pjrt_plugin`, once every module of this package has been imported."""
    return PyCapsule_New(&table, "pjrt_c_api", NULL)


cdef void provide(Function place, void *function) noexcept:
    table.functions[<int>place] = function


cdef int extend(ExtensionType type, void **functions, size_t count) except -1:
    cdef size_t size = sizeof(abi.Extension) + count * sizeof(void *)
    cdef abi.Extension *extension = <abi.Extension *>malloc(size)
    if not extension:
        raise MemoryError
    extension[0] = abi.Extension(size, type, table.api.head.extension_start)
    memcpy(extension + 1, functions, count * sizeof(void *))
    table.api.head.extension_start = extension
    return 0


cdef void *succeed(void *args) noexcept nogil:
    return NULL


cdef void *unimplemented(void *args) noexcept nogil:
    return new_error(UNIMPLEMENTED, "xlacore does not implement this function of PJRT")


# Functions that need the GIL

ctypedef int (*Body)(void *args) except -1

cdef Body bodies[XLA_DOOR_COUNT]
cdef bint only_frees[XLA_DOOR_COUNT]
cdef int door_count = 0


cdef void *with_gil(void *function) except NULL:
    global door_count
    if door_count == XLA_DOOR_COUNT:
        raise errors.InternalError("doors.h defines too few doors")
    bodies[door_count] = <Body>function
    door_count += 1
    return xla_doors[door_count - 1]


cdef void *destructor(void *function) except NULL:
    cdef void *door = with_gil(function)
    only_frees[door_count - 1] = True
    return door


cdef void *inside(int door, void *args) noexcept:
    try:
        bodies[door](args)
    except BaseException as exception:
        return error_for(exception)
    return NULL


cdef bint raise_on_return(exception) except -1:
    """Has the main thread raise it again, as soon as jaxlib returns to Python. False on any other thread."""
    if threading.get_ident() != threading.main_thread().ident:
        return False
    if Py_AddPendingCall(raise_now, new_handle(exception)):
        Py_DECREF(exception)
        return False
    return True


cdef int raise_now(void *handle) noexcept:
    exception = <object>handle
    Py_DECREF(exception)
    PyErr_SetObject(type(exception), exception)
    return -1


cdef int is_destructor(int door) noexcept nogil:
    return only_frees[door]


def _see_visitors_out():
    atomic_add(&xla_is_exiting, 1)
    while atomic_load(&xla_visitors) > 0:
        time.sleep(0.001)


def _forget_visitors():
    atomic_store(&xla_visitors, 0)


atexit.register(_see_visitors_out)
os.register_at_fork(after_in_child=_forget_visitors)


cdef void *too_late(int door) noexcept nogil:
    return NULL if only_frees[door] else new_error(FAILED_PRECONDITION, "Python is shutting down")


cdef void *new_handle(object value) noexcept:
    Py_INCREF(value)
    return <void *>value


cdef int drop_handle(abi.HandleArgs *args) except -1:
    if args.handle:
        Py_DECREF(<object>args.handle)
    return 0


cdef void *drops_handle


cdef Door handle_destructor() noexcept:
    return <Door>drops_handle


# Errors

cdef abi.ErrorMethods error_methods
cdef Error no_memory = Error(&error_methods, RESOURCE_EXHAUSTED, "out of memory")


cdef Error *new_error(int code, const char *message) noexcept nogil:
    cdef Error *error = <Error *>malloc(sizeof(Error) + strlen(message) + 1)
    if not error:
        return &no_memory
    error[0] = Error(&error_methods, code, strcpy(<char *>(error + 1), message))
    return error


cdef void *error_for(exception) noexcept:
    """An exception that stands for no status is a defect, so its message is its traceback."""
    try:
        code = next((code for kind, code in STATUS_CODES.items() if isinstance(exception, kind)), None)
        text = str(exception) if code else "".join(traceback.format_exception(exception))
        if not isinstance(exception, Exception):  # Such as KeyboardInterrupt. No Python may run after this.
            raise_on_return(exception)
        return new_error(code or INTERNAL, text.encode(errors="replace"))
    except BaseException:
        return new_error(INTERNAL, "an error could not be described")


cdef void free_error(Error *error) noexcept nogil:
    if error != &no_memory:
        free(error)


cdef void read_message(Error *error, const char **message, size_t *size) noexcept nogil:
    message[0], size[0] = error.message, strlen(error.message)


cdef int read_code(Error *error) noexcept nogil:
    return error.code


cdef void error_destroy(abi.HandleArgs *args) noexcept nogil:
    free_error(<Error *>args.handle)


cdef void error_message(abi.SpanArgs *args) noexcept nogil:
    read_message(<Error *>args.handle, <const char **>&args.items, &args.count)


cdef void *error_code(abi.IntArgs *args) noexcept nogil:
    args.value = read_code(<Error *>args.handle)
    return NULL


# Events. All work is done when its call returns, so only the return of borrowed memory is ever pending. That event
# belongs to the loan, and none needs destroying.

cdef Event ready = Event(False, NULL, NULL)


cdef Event *ready_event() noexcept nogil:
    return &ready


cdef void *event_is_ready(abi.FlagArgs *args) noexcept nogil:
    args.value = not (<Event *>args.handle).is_pending
    return NULL


cdef void *event_on_ready(abi.OnReadyArgs *args) noexcept nogil:
    cdef Event *event = <Event *>args.event
    if event.is_pending:
        event.callback, event.user_arg = <ReadyCallback>args.callback, args.user_arg
    else:
        (<ReadyCallback>args.callback)(NULL, args.user_arg)
    return NULL


cdef int fill_table() except -1:
    global xla_inside, xla_too_late, xla_only_frees, error_methods, drops_handle
    cdef size_t size = sizeof(abi.Api) + abi.FUNCTION_COUNT * sizeof(void *)
    cdef size_t version_size = sizeof(abi.Head) + 2 * sizeof(int)
    table.api = abi.Api(abi.Head(size, NULL), abi.Head(version_size, NULL), abi.MAJOR_VERSION, abi.MINOR_VERSION)
    for place in range(<int>abi.FUNCTION_COUNT + <int>SPARE_FUNCTIONS):
        table.functions[place] = <void *>unimplemented
    xla_inside, xla_too_late, xla_only_frees = inside, too_late, is_destructor
    drops_handle = destructor(<void *>drop_handle)
    error_methods = abi.ErrorMethods(
        sizeof(abi.ErrorMethods), sizeof(Error), NULL,
        <void *>free_error, <void *>read_message, <void *>read_code, <void *>succeed,
    )
    provide(abi.Error_Destroy, <void *>error_destroy)
    provide(abi.Error_Message, <void *>error_message)
    provide(abi.Error_GetCode, <void *>error_code)
    provide(abi.Error_ForEachPayload, <void *>succeed)
    provide(abi.Event_Destroy, <void *>succeed)
    provide(abi.Event_IsReady, <void *>event_is_ready)
    provide(abi.Event_Error, <void *>succeed)
    provide(abi.Event_Await, <void *>succeed)
    provide(abi.Event_OnReady, <void *>event_on_ready)
    provide(abi.Plugin_Initialize, <void *>succeed)
    return 0


fill_table()
