"""DLPack for host arrays. NumPy does the work, and floats that it does not know pass through it as unsigned."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t

import numpy as np

from xlacore.element_type import ElementType


cdef enum:
    UNSIGNED = 1

# By DLPack's type code. It packs the types under 8 bits, which we do not.
cdef dict FOREIGN_FLOATS = {
    code: ElementType.of(name)
    for code, name in {
        4: "bf16", 7: "f8e3m4", 8: "f8e4m3", 9: "f8e4m3b11fnuz", 10: "f8e4m3fn", 11: "f8e4m3fnuz", 12: "f8e5m2",
        13: "f8e5m2fnuz", 14: "f8e8m0fnu",
    }.items()
}
cdef dict FOREIGN_CODES = {element_type: code for code, element_type in FOREIGN_FLOATS.items()}


cdef struct TensorHead:
    void *data
    int32_t device_type
    int32_t device_id
    int32_t rank
    uint8_t code
    uint8_t bits
    uint16_t lanes


cdef struct VersionedTensor:
    uint32_t major
    uint32_t minor
    void *manager
    void *deleter
    uint64_t flags
    TensorHead tensor


cdef TensorHead *tensor_in(capsule) except NULL:
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        return &(<VersionedTensor *>PyCapsule_GetPointer(capsule, "dltensor_versioned")).tensor
    return <TensorHead *>PyCapsule_GetPointer(capsule, "dltensor")


def export_array(array, dict options):
    """As `array.__dlpack__(**options)`."""
    element_type = ElementType.of(array.dtype)
    if not element_type.ml_dtypes_name:
        return array.__dlpack__(**options)
    if element_type not in FOREIGN_CODES:
        raise BufferError(f"DLPack has no {element_type} of one byte; convert or bitcast it first")
    capsule = array.view(element_type.storage.dtype).__dlpack__(**options)
    tensor_in(capsule).code = FOREIGN_CODES[element_type]
    return capsule


cdef class Disguise:
    cdef object source
    cdef object foreign_type

    def __dlpack__(self, **options):
        capsule = self.source.__dlpack__(**options)
        cdef TensorHead *tensor = tensor_in(capsule)
        element_type = FOREIGN_FLOATS.get(tensor.code)
        if element_type is not None and element_type.bits == tensor.bits:
            self.foreign_type = element_type
            tensor.code = UNSIGNED
        return capsule


def import_array(source):
    """As `np.from_dlpack(source)`."""
    cdef Disguise disguise = Disguise()
    disguise.source = source
    array = np.from_dlpack(disguise)
    return array if disguise.foreign_type is None else array.view(disguise.foreign_type.dtype)
