"""Simplification, common subexpressions, constant folding and loop-invariant code, in one walk.

No rewrite here changes a value.
"""

from xlacore.passes.simplify.graph import simplify

__all__ = ["simplify"]
