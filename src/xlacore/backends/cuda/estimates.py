"""How long work takes on a large GPU, roughly. Launches are cut by these figures."""

from __future__ import annotations

import math

from xlacore.hlo.ir import HloModule, Instruction
from xlacore.passes.fusion.rules import operation_cost, updated_operands

# No launch should take longer, so that a run can be cancelled and others get their turn.
KERNEL_SECONDS = 0.02
LAUNCH_SECONDS, SECONDS_PER_BYTE = 2e-6, 1e-12
_SECONDS_PER_OPERATION = 2e-13
SECONDS_PER_PRODUCT = _SECONDS_PER_OPERATION / 2  # In cuBLAS.
_OPERATIONS_PER_ELEMENT = 41  # What its addresses and its traffic with memory are worth.


def work_of(fusion: Instruction) -> int:
    """Roughly the elements that a fusion goes through."""
    instructions = [i for i in fusion["computation"].instructions if i.opcode != "parameter"]
    hero = next((i for i in instructions if i.opcode == fusion["kind"]), None)
    sizes = [leaf.size for i in instructions if not updated_operands(i) for leaf in i.shape.leaves()]
    if hero is None:
        return max(sizes + [i.operands[0].shape.size for i in instructions if i.opcode == "reduce"], default=1)
    size: int = max(x.shape.size for x in hero.operands[len(updated_operands(hero)) :])
    if hero.opcode in ("sort", "order", "scatter"):
        return size * size.bit_length()
    windows: int = (hero.operands[1].shape if hero.opcode == "select-and-scatter" else next(hero.shape.leaves())).size
    window: tuple[int, ...] | None = hero.attributes.get("window_dimensions")
    return size if window is None else max(size, windows * math.prod(window))


def seconds_per_element(fusion: Instruction) -> float:
    """For each of `work_of`, when the whole GPU is busy. Reducers and comparators count too."""
    instructions = HloModule("fusion", fusion["computation"]).instructions()
    return (_OPERATIONS_PER_ELEMENT + sum(map(operation_cost, instructions))) * _SECONDS_PER_OPERATION
