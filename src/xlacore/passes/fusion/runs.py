"""Which stages of a fusion can be computed in one loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.passes.fusion.rules import is_long_reduce, is_pointwise


def loop_runs(
    computation: HloComputation,
    stages: Sequence[Instruction],
    results: Sequence[Instruction],
    part: Callable[[Instruction], object] = lambda _: None,
) -> list[list[Instruction]]:
    """Joins neighbouring stages that can share a loop; gives, for each run, those that something else reads.

    Only stages that compute the same `part` of their arrays can.
    """
    if len(stages) == 1:
        return [list(stages)]
    # For each instruction, the stages that it reads, and whether only at its own point.
    reads: dict[Instruction, dict[Instruction, bool]] = {}
    is_stage = set(stages)
    for instruction in computation.instructions:
        found = reads[instruction] = {}
        for operand in instruction.operands:
            for stage, in_place in ({operand: True} if operand in is_stage else reads[operand]).items():
                found[stage] = found.get(stage, True) and in_place and is_pointwise(instruction)
    runs: list[list[Instruction]] = []
    kept = set(results)
    for stage in stages:
        if not (
            runs
            and not (is_long_reduce(stage) or is_long_reduce(runs[-1][0]))
            and stage.shape.dimensions == runs[-1][0].shape.dimensions
            and part(stage) == part(runs[-1][0])
            and all(in_place or other not in runs[-1] for other, in_place in reads[stage].items())
        ):
            runs.append([])
        kept.update(other for other in reads[stage] if other not in runs[-1])
        runs[-1].append(stage)
    return [[stage for stage in run if stage in kept] for run in runs]
