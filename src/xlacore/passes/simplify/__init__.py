"""Simplification, common subexpressions, constant folding and loop-invariant code, in one walk.

No rewrite here changes a value.
"""

from xlacore.hlo.ir import HloComputation
from xlacore.passes.simplify.graph import Graph


def simplify(computation: HloComputation) -> HloComputation:
    return Graph().simplified(computation)
