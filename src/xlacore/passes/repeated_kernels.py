"""Marks the kernels that a loop runs at every step, for which longer code is worth compiling."""

from __future__ import annotations

from xlacore.hlo.ir import Instruction
from xlacore.passes.rewrite import rewrite_instructions


def mark_repeated_kernels(loop: Instruction) -> Instruction | None:
    if loop.opcode != "loop":
        return None
    return loop.with_called(lambda region: rewrite_instructions(region, _marked))


def _marked(kernel: Instruction) -> Instruction | None:
    """Only a transcendental function gains from it. Any other kernel stays equal to its twins outside the loop."""
    if kernel.opcode == "fusion" and any(i.definition.transcendental for i in kernel["computation"].instructions):
        return kernel.with_attributes(is_repeated=True)
    return None
