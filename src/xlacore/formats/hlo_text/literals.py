"""The text of HLO's constants. Every value reads back bit for bit."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlacore.element_type import F32, PRED, ElementType
from xlacore.errors import InvalidArgumentError
from xlacore.formats.elements import ELIDED, read_elements
from xlacore.shape import Shape

# Of the floats whose NaNs have payloads.
_MANTISSA_BITS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52, "f8e3m4": 4, "f8e4m3": 3, "f8e5m2": 2}
_NAN = re.compile(r"(-?)nan(?:\(0x([0-9a-fA-F]{1,16})\))?")


def write_literal(literal: NDArray[Any]) -> str:
    element_type = ElementType.of(literal.dtype)
    words = _words(literal.ravel().view(element_type.real.dtype), element_type.real)
    if element_type.is_complex:
        words = [f"({real}, {imaginary})" for real, imaginary in zip(words[::2], words[1::2], strict=True)]
    for rank in reversed(range(literal.ndim)):
        size, count = literal.shape[rank], int(np.prod(literal.shape[:rank]))
        words = [f"{{{', '.join(words[k * size : (k + 1) * size])}}}" for k in range(count)]
    return words[0]


def _words(values: NDArray[Any], element_type: ElementType) -> list[str]:
    if element_type is PRED:
        return ["true" if value else "false" for value in values.tolist()]
    if element_type.is_integer:
        return list(map(str, values.tolist()))
    with np.errstate(all="ignore"):
        words = [
            str(value).removesuffix(".0")
            for value in values.astype(F32.dtype if element_type.ml_dtypes_name else values.dtype)
        ]
        # Parsers round twice, through a double, and the shortest digits do not always survive that.
        # XLA also refuses digits above the largest f32, though they round to it.
        parsed = np.array(list(map(float, words)))
        missed = np.flatnonzero((parsed.astype(values.dtype) != values) | (np.abs(parsed) > 3.4028234e38))
        exact = values[missed].astype(np.float64).tolist()
    if str(element_type) not in _MANTISSA_BITS:
        for k, value in zip(missed, exact, strict=True):
            words[k] = "-nan" if value != value and np.signbit(value) else repr(value)
        return words
    quiet = 1 << (_MANTISSA_BITS[str(element_type)] - 1)
    for k, value, bits in zip(missed, exact, values[missed].view(element_type.unsigned.dtype).tolist(), strict=True):
        sign, payload = "-" * (bits >> (element_type.bits - 1)), bits & (2 * quiet - 1)
        words[k] = repr(value) if value == value else f"{sign}nan" + f"({payload:#x})" * (payload != quiet)
    return words


def read_literal(text: str, shape: Shape) -> NDArray[Any]:
    if "..." in text:
        raise InvalidArgumentError(
            f"{ELIDED}: load the StableHLO from `exported.mlir_module()`, or dump with --xla_dump_large_constants"
        )
    if "nan" in text and str(shape.element_type.real) in _MANTISSA_BITS:
        text = _NAN.sub(lambda found: _nan_bits(found, shape.element_type.real), text)
    values = read_elements(text, shape, "{")
    if values.ndim != shape.rank:
        raise InvalidArgumentError(f"a constant of {shape} lists its elements in braces")
    return values


def _nan_bits(found: re.Match[str], element_type: ElementType) -> str:
    mantissa = (1 << _MANTISSA_BITS[str(element_type)]) - 1
    payload = int(found[2] or "0", 16) & mantissa or (mantissa + 1) // 2
    sign = 1 << (element_type.bits - 1)
    return hex(sign * bool(found[1]) | (sign - 1) & ~mantissa | payload)
