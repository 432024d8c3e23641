from xlacore._ext.pjrt.abi cimport ErrorMethods, ExtensionType, Function


# The status codes, which PJRT and the FFI share.
cdef enum:
    CANCELLED = 1
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16

cdef struct Error:
    const ErrorMethods *methods
    int code
    char *message

ctypedef void *(*Door)(void *args) noexcept nogil  # A function of the table.
ctypedef void (*ReadyCallback)(void *error, void *user_arg) noexcept nogil

cdef struct Event:
    bint is_pending
    ReadyCallback callback
    void *user_arg


# A function for the table is `void *f(Args *) noexcept nogil`, and returns an error or NULL. jaxlib may hold locks of
# its own around a getter, and another thread the GIL while it waits for those, so what can do without the GIL does.
cdef void provide(Function place, void *function) noexcept
cdef int extend(ExtensionType type, void **functions, size_t count) except -1
# Makes one of `int f(Args *) except -1`. Once Python is shutting down, it fails without running.
cdef void *with_gil(void *function) except NULL
# The same for a function that only frees something, and so then succeeds without running.
cdef void *destructor(void *function) except NULL

cdef Error *new_error(int code, const char *message) noexcept nogil
cdef void free_error(Error *error) noexcept nogil
cdef bint raise_on_return(exception) except -1
cdef void *succeed(void *args) noexcept nogil
cdef Event *ready_event() noexcept nogil
# The handle that keeps an object alive, and the destructor that takes one.
cdef void *new_handle(object value) noexcept
cdef Door handle_destructor() noexcept
