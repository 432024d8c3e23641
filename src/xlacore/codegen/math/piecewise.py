"""Functions of |x| as short f32 polynomials, on 32 pieces with AVX-512 and on 8 with AVX2.

One instruction picks each lane's coefficient.
"""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.codegen.math.primitives import at_most, bits_of, by_registers, polynomial
from xlacore.codegen.values import Value
from xlacore.element_type import F32


def count_of_pieces(x: Value) -> int:
    """How many one instruction can pick from; 0 if none can."""
    target = x.function.target
    return 0 if x.type is not F32 else 32 if target.has_avx512 else 8 if "avx2" in target.features else 0


def piecewise(x: Value, numbering: tuple[float, float, int], columns: Sequence[Sequence[float]]) -> Value:
    """The piece's number is a few bits of `min(|x|, limit) + offset`, so the pieces near 0 are the narrowest.

    The first column holds each piece's centre, and the others its polynomial in the distance from there.
    """
    function, lanes, (limit, offset, shift) = x.function, x.function.target.lanes(F32), numbering

    def in_register(x: Value) -> Value:
        a = at_most(abs(x), limit)
        piece = bits_of(a + offset) >> shift

        def pick(column: Sequence[float]) -> Value:
            low = function.constants(column[:lanes], F32)
            if len(column) == lanes:
                return function.intrinsic("llvm.x86.avx2.permps", F32, lanes, low, piece)
            high = function.constants(column[lanes:], F32)
            return function.intrinsic("llvm.x86.avx512.vpermi2var.ps.512", F32, lanes, low, piece, high)

        centre, *series = map(pick, columns)
        return polynomial(a - centre, series)

    return by_registers(in_register, lanes, x)
