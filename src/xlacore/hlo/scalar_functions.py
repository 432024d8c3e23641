"""Recognises computations over scalars that mean the same over whole arrays."""

from __future__ import annotations

import weakref

from xlacore._ext.interrupts import shielded
from xlacore.hlo.ir import HloComputation, callees_first

IDENTITIES_ON_SCALARS = frozenset({"broadcast", "reshape", "transpose"})
_STRUCTURAL = IDENTITIES_ON_SCALARS | {
    "parameter", "constant", "tuple", "get-tuple-element", "opt-barrier", "bitcast-convert",
}  # fmt: skip

_known: weakref.WeakKeyDictionary[HloComputation, bool] = shielded(weakref.WeakKeyDictionary())


def is_elementwise(computation: HloComputation) -> bool:
    """Whether it has only scalars, and no control flow but calls of other such computations."""
    for each in callees_first(computation, _known):
        _known[each] = all(
            all(leaf.rank == 0 for leaf in i.shape.leaves())
            and (i.definition.elementwise or i.opcode in _STRUCTURAL or (i.opcode == "call" and _known[i["to_apply"]]))
            for i in each.instructions
        )
    return _known[computation]
