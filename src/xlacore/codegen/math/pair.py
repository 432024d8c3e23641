"""Arithmetic in twice a float's precision."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Union

from xlacore.codegen.flow import Variable
from xlacore.codegen.math.primitives import polynomial, product_error
from xlacore.codegen.math.roots import square_root
from xlacore.codegen.values import Value, multiply_add, select

# A constant is a float, or its high and low parts.
Constant = float | tuple[float, float]
PairOperand = Union["Pair", Value, Constant]

_MAX_UNROLLED_STEPS = 6


class Pair:
    """`high` is what plain arithmetic would give, and `low` is its error, or None where there is none.

    Products and quotients take `low` to be small, so normalise after a difference that may cancel.
    """

    __slots__ = ("high", "low")

    def __init__(self, high: Value, low: Value | None = None) -> None:
        self.high = high
        self.low = low

    def like(self, other: PairOperand) -> Pair:
        if isinstance(other, tuple):
            return Pair(self.high.like(other[0]), self.high.like(other[1]))
        return other if isinstance(other, Pair) else Pair(self.high.like(other))

    @property
    def error(self) -> Value:
        return self.high.like(0.0) if self.low is None else self.low

    def _plus_errors(self, other: Pair, high: Value, error: Value) -> Pair:
        if self.low is not None and other.low is not None:
            return Pair(high, error + (self.low + other.low))
        low = other.low if self.low is None else self.low
        return Pair(high, error if low is None else error + low)

    def __add__(self, operand: PairOperand) -> Pair:
        other = self.like(operand)
        high = self.high + other.high
        taken = high - self.high
        return self._plus_errors(other, high, (self.high - (high - taken)) + (other.high - taken))

    def add_smaller(self, operand: PairOperand) -> Pair:
        """A cheaper sum, for when this is zero or has the larger exponent."""
        other = self.like(operand)
        high = self.high + other.high
        return self._plus_errors(other, high, other.high - (high - self.high))

    def __neg__(self) -> Pair:
        return Pair(-self.high, None if self.low is None else -self.low)

    def __sub__(self, other: PairOperand) -> Pair:
        return self + -self.like(other)

    def __mul__(self, operand: PairOperand) -> Pair:
        other = self.like(operand)
        high = self.high * other.high
        low = product_error(self.high, other.high, high)
        if other.low is not None:
            low = multiply_add(self.high, other.low, low)
        return Pair(high, low if self.low is None else multiply_add(self.low, other.high, low))

    def __truediv__(self, operand: PairOperand) -> Pair:
        other = self.like(operand)
        inverse = 1.0 / other.high
        high = inverse if self.high.constant == 1 else self.high * inverse
        excess = product_error(high, other.high, self.high)
        if other.low is not None:
            excess = multiply_add(high, other.low, excess)
        return Pair(high, (-excess if self.low is None else self.low - excess) * inverse)

    def reciprocal(self) -> Pair:
        return self.like(1.0) / self

    def scaled(self, power_of_two: Value | float) -> Pair:
        """Times a factor that rounds nothing."""
        return Pair(self.high * power_of_two, None if self.low is None else self.low * power_of_two)

    def square_root(self) -> Pair:
        root = square_root(self.high)
        return Pair(root, (self.error - product_error(root, root, self.high)) / (root + root))

    def normalised(self) -> Pair:
        return Pair(self.high).add_smaller(self.error)

    def rounded(self) -> Value:
        return self.high + self.error

    def rounded_or_infinite(self) -> Value:
        """Keeps an infinity, whose error is NaN."""
        return self.high + select(abs(self.error) < math.inf, self.error, 0.0)

    def where(self, condition: Value, otherwise: PairOperand) -> Pair:
        other = self.like(otherwise)
        low = None if self.low is None and other.low is None else select(condition, self.error, other.error)
        return Pair(select(condition, self.high, other.high), low)

    def polynomial(self, coefficients: Sequence[Constant]) -> Pair:
        """The leading coefficients that have two parts are applied in full precision."""
        exact = [c for c in coefficients if isinstance(c, tuple)]
        result = Pair(polynomial(self.high, [c for c in coefficients if not isinstance(c, tuple)]))
        if len(exact) <= _MAX_UNROLLED_STEPS:
            for coefficient in reversed(exact):
                result = result * self + coefficient
            return result
        function, parts = self.high.function, [part for c in reversed(exact) for part in c]
        table = function.table(f"xlacore_series_{zlib.crc32(repr(parts).encode())}", parts, self.high.type)
        total = PairVariable(result)
        with function.loop(0, len(parts), 2) as k:
            total.set(total.get() * self + Pair((table + k).load(), (table + k + 1).load()))
        return total.get()


class PairVariable:
    def __init__(self, initial: Pair) -> None:
        self._high = Variable(initial.high)
        self._low = Variable(initial.error.spread(initial.high.lanes))

    def get(self) -> Pair:
        return Pair(self._high.get(), self._low.get())

    def set(self, value: Pair) -> None:
        self._high.set(value.high)
        self._low.set(value.error)
