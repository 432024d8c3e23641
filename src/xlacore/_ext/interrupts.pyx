"""What must happen whole. Ctrl-C can come between any two steps of Python code, but not between those of this."""

import _thread

from cpython.pythread cimport PyThread_get_stacksize, PyThread_set_stacksize


cdef extern from "Python.h":
    int Py_AddPendingCall(int (*)(void *) except -1, void *)


def start_thread(function, size_t stack_bytes):
    """Calls the function on a new thread, whatever `threading.stack_size` says. `Thread.start` waits in Python."""
    cdef size_t usual = PyThread_get_stacksize()
    PyThread_set_stacksize(stack_bytes)
    try:
        _thread.start_new_thread(function, ())
    finally:
        PyThread_set_stacksize(usual)


cdef int interrupt(void *_) except -1:
    raise KeyboardInterrupt


cdef class Finalizer:
    """A weak reference's callback that outlasts Ctrl-C, which Python would report and drop along with the clean-up.

    The action runs again, so it must bear that, and the code that was running gets the KeyboardInterrupt.
    """

    cdef object action

    def __init__(self, action):
        self.action = action

    def __call__(self, reference):
        try:
            self.action(reference)
        except KeyboardInterrupt:
            self(reference)
            Py_AddPendingCall(interrupt, NULL)


def shielded(container):
    """One of `weakref`'s sets or dictionaries, which now drops its dead through a `Finalizer`."""
    container._remove = Finalizer(container._remove)
    return container
