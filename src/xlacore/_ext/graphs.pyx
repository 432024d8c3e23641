"""The walk that every pass makes, what gives new instructions their origins, and a pause in garbage collection."""

from cpython.object cimport PyObject


cdef extern from "Python.h":
    int PyGC_Enable()
    int PyGC_Disable()
    ctypedef struct PyFrameObject
    PyFrameObject *PyEval_GetFrame()
    object PyFrame_GetCode(PyFrameObject *)
    PyFrameObject *PyFrame_GetBack(PyFrameObject *)
    int PyFrame_GetLasti(PyFrameObject *)
    void Py_XINCREF(PyObject *)
    void Py_XDECREF(PyObject *)

import os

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


def set_origins(root, origin, older=()):
    """Gives the origin to the root and to the new instructions under it: those that have none, and are not `older`."""
    if root in older:
        return
    if root.origin is None:
        root.origin = origin
    cdef list pending = [root]
    while pending:
        for operand in <tuple?>pending.pop().operands:
            if operand.origin is None and operand not in older and operand.opcode != "parameter":
                operand.origin = origin
                pending.append(operand)


def frame_outside(str folder, label):
    """`(label, code, offset in the code)` for the innermost Python frame whose file is not in the folder, or None."""
    cdef PyFrameObject *outer
    cdef PyFrameObject *frame = PyEval_GetFrame()
    Py_XINCREF(<PyObject *>frame)
    try:
        while frame:
            code = PyFrame_GetCode(frame)
            if not (<str>code.co_filename).startswith(folder):
                return label, code, PyFrame_GetLasti(frame)
            outer = PyFrame_GetBack(frame)
            Py_XDECREF(<PyObject *>frame)
            frame = outer
    finally:
        Py_XDECREF(<PyObject *>frame)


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
