"""Conversions between element types, each with one rounding."""

from __future__ import annotations

import numpy as np

from xlacore.codegen.math.primitives import at_least, at_most
from xlacore.codegen.rare import replace_where
from xlacore.codegen.target import Target
from xlacore.codegen.values import Value, llvm_type, mangled, select
from xlacore.element_type import BF16, F16, F32, F64, PRED, S16, S32, U16, U32, ElementType

_F16_TO_F32_EXPONENT = (127 - 15) << 23


def convert(value: Value, element_type: ElementType) -> Value:
    """HLO's convert: floats round to nearest even, and saturate into integers, where NaN gives 0."""
    source = value.type
    if source is element_type:
        return value
    if source.is_half:
        return convert(widen(value), element_type)
    if source is PRED and element_type.is_float:
        return select(value, value.function.constant(1, element_type), 0)
    if element_type.is_half:
        return narrow(_to_f32_without_false_ties(value, element_type), element_type, has_short_nans=source.is_integer)
    if source.is_float and element_type.is_integer:
        return _saturate(value, element_type)
    return value.cast(element_type)


def widen(value: Value) -> Value:
    """An f16 or bf16 as f32; any other type as it is."""
    if not value.type.is_half:
        return value
    function, lanes = value.function, value.lanes
    if value.constant is not None:
        return function.constant(np.asarray(value.constant, value.type.dtype).astype(np.float32)[()], F32, lanes)
    if value.type is BF16:
        return (value.bitcast(U16).cast(U32) << 16).bitcast(F32)
    if _converts_f16(function.target):
        half = _vector_of("half", lanes)
        name, _ = function.place(f"bitcast {value.typed} to {half}", (value,))
        return function.pure(f"fpext {half} {name} to {llvm_type(F32, lanes)}", F32, lanes, value)
    bits = value.bitcast(S16).cast(S32)
    magnitude = (bits & 0x7FFF) << 13
    rebased = magnitude + select(magnitude >= 0x7C00 << 13, bits.like(2 * _F16_TO_F32_EXPONENT), _F16_TO_F32_EXPONENT)
    subnormal = ((bits & 0x3FF).cast(F32) * 2.0**-24).bitcast(S32)
    return (select(magnitude < 0x400 << 13, subnormal, rebased) | bits & -(1 << 31)).bitcast(F32)


def narrow(value: Value, element_type: ElementType, has_short_nans: bool = False) -> Value:
    """An f32 rounded to f16 or bf16. `has_short_nans` promises that the low 16 bits of any NaN are zero."""
    function, lanes = value.function, value.lanes
    if function.target.is_gpu or (element_type is F16 and _converts_f16(function.target)):
        half = _vector_of("half" if element_type is F16 else "bfloat", lanes)
        name, _ = function.place(f"fptrunc {value.typed} to {half}", (value,))
        return function.pure(f"bitcast {half} {name} to {llvm_type(U16, lanes)}", element_type, lanes, value)
    bits = value.bitcast(U32)
    if element_type is BF16:
        rounded = _add_rounding_bias(bits, 16)
        if not has_short_nans:
            rounded = select(value != value, bits | 1 << 22, rounded)
        return (rounded >> 16).cast(U16).bitcast(BF16)
    magnitude = at_most(abs(value), 65536.0)
    normal = _add_rounding_bias(magnitude.bitcast(U32) - _F16_TO_F32_EXPONENT, 13) >> 13
    # One half has its last place where f16's subnormals have theirs, so the addition does the rounding.
    subnormal = (magnitude + 0.5).bitcast(U32) & 0x7FF
    finite = select(magnitude < 2.0**-14, subnormal, normal)
    return (select(value != value, 0x7E00, finite) | bits >> 16 & 0x8000).cast(U16).bitcast(F16)


def reduce_precision(value: Value, exponent_bits: int, mantissa_bits: int) -> Value:
    """Rounds the mantissa to nearest even, then sends what the exponent cannot hold to infinity or zero."""
    own_mantissa = {F16: 10, BF16: 7, F32: 23, F64: 52}[value.type]
    own_exponent = value.type.bits - 1 - own_mantissa
    bits = value.bitcast(value.type.signed)
    sign, infinity = -1 << value.type.bits - 1, (1 << own_exponent) - 1 << own_mantissa
    magnitude = rounded = bits & ~sign
    if (dropped := own_mantissa - mantissa_bits) > 0:
        rounded = _add_rounding_bias(magnitude, dropped) & -1 << dropped
    if exponent_bits < own_exponent:
        bias, narrow_bias = (1 << own_exponent - 1) - 1, (1 << exponent_bits - 1) - 1
        rounded = select(rounded >= bias + narrow_bias + 1 << own_mantissa, infinity, rounded)
        rounded = select(rounded < bias - narrow_bias + 1 << own_mantissa, 0, rounded)
    return select(magnitude > infinity, bits, rounded | bits & sign).bitcast(value.type)


def _add_rounding_bias(bits: Value, dropped: int) -> Value:
    """Makes dropping the low bits round to nearest even."""
    return bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)


def _converts_f16(target: Target) -> bool:
    return "f16c" in target.features or target.is_gpu or target.is_aarch64


def _vector_of(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _to_f32_without_false_ties(value: Value, half: ElementType) -> Value:
    """An f32 that rounds to the half type as the value itself would."""
    if value.type.is_integer and value.type.bits >= 32 and half is BF16:  # Integers that f32 cannot hold overflow f16.
        nearest = value.cast(F32)
        may_be_false = (nearest.bitcast(U32) & 0xFFFF == 0x8000) & (abs(nearest) >= 2.0**24)
        return replace_where(may_be_false, nearest, lambda: _to_f32_sticky(_float_with_sticky_bit(value)))
    return _to_f32_sticky(value)


def _float_with_sticky_bit(integer: Value) -> Value:
    """A wide integer as a float of its width, where a low bit stands for all those that do not fit."""
    wide, precision = (F32, 24) if integer.type.bits == 32 else (F64, 53)
    low = (1 << integer.type.bits - precision) - 1
    sticky = (integer | (integer & low) + low) & ~low
    return select(abs(integer.cast(wide)) < 2.0**precision, integer, sticky).cast(wide)


def _to_f32_sticky(value: Value) -> Value:
    """What an f64 loses leaves the last bit set."""
    if value.type is not F64:
        return value.cast(F32)
    nearest = value.cast(F32)
    back = nearest.cast(F64)
    toward_zero = nearest.bitcast(U32) - (abs(back) > abs(value)).cast(U32)
    return (toward_zero | value.binary("fcmp one", back, PRED).cast(U32)).bitcast(F32)


def _saturate(value: Value, integer: ElementType) -> Value:
    function, lanes = value.function, value.lanes
    if not function.target.is_x86:  # For x86, LLVM converts one lane at a time.
        name = (
            f"llvm.fpto{'s' if integer.is_signed else 'u'}i.sat.{mangled(integer, lanes)}.{mangled(value.type, lanes)}"
        )
        return function.intrinsic(name, integer, lanes, value)
    limits = np.iinfo(integer.dtype)
    beyond = value.type.dtype.type(limits.max + 1)
    below = np.nextafter(beyond, value.type.dtype.type(0))
    if integer.is_signed:
        inside = at_least(select(value != value, 0.0, value), float(limits.min))
    else:
        inside = select(value > 0.0, value, 0.0)
    result = at_most(inside, float(below)).cast(S32 if integer.bits < 32 else integer).cast(integer)
    return result if int(below) == limits.max else select(value >= float(beyond), limits.max, result)
