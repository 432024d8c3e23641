"""NumPy arithmetic under xlacore's numerical rules. Callers silence NumPy's floating-point warnings."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from xlacore.element_type import BF16, C64, C128, F64, ElementType

Array: TypeAlias = "np.ndarray[Any, Any]"
Function = Callable[..., Any]

MAX_ORDERED_TERMS = 16  # Sums up to this long add in index order, in their own type.

_WIDER: dict[ElementType, Any] = {F64: np.longdouble, C64: np.complex128, C128: np.clongdouble}


def type_of(x: Array) -> ElementType:
    return ElementType.of(x.dtype)


def convert(x: Any, target: ElementType) -> Array:
    """Rounds once; floats saturate into integers, with 0 for NaN; a complex number drops its imaginary part."""
    x = np.asarray(x)
    if x.dtype == target.dtype:
        return x  # type: ignore[no-any-return]
    if x.dtype.type.__module__ == "ml_dtypes":
        x = x.astype(np.float32 if type_of(x).is_float else np.int8)
    if x.dtype.kind == "c" and not target.is_complex:
        x = x.real
    if x.dtype.kind == "f" and target.is_integer:
        (least, greatest), wide = target.bounds, x.astype(np.float64)
        above, below = wide >= float(greatest + 1), wide <= float(least)
        inside = np.where(above | below | np.isnan(wide), 0, wide).astype(target.dtype)
        return np.where(above, target.dtype.type(greatest), np.where(below, target.dtype.type(least), inside))
    if target is BF16:
        x = _to_f32_rounding_to_odd(x)
    return np.asarray(x.astype(target.dtype))


def _to_f32_rounding_to_odd(x: Array) -> Array:
    """ml_dtypes reaches bf16 through f32. A sticky last bit keeps the second rounding from seeing a false tie."""
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:
        sticky = np.where(x & 2047, (x >> 11 | 1) << 11, x)
        x = np.where(np.abs(x.astype(np.float64)) >= 2.0**53, sticky, x)
    wide = x.astype(np.float64)
    narrow = wide.astype(np.float32)
    bits = narrow.view(np.uint32)
    inexact = np.isfinite(narrow) & (narrow != wide)
    return np.where(inexact, (bits - (np.abs(narrow) > np.abs(wide))) | 1, bits).view(np.float32)


def in_working_type(x: Array) -> Array:
    """The values of a small type. A float whose only NaN takes the place of -0 gives that NaN no sign."""
    values = convert(x, type_of(x).working)
    return np.where(np.isnan(values), np.nan, values) if x.dtype.name.endswith("fnuz") else values


def widen(x: Array) -> Array:
    """A real or complex array in the next precision up."""
    return x.astype(_WIDER.get(type_of(x), np.float64))


def in_higher_precision(function: Function) -> Function:
    """The function over wider operands. Its result is rounded once, by `convert`."""
    return lambda *operands: function(*map(widen, operands))


def halves_in_f32(function: Function) -> Function:
    """For exact and correctly rounded functions: f32 has enough bits that rounding again changes nothing."""

    def apply(*operands: Array) -> Any:
        if type_of(operands[0]).is_half:
            return function(*(operand.astype(np.float32) for operand in operands))
        return function(*operands)

    return apply


def view_at(x: Array, key: Iterable[int | slice]) -> Array:
    """Indexes the first dimensions. Unlike `x[key]`, it gives an array even for rank 0."""
    index: Any = (*key, ...)
    return x[index]  # type: ignore[no-any-return]


def unsigned(x: Array) -> Array:
    return x.view(f"u{x.dtype.itemsize}")


def signed(x: Array) -> Array:
    return x.view(f"i{x.dtype.itemsize}")


def make_complex(real: Any, imaginary: Any) -> Array:
    """`real + 1j * imaginary` would turn an infinite part into NaN."""
    result = np.empty(np.broadcast(real, imaginary).shape, np.result_type(real, imaginary, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def multiply(x: Array, y: Array) -> Any:
    if x.dtype.kind == "c":  # NumPy's own complex product fuses multiply-adds on some processors.
        return make_complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)
    return x * y


def fused_multiply_add(a: Array, b: Array, c: Array) -> Any:
    """In f64: exactly rounded for f64 operands, and else rounded to odd, which `convert` then rounds rightly."""
    x, y, z = np.broadcast_arrays(*(operand.astype(np.float64) for operand in (a, b, c)))
    product = x * y
    total = np.array(product + z)
    if a.dtype != np.float64:  # The product is exact.
        taken = total - product
        lost = (product - (total - taken)) + (z - taken)
        moves = (np.abs(lost) > 0) & (total.view(np.int64) % 2 == 0)
        return np.where(moves, np.nextafter(total, np.copysign(np.inf, lost)), total)
    ordinary = np.isfinite(x) & np.isfinite(y) & (x != 0) & (y != 0)
    exact = ordinary & np.isfinite(z)
    total[exact] = list(map(_exact_multiply_add, x[exact].tolist(), y[exact].tolist(), z[exact].tolist()))
    return np.where(ordinary & ~exact, z, total)


def _exact_multiply_add(*operands: float) -> float:
    (x, x_scale), (y, y_scale), (z, z_scale) = (operand.as_integer_ratio() for operand in operands)
    numerator = x * y * z_scale + z * x_scale * y_scale
    try:
        return numerator / (x_scale * y_scale * z_scale)
    except OverflowError:
        return np.inf if numerator > 0 else -np.inf


def square(x: Array) -> Any:
    if x.dtype.kind != "c":
        return x * x
    # Unlike a difference of squares, this neither cancels nor overflows early.
    level = np.isfinite(x.real) & (np.abs(x.real) == np.abs(x.imag))
    imaginary = np.where(np.abs(x.real) < np.abs(x.imag), (2 * x.real) * x.imag, x.real * (2 * x.imag))
    return make_complex(np.where(level, 0, (x.real - x.imag) * (x.real + x.imag)), imaginary)


def divide(x: Array, y: Array) -> Any:
    if x.dtype.kind == "c":
        return widen(x) / widen(y)
    if x.dtype.kind == "f":
        return x / y
    divisor = np.where(y == 0, 1, y)
    return np.where(y == 0, ~x.dtype.type(0), (x - np.fmod(x, divisor)) // divisor)


def remainder(x: Array, y: Array) -> Any:
    return np.fmod(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, np.fmod(x, y))


def power(x: Array, y: Array) -> Any:
    if x.dtype.kind not in "iu":
        wide = np.power(widen(x), widen(y))
        if x.dtype.kind == "c":
            return wide
        # NumPy takes a square root for a uniform exponent of 0.5, and powl(-inf, -2^63) is inf.
        edge = np.isinf(x) | (x == 0)
        size = np.power(np.abs(widen(x)), widen(y))
        return np.where(edge, np.where(np.signbit(x) & (np.abs(np.fmod(y, 2)) == 1), -size, size), wide)
    wrapped = np.asarray(np.power(unsigned(x), unsigned(y))).view(x.dtype)
    return np.where((y < 0) & (np.abs(x) != 1), 0, wrapped)


def absolute(x: Array) -> Any:
    return np.abs(widen(x) if x.dtype.kind == "c" else x)


def sign(x: Array) -> Any:
    if x.dtype.kind == "c":
        wide = widen(x)
        length = np.abs(wide)
        unit = np.where(length == 0, wide, make_complex(wide.real / length, wide.imag / length))
        return np.where(np.isnan(x), complex(np.nan, np.nan), unit)
    return np.where(x == 0, x, np.sign(x))


def less(x: Array, y: Array, *, or_equal: bool = False) -> Any:
    """Complex numbers are ordered by their real parts, then their imaginary parts."""
    if x.dtype.kind == "c":
        return (x.real < y.real) | ((x.real == y.real) & less(x.imag, y.imag, or_equal=or_equal))
    return x <= y if or_equal else x < y


def maximum(x: Array, y: Array) -> Any:
    if x.dtype.kind == "c":
        return np.where(less(y, x), x, y)
    if x.dtype.kind == "f":  # NumPy does not order the zeros.
        return np.where(x == y, np.where(np.signbit(x), y, x), np.maximum(x, y))
    return np.maximum(x, y)


def minimum(x: Array, y: Array) -> Any:
    if x.dtype.kind == "c":
        return np.where(less(x, y), x, y)
    if x.dtype.kind == "f":  # NumPy does not order the zeros.
        return np.where(x == y, np.where(np.signbit(x), x, y), np.minimum(x, y))
    return np.minimum(x, y)


def total_order_key(x: Array) -> Array:
    """Integers that order floats as -NaN < -inf < -0 < +0 < +inf < +NaN. Other types are their own key."""
    if type_of(x).is_small:
        x = in_working_type(x)
    if not type_of(x).is_float:
        return x
    bits = signed(x)
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def round_half_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def shift(x: Array, amount: Array, operation: Function) -> Any:
    """A logical shift. The amount is read as unsigned, and the width or more gives 0."""
    bits, count = 8 * x.dtype.itemsize, unsigned(amount)
    return np.where(count < bits, operation(unsigned(x), count % bits), 0).view(x.dtype)


def shift_right_arithmetic(x: Array, amount: Array) -> Any:
    count = np.minimum(unsigned(amount), 8 * x.dtype.itemsize - 1).astype(signed(x).dtype)
    return np.asarray(signed(x) >> count).view(x.dtype)


def count_leading_zeros(x: Array) -> Any:
    bits = 8 * x.dtype.itemsize
    smeared = functools.reduce(lambda v, step: v | v >> (1 << step), range(bits.bit_length() - 1), unsigned(x))
    return bits - np.bitwise_count(smeared)


def next_after(x: Array, y: Array) -> Any:
    stepped = np.where((x < y) == (x > 0), unsigned(x) + 1, unsigned(x) - 1)
    from_zero = unsigned(np.asarray(np.copysign(np.zeros_like(y), y))) | 1
    result = np.where(x == y, y, np.where(x == 0, from_zero, stepped).view(x.dtype))
    return np.where(np.isnan(x) | np.isnan(y), x.dtype.type(np.nan), result)


def reduce_precision(x: Array, exponent_bits: int, mantissa_bits: int) -> Any:
    """Rounds the mantissa to nearest even, then sends what the exponent cannot hold to infinity or zero."""
    import ml_dtypes

    info = ml_dtypes.finfo(x.dtype)  # type: ignore[no-untyped-call]
    sign_bit = 1 << (info.bits - 1)
    magnitude = unsigned(x) & (sign_bit - 1)
    if (dropped := info.nmant - mantissa_bits) > 0:
        magnitude = (magnitude + ((1 << dropped - 1) - 1) + (magnitude >> dropped & 1)) >> dropped << dropped
    if exponent_bits < info.nexp:
        bias, narrow_bias = (1 << info.nexp - 1) - 1, (1 << exponent_bits - 1) - 1
        exponent = magnitude >> info.nmant
        magnitude = np.where(exponent > bias + narrow_bias, (1 << info.nexp) - 1 << info.nmant, magnitude)
        magnitude = np.where(exponent <= bias - narrow_bias, 0, magnitude)
    return np.where(np.isnan(x), x, np.asarray(magnitude | unsigned(x) & sign_bit).view(x.dtype))


def logistic(x: Array) -> Any:
    decay = np.exp(np.where(x.real < 0, x, -x))
    return np.where(x.real < 0, decay, 1) / (1 + decay)


def cbrt(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.cbrt(x)
    length, angle = np.cbrt(np.abs(x)), np.angle(x) / 3
    return make_complex(length * np.cos(angle), np.where(angle == 0, angle, length * np.sin(angle)))


def log1p(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy's takes the logarithm of |1 + x|, which loses a small x.
    near_zero = 0.5 * np.log1p(x.real * (2 + x.real) + x.imag * x.imag)
    length = np.where(np.abs(x) < 0.5, near_zero, np.log(x + 1).real)
    return make_complex(length, np.arctan2(x.imag, 1 + x.real))


def expm1(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.expm1(x)
    whole = np.exp(x)
    near_zero = np.expm1(x.real) * np.cos(x.imag) - 2 * np.sin(x.imag / 2) ** 2
    result = make_complex(np.where(np.abs(x.real) < 1, near_zero, whole.real - 1), whole.imag)
    return np.where(np.isfinite(x.imag), result, complex(np.nan, np.nan))  # As NumPy has it; C has no such function.


def tan(x: Array) -> Any:
    """At an angle that is not finite, C99 gives NaN in both parts. Later C libraries keep a zero."""
    return np.tan(
        np.where(np.isfinite(x.real) | (x.imag != 0), x, complex(np.nan, np.nan)) if x.dtype.kind == "c" else x
    )


def tanh(x: Array) -> Any:
    """As `tan`, with the imaginary part for the angle."""
    return np.tanh(
        np.where(np.isfinite(x.imag) | (x.real != 0), x, complex(np.nan, np.nan)) if x.dtype.kind == "c" else x
    )


def atan2(y: Array, x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.arctan2(y, x)
    logarithm = np.log(make_complex(x.real - y.imag, x.imag + y.real) / np.sqrt(x * x + y * y))
    return make_complex(logarithm.imag, -logarithm.real)
