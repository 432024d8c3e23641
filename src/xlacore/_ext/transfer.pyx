"""The common transfers to and from devices whose memory is the host's."""

cimport numpy as cnp
from cpython.number cimport PyNumber_AsSsize_t

from xlacore._ext.copying cimport copy_array, copy_bytes
from xlacore._ext.handles cimport Handle, HandleMap
from xlacore._ext.memory cimport ArrayType
from xlacore._ext.pool cimport ThreadPool

from xlacore.errors import InvalidArgumentError
from xlacore.shape import Shape

cnp.import_array()

cdef enum:
    RECENT_TYPES = 256

cdef list recent_types = [None] * RECENT_TYPES


cdef ArrayType type_like(cnp.ndarray array, tuple minor_to_major):
    """The array's type in a layout, or with None row-major. Recent ones are found without building a `Shape`."""
    cdef size_t slot = cnp.PyArray_TYPE(array)
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        slot = (slot * 31 + cnp.PyArray_DIM(array, axis)) * 0x9E3779B97F4A7C15ULL >> 32
    if minor_to_major is not None:
        for dimension in minor_to_major:
            slot = slot * 31 + PyNumber_AsSsize_t(dimension, OverflowError)
    cdef tuple recent = <tuple>recent_types[slot % RECENT_TYPES]
    if recent is None or not (<ArrayType>recent[0]).has_values_like(array) or recent[1] != minor_to_major:
        shape = Shape.array((<object>array).dtype, (<object>array).shape, minor_to_major)
        recent = recent_types[slot % RECENT_TYPES] = ArrayType(shape), minor_to_major
    return <ArrayType>recent[0]


def copy_in_layout(cnp.ndarray array not None, minor_to_major, ThreadPool pool not None):
    try:
        copy = type_like(array, tuple(minor_to_major)).empty()
    except (TypeError, OverflowError):
        raise InvalidArgumentError(f"a layout is a sequence of dimension numbers; got {minor_to_major!r}") from None
    copy_array(copy, array, pool)
    return copy


cdef class HostTransfers:
    """Moves one row-major array for a lone replica on the first device. For anything else, methods return None."""

    cdef HandleMap allocations
    cdef ThreadPool pool

    def __init__(self, HandleMap allocations not None, ThreadPool pool not None):
        self.allocations = allocations
        self.pool = pool

    def to_server(self, literal):
        if not (cnp.PyArray_CheckExact(literal) and cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>literal)):
            return None
        if self.allocations.closed or cnp.PyArray_ISBYTESWAPPED(<cnp.ndarray>literal):
            return None
        cdef ArrayType array_type = type_like(<cnp.ndarray>literal, None)
        return self.allocations.add(array_type.shape, 0, (self.duplicate(<cnp.ndarray>literal, array_type),))

    def from_server(self, data):
        cdef tuple buffers = self.allocations.contents(data)
        if len(buffers) != 1 or not cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>buffers[0]):
            return None
        cdef ArrayType array_type = type_like(<cnp.ndarray>buffers[0], None)
        if array_type.shape is not (<Handle>data).shape and not (<Handle>data).shape.is_array:
            return None
        return self.duplicate(<cnp.ndarray>buffers[0], array_type)

    cdef cnp.ndarray duplicate(self, cnp.ndarray array, ArrayType array_type):
        cdef cnp.ndarray copy = array_type.empty()
        copy_bytes(cnp.PyArray_BYTES(copy), cnp.PyArray_BYTES(array), array_type.nbytes, self.pool)
        return copy
