"""Cheaper forms of a scatter."""

from __future__ import annotations

from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.reducers import identity, monoids
from xlacore.hlo.term import Term

# The result is converted there and back, and so is no longer updated in place. That must be a small part of the work.
_UPDATES_FOR_EACH_ELEMENT = 8
_LEAST_UPDATES = 4096  # Fewer do not earn back two more kernels.


def rewrite_scatter(scatter: Instruction) -> Instruction | None:
    """Many floats into their maxima or minima.

    The maximum of two scalar floats takes several instructions, to pass NaN on and to order the zeros. That of two
    integers is one comparison, which mostly finds nothing to store, and floats turn into integers a vector at a time.
    """
    opcodes = monoids(scatter["to_apply"])
    if opcodes not in (("maximum",), ("minimum",)) or not scatter.shape.element_type.is_float:
        return None
    (x, indices, updates), own, (opcode,) = scatter.operands, scatter.shape.element_type, opcodes
    has_windows = any(updates.shape.dimensions[d] > 1 for d in scatter["update_window_dims"])
    if has_windows or updates.shape.size < max(_UPDATES_FOR_EACH_ELEMENT * x.shape.size, _LEAST_UPDATES):
        return None
    winner = identity("minimum" if opcode == "maximum" else "maximum", own.signed)  # Which turns back into a NaN.

    def turned(bits: Term) -> Term:
        """Between a float's bits and an integer of the same order, either way."""
        return bits ^ (bits >> own.bits - 1 & (1 << own.bits - 1) - 1)

    def keys(floats: Term) -> Term:
        return (floats != floats).select(winner, turned(floats.bitcast(own.signed)))

    old = keys(Term(x))
    attributes = {**scatter.attributes, "to_apply": compose.binary_computation(opcode, own.signed)}
    new = Term(make("scatter", old.instruction, indices, keys(Term(updates)).instruction, **attributes))
    return (new == old).select(x, turned(new).bitcast(own)).instruction  # A NaN that was there keeps its payload.
