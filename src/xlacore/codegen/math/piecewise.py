"""Functions of |x| as 32 short f32 polynomials. With AVX-512, one instruction picks each lane's coefficient."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.codegen.math.primitives import at_most, bits_of, by_registers, polynomial
from xlacore.codegen.values import Value
from xlacore.element_type import F32

_LANES = 16


def can_pick(x: Value) -> bool:
    return x.type is F32 and x.function.target.has_avx512


def piecewise(x: Value, numbering: tuple[float, float, int], columns: Sequence[Sequence[float]]) -> Value:
    """The piece's number is five bits of `min(|x|, limit) + offset`, so the pieces near 0 are the narrowest.

    The first column holds each piece's centre, and the others its polynomial in the distance from there.
    """
    function, (limit, offset, shift) = x.function, numbering

    def in_register(x: Value) -> Value:
        a = at_most(abs(x), limit)
        piece = bits_of(a + offset) >> shift

        def pick(column: Sequence[float]) -> Value:
            low, high = function.constants(column[:_LANES], F32), function.constants(column[_LANES:], F32)
            return function.intrinsic("llvm.x86.avx512.vpermi2var.ps.512", F32, _LANES, low, piece, high)

        centre, *series = map(pick, columns)
        return polynomial(a - centre, series)

    return by_registers(in_register, _LANES, x)
