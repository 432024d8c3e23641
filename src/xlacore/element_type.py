"""The types of array elements."""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np

from xlacore.errors import InvalidArgumentError, UnavailableError, UnimplementedError


class ElementType(enum.Enum):
    """An element type. `str()` gives XLA's spelling; `kind` is NumPy's letter, or "t" for a token.

    The *small* types are the integers under 8 bits and the floats under 16. Each is in the low bits of a byte.
    """

    TOKEN = ("t", "V0")
    PRED = ("b", np.bool_)
    S8 = ("i", np.int8)
    S16 = ("i", np.int16)
    S32 = ("i", np.int32)
    S64 = ("i", np.int64)
    U8 = ("u", np.uint8)
    U16 = ("u", np.uint16)
    U32 = ("u", np.uint32)
    U64 = ("u", np.uint64)
    F16 = ("f", np.float16)
    BF16 = ("f", "bfloat16", 16)
    F32 = ("f", np.float32)
    F64 = ("f", np.float64)
    C64 = ("c", np.complex64)
    C128 = ("c", np.complex128)
    S1 = ("i", "int1", 1)
    S2 = ("i", "int2", 2)
    S4 = ("i", "int4", 4)
    U1 = ("u", "uint1", 1)
    U2 = ("u", "uint2", 2)
    U4 = ("u", "uint4", 4)
    F4E2M1FN = ("f", "float4_e2m1fn", 4)
    F6E2M3FN = ("f", "float6_e2m3fn", 6)
    F6E3M2FN = ("f", "float6_e3m2fn", 6)
    F8E3M4 = ("f", "float8_e3m4", 8)
    F8E4M3 = ("f", "float8_e4m3", 8)
    F8E4M3B11FNUZ = ("f", "float8_e4m3b11fnuz", 8)
    F8E4M3FN = ("f", "float8_e4m3fn", 8)
    F8E4M3FNUZ = ("f", "float8_e4m3fnuz", 8)
    F8E5M2 = ("f", "float8_e5m2", 8)
    F8E5M2FNUZ = ("f", "float8_e5m2fnuz", 8)
    F8E5M3FNU = ("f", "float8_e5m3fnu", 8)
    F8E8M0FNU = ("f", "float8_e8m0fnu", 8)

    __hash__ = object.__hash__  # Enum's own runs in Python, and types key many tables.

    def __init__(self, kind: str, scalar: Any, bits: int = 0) -> None:
        """NumPy's own types are given by their scalar; those of ml_dtypes by their name there, and their width."""
        self.kind = kind
        self.ml_dtypes_name: str = scalar if bits else ""
        if not bits:
            self.dtype = np.dtype(scalar)
        self.bits: int = bits or 8 * self.dtype.itemsize
        self.itemsize = (self.bits + 7) // 8
        self.is_integer = kind in "iu"
        self.is_signed = kind == "i"
        self.is_float = kind == "f"
        self.is_complex = kind == "c"
        self.is_half = self.is_float and self.bits == 16
        self.is_narrow_float = self.is_float and self.bits < 32
        self.is_small = 0 < bits <= 8

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """Found on first use where it is from ml_dtypes, which takes longer to import than xlacore and NumPy."""
        import ml_dtypes

        if not hasattr(ml_dtypes, self.ml_dtypes_name):
            raise UnavailableError(f"the element type {self} needs a newer ml_dtypes: pip install --upgrade ml_dtypes")
        return np.dtype(getattr(ml_dtypes, self.ml_dtypes_name))  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return self._name_.lower()

    __repr__ = __str__

    @staticmethod
    def of(value: Any) -> ElementType:
        """The type for XLA's spelling ("f32"), or for whatever NumPy takes as a dtype."""
        if isinstance(value, ElementType):
            return value
        if isinstance(value, str):
            return _BY_NAME.get(value) or _FROM_ML_DTYPES.get(value) or _of_dtype(value)
        return (isinstance(value, np.dtype) and _BY_DTYPE.get(value)) or _of_dtype(value)

    @property
    def real(self) -> ElementType:
        """The type of a complex type's parts; any other type itself."""
        return _BY_NAME[f"f{self.bits // 2}"] if self.is_complex else self

    @property
    def signed(self) -> ElementType:
        """The signed integer type of the same width."""
        return _BY_NAME[f"s{self.bits}"]

    @property
    def unsigned(self) -> ElementType:
        """The unsigned integer type of the same width."""
        return _BY_NAME[f"u{self.bits}"]

    @property
    def working(self) -> ElementType:
        """The type in which a small one computes, which holds all of its values; any other type itself."""
        return {"i": S8, "u": U8, "f": F32}[self.kind] if self.is_small else self

    @property
    def storage(self) -> ElementType:
        """The unsigned integer type that takes as much memory."""
        return _BY_NAME[f"u{8 * self.itemsize}"]

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        least = -(1 << self.bits - 1) if self.is_signed else 0
        return least, least + (1 << self.bits) - 1


_BY_NAME = {str(member): member for member in ElementType}
_CHOICES = f"use one of {', '.join(_BY_NAME)}"

TOKEN, PRED, S8, S16, S32, S64, U8, U16, U32, U64, F16, BF16, F32, F64, C64, C128, *SMALL_TYPES = ElementType

_FROM_ML_DTYPES = {member.ml_dtypes_name: member for member in ElementType if member.ml_dtypes_name}
_BY_DTYPE = {member.dtype: member for member in ElementType if not member.ml_dtypes_name}


def _of_dtype(value: Any) -> ElementType:
    try:
        native = np.dtype(value).newbyteorder("=")
    except (TypeError, ValueError, SyntaxError):
        native = None
    if native is None or value is None:
        raise InvalidArgumentError(f"{value!r} is not an element type; {_CHOICES}")
    if member := _FROM_ML_DTYPES.get(native.type.__name__):
        _BY_DTYPE[member.dtype] = member
    if native not in _BY_DTYPE:
        error = UnimplementedError if native.type.__module__ == "ml_dtypes" else InvalidArgumentError
        raise error(f"the element type {native} is not supported; {_CHOICES}")
    return _BY_DTYPE[native]
