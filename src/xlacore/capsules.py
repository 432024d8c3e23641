"""Reads the capsules in which other libraries hand out C pointers."""

import ctypes

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def open_capsule(capsule: object) -> tuple[bytes, int]:
    """Its name, and the address that it holds."""
    name = _name(capsule)
    return name, _pointer(capsule, name)
