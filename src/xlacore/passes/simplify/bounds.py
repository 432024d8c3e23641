"""The least and the greatest value of integers, and the tests that those decide.

JAX writes `x[i]` as `x[where(i < 0, i + n, i)]`, and a scatter tests that its index is in range. For a loop's counter
both come out the same in every step, so they vanish, and a read and a write of `x[i]` are seen to be of one place.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.passes.simplify.folding import splat_value

_MOST_DEPTH = 12  # An index is a few operations from its counter. Looking no further keeps the recursion short.
_SELECTIONS = frozenset({"broadcast", "reshape", "transpose", "reverse", "slice", "dynamic-slice", "gather"})
MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "EQ": "EQ", "NE": "NE"}


class Interval(NamedTuple):
    low: int
    high: int

    def is_within(self, other: tuple[int, int]) -> bool:
        return other[0] <= self.low and self.high <= other[1]


class Bounds:
    """Of all the elements of each integer array in a graph. They are found when first asked for."""

    def __init__(self) -> None:
        self._known: dict[Instruction, Interval] = {}

    def of(self, x: Instruction, depth: int = 0) -> Interval:
        if x not in self._known:
            whole = Interval(*x.shape.element_type.bounds)
            found = self._exact(x, depth + 1) if depth < _MOST_DEPTH else None
            self._known[x] = found if found and found.is_within(whole) else whole  # Otherwise it may wrap around.
        return self._known[x]

    def _exact(self, x: Instruction, depth: int) -> Interval | None:
        """As if the type had no limits."""
        opcode = x.opcode
        if (value := splat_value(x)) is not None:
            return Interval(int(value), int(value))
        if opcode == "iota":
            return Interval(0, x.shape.dimensions[x["dimension"]] - 1)
        if opcode in _SELECTIONS or (opcode == "convert" and x.operands[0].shape.element_type.is_integer):
            return self.of(x.operands[0], depth)
        if opcode not in ("add", "subtract", "multiply", "minimum", "maximum", "select"):
            return None
        a, b = (self.of(operand, depth) for operand in x.operands[-2:])
        if opcode == "add":
            return Interval(a.low + b.low, a.high + b.high)
        if opcode == "subtract":
            return Interval(a.low - b.high, a.high - b.low)
        if opcode == "multiply":
            corners = [m * n for m in a for n in b]
            return Interval(min(corners), max(corners))
        if opcode == "select":
            return Interval(min(a.low, b.low), max(a.high, b.high))
        return Interval(*map(min if opcode == "minimum" else max, a, b))

    def bound_counters(self, test: Instruction, counters: Mapping[Instruction, tuple[Instruction, int]]) -> None:
        """Notes what holds in a loop's body. Each counter comes with its initial value and its constant step.

        Call this once the test is in the graph, since that also sees the counters' values after the last step.
        """
        limits = [
            self._most_steps(*counters[x], direction, stop) for x, direction, stop in _tests(test) if x in counters
        ]
        if (steps := min(filter(None, limits), default=None)) is None:
            return
        for counter, (initial, step) in counters.items():
            first, travel = self.of(initial), step * (steps - 1)
            self._narrow(counter, Interval(first.low + min(travel, 0), first.high + max(travel, 0)))
        for x, direction, stop in _tests(test):  # A counter that is tested has a bound of its own.
            if x in counters and self._most_steps(*counters[x], direction, stop):
                first, last = self.of(counters[x][0]), self._last(direction, stop)
                self._narrow(x, Interval(first.low, last) if counters[x][1] > 0 else Interval(last, first.high))

    def _narrow(self, counter: Instruction, interval: Interval) -> None:
        if interval.is_within(counter.shape.element_type.bounds):
            self._known[counter] = interval

    def _last(self, direction: str, stop: Instruction) -> int:
        """The furthest value that can pass the test."""
        low, high = self.of(stop)
        return high - (direction == "LT") if direction in ("LT", "LE") else low + (direction == "GT")

    def _most_steps(self, initial: Instruction, step: int, direction: str, stop: Instruction) -> int | None:
        """At least 1; or None if the counter moves away from the stop, or could wrap around before it gets there."""
        if direction not in (("LT", "LE") if step > 0 else ("GT", "GE")):
            return None
        first, last = self.of(initial), self._last(direction, stop)
        if not Interval(last + step, last + step).is_within(initial.shape.element_type.bounds):
            return None
        distance = last - (first.low if step > 0 else first.high)
        return distance // step + 1 if distance * step >= 0 else None

    def simpler(self, instruction: Instruction) -> Instruction | None:
        """For an elementwise op whose last operand is an integer."""
        opcode, operands = instruction.opcode, instruction.operands
        if opcode == "compare":
            holds = _decided(instruction["direction"], *map(self.of, operands))
            return None if holds is None else compose.full(holds, instruction.shape)
        if opcode == "convert" and operands[0].opcode == "convert":
            (source,) = operands[0].operands
            if source.shape.element_type.is_integer and self.of(source).is_within(
                operands[0].shape.element_type.bounds
            ):
                return compose.convert(source, instruction.shape.element_type)
        if opcode in ("minimum", "maximum"):
            for x, y in (operands, operands[::-1]):
                if _decided("LE" if opcode == "minimum" else "GE", self.of(x), self.of(y)):
                    return x
        if opcode == "clamp" and self.of(operands[1]).is_within((self.of(operands[0]).high, self.of(operands[2]).low)):
            return operands[1]
        return None


def _tests(condition: Instruction, depth: int = 0) -> Iterator[tuple[Instruction, str, Instruction]]:
    """Comparisons of integers that hold whenever the condition does, each both ways round."""
    if condition.opcode == "and" and depth < 3:
        for operand in condition.operands:
            yield from _tests(operand, depth + 1)
    elif condition.opcode == "compare" and condition.operands[0].shape.element_type.is_integer:
        x, y = condition.operands
        yield x, condition["direction"], y
        yield y, MIRRORED[condition["direction"]], x


def _decided(direction: str, a: Interval, b: Interval) -> bool | None:
    if direction in ("GT", "GE"):
        return _decided(MIRRORED[direction], b, a)
    if direction in ("EQ", "NE"):
        return direction == "NE" if a.high < b.low or b.high < a.low else None
    if direction == "LT":
        return True if a.high < b.low else False if a.low >= b.high else None
    return True if a.high <= b.low else False if a.low > b.high else None
