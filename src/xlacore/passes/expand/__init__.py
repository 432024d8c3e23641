"""Rewrites of composite operations into core ones, once for all native backends."""

from __future__ import annotations

from collections.abc import Callable

from xlacore.element_type import U32
from xlacore.hlo.compose import scalar
from xlacore.hlo.ir import Instruction
from xlacore.passes.expand import batch_norm, factorisations, mapping, random, triangular

EXPANSIONS: dict[str, Callable[[Instruction], Instruction | None]] = {
    "partition-id": lambda _: scalar(0, U32),
    **batch_norm.EXPANSIONS,
    **factorisations.EXPANSIONS,
    **mapping.EXPANSIONS,
    **random.EXPANSIONS,
    **triangular.EXPANSIONS,
}


def expand(instruction: Instruction) -> Instruction | None:
    """An equal value over the same operands, or None to leave it. It may hold calls, loops and more to expand."""
    expansion = EXPANSIONS.get(instruction.opcode)
    return expansion(instruction) if expansion else None
