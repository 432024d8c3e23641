"""When a reduction's terms may be reordered, and how partial results are then begun, merged and finished.

A backend that shares one result's terms among lanes or threads gives each a partial result:

    partials = reducer.identities(initials)
    partials = reducer.combine(partials, terms)  # For each of its terms, in order.
    totals = reducer.merge(partials, others)     # Pairwise, in any order.
    results = reducer.finish(initials, totals)

One that takes all terms in order starts from the initial values, and only combines.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Sequence

from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.values import Value, select
from xlacore.hlo.extremes import finds_extreme
from xlacore.hlo.indexing import reduced_sizes
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.reducers import identity, is_order_free, monoids


class Reordering(enum.Enum):
    FORBIDDEN = enum.auto()  # A reducer of the user's own, or a short sum or product of floats.
    ROUNDS = enum.auto()  # A long sum or product of floats: allowed, and it changes the rounding.
    EXACT = enum.auto()  # Integers, a maximum or an argmax: any order gives the same bits.


class Reducer:
    """The parts of a `reduce`. A state is one value for each of its inputs. Making one emits nothing."""

    def __init__(self, reduce: Instruction) -> None:
        self._reduce = reduce
        count = len(reduce.operands) // 2
        self.inputs, self.initials = reduce.operands[:count], reduce.operands[count:]
        self.computation: HloComputation = reduce["to_apply"]
        self.monoids = monoids(self.computation)
        self.terms = math.prod(reduced_sizes(reduce))  # Of each result.

    @functools.cached_property
    def reordering(self) -> Reordering:
        """What docs/numerics.md allows."""
        if self.monoids is None:
            return Reordering.EXACT if finds_extreme(self._reduce) else Reordering.FORBIDDEN
        if is_order_free(self.computation):
            return Reordering.EXACT
        return Reordering.ROUNDS if self.terms > MAX_ORDERED_TERMS else Reordering.FORBIDDEN

    @property
    def may_reorder(self) -> bool:
        return self.reordering is not Reordering.FORBIDDEN

    def identities(self, initials: Sequence[Value]) -> list[Value]:
        """Where a partial result starts. An argmax has no identity, but may meet its initial values many times."""
        if self.monoids is None:
            return list(initials)
        return [x.like(identity(opcode, x.type)) for opcode, x in zip(self.monoids, initials, strict=True)]

    def combine(self, state: Sequence[Value], later: Sequence[Value]) -> list[Value]:
        return apply_computation(self.computation, [*state, *later])

    def merge(self, first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
        """Joins two partial results, whichever has the earlier terms."""
        if self.monoids is None:  # Of two NaNs an argmax keeps the left one, so that must be the earlier.
            in_order = first[1] <= second[1]
            first, second = (
                [select(in_order, a, b) for a, b in zip(first, second, strict=True)],
                [select(in_order, b, a) for a, b in zip(first, second, strict=True)],
            )
        return self.combine(first, second)

    def finish(self, initials: Sequence[Value], totals: Sequence[Value]) -> list[Value]:
        """The results, from the merger of all partial ones."""
        return list(totals) if self.monoids is None else self.combine(initials, totals)
