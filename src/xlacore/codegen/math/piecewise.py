"""Functions of |x| as short f32 polynomials, on 32 pieces with AVX-512 and on 8 with AVX2.

One instruction picks each lane's coefficient.
"""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.codegen.lookups import look_up, permuted_entries
from xlacore.codegen.math.primitives import at_most, bits_of, polynomial
from xlacore.codegen.values import Value, by_registers
from xlacore.element_type import F32


def count_of_pieces(x: Value) -> int:
    """How many one instruction can pick from; 0 if none can."""
    return permuted_entries(x.function.target, F32) if x.type is F32 else 0


def piecewise(x: Value, numbering: tuple[float, float, int], columns: Sequence[Sequence[float]]) -> Value:
    """The piece's number is a few bits of `min(|x|, limit) + offset`, so the pieces near 0 are the narrowest.

    The first column holds each piece's centre, and the others its polynomial in the distance from there.
    """
    function, lanes, (limit, offset, shift) = x.function, x.function.target.lanes(F32), numbering

    def in_register(x: Value) -> Value:
        a = at_most(abs(x), limit)
        piece = bits_of(a + offset) >> shift

        def pick(column: Sequence[float]) -> Value:
            return look_up(
                [function.constants(column[k : k + lanes], F32) for k in range(0, len(column), lanes)], piece
            )

        centre, *series = map(pick, columns)
        return polynomial(a - centre, series)

    return by_registers(in_register, lanes, x)
