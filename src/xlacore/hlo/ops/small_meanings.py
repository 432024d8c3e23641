"""The NumPy meanings of elementwise ops on the small types. Most are the usual meaning in the working type."""

from __future__ import annotations

import functools
from typing import Any

import ml_dtypes
import numpy as np

from xlacore.element_type import ElementType
from xlacore.hlo.ops.arithmetic import Array, Function, convert, in_working_type


def small_meaning(opcode: str, usual: Function, own: ElementType) -> Function:
    """What the op means for operands of that type. The result has still to be converted."""
    if opcode in ("convert", "copy"):
        return usual
    if own.is_integer:
        return functools.partial(_on_integers, opcode, usual, own)
    if opcode in ("negate", "abs") and np.isinf(own.dtype.type(np.inf)):  # These types' NaNs have payloads to keep.
        return np.negative if opcode == "negate" else np.abs
    return functools.partial(_on_floats, opcode, usual, own)


def _on_integers(opcode: str, usual: Function, own: ElementType, x: Array, *others: Array, **attributes: Any) -> Any:
    if opcode in ("shift-right-logical", "popcnt", "count-leading-zeros"):
        x = convert(x, own.unsigned)
    elif opcode == "shift-right-arithmetic":
        x = convert(x, own.signed)
    result = usual(*map(in_working_type, (x, *others)), **attributes)
    return result - (8 - own.bits) if opcode == "count-leading-zeros" else result


def _on_floats(opcode: str, usual: Function, own: ElementType, *operands: Array, **attributes: Any) -> Any:
    if opcode == "next-after":
        return np.nextafter(*operands)
    values = list(map(in_working_type, operands))
    if opcode == "reduce-precision" and attributes["exponent_bits"] >= ml_dtypes.finfo(own.dtype).nexp:  # type: ignore[no-untyped-call]
        attributes["exponent_bits"] = 8  # The type's own range, subnormals included.
    result = np.asarray(usual(*values, **attributes))
    # A type without NaN makes a zero of one, whose sign must not depend on the processor.
    return np.where(np.isnan(result), np.nan, result) if result.dtype.kind == "f" else result
