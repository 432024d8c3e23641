"""Symbolic indices: sums of bounded symbols and of quotients, kept in a form where equal sums compare equal.

A remainder is written `x - d * (x // d)`, so a reshape followed by its inverse cancels by plain addition.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Symbol:
    """An unknown within `low..high`.

    `binding` is what stands for it in generated code. `sources` are the indices that its value was read at.
    """

    __slots__ = ("binding", "high", "lanes", "low", "sources")

    def __init__(self, low: int, high: int, binding: Any = None, lanes: int = 1, sources: Point = ()) -> None:
        self.low, self.high, self.binding, self.lanes, self.sources = low, high, binding, lanes, sources


class Quotient(NamedTuple):
    """`dividend // divisor`, where the dividend is never negative."""

    dividend: Index
    divisor: int
    low: int
    high: int
    lanes: int


Atom = Symbol | Quotient


class Index:
    """`offset` plus each atom times its coefficient. Its value always lies within `low..high`."""

    __slots__ = ("_hash", "high", "low", "offset", "terms")

    def __init__(self, terms: dict[Atom, int], offset: int = 0) -> None:
        self.terms = terms
        self.offset = offset
        low = high = offset
        for atom, coefficient in terms.items():
            low += coefficient * (atom.low if coefficient > 0 else atom.high)
            high += coefficient * (atom.high if coefficient > 0 else atom.low)
        self.low, self.high = low, high
        self._hash = 0

    @staticmethod
    def of(value: Index | Symbol | int) -> Index:
        if isinstance(value, Index):
            return value
        if isinstance(value, Symbol):
            return Index({value: 1}) if value.low < value.high else Index({}, value.low)
        return Index({}, value)

    @property
    def lanes(self) -> int:
        return max([atom.lanes for atom in self.terms], default=1)

    def _within(self, low: int, high: int) -> Index:
        self.low, self.high = max(self.low, low), min(self.high, high)
        return self

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            if not other:
                return self
            return Index(self.terms, self.offset + other)._within(self.low + other, self.high + other)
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
        terms = {atom: coefficient * factor for atom, coefficient in self.terms.items()}
        return Index(terms, self.offset * factor)._within(*sorted((self.low * factor, self.high * factor)))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        low, high = self.low // divisor, self.high // divisor
        if low == high:
            return Index({}, low)
        whole = Index({atom: c // divisor for atom, c in self.terms.items() if c % divisor == 0})
        rest = Index({atom: c for atom, c in self.terms.items() if c % divisor}, self.offset)
        return (whole + rest._divide_remainder(divisor))._within(low, high)

    def _divide_remainder(self, divisor: int) -> Index:
        """The quotient of a sum in which no coefficient is a multiple of the divisor."""
        shift = self.low // divisor
        if shift == self.high // divisor:
            return Index({}, shift)
        for factor in sorted({math.gcd(c, divisor) for c in self.terms.values()} - {1}, reverse=True):
            coarser = self // factor
            if coarser.terms.keys() <= self.terms.keys():
                return coarser // (divisor // factor)
        dividend = self - shift * divisor
        return Index({Quotient(dividend, divisor, 0, dividend.high // divisor, self.lanes): 1}, shift)

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        quotient = self // divisor
        return quotient, (self - quotient * divisor)._within(0, divisor - 1)

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def atoms(self) -> Iterator[Atom]:
        """Every atom that the value depends on, at any depth."""
        for atom in self.terms:
            yield atom
            for inner in atom.sources if isinstance(atom, Symbol) else (atom.dividend,):
                yield from inner.atoms()

    def stride(self, symbol: Symbol) -> int | None:
        """How much the value grows with the symbol, or None if that is not constant."""
        for atom in self.terms:
            for inner in atom.sources if isinstance(atom, Symbol) else (atom.dividend,):
                if inner.stride(symbol) != 0:
                    return None
        return self.terms.get(symbol, 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.offset == other.offset and self.terms == other.terms

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash((frozenset(self.terms.items()), self.offset))
        return self._hash

    def __repr__(self) -> str:
        def name(atom: Atom) -> str:
            return f"s[{atom.low}..{atom.high}]" if isinstance(atom, Symbol) else f"({atom.dividend}) // {atom.divisor}"

        return " + ".join([*(f"{c} * {name(atom)}" for atom, c in self.terms.items()), str(self.offset)])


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
    flat = ZERO
    for index, size in zip(point, dimensions, strict=True):
        flat = index if flat is ZERO else flat * size + index
    return flat


def unflatten(flat: Index, dimensions: Sequence[int]) -> Point:
    """The point at a position in row-major order. What lies beyond the end goes to the first dimension over 1."""
    point = [ZERO] * len(dimensions)
    wide = [dimension for dimension, size in enumerate(dimensions) if size != 1]
    for dimension in wide[:0:-1]:
        flat, point[dimension] = divmod(flat, dimensions[dimension])
    if wide:
        point[wide[0]] = flat
    return tuple(point)
