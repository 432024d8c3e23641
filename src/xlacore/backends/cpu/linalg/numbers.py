"""Real or complex values and matrices, so that each routine is written once for both."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.transposing import transposed
from xlacore.codegen.values import Value, multiply_add, select

Count: TypeAlias = Value | int


class Number:
    """A real value, or a complex one's real and imaginary parts. Each is a scalar or a vector."""

    __slots__ = ("parts",)

    def __init__(self, *parts: Value) -> None:
        self.parts = parts

    @property
    def real(self) -> Value:
        return self.parts[0]

    @property
    def is_complex(self) -> bool:
        return len(self.parts) == 2

    def map(self, change: Callable[[Value], Value]) -> Number:
        return Number(*map(change, self.parts))

    def like(self, real: Value | float) -> Number:
        """A real number, with as many parts as this."""
        return Number(*(self.real.like(part) for part in (real, 0)[: len(self.parts)]))

    def spread(self, lanes: int) -> Number:
        return self.map(lambda part: part.spread(lanes))

    def conjugate(self) -> Number:
        return Number(self.real, *(-imag for imag in self.parts[1:]))

    def where(self, condition: Value, otherwise: Number) -> Number:
        return Number(*(select(condition, *pair) for pair in zip(self.parts, otherwise.parts, strict=True)))

    def pivot_size(self) -> Value:
        """What LAPACK chooses pivots by."""
        return abs(self.real) + abs(self.parts[1]) if self.is_complex else abs(self.real)

    def __neg__(self) -> Number:
        return self.map(Value.__neg__)

    def __add__(self, other: Number) -> Number:
        return Number(*map(Value.__add__, self.parts, other.parts))

    def __sub__(self, other: Number) -> Number:
        return Number(*map(Value.__sub__, self.parts, other.parts))

    def __mul__(self, other: Number) -> Number:
        if not self.is_complex:
            return Number(self.real * other.real)
        (a, b), (c, d) = self.parts, other.parts
        return Number(multiply_add(a, c, -(b * d)), multiply_add(a, d, b * c))

    def plus_product(self, x: Number, y: Number) -> Number:
        if not self.is_complex:
            return Number(multiply_add(x.real, y.real, self.real))
        (real, imag), (a, b), (c, d) = self.parts, x.parts, y.parts
        return Number(multiply_add(-b, d, multiply_add(a, c, real)), multiply_add(b, c, multiply_add(a, d, imag)))

    def minus_product(self, x: Number, y: Number) -> Number:
        return self.plus_product(-x, y)

    def __truediv__(self, other: Number) -> Number:
        """It forms no reciprocal and no square, which a subnormal or huge divisor would put out of range."""
        if not self.is_complex:
            return Number(self.real / other.real)
        scale = larger(*map(abs, other.parts))
        c, d = (part / scale for part in other.parts)
        square = multiply_add(c, c, d * d)
        return self.map(lambda part: part / scale) * Number(c / square, -d / square)


class Accumulator:
    """A variable that holds a `Number`."""

    def __init__(self, initial: Number) -> None:
        self._parts = list(map(Variable, initial.parts))

    def get(self) -> Number:
        return Number(*(part.get() for part in self._parts))

    def set(self, number: Number) -> None:
        for variable, part in zip(self._parts, number.parts, strict=True):
            variable.set(part)

    def add_product(self, x: Number, y: Number) -> None:
        self.set(self.get().plus_product(x, y))


class Matrix(NamedTuple):
    """An element of a matrix, with the ways to the others. Real and imaginary parts lie in separate planes."""

    planes: tuple[Pointer, ...]
    pitch: Count  # From one row to the next.
    step: Count | None = None  # From one column to the next. None for neighbours, as vectors need.

    def at(self, row: Count, column: Count = 0) -> Matrix:
        down, across = _times(row, self.pitch), _times(column, 1 if self.step is None else self.step)
        return self._replace(planes=tuple(plane + down + across for plane in self.planes))

    def strided(self) -> Matrix:
        return self._replace(step=1 if self.step is None else self.step)

    def transposed(self) -> Matrix:
        return Matrix(self.planes, 1 if self.step is None else self.step, self.pitch)

    def backwards(self) -> Matrix:
        """With its rows running upwards and, if it is strided, its columns to the left."""
        return Matrix(self.planes, -self.pitch, None if self.step is None else -self.step)

    def zero(self, lanes: int = 1) -> Number:
        return Number(*(plane.function.constant(0, plane.type, lanes) for plane in self.planes))

    def load(self, lanes: int = 1) -> Number:
        return Number(*(plane.load(lanes) for plane in self.planes))

    def store(self, number: Number) -> None:
        for plane, part in zip(self.planes, number.parts, strict=True):
            plane.store(part)


def _times(count: Count, stride: Count) -> Count:
    return 0 if isinstance(count, int) and not count else count * stride


def larger(x: Value, y: Value) -> Value:
    """One instruction, since it need not say which it gives beside a NaN."""
    return select(x > y, x, y)


def across_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """All the lanes combined, as a tree."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def total(vector: Number) -> Number:
    return vector.map(lambda part: across_lanes(part, Value.__add__))


def transposed_tile(rows: list[Number]) -> list[Number]:
    planes = [transposed(plane) for plane in zip(*(row.parts for row in rows), strict=True)]
    return [Number(*parts) for parts in zip(*planes, strict=True)]
