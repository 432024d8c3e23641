"""The floats of 4 to 8 bits as integer arithmetic on their *codes*: their bits, held in a u8.

A code is a sign, if the type has one, and then a *magnitude*: the exponent and the mantissa. Magnitudes rise with the
values that they stand for, so rounding may carry from the mantissa into the exponent.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from xlacore.element_type import F32, F64, S32, U8, ElementType
from xlacore.hlo.term import Term


class Format(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    bias: int
    largest: int  # The magnitude of the largest finite value.
    nan: int | None  # The code that conversions give for a positive NaN.
    is_signed: bool = True

    @property
    def sign_bit(self) -> int:
        return 1 << self.exponent_bits + self.mantissa_bits

    @property
    def has_negative_zero(self) -> bool:
        """A signed type without one has its only NaN there."""
        return self.is_signed and self.nan != self.sign_bit

    @property
    def has_infinity(self) -> bool:
        """If so, it comes after the largest, and NaNs come after it."""
        return self.has_negative_zero and self.nan is not None and self.nan > self.largest + 1


FORMATS = {
    ElementType.F4E2M1FN: Format(2, 1, 1, 0x07, None),
    ElementType.F6E2M3FN: Format(2, 3, 1, 0x1F, None),
    ElementType.F6E3M2FN: Format(3, 2, 3, 0x1F, None),
    ElementType.F8E3M4: Format(3, 4, 3, 0x6F, 0x78),
    ElementType.F8E4M3: Format(4, 3, 7, 0x77, 0x7C),
    ElementType.F8E4M3B11FNUZ: Format(4, 3, 11, 0x7F, 0x80),
    ElementType.F8E4M3FN: Format(4, 3, 7, 0x7E, 0x7F),
    ElementType.F8E4M3FNUZ: Format(4, 3, 8, 0x7F, 0x80),
    ElementType.F8E5M2: Format(5, 2, 15, 0x7B, 0x7E),
    ElementType.F8E5M2FNUZ: Format(5, 2, 16, 0x7F, 0x80),
    ElementType.F8E5M3FNU: Format(5, 3, 15, 0xFE, 0xFF, is_signed=False),
    ElementType.F8E8M0FNU: Format(8, 0, 127, 0xFE, 0xFF, is_signed=False),  # Powers of two, with no zero.
}
_MANTISSA_AND_BIAS = {F32: (23, 127), F64: (52, 1023)}


def decode(codes: Term, form: Format, nan: float = math.nan) -> Term:
    """The values, as f32. `nan` stands for the only NaN of a type without -0; other NaNs keep their sign."""
    code, (digits, bias) = codes.astype(S32), _MANTISSA_AND_BIAS[F32]
    magnitude = code & form.sign_bit - 1
    normal = ((magnitude << digits - form.mantissa_bits) + (bias - form.bias << digits)).bitcast(F32)
    subnormal = magnitude.astype(F32) * 2.0 ** (1 - form.bias - form.mantissa_bits)
    size = (magnitude >> form.mantissa_bits == 0).select(subnormal if form.mantissa_bits else 2.0**-form.bias, normal)
    if form.largest < form.sign_bit - 1:
        size = (magnitude > form.largest).select(math.nan, size)
    if form.has_infinity:
        size = (magnitude == form.largest + 1).select(math.inf, size)
    if not form.is_signed:
        return size
    value = (code >= form.sign_bit).select(-size, size)
    return value if form.has_negative_zero else (code == form.sign_bit).select(nan, value)


def encode(x: Term, form: Format) -> Term:
    """The codes nearest to f32 or f64 values, as ml_dtypes chooses them."""
    is_nan, is_negative = x != x, x.bitcast(x.element_type.signed) < 0
    magnitude = _rounded_magnitude(abs(x), form)
    if not form.is_signed:
        is_valid = (x >= 0 if form.mantissa_bits else x > 0) & (magnitude <= form.largest)
        return is_valid.select(magnitude, form.nan).astype(U8)
    if not form.has_negative_zero:
        code = (is_negative & (magnitude != 0)).select(magnitude | form.sign_bit, magnitude)
        return (magnitude > form.largest).select(form.nan, code).astype(U8)
    if form.nan is None:  # It saturates, and a NaN becomes the zero of the other sign.
        magnitude, is_negative = is_nan.select(0, magnitude.apply("minimum", form.largest)), is_negative ^ is_nan
    else:
        magnitude = magnitude.apply("minimum", form.largest + 1)
        magnitude = is_nan.select(form.nan, magnitude) if form.has_infinity else magnitude
    return is_negative.select(magnitude | form.sign_bit, magnitude).astype(U8)


def _rounded_magnitude(size: Term, form: Format) -> Term:
    """As if the exponent had no upper limit, so that infinity and NaN give more than the largest."""
    (digits, bias), integers = _MANTISSA_AND_BIAS[size.element_type], size.element_type.unsigned
    bits, dropped = size.bitcast(integers), digits - form.mantissa_bits
    # Ties go to the even mantissa, and upward where there is none.
    rounded = bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1 if form.mantissa_bits else 1) >> dropped
    normal = rounded.astype(S32) - (bias - form.bias << form.mantissa_bits)
    if not form.mantissa_bits:
        return (size < 1.5 * 2.0**-form.bias).select(0, normal)
    # Adding a number whose last place is the subnormals' spacing rounds to a count of those.
    exponent = digits + 1 - form.bias - form.mantissa_bits
    subnormal = (size + 2.0**exponent).bitcast(integers) - (bias + exponent << digits)
    return (size < 2.0 ** (1 - form.bias)).select(subnormal.astype(S32), normal)


def next_after(codes: Term, targets: Term, form: Format) -> Term:
    x, y = decode(codes, form), decode(targets, form)
    stepped = ((x < y) == (x > 0)).select(codes + 1, codes - 1)
    stepped = (x == 0).select((targets & form.sign_bit if form.is_signed else targets & 0) | 1, stepped)
    if form.is_signed and not form.has_negative_zero:
        stepped = (stepped == form.sign_bit).select(0, stepped)
    result = (x == y).select(targets, stepped)
    return result if form.nan is None else ((x != x) | (y != y)).select(form.nan, result)
