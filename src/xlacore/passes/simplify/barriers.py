"""Takes out of a barrier whatever costs nothing to keep, since a barrier's operands have to be stored."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction, post_order, remap
from xlacore.hlo.ops import make

if TYPE_CHECKING:
    from xlacore.passes.simplify.graph import Graph


def narrowed(graph: Graph, barrier: Instruction) -> Instruction | None:
    """Constants and a loop's invariants go around the barrier, and movement is done after it, where it can fuse."""

    def goes_around(value: Instruction) -> bool:
        return value.opcode in ("constant", "iota") or graph.levels[value] < graph.level

    def moves_after(value: Instruction) -> bool:
        if goes_around(value):
            return False
        if value.opcode in ("slice", "dynamic-slice"):  # Only where that keeps no larger array alive.
            return value.operands[0].opcode == "parameter" or goes_around(value.operands[0])
        return value.opcode in ("broadcast", "reshape", "transpose")

    order = post_order(barrier.operands, lambda value: value.operands if moves_after(value) else ())
    held = tuple(value for value in order if not goes_around(value) and not moves_after(value))
    if held and held == barrier.operands:
        return None
    new = dict(zip(held, compose.arrays_of(make("barrier", *held)), strict=True))
    remap(filter(moves_after, order), new)
    return make("tuple", *[new.get(operand, operand) for operand in barrier.operands])
