"""The steps that the math functions are made of, for f32 and f64 on every target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xlacore.codegen.flow import Variable
from xlacore.codegen.math.roots import square_root
from xlacore.codegen.values import (
    Operand,
    Value,
    by_registers,
    intrinsic,
    maximum,
    minimum,
    multiply_add,
    select,
    unify,
)
from xlacore.element_type import F32, F64, S32, U8, U16
from xlacore.integer_math import ceil_power_of_two


class Format(NamedTuple):
    mantissa_bits: int  # Those that are stored.
    bias: int

    @property
    def epsilon(self) -> float:
        return 2.0**-self.mantissa_bits

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to a whole one, which the sum holds in its low bits."""
        return 1.5 * 2.0**self.mantissa_bits


FORMATS = {F32: Format(23, 127), F64: Format(52, 1023)}


def bits_of(x: Value) -> Value:
    return x.bitcast(x.type.signed)


def at_least(x: Value, bound: Operand) -> Value:
    """One instruction on x86. It keeps a NaN in `x`, and ignores one in the bound."""
    return select(x < bound, bound, x)


def at_most(x: Value, bound: Operand) -> Value:
    return select(x > bound, bound, x)


def copy_sign(magnitude: Operand, sign: Value) -> Value:
    return intrinsic("copysign", magnitude, sign)


def flip_sign(x: Value, sign_bits: Value) -> Value:
    """Negates where the top bit of the integers is set."""
    return (bits_of(x) ^ sign_bits & -1 << x.type.bits - 1).bitcast(x.type)


def float_maximum(x: Value, y: Value) -> Value:
    return _extremum(x, y, True)


def float_minimum(x: Value, y: Value) -> Value:
    return _extremum(x, y, False)


def _extremum(x: Value, y: Value, is_maximum: bool) -> Value:
    """Propagates NaN and puts -0 below +0, for which not every processor has an instruction."""
    if x.function.target.has_float_maximum:
        return maximum(x, y) if is_maximum else minimum(x, y)
    bounded = at_least if is_maximum else at_most
    if x.constant is not None:
        x, y = y, x
    if y.constant is not None and y.constant == y.constant:
        if y.constant == 0 and (math.copysign(1, y.constant) > 0) == is_maximum:
            return select(x <= y if is_maximum else x >= y, y, x)
        return bounded(x, y)
    # The two orders differ only for zeros and NaNs, and a NaN stays one whatever bits are added to it.
    first, second = bits_of(bounded(x, y)), bits_of(bounded(y, x))
    if is_maximum and x.function.target.has_avx512 and first.lanes % x.function.target.lanes(x.type) == 0:
        return _majority(first, second, (1 << x.type.bits - 1) - 1).bitcast(x.type)  # The same, in one instruction.
    either = first | second
    if is_maximum:
        either ^= (first ^ second) & -1 << x.type.bits - 1
    return either.bitcast(x.type)


def _majority(*operands: Operand) -> Value:
    """Of three integers, bit by bit, in whole AVX-512 registers."""
    values = unify(*operands)
    function, own = values[0].function, values[0].type
    name, lanes = f"llvm.x86.avx512.pternlog.{'d' if own is S32 else 'q'}.512", function.target.lanes(own)
    return by_registers(
        lambda *xs: function.intrinsic(name, own, lanes, *xs, function.constant(0xE8, S32)), lanes, *values
    )


def round_to_even(x: Value) -> Value:
    if x.function.target.has_rounding:
        return intrinsic("roundeven", x)
    whole = 1 / FORMATS[x.type].epsilon
    return select(abs(x) < whole, copy_sign(abs(x) + whole - whole, x), x)


def floor(x: Value) -> Value:
    if x.function.target.has_rounding:
        return intrinsic("floor", x)
    nearest = round_to_even(x)
    return nearest - select(nearest > x, x.like(1.0), 0.0)


def ceil(x: Value) -> Value:
    return intrinsic("ceil", x) if x.function.target.has_rounding else -floor(-x)


def truncate(x: Value) -> Value:
    return intrinsic("trunc", x) if x.function.target.has_rounding else copy_sign(floor(abs(x)), x)


def round_away(x: Value) -> Value:
    just_below_half = 0.5 - FORMATS[x.type].epsilon / 4
    return truncate(x + copy_sign(just_below_half, x))


def polynomial(x: Value, coefficients: Sequence[Operand]) -> Value:
    """The lowest coefficient comes first."""
    if len(coefficients) > 12:  # Two chains halve the latency. The last steps decide the error, and stay Horner's.
        square = x * x
        rest = multiply_add(_horner(square, coefficients[4::2]), x, _horner(square, coefficients[3::2]))
        return _horner(x, (*coefficients[:3], rest))
    return _horner(x, coefficients)


def _horner(x: Value, coefficients: Sequence[Operand]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(result, x, coefficient)
    return result


def high_half(x: Value) -> Value:
    """The leading half of the mantissa, so that a product of two is exact."""
    return (bits_of(x) & -1 << (FORMATS[x.type].mantissa_bits + 2) // 2).bitcast(x.type)


def product_error(x: Value, y: Operand, product: Value) -> Value:
    """`x * y - product`, where that cancels to a few last places, as if it were rounded once."""
    if x.function.target.has_fma:
        return multiply_add(x, y, -product)
    y = x.like(y)
    x_high, y_high = high_half(x), high_half(y)
    x_low, y_low = x - x_high, y - y_high
    return x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low


def _avx512(name: str, *operands: Value, immediate: int | None = None) -> Value:
    """A masked AVX-512 intrinsic, on as many registers as the lanes need."""
    operands = tuple(unify(*operands))
    function, element_type, lanes = operands[0].function, operands[0].type, operands[0].lanes
    width = max(128, min(512, ceil_power_of_two(lanes * element_type.bits)))
    step = width // element_type.bits
    full_name = f"llvm.x86.avx512.{name}.{'ps' if element_type is F32 else 'pd'}.{width}"

    def call(*registers: Value) -> Value:
        arguments = [*registers] if immediate is None else [*registers, function.constant(immediate, S32)]
        arguments += [registers[0], function.constant(-1, U16 if step == 16 else U8)]
        if width == 512 and name.startswith("mask."):
            arguments.append(function.constant(4, S32))  # The current rounding mode.
        return function.intrinsic(full_name, element_type, step, *arguments)

    return by_registers(call, step, *operands)


def power_of_two(whole: Value) -> Value:
    """2 to a whole float within the range of normal exponents."""
    form = FORMATS[whole.type]
    return (bits_of(whole + (form.rounder + form.bias)) << form.mantissa_bits).bitcast(whole.type)


def scale(x: Value, whole: Value) -> Value:
    """`x * 2**whole` with one rounding, for `x` near 1 and a whole float within twice the range of exponents."""
    if x.function.target.has_avx512:
        return _avx512("mask.scalef", x, whole)
    form = FORMATS[x.type]
    both = (whole + (form.rounder + 2 * form.bias)).bitcast(x.type.unsigned)
    first = both >> 1
    return x * (first << form.mantissa_bits).bitcast(x.type) * (both - first << form.mantissa_bits).bitcast(x.type)


def split_exponent(x: Value, may_be_subnormal: bool = True) -> tuple[Value, Value]:
    """A mantissa from 0.75 to 1.5, and the exponent as a float: -inf for zero, inf for inf, NaN below zero.

    For those three the mantissa is within its range, or else NaN where the exponent should be.
    """
    if x.function.target.has_avx512:
        mantissa = _avx512("mask.getmant", x, immediate=0b1111)
        return mantissa, _avx512("mask.getexp", x) - _avx512("mask.getexp", mantissa)
    if x.lanes == 1 or "avx2" not in x.function.target.features:
        return _split_any(x, may_be_subnormal)
    # The other cases take more instructions than a logarithm's polynomial, so a branch goes around them.
    parts, least = [Variable(part) for part in _split_normal(x)], 1 << FORMATS[x.type].mantissa_bits
    with x.function.when((bits_of(x) + least < 2 * least).any(), unlikely=True):  # An infinity wraps around.
        for variable, part in zip(parts, _split_any(x, may_be_subnormal), strict=True):
            variable.set(part)
    return parts[0].get(), parts[1].get()


def _split_normal(x: Value) -> tuple[Value, Value]:
    """Of a positive, normal number. Any other gives a mantissa within the range too."""
    form, unsigned = FORMATS[x.type], x.type.unsigned
    carried = x.bitcast(unsigned) + (1 << form.mantissa_bits - 1)  # From 1.5 on, that reaches the exponent.
    mantissa = (carried & (1 << form.mantissa_bits) - 1) + x.like(0.75).bitcast(unsigned)
    exponent = carried >> form.mantissa_bits | x.like(1 / form.epsilon).bitcast(unsigned)
    return mantissa.bitcast(x.type), exponent.bitcast(x.type) - (1 / form.epsilon + form.bias)


def _split_any(x: Value, may_be_subnormal: bool) -> tuple[Value, Value]:
    form = FORMATS[x.type]
    if may_be_subnormal:
        is_subnormal = x < form.smallest_normal
        mantissa, exponent = _split_normal(select(is_subnormal, x * (1 / form.epsilon), x))
        exponent -= select(is_subnormal, x.like(float(form.mantissa_bits)), 0.0)
    else:
        mantissa, exponent = _split_normal(x)
    special = select(x == 0.0, -math.inf, select(x < 0.0, math.nan, x))
    return mantissa, select((x > 0.0) & (x < math.inf), exponent, special)


def reciprocal_square_root(x: Value) -> Value:
    if x.type is not F32 or not x.function.target.has_avx512:
        return 1.0 / square_root(x)
    estimate = _avx512("rsqrt14", x)
    error = multiply_add(-(x * estimate), estimate, 1.0)
    return select(error == error, multiply_add(0.5 * estimate, error, estimate), estimate)
