"""Gathers stages into kernels, so that one hands its values to the next while they are in cache.

Stages can share a kernel along their leading dimensions, if each reads the others only at its own position along
those: in its own *row*. The four stages of a softmax over f32[4096,256] share the first dimension, so they are one
kernel, which does all four for a few rows at a time. Had the sum been over the first dimension, the quotient would
need every row of it, and would be a second kernel.

Stages are taken in order, and each joins the groups that it reads where it can. A group is open until something
outside it uses one of its stages. Only open groups grow, and a group runs where its last stage stood, so no cycle can
form.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from xlacore.cancelling import check_cancelled
from xlacore.hlo.indexing import Read, Trace, free_point, reduced_point, reduced_sizes
from xlacore.hlo.ir import HloComputation, Instruction, post_order
from xlacore.passes.fusion.reasons import Apart
from xlacore.passes.fusion.rules import (
    MAX_FUSED_OPERATIONS,
    FusionPolicy,
    beneath_reshapes,
    is_long_reduce,
    is_pointwise,
    updated_operands,
)
from xlacore.passes.fusion.stages import Stages
from xlacore.shape import Dimensions


@dataclass(eq=False)
class Group:
    stages: list[Instruction]
    body: dict[Instruction, None]  # What it computes, operands first.
    inputs: dict[Instruction, None]
    shared: Dimensions  # The leading dimensions along which each stage reads the others at its own position.
    is_open: bool
    is_pointwise: bool  # Whether all its stages are one loop, each reading the others only at its own point.
    overlapped_tile: Dimensions = ()  # If its stages read each other's neighbours: see `overlapped_tiles`.
    block_rows: int = 0  # If some of its stages sum blocks of the others' rows: see `column_blocks`.


def stage_dimensions(stage: Instruction) -> Dimensions:
    return next(stage.shape.leaves()).dimensions


def group_stages(computation: HloComputation, stages: Stages, policy: FusionPolicy) -> dict[Instruction, Group]:
    """The group of each stage."""
    groups: dict[Instruction, Group] = {}
    readers: dict[Instruction, list[Instruction]] = {}

    def close(used: Instruction) -> None:
        if used in groups:
            groups[used].is_open = False

    for instruction in computation.instructions:
        check_cancelled()
        for updated in updated_operands(instruction):
            for reader in readers.pop(
                beneath_reshapes(updated), ()
            ):  # They must run before their input is overwritten.
                close(reader)
        if instruction in stages.kinds:
            group = _alone(instruction, stages, policy)
            inputs = list(group.inputs)
            if group.is_open:
                group = _join(group, _links(group, groups, readers, policy), stages, policy)
            groups.update(dict.fromkeys(group.stages, group))
            for source in inputs:
                readers.setdefault(source, []).append(instruction)
                if groups.get(source) is not group:
                    close(source)
        elif instruction in stages.direct:
            for operand in instruction.operands:
                close(operand)
    return groups


def _alone(stage: Instruction, stages: Stages, policy: FusionPolicy) -> Group:
    updated = updated_operands(stage)
    # The starts of an update are passed in even when they are constants.
    passed = {*updated, *stage.operands[2:]} if stage.opcode == "dynamic-update-slice" else set(updated)
    if stage.opcode in policy.heroes and policy.heroes[stage.opcode].takes_whole:
        passed.update(stage.operands)

    def is_inside(instruction: Instruction) -> bool:
        return instruction is stage or (instruction in stages.inlined and instruction not in passed)

    order = post_order([stage], lambda i: i.operands if is_inside(i) else ())
    inputs = dict.fromkeys(i for i in order if not is_inside(i))
    is_open = policy.enabled and stages.kinds[stage] == "loops" and stage.shape.is_array
    body = dict.fromkeys(filter(is_inside, order))
    return Group([stage], body, inputs, stage_dimensions(stage), is_open, not is_long_reduce(stage))


class _Alignment:
    """Along how many leading dimensions a stage reads each input at its own position."""

    def __init__(self, stage: Instruction, group: Group) -> None:
        self._stage, self._inputs = stage, dict(group.inputs)
        self._reads: list[Read] = []
        self.moved = {stage} if is_long_reduce(stage) else set()  # What is read anywhere but at the stage's point.
        for instruction in reversed(group.body):
            if instruction in self.moved or not is_pointwise(instruction):
                self.moved.update(instruction.operands)
        self._point = free_point(stage.shape.dimensions)

    def _traced(self) -> list[Read]:
        stage, trace = self._stage, Trace(self._inputs)
        if is_long_reduce(stage):
            inner = reduced_point(stage, self._point, free_point(reduced_sizes(stage)))
            return trace.follow(Read(stage.operands[0], inner), Read(stage.operands[1], ())).reads
        return trace.follow(Read(stage, self._point)).reads

    def rank(self, source: Instruction) -> int:
        sizes = self._stage.shape.dimensions
        if source not in self.moved:
            return len(sizes)
        self._reads = self._reads or self._traced()
        rank = _common_rank(sizes, source.shape.dimensions)
        for read in self._reads:
            if read.operand is source:
                rank = next((d for d in range(rank) if read.point[d] != self._point[d]), rank)
        return rank


def _common_rank(first: Dimensions, second: Dimensions) -> int:
    rank = min(len(first), len(second))
    return next((d for d in range(rank) if first[d] != second[d]), rank)


def _links(
    group: Group, groups: dict[Instruction, Group], readers: dict[Instruction, list[Instruction]], policy: FusionPolicy
) -> dict[Group, list[Instruction]]:
    """The groups that a new stage would gain from joining, each with the arrays that the two have in common."""
    links: dict[Group, list[Instruction]] = {}
    for source in group.inputs:
        if source in groups:
            links.setdefault(groups[source], []).append(source)
    for source in group.inputs:
        if source.shape.nbytes >= policy.far_bytes and source in readers:
            sibling = readers[source][-1]
            if source.shape.size <= min(_domain_size(group.stages[0]), _domain_size(sibling)):  # Both read all of it.
                links.setdefault(groups[sibling], [source])
    return links


def _join(group: Group, links: dict[Group, list[Instruction]], stages: Stages, policy: FusionPolicy) -> Group:
    """Merges a new stage's group with each of the linked ones that it can share a kernel with."""
    (stage,), alignment = group.stages, None
    for other, sources in links.items():
        reason = None
        if not other.is_open:
            reason = Apart.NEEDED_EARLIER if stages.kinds[other.stages[0]] == "loops" else None
        elif len(other.body) + len(group.body) > MAX_FUSED_OPERATIONS:
            reason = Apart.TOO_LARGE
        else:
            alignment = alignment or _Alignment(stage, group)
            shared = group.shared[: min(_common_rank(group.shared, other.shared), *map(alignment.rank, sources))]
            is_one_loop = (
                group.is_pointwise
                and other.is_pointwise
                and stage.shape.dimensions == other.stages[0].shape.dimensions
                and alignment.moved.isdisjoint(sources)
            )
            members = other.stages + group.stages
            if is_one_loop or not (reason := reason_against_tiles(members, shared, policy)):
                body = other.body | group.body
                inputs = {source: None for source in other.inputs | group.inputs if source not in body}
                group = Group(members, body, inputs, shared, True, is_one_loop)
        if reason:
            stages.why_apart.update({source: reason for source in sources if source in other.body})
    return group


def _domain_size(stage: Instruction) -> int:
    return stage.operands[0].shape.size if stage.opcode == "reduce" else stage.shape.size


def reason_against_tiles(stages: list[Instruction], shared: Dimensions, policy: FusionPolicy) -> Apart | None:
    rows = math.prod(shared)
    if rows == 1:
        return Apart.READ_ELSEWHERE
    if sum(stage.shape.nbytes for stage in stages) > policy.row_bytes * rows:
        return Apart.ROWS_TOO_LONG
    if rows < policy.parallel_rows and max(map(_domain_size, stages)) > policy.serial_elements:
        return Apart.TOO_FEW_ROWS
    return None
