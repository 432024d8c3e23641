"""Integer arrays whose elements follow from their positions, such as `2 * arange(n) + 1`."""

from __future__ import annotations

import numpy as np

from xlacore.hlo.index import Index, Point, never_holds
from xlacore.hlo.indexing import MOVEMENT, operand_reads
from xlacore.hlo.ir import Instruction
from xlacore.hlo.large_constants import is_large

# Instructions that one question may visit. JAX spells an index of three components in about forty.
_MOST_VISITS = 96


class _UnknownError(Exception):
    pass


def known_integer(array: Instruction, point: Point) -> Index | None:
    """The element at a point, if it is a function of the point alone that an index can express."""
    try:
        return _Analysis().value(array, point)
    except _UnknownError:
        return None


class _Analysis:
    def __init__(self) -> None:
        self._values: dict[tuple[Instruction, Point], Index] = {}
        self._visits = 0

    def value(self, array: Instruction, point: Point) -> Index:
        if (array, point) not in self._values:
            self._visits += 1
            if (
                self._visits > _MOST_VISITS
                or not array.shape.element_type.is_integer
                or array.shape.element_type.is_small
            ):
                raise _UnknownError
            value, limits = self._compute(array, point), np.iinfo(array.shape.dtype)
            if value.low < limits.min or value.high > limits.max:  # It may wrap around.
                raise _UnknownError
            self._values[array, point] = value
        return self._values[array, point]

    def _compute(self, array: Instruction, point: Point) -> Index:
        opcode, operands = array.opcode, array.operands
        if opcode == "iota":
            index: Index = point[array["dimension"]]
            return index
        if opcode == "constant":
            return _progression(array, point)
        if opcode in MOVEMENT:
            read = next(r for r in operand_reads(array, point, _unknown) if not never_holds(r.guard))
            if any(margin.low < 0 for margin in read.guard):
                raise _UnknownError
            return self.value(read.operand, read.point)
        if opcode == "select":
            return self.value(operands[1 if self._holds(operands[0], point) else 2], point)
        if opcode in ("convert", "negate"):
            return self.value(operands[0], point) * (-1 if opcode == "negate" else 1)
        if opcode not in ("add", "subtract", "multiply", "maximum", "minimum"):
            raise _UnknownError
        a, b = self.value(operands[0], point), self.value(operands[1], point)
        if opcode in ("add", "subtract"):
            return a + b if opcode == "add" else a - b
        if opcode != "multiply":
            return a if _is_positive(a - b, or_zero=True) == (opcode == "maximum") else b
        if a.terms and b.terms:
            raise _UnknownError
        return a * b.offset if a.terms else b * a.offset

    def _holds(self, condition: Instruction, point: Point) -> bool:
        """A comparison that comes out the same at every position, as the test for a negative index mostly does."""
        if condition.opcode != "compare" or condition["direction"] in ("EQ", "NE"):
            raise _UnknownError
        a, b = (self.value(operand, point) for operand in condition.operands)
        direction = condition["direction"]
        return _is_positive(a - b if direction in ("GT", "GE") else b - a, or_zero=direction in ("GE", "LE"))


def _is_positive(index: Index, or_zero: bool) -> bool:
    least = 0 if or_zero else 1
    if index.low < least <= index.high:
        raise _UnknownError
    return index.low >= least


def _unknown(array: Instruction, point: Point, high: int) -> Index:
    raise _UnknownError


def _progression(constant: Instruction, point: Point) -> Index:
    """A constant that grows by equal steps along each dimension in which the point varies."""
    sizes = constant.shape.dimensions
    if is_large(constant.shape) or any(index.low < 0 or index.high >= n for index, n in zip(point, sizes, strict=True)):
        raise _UnknownError
    # Python's integers, since a step may not fit the type.
    part = constant["literal"][(*(slice(index.low, index.high + 1) for index in point), ...)].astype(object)
    value = Index.of(part.flat[0])
    for dimension, index in enumerate(point):
        steps = set(np.diff(part, axis=dimension).flat)
        if len(steps) > 1:
            raise _UnknownError
        value += (index - index.low) * sum(steps)
    return value
