"""DLPack for host arrays. NumPy does the work, and bf16, which it does not know, passes through it as u16."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t

import numpy as np

from xlacore.element_type import BF16, ElementType


cdef enum:
    UNSIGNED = 1
    BFLOAT = 4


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
    if ElementType.of(array.dtype) is not BF16:
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    tensor_in(capsule).code = BFLOAT
    return capsule


cdef class Disguise:
    cdef object source
    cdef bint is_bfloat

    def __dlpack__(self, **options):
        capsule = self.source.__dlpack__(**options)
        cdef TensorHead *tensor = tensor_in(capsule)
        self.is_bfloat = tensor.code == BFLOAT and tensor.bits == 16
        if self.is_bfloat:
            tensor.code = UNSIGNED
        return capsule


def import_array(source):
    """As `np.from_dlpack(source)`."""
    cdef Disguise disguise = Disguise()
    disguise.source = source
    array = np.from_dlpack(disguise)
    return array.view(BF16.dtype) if disguise.is_bfloat else array
