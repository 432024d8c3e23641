"""The call path of `xlacore.jit`: works out a traced program's host values, checks that they suit it, and runs it."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport intptr_t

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

    cdef evaluate(self, list values):
        if self.function is None:
            return self.value
        if not self.operands:
            return self.function()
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
    """

    cdef public object executable, finish, raise_error
    cdef public tuple steps, draws, parameters, written, apart, result_types, outputs
    cdef public Py_ssize_t argument_count

    def __call__(self, tuple arguments):
        return self.attempt(arguments)

    cdef attempt(self, tuple arguments):
        """`DECLINED` if the program is not for these arguments. Then nothing has happened."""
        cdef list values = list(arguments)
        cdef Py_ssize_t number, first, second
        cdef Step step
        if len(arguments) != self.argument_count:
            return declined
        for number in range(len(self.steps)):
            step = <Step>self.steps[number]
            if number >= self.argument_count:
                values.append(step.evaluate(values))
            if not step.accepts(values[number]):
                return declined
        for first in self.written:
            if not cnp.PyArray_ISWRITEABLE(<cnp.ndarray?>values[first]):
                return declined
        for first, second in self.apart:
            if overlap(values[first], values[second]):
                return declined
        for step in self.draws:
            values.append(step.evaluate(values))
        return self.run(values)

    cpdef run(self, list values):
        cdef tuple arguments = tuple([values[<Py_ssize_t>index] for index in self.parameters])
        if self.written:
            out = [values[<Py_ssize_t>index] for index in self.written]
            out += [(<ArrayType>each).empty() for each in self.result_types]
            values += self.executable(*arguments, out=tuple(out))
        else:
            values += self.executable(*arguments)
        if self.raise_error is not None:
            self.raise_error(values[len(values) - 1])
        cdef list outputs = [
            values[<Py_ssize_t>index] if convert is None else convert(values[<Py_ssize_t>index])
            for index, convert in self.outputs
        ]
        return outputs[0] if self.finish is None else self.finish(iter(outputs))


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
