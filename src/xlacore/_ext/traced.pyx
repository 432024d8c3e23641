"""The call path of `xlacore.jit`: works out a traced program's host values, checks that they suit it, and runs it."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int64_t, intptr_t

from xlacore._ext.memory cimport ArrayType

import numpy as np

from xlacore.errors import FailedPreconditionError

cnp.import_array()

# Whether two arrays share an element can take long to decide. After this much work, they are taken to.
MAX_OVERLAP_WORK = 10_000
DECLINED = object()

cdef object declined = DECLINED
cdef tuple inexact_types = (float, complex, np.inexact)
cdef Py_ssize_t open_traces = 0  # On all threads.


def count_traces(int change):
    global open_traces
    open_traces += change


def number_as(value, cnp.dtype dtype not None):
    """As `np.asarray`, which takes longer to look at a Python number than a tiny program does to run."""
    if type(value) is not float and type(value) is not int:
        return np.asarray(value, dtype)
    cdef cnp.ndarray array = cnp.PyArray_SimpleNew(0, NULL, dtype.type_num)
    cnp.PyArray_SETITEM(array, cnp.PyArray_BYTES(array), value)
    return array


cdef bint has_same_form(cnp.ndarray a, cnp.ndarray b) noexcept:
    cdef int axis
    if a.ndim != b.ndim or not (a.descr is b.descr or cnp.PyArray_EquivArrTypes(a, b)):
        return False
    for axis in range(a.ndim):
        if a.shape[axis] != b.shape[axis] or a.strides[axis] != b.strides[axis]:
            return False
    return True


cdef struct Bytes:
    intptr_t begin
    intptr_t end


cdef Bytes bytes_of(cnp.ndarray array) noexcept:
    cdef Bytes found = Bytes(<intptr_t>array.data, <intptr_t>array.data + cnp.PyArray_ITEMSIZE(array))
    cdef int axis
    for axis in range(array.ndim):
        found.begin += min((array.shape[axis] - 1) * array.strides[axis], 0)
        found.end += max((array.shape[axis] - 1) * array.strides[axis], 0)
    return found


cpdef bint overlap(cnp.ndarray a, cnp.ndarray b) except -1:
    cdef Bytes first = bytes_of(a), second = bytes_of(b)
    if first.end <= second.begin or second.end <= first.begin:
        return False
    try:
        return np.shares_memory(a, b, max_work=MAX_OVERLAP_WORK)
    except np.exceptions.TooHardError:
        return True


@cython.final
cdef class Step:
    """How to get one host value, and what it must be like. Without a function it is an argument, or `value`.

    A pinned one must equal `value`. Any other must have its type; or, for an array, its dtype, shape and strides.
    """

    cdef object function, value, kind
    cdef tuple operands
    cdef bint is_pinned, is_array

    def __init__(self, function, tuple operands, value, bint is_pinned):
        self.function, self.operands, self.kind, self.is_pinned = function, operands, type(value), is_pinned
        self.is_array = not is_pinned and cnp.PyArray_Check(value)
        # Only an array's form is kept, over memory that is never read.
        self.value = np.lib.stride_tricks.as_strided(np.empty(1, value.dtype), value.shape, value.strides) if (
            self.is_array
        ) else value if is_pinned else None

    cdef evaluate(self, tuple values):
        if self.function is None:
            return self.value
        if not self.operands:
            return self.function()
        if len(self.operands) == 2:  # The most common, which so needs no tuple.
            return self.function(values[<Py_ssize_t>self.operands[0]], values[<Py_ssize_t>self.operands[1]])
        return self.function(*[values[<Py_ssize_t>index] for index in self.operands])

    cdef bint accepts(self, value) except -1:
        if type(value) is not self.kind:
            return False
        if self.is_array:
            return has_same_form(<cnp.ndarray>value, <cnp.ndarray>self.value)
        if not self.is_pinned or value is self.value:
            return True
        if isinstance(value, inexact_types):  # Which tells the zeros apart, and lets a NaN be itself.
            return repr(value) == repr(self.value)
        return (value == self.value) is True or cnp.PyArray_CheckScalar(value) and value == self.value


@cython.final
cdef class TracedCall:
    """One traced program. Its host values are numbered: the arguments, the other `steps`, the `draws`, the results.

    The first results go to the `written` arrays. Each pair in `apart` must not overlap. Each output is a value's
    number with a function of it, or None; `finish` makes the function's result of the outputs, unless there is one.
    If there is a `raise_error`, the last result says which check failed, from 1, and on what value.
    """

    cdef public object execute, finish, raise_error
    cdef public tuple steps, draws, parameters, written, apart, result_types, outputs
    cdef public Py_ssize_t argument_count

    def __call__(self, tuple arguments):
        return self.attempt(arguments)

    cdef attempt(self, tuple arguments):
        """`DECLINED` if the program is not for these arguments. Then nothing has happened."""
        cdef Py_ssize_t number, first, second, count = len(self.steps) + len(self.draws)
        cdef Step step
        if len(arguments) != self.argument_count:
            return declined
        cdef tuple values = arguments if count == self.argument_count else PyTuple_New(count)
        for number in range(len(self.steps)):
            step = <Step>self.steps[number]
            value = arguments[number] if number < self.argument_count else step.evaluate(values)
            if not step.accepts(value):
                return declined
            if values is not arguments:
                fill(values, number, value)
        for first in self.written:
            if not cnp.PyArray_ISWRITEABLE(<cnp.ndarray?>values[first]):
                return declined
        for first, second in self.apart:
            if overlap(values[first], values[second]):
                return declined
        for number in range(len(self.draws)):
            fill(values, len(self.steps) + number, (<Step>self.draws[number]).evaluate(values))
        return self.run(values)

    cpdef run(self, tuple values):
        cdef Py_ssize_t number, written = len(self.written)
        cdef tuple arguments = PyTuple_New(len(self.parameters)), out = None
        for number in range(len(self.parameters)):
            fill(arguments, number, values[<Py_ssize_t>self.parameters[number]])
        if written:
            out = PyTuple_New(written + len(self.result_types))
            for number in range(written):
                fill(out, number, values[<Py_ssize_t>self.written[number]])
            for number in range(len(self.result_types)):
                fill(out, written + number, (<ArrayType>self.result_types[number]).empty())
        cdef tuple results = self.execute(arguments, out)
        status = results[len(results) - 1] if self.raise_error is not None else None
        if status is not None and (<int64_t *>cnp.PyArray_DATA(<cnp.ndarray?>status))[0]:
            self.raise_error(*status.tolist())
        if self.finish is None:
            return output_of(self.outputs[0], values, results)
        return self.finish([output_of(each, values, results) for each in self.outputs])


cdef inline void fill(tuple new, Py_ssize_t index, value) noexcept:
    """Tuples are made at their full length, since growing a list would cost as much as a tiny program."""
    Py_INCREF(value)
    PyTuple_SET_ITEM(new, index, value)


cdef inline output_of(tuple output, tuple values, tuple results):
    cdef Py_ssize_t index = output[0]
    value = values[index] if index < len(values) else results[index - len(values)]
    return value if output[1] is None else output[1](value)


cdef class TracedPath:
    """The base of `Jitted`: tries the program of the last call, and leaves the rest to `_call`."""

    cdef public TracedCall _latest

    def __call__(self, /, *args, **kwargs):
        cdef TracedCall latest = self._latest
        if latest is not None and not kwargs and not open_traces:
            try:
                result = latest.attempt(args)
                if result is not declined:
                    return result
            except FailedPreconditionError:  # Its client has been destroyed.
                self.clear_cache()
        return self._call(args, kwargs)
