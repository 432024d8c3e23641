"""Symbolic indices: sums of bounded symbols and of quotients, kept in a form where equal sums compare equal.

A remainder is written `x - d * (x // d)`, so a reshape followed by its inverse cancels by plain addition. Such terms
are far larger than their sum, and grow with each product. Before they could outgrow 64 bits, the sum is sealed: it
becomes one atom, with the sum's own bounds. Atoms are shared between indices, so nothing may walk them as a tree.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from xlacore.hlo.ir import post_order

# How large the terms of a sum may grow. The difference of two such sums, as in a dividend, still fits an s64.
_MAX_REACH = 1 << 61
# Vectors divide 32-bit integers several times faster than wider ones.
_NARROW = 1 << 31


class Symbol:
    """An unknown within `low..high`.

    `binding` is what stands for it in generated code. `sources` are the indices that its value was read at.
    """

    __slots__ = ("binding", "high", "inputs", "lanes", "low", "sources")

    def __init__(self, low: int, high: int, binding: Any = None, lanes: int = 1, sources: Point = ()) -> None:
        self.low, self.high, self.binding, self.lanes, self.sources = low, high, binding, lanes, sources
        self.inputs = _symbols_in(sources)

    def __repr__(self) -> str:
        return f"s[{self.low}..{self.high}]"


class _Derived:
    """A function of one index, whose result lies within `low..high`. `inputs` are the symbols that it depends on."""

    __slots__ = ("_hash", "_key", "high", "inputs", "lanes", "low", "sources")

    def __init__(self, source: Index, low: int, high: int, *attributes: int) -> None:
        self.sources: Point = (source,)
        self.low, self.high, self.lanes, self.inputs = low, high, source.lanes, _symbols_in(self.sources)
        self._key = (low, high, *attributes)
        self._hash = hash((source, self._key))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Derived) or self._key != other._key or self.sources != other.sources:
            return False
        other.sources = self.sources  # Comparing these two again, as their users will, then takes one step.
        return True


class Quotient(_Derived):
    """`dividend // divisor`, where the dividend is never negative."""

    __slots__ = ("divisor",)

    def __init__(self, dividend: Index, divisor: int) -> None:
        super().__init__(dividend, 0, dividend.high // divisor, divisor)
        self.divisor = divisor

    @property
    def dividend(self) -> Index:
        return self.sources[0]

    def of(self, number: int) -> int:
        return number // self.divisor

    def __repr__(self) -> str:
        return f"({self.dividend}) // {self.divisor}"


class Clamp(_Derived):
    """The nearest value to an index within `low..high`. With the index's own bounds, it only seals it."""

    __slots__ = ()

    def of(self, number: int) -> int:
        return min(max(number, self.low), self.high)

    def __repr__(self) -> str:
        return f"clamp({self.sources[0]}, {self.low}, {self.high})"


Atom = Symbol | Quotient | Clamp
_NO_SYMBOLS: frozenset[Symbol] = frozenset()


def _symbols_in(indices: Point) -> frozenset[Symbol]:
    if not indices:
        return _NO_SYMBOLS
    atoms = [atom for index in indices for atom in index.terms]
    return frozenset([atom for atom in atoms if isinstance(atom, Symbol)]).union(*[atom.inputs for atom in atoms])


class Index:
    """`offset` plus each atom times its coefficient. Its value always lies within `low..high`.

    `reach` is the largest magnitude that it could have if its atoms were unrelated.
    """

    __slots__ = ("_hash", "high", "lanes", "low", "offset", "reach", "terms")
    low: int
    high: int
    lanes: int

    def __init__(self, terms: dict[Atom, int], offset: int = 0) -> None:
        self.terms = terms
        self.offset = offset
        low = high = offset
        lanes = 1
        for atom, coefficient in terms.items():
            if coefficient > 0:
                low += coefficient * atom.low
                high += coefficient * atom.high
            else:
                low += coefficient * atom.high
                high += coefficient * atom.low
            if atom.lanes > lanes:
                lanes = atom.lanes
        self.low, self.high, self.lanes = low, high, lanes
        self.reach = high if high > -low else -low
        self._hash = 0

    @staticmethod
    def of(value: Index | Atom | int) -> Index:
        if isinstance(value, Index):
            return value
        if isinstance(value, Atom):
            return Index({value: 1}) if value.low < value.high else Index({}, value.low)
        return Index({}, value)

    def _within(self, low: int, high: int) -> Index:
        if low > self.low:
            self.low = low
        if high < self.high:
            self.high = high
        return self

    def clamped(self, low: int, high: int) -> Index:
        """The nearest value within `low..high`, as one atom."""
        return Index.of(Clamp(self, min(max(self.low, low), high), min(max(self.high, low), high)))

    def _sealed(self) -> Index:
        return self.clamped(self.low, self.high) if self.reach > max(-self.low, self.high) else self

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            if not other:
                return self
            return Index(self.terms, self.offset + other)._within(self.low + other, self.high + other)
        if self.reach + other.reach > _MAX_REACH:
            self, other = self._sealed(), other._sealed()
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            if total := terms.get(atom, 0) + coefficient:
                terms[atom] = total
            else:
                del terms[atom]
        return Index(terms, self.offset + other.offset)._within(self.low + other.low, self.high + other.high)

    def __mul__(self, factor: int) -> Index:
        if factor in (0, 1):
            return self if factor else ZERO
        if self.reach * abs(factor) > _MAX_REACH:
            self = self._sealed()
        terms = {atom: coefficient * factor for atom, coefficient in self.terms.items()}
        low, high = (self.low, self.high) if factor > 0 else (self.high, self.low)
        return Index(terms, self.offset * factor)._within(low * factor, high * factor)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> Index:
        return self._divide(divisor, {})

    def _divide(self, divisor: int, known: dict[tuple[Index, int], Index]) -> Index:
        """`known` holds the quotients found on the way, since a sum of many digits meets each of them often."""
        if divisor == 1:
            return self
        low, high = self.low // divisor, self.high // divisor
        if low == high:
            return Index({}, low)
        whole = Index({atom: c // divisor for atom, c in self.terms.items() if c % divisor == 0})
        rest = Index({atom: c for atom, c in self.terms.items() if c % divisor}, self.offset)
        rest._within(self.low - whole.high * divisor, self.high - whole.low * divisor)
        if rest.high - rest.low > max(self.high - self.low, _NARROW - divisor):
            return self._quotient(divisor)  # The terms cancel, and apart they would need wider arithmetic.
        if (rest, divisor) not in known:
            known[rest, divisor] = rest._divide_remainder(divisor, known)
        return (whole + known[rest, divisor])._within(low, high)

    def _divide_remainder(self, divisor: int, known: dict[tuple[Index, int], Index]) -> Index:
        """The quotient of a sum in which no coefficient is a multiple of the divisor."""
        if self.low // divisor == self.high // divisor:
            return Index({}, self.low // divisor)
        for factor in sorted({math.gcd(c, divisor) for c in self.terms.values()} - {1}, reverse=True):
            coarser = self._divide(factor, known)
            if coarser.terms.keys() <= self.terms.keys():
                return coarser._divide(divisor // factor, known)
        return self._quotient(divisor)

    def _quotient(self, divisor: int) -> Index:
        shift = self.low // divisor
        return Index({Quotient(self - shift * divisor, divisor): 1}, shift)

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        quotient = self // divisor
        return quotient, (self - quotient * divisor)._within(0, divisor - 1)

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def atoms(self) -> list[Atom]:
        """Every atom that the value depends on, at any depth: each once, and after those that it depends on."""
        return post_order(self.terms, lambda atom: [inner for source in atom.sources for inner in source.terms])

    def stride(self, symbol: Symbol) -> int | None:
        """How much the value grows with the symbol, or None if that is not constant."""
        for atom in self.terms:
            if symbol in atom.inputs:
                return None
        return self.terms.get(symbol, 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.offset == other.offset and self.terms == other.terms

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash((frozenset(self.terms.items()), self.offset))
        return self._hash

    def __repr__(self) -> str:
        return " + ".join([*(f"{c} * {atom}" for atom, c in self.terms.items()), str(self.offset)])


ZERO = Index({})
# The position of an element: an index for each dimension.
Point = tuple[Index, ...]
# A condition: that none of these is negative.
Guard = tuple[Index, ...]


@functools.cache
def lane_index(lanes: int) -> Index:
    """Each lane's own number, in a vector of that many."""
    return Index.of(Symbol(0, lanes - 1, lanes=lanes))


def within(index: Index, low: int, high: int) -> Guard:
    """The condition `low <= index <= high`, less what is known to hold."""
    return tuple([margin for margin in (index - low, high - index) if margin.low < 0])


def never_holds(guard: Guard) -> bool:
    return any(margin.high < 0 for margin in guard)


def flatten(point: Sequence[Index], dimensions: Sequence[int]) -> Index:
    """The position in row-major order."""
    if len(point) == len(dimensions) == 1:
        return point[0]
    terms: dict[Atom, int] = {}
    offset = low = high = reach = 0
    stride = math.prod(dimensions)
    for index, size in zip(point, dimensions, strict=True):
        stride //= size or 1
        for atom, coefficient in index.terms.items():
            if total := terms.get(atom, 0) + coefficient * stride:
                terms[atom] = total
            else:
                terms.pop(atom, None)
        offset += index.offset * stride
        low += index.low * stride
        high += index.high * stride
        reach += index.reach * stride
    if reach > _MAX_REACH and (sealed := [index._sealed() for index in point]) != list(point):
        return flatten(sealed, dimensions)
    return Index(terms, offset)._within(low, high)


def unflatten(flat: Index, dimensions: Sequence[int]) -> Point:
    """The point at a position in row-major order. What lies beyond the end goes to the first dimension over 1."""
    point = [ZERO] * len(dimensions)
    wide = [dimension for dimension, size in enumerate(dimensions) if size != 1]
    for dimension in wide[:0:-1]:
        flat, point[dimension] = divmod(flat, dimensions[dimension])
    if wide:
        point[wide[0]] = flat
    return tuple(point)
