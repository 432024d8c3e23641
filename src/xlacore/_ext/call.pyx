"""The call path: from Python arguments to generated code and back, without entering Python.

It serves one replica of a program that never calls the host. It declines whatever it does not
recognise before any effect, and the service then does the work or names what is wrong.
"""

import os
from functools import partial

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport uint64_t

from xlacore._ext.copying cimport copy_array
from xlacore._ext.handles cimport Handle, HandleMap
from xlacore._ext.memory cimport ALIGNMENT, ArrayType, allocate, guarded, release
from xlacore._ext.native cimport Cancellation, NativeProgram
from xlacore._ext.pool cimport ThreadPool

cnp.import_array()

cdef extern from "Python.h":
    Py_ssize_t reference_count "Py_REFCNT"(PyObject *)
    void drop "Py_XDECREF"(PyObject *)

cdef extern from "numpy/arrayobject.h":
    object PyArray_FromScalar(object, void *)

cdef enum:
    LEAVES_ON_STACK = 64

cdef enum Mode:
    LITERALS  # Returns arrays, and changes no argument.
    DATA  # Returns a handle, and consumes donated arguments.

cdef bint guarding = guarded()


def fresh_seed():
    return int.from_bytes(os.urandom(8), "little") or 1


@cython.final
cdef class Node:
    """A shape within the signature, and where its leaves are among the run's buffers."""

    cdef object shape
    cdef object equal_shape  # The last other object found equal, since comparing shapes runs Python.
    cdef ArrayType leaf
    cdef tuple children
    cdef Py_ssize_t first, count
    cdef bint donated

    def __init__(self, shape, list types, bint donated):
        """Appends its leaves to `types`."""
        self.shape, self.first, self.donated = shape, len(types), donated
        if shape.is_array:
            self.leaf = ArrayType(shape)
            types.append(self.leaf)
        else:
            self.children = tuple([Node(element, types, donated) for element in shape.elements])
        self.count = len(types) - self.first

    cdef bint has_shape(self, shape) except -1:
        if shape is not self.shape and shape is not self.equal_shape:
            if shape != self.shape:
                return False
            self.equal_shape = shape
        return True

    cdef assemble(self, PyObject **buffers):
        if self.children is None:
            return <object>buffers[self.first]
        cdef Py_ssize_t index
        cdef tuple value = PyTuple_New(len(self.children))
        for index in range(len(self.children)):
            element = (<Node>self.children[index]).assemble(buffers)
            Py_INCREF(element)
            PyTuple_SET_ITEM(value, index, element)
        return value


# One run's buffers: the argument leaves, then the result leaves.
cdef struct Frame:
    void **addresses  # Only for generated host code.
    PyObject **buffers  # Owned, or NULL.
    PyObject **partners  # Owned, or NULL: an argument's donated handle, or the `out` array that a result is copied to.


cdef inline void hold(PyObject **slot, value) noexcept:
    Py_INCREF(value)
    slot[0] = <PyObject *>value


cdef inline bint can_overwrite(Frame *frame, Py_ssize_t leaf) noexcept:
    """Whether an argument was donated, and only its handle and this frame refer to its memory."""
    return (
        frame.partners[leaf] and reference_count(frame.buffers[leaf]) == 2
        and reference_count(<PyObject *>(<Handle>frame.partners[leaf]).contents) == 1
    )


cdef class Route:
    """A program, with all that it needs to run on one device of one service."""

    cdef public bint used  # For the compile cache, which sees none of these calls.
    cdef HandleMap allocations
    cdef int device
    cdef uint64_t replica_id
    cdef bint uses_seed
    cdef tuple types, parameters
    cdef Node result
    cdef Py_ssize_t argument_count

    def __init__(self, program, HandleMap allocations not None, int device, uint64_t replica_id):
        self.allocations, self.device, self.replica_id = allocations, device, replica_id
        self.uses_seed = program.executable.uses_seed
        types, parameters = [], []
        for number, shape in enumerate(program.signature.parameters):
            parameters.append(Node(shape, types, number in program.donate))
        self.argument_count = len(types)
        self.result = Node(program.signature.result, types, False)
        self.types, self.parameters = tuple(types), tuple(parameters)

    @cython.final
    cdef call(self, arguments, out, seed, Mode mode, bint wait):
        """The result, or None if the call is declined."""
        cdef int overflow = True
        cdef uint64_t seed_bits = PyLong_AsLongLongAndOverflow(seed, &overflow) if type(seed) is int else 0
        if type(arguments) is list:
            arguments = tuple(<list>arguments)
        if overflow or self.allocations.closed or type(arguments) is not tuple:
            return None
        if len(<tuple>arguments) != len(self.parameters):
            return None
        if self.uses_seed and not seed_bits:
            seed_bits = fresh_seed()
        self.used = True
        cdef void *stack[3 * LEAVES_ON_STACK]
        cdef Py_ssize_t index, count = len(self.types)
        cdef void **table = &stack[0] if count <= LEAVES_ON_STACK else <void **>allocate(3 * count * sizeof(void *), 8)
        cdef Frame frame = Frame(table, <PyObject **>table + count, <PyObject **>table + 2 * count)
        for index in range(count):
            frame.buffers[index] = frame.partners[index] = NULL
        try:
            for index in range(len(self.parameters)):
                if not self.gather(<Node>self.parameters[index], (<tuple>arguments)[index], &frame, mode):
                    return None
            if out is not None and not self.gather_out(self.result, out, &frame):
                return None
            self.launch(&frame, seed_bits, mode, wait)
            if mode == DATA:
                return self.allocations.add(self.result.shape, self.device, self.result_leaves(&frame))
            return self.result.assemble(frame.buffers) if out is None else out
        finally:
            for index in range(count):
                drop(frame.buffers[index])
                drop(frame.partners[index])
            if table != stack:
                release(table)

    @cython.final
    cdef bint gather(self, Node node, value, Frame *frame, Mode mode) except -1:
        cdef Py_ssize_t index
        cdef Handle handle
        if not cnp.PyArray_CheckExact(value):
            if isinstance(value, Handle):
                handle = <Handle>value
                if handle.owner is not self.allocations or handle.device != self.device:
                    return False
                if not node.has_shape(handle.shape) or handle.contents is None:
                    return False
                for index in range(node.count):
                    hold(&frame.buffers[node.first + index], (<tuple>handle.contents)[index])
                    if node.donated and mode == DATA:
                        hold(&frame.partners[node.first + index], handle)
                return node.count or not node.donated
            if isinstance(value, tuple):
                if node.children is None or len(<tuple>value) != len(node.children):
                    return False
                for index in range(len(node.children)):
                    if not self.gather(<Node>node.children[index], (<tuple>value)[index], frame, mode):
                        return False
                return True
            if not cnp.PyArray_CheckScalar(value) or cnp.PyArray_Check(value):
                return False
            value = PyArray_FromScalar(value, NULL)
        if node.leaf is None or not node.leaf.has_values_like(<cnp.ndarray>value):
            return False
        hold(&frame.buffers[node.first], self.borrow(<cnp.ndarray>value, node.leaf))
        return True

    @cython.final
    cdef tuple result_leaves(self, Frame *frame):
        cdef tuple leaves = PyTuple_New(self.result.count)
        cdef Py_ssize_t index
        for index in range(self.result.count):
            Py_INCREF(<object>frame.buffers[self.result.first + index])
            PyTuple_SET_ITEM(leaves, index, <object>frame.buffers[self.result.first + index])
        return leaves

    cdef borrow(self, cnp.ndarray array, ArrayType leaf):
        """A buffer with the array's values."""
        raise NotImplementedError

    cdef bint gather_out(self, Node node, value, Frame *frame) except -1:
        return False

    cdef int launch(self, Frame *frame, uint64_t seed, Mode mode, bint wait) except -1:
        """Runs over the frame's arguments, and puts its results there."""
        raise NotImplementedError


@cython.final
cdef class NativeRoute(Route):
    """Calls generated host code."""

    cdef NativeProgram program
    cdef ThreadPool pool
    cdef list cancellations

    def __init__(self, program, allocations, device, replica_id, ThreadPool pool not None, list cancellations not None):
        super().__init__(program, allocations, device, replica_id)
        self.program, self.pool, self.cancellations = program.executable.native, pool, cancellations

    cdef borrow(self, cnp.ndarray array, ArrayType leaf):
        if leaf.has_layout_of(array) and not guarding:
            return array
        copy = leaf.empty()
        copy_array(copy, array, self.pool)
        return copy

    cdef bint gather_out(self, Node node, value, Frame *frame) except -1:
        cdef Py_ssize_t index
        if node.children is not None:
            if not isinstance(value, tuple) or len(<tuple>value) != len(node.children):
                return False
            for index in range(len(node.children)):
                if not self.gather_out(<Node>node.children[index], (<tuple>value)[index], frame):
                    return False
            return True
        if not cnp.PyArray_CheckExact(value):  # A subclass may have a mask.
            return False
        if not (cnp.PyArray_ISWRITEABLE(value) and node.leaf.has_values_like(value)):
            return False
        if guarding or not node.leaf.has_layout_of(value) or self.overlaps(frame, node.first, value):
            hold(&frame.partners[node.first], value)
        else:
            hold(&frame.buffers[node.first], value)
        return True

    cdef bint overlaps(self, Frame *frame, Py_ssize_t leaf, cnp.ndarray array) noexcept:
        """Whether a dense array for this leaf shares memory with any buffer before it, but the one that it may replace."""
        cdef char *start = cnp.PyArray_BYTES(array)
        cdef char *end = start + (<ArrayType>self.types[leaf]).nbytes
        cdef char *other
        cdef Py_ssize_t index, alias = self.program.aliases[leaf - self.argument_count]
        for index in range(leaf):
            if frame.buffers[index] and not (index == alias and frame.buffers[index] == <PyObject *>array):
                other = cnp.PyArray_BYTES(<cnp.ndarray>frame.buffers[index])
                if other < end and start < other + (<ArrayType>self.types[index]).nbytes:
                    return True
        return False

    cdef int launch(self, Frame *frame, uint64_t seed, Mode mode, bint wait) except -1:
        cdef Py_ssize_t index, alias, first = self.argument_count
        cdef Cancellation cancellation = <Cancellation>self.cancellations[self.device]
        for index in range(len(self.types)):
            if not frame.buffers[index]:
                alias = self.program.aliases[index - first]
                if alias >= 0 and can_overwrite(frame, alias):
                    result = (<ArrayType>self.types[index]).reuse(<cnp.ndarray>frame.buffers[alias])
                else:
                    result = (<ArrayType>self.types[index]).empty()
                hold(&frame.buffers[index], result)
            frame.addresses[index] = cnp.PyArray_DATA(<cnp.ndarray>frame.buffers[index])
        cdef void *scratch = allocate(self.program.scratch_size, ALIGNMENT) if self.program.scratch_size else NULL
        try:
            for index in range(first):  # Only now, so that a failed allocation loses nothing.
                if frame.partners[index]:
                    self.allocations.discard(<Handle>frame.partners[index])
            self.program.launch(
                frame.addresses, frame.addresses + first, scratch, self.pool, cancellation, seed, self.replica_id,
                None, None, NULL,
            )
        finally:
            if scratch:
                release(scratch)
        for index in range(first, len(self.types)):
            if frame.partners[index]:
                copy_array(<cnp.ndarray>frame.partners[index], <cnp.ndarray>frame.buffers[index], self.pool)
        return 0


@cython.final
cdef class QueueRoute(Route):
    """Calls what `Executable.direct_launcher` gave, on devices that have memory of their own."""

    cdef object launcher, devices, ordinal

    def __init__(self, program, allocations, device, replica_id, launcher, devices, ordinal):
        super().__init__(program, allocations, device, replica_id)
        self.launcher, self.devices, self.ordinal = launcher, devices, ordinal

    cdef borrow(self, cnp.ndarray array, ArrayType leaf):
        return self.devices.put(array, leaf.shape, self.ordinal)

    cdef int launch(self, Frame *frame, uint64_t seed, Mode mode, bint wait) except -1:
        cdef Py_ssize_t index, first = self.argument_count
        donated = [<object>frame.partners[index] for index in range(first) if frame.partners[index]]
        reusable = {index for index in range(first) if can_overwrite(frame, index)} if donated else ()
        consume = partial(discard_all, self.allocations, donated) if donated else None
        arguments = [<object>frame.buffers[index] for index in range(first)]
        results = self.launcher(arguments, reusable, consume, seed, self.replica_id, wait and mode == DATA)
        for index in range(self.result.count):
            result = results[index]
            if mode == LITERALS:
                result = self.devices.surrender(result, (<ArrayType>self.types[first + index]).shape)
            hold(&frame.buffers[first + index], result)
        return 0


def discard_all(HandleMap allocations, list handles):
    for handle in handles:
        allocations.discard(<Handle?>handle)


cdef class CallPath:
    """The base of `LocalExecutable`: tries its route, and leaves the rest to `_call` and `_run`."""

    cdef public Route _route

    def __call__(self, *literals, out=None, seed=0):
        """Runs over NumPy arrays, which it never changes, and returns arrays that the caller owns, or `out`."""
        return self._call_with(literals, out, seed)

    cpdef _call_with(self, tuple literals, out, seed=0):
        """As a call, for a caller that has the tuple and would spend more time on a keyword than on the run."""
        cdef Route route = self._route
        if route is not None:
            result = route.call(literals, out, seed, LITERALS, True)
            if result is not None:
                return result
        return self._call(literals, out, seed)

    def run(self, arguments=(), *, seed=0, profile=None, wait=True):
        """Runs over `GlobalData` or literals, consumes the donated ones, and returns `GlobalData`."""
        cdef Route route = self._route
        if route is not None and profile is None:
            result = route.call(arguments, None, seed, DATA, wait)
            if result is not None:
                return result
        return self._run(arguments, seed, profile, wait)


cdef class ExecutePath:
    """A base of `LocalClient`, ahead of `Client`: tries the route of an earlier call, and passes on the rest."""

    cdef public dict _routes  # By a computation's handle and version, then by device.

    def execute(self, computation, arguments=(), *, output_layout=None, profile=None, seed=0, device=None):
        """Compiles on first use, and runs every replica to the end. Seed 0 draws fresh numbers; others repeat."""
        if output_layout is None and profile is None:
            result = self.follow_route(computation, arguments, seed, device, DATA)
            if result is not None:
                return result
        return super(ExecutePath, self).execute(
            computation, arguments, output_layout=output_layout, profile=profile, seed=seed, device=device
        )

    def execute_and_transfer(self, computation, arguments=(), *, output_layout=None, profile=None, seed=0, device=None):
        """As `execute`, returning the first replica's result as a literal."""
        if output_layout is None and profile is None:
            result = self.follow_route(computation, arguments, seed, device, LITERALS)
            if result is not None:
                return result
        return super(ExecutePath, self).execute_and_transfer(
            computation, arguments, output_layout=output_layout, profile=profile, seed=seed, device=device
        )

    cdef follow_route(self, computation, arguments, seed, device, Mode mode):
        routes = self._routes.get((getattr(computation, "handle", None), getattr(computation, "version", None)))
        if routes is None:
            return None
        route = (<dict?>routes).get(0 if device is None else getattr(device, "handle", None))
        return None if route is None else (<Route?>route).call(arguments, None, seed, mode, True)
