"""The types of array elements."""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np

from xlacore.errors import InvalidArgumentError, UnimplementedError


class ElementType(enum.Enum):
    """An element type. `str()` gives XLA's spelling; `kind` is NumPy's letter, or "t" for a token."""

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
    BF16 = ("f", None)
    F32 = ("f", np.float32)
    F64 = ("f", np.float64)
    C64 = ("c", np.complex64)
    C128 = ("c", np.complex128)

    __hash__ = object.__hash__  # Enum's own runs in Python, and types key many tables.

    def __init__(self, kind: str, scalar: Any) -> None:
        self.kind = kind
        if scalar is not None:
            self.dtype = np.dtype(scalar)
        self.itemsize = 2 if scalar is None else self.dtype.itemsize
        self.bits: int = 8 * self.itemsize
        self.is_integer = kind in "iu"
        self.is_signed = kind == "i"
        self.is_float = kind == "f"
        self.is_complex = kind == "c"
        self.is_half = self.is_float and self.bits == 16

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """Only bf16 finds its own on first use: ml_dtypes takes longer to import than all of xlacore and NumPy."""
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return self._name_.lower()

    __repr__ = __str__

    @staticmethod
    def of(value: Any) -> ElementType:
        """The type for XLA's spelling ("f32"), or for whatever NumPy takes as a dtype."""
        if isinstance(value, ElementType):
            return value
        if isinstance(value, str):
            return _BY_NAME.get("bf16" if value == "bfloat16" else value) or _of_dtype(value)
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


_BY_NAME = {str(member): member for member in ElementType}
_CHOICES = f"use one of {', '.join(_BY_NAME)}"

TOKEN, PRED, S8, S16, S32, S64, U8, U16, U32, U64, F16, BF16, F32, F64, C64, C128 = ElementType

_BY_DTYPE = {member.dtype: member for member in ElementType if member is not BF16}


def _of_dtype(value: Any) -> ElementType:
    try:
        native = np.dtype(value).newbyteorder("=")
    except (TypeError, ValueError, SyntaxError):
        native = None
    if native is None or value is None:
        raise InvalidArgumentError(f"{value!r} is not an element type; {_CHOICES}")
    if native.type.__name__ == "bfloat16":
        _BY_DTYPE[BF16.dtype] = BF16
    if native not in _BY_DTYPE:
        error = UnimplementedError if native.type.__module__ == "ml_dtypes" else InvalidArgumentError
        raise error(f"the element type {native} is not supported; {_CHOICES}")
    return _BY_DTYPE[native]
