"""The walk that every pass makes, what gives new instructions their origins, and a pause in garbage collection."""


cdef extern from "Python.h":
    int PyGC_Enable()
    int PyGC_Disable()
    ctypedef struct PyFrameObject
    ctypedef struct PyCodeObject:
        void *co_filename
    object PyFrame_GetCode "(PyObject *)PyFrame_GetCode"(PyFrameObject *)
    int PyFrame_GetLasti(PyFrameObject *)

import os
import sys

cdef object get_frame = sys._getframe
cdef bint is_paused = False


def post_order(roots, children):
    """Every node reachable from the roots, once, children first and without recursion."""
    cdef list order = [], nodes = [], iterators = [iter(roots)]
    cdef set seen = set()
    while iterators:
        for child in iterators[len(iterators) - 1]:
            if child not in seen:
                seen.add(child)
                nodes.append(child)
                iterators.append(iter(children(child)))
                break
        else:
            iterators.pop()
            if nodes:
                order.append(nodes.pop())
    return order


cpdef set_origins(root, origin, older=None):
    """Gives the origin to the root and to the new instructions under it: those that have none, and are not `older`."""
    if older is not None and root in older:
        return
    if root.origin is None:
        root.origin = origin
    cdef list pending = None  # Most often, nothing under the root is new.
    while True:
        for operand in <tuple?>root.operands:
            if operand.origin is None and operand.opcode != "parameter" and (older is None or operand not in older):
                operand.origin = origin
                pending = pending or []
                pending.append(operand)
        if not pending:
            return
        root = pending.pop()


cdef enum:
    RECENT_SITES = 251  # A prime, since addresses and offsets are even; and more than most loops have ops.


cdef class CallerOrigins:
    """Gives new instructions the origin `(lookup, code, offset)` of the innermost frame outside a folder."""

    cdef str folder
    cdef object lookup
    cdef list recent  # So that the ops of a Python loop share their origins, which the collector would have to visit.

    def __init__(self, str folder not None, lookup):
        self.folder, self.lookup, self.recent = folder, lookup, [(None, None, -1)] * RECENT_SITES

    def set(self, root, skipped):
        """So many frames are passed over unseen, since Python has to make an object of each that is looked at."""
        try:
            frame = get_frame(skipped)
        except ValueError:  # There are no more.
            frame = get_frame()
        while frame is not None:
            code = PyFrame_GetCode(<PyFrameObject *>frame)
            if not (<str>(<PyCodeObject *><void *>code).co_filename).startswith(self.folder):
                return set_origins(root, self.origin(code, PyFrame_GetLasti(<PyFrameObject *>frame)))
            frame = frame.f_back

    cdef tuple origin(self, code, int offset):
        cdef size_t place = (<size_t><void *>code + offset) % RECENT_SITES
        cdef tuple origin = <tuple>self.recent[place]
        if origin[1] is not code or <int>origin[2] != offset:
            origin = self.recent[place] = (self.lookup, code, offset)
        return origin


def without_collection(work, *arguments):
    """The work's result. Meanwhile Python's collector rests, since it would search the growing graphs again and again.

    Of several threads, the first to pause it resumes it, so that overlapping calls cannot keep it off for ever.
    """
    global is_paused
    if not PyGC_Disable():
        return work(*arguments)
    is_paused = True
    try:
        return work(*arguments)
    finally:
        resume()


cpdef resume():
    global is_paused
    if is_paused:
        is_paused = False
        PyGC_Enable()


os.register_at_fork(after_in_child=resume)  # The thread that paused it may be gone.
