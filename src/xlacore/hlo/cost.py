"""Operation counts of a program as written."""

from __future__ import annotations

import weakref
from collections.abc import Iterable

from xlacore._ext.interrupts import shielded
from xlacore.hlo.definition import Cost
from xlacore.hlo.ir import HloComputation, callees_first

# Without it, a callee shared at every level of nesting would be counted exponentially often.
_known: weakref.WeakKeyDictionary[HloComputation, Cost] = shielded(weakref.WeakKeyDictionary())


def computation_cost(computation: HloComputation, times: int = 1) -> Cost:
    """The sum over its instructions. A loop's body counts once, and a conditional as its dearest branch."""
    for each in callees_first(computation, _known):
        _known[each] = total_cost(i.definition.cost(i) for i in each.instructions)
    flops, transcendentals = _known[computation]
    return Cost(flops * times, transcendentals * times)


def total_cost(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))
