"""The walk that every pass makes, and the pause in garbage collection that building large graphs wants."""

cdef extern from "Python.h":
    int PyGC_Enable()
    int PyGC_Disable()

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
