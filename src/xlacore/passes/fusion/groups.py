"""Gathers stages into kernels, so that one hands its values to the next while they are in cache.

A group is open until something outside it uses one of its stages. Only open groups grow, and a group runs
where its last stage stood, so no cycle can form.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from xlacore.cancelling import check_cancelled
from xlacore.hlo.indexing import Read, Trace, free_point, reduced_point, reduced_sizes
from xlacore.hlo.ir import HloComputation, Instruction, post_order
from xlacore.passes.fusion.rules import Policy, is_long_reduce, is_pointwise, is_small_part, updated_operands
from xlacore.passes.fusion.stages import MAX_STAGE_SIZE, Stages
from xlacore.shape import Dimensions

# Stages with no other link share a kernel if they read the same array of at least this size.
_SHARED_INPUT_BYTES = 256 * 1024


@dataclass(eq=False)
class Group:
    stages: list[Instruction]
    body: dict[Instruction, None]  # What it computes, operands first.
    inputs: dict[Instruction, None]
    shared: Dimensions  # The leading dimensions along which each stage reads the others at its own position.
    is_open: bool
    is_pointwise: bool  # Whether all its stages are one loop, each reading the others only at its own point.


def stage_dimensions(stage: Instruction) -> Dimensions:
    return next(stage.shape.leaves()).dimensions


def group_stages(computation: HloComputation, stages: Stages, policy: Policy) -> dict[Instruction, Group]:
    """The group of each stage."""
    groups: dict[Instruction, Group] = {}
    readers: dict[Instruction, list[Instruction]] = {}

    def close(used: Instruction) -> None:
        if used in groups:
            groups[used].is_open = False

    for instruction in computation.instructions:
        check_cancelled()
        for updated in updated_operands(instruction):
            for reader in readers.pop(updated, ()):  # They must run before their input is overwritten.
                close(reader)
        if instruction in stages.kinds:
            group = _alone(instruction, stages, policy)
            inputs = list(group.inputs)
            if group.is_open:
                group = _join(instruction, group, groups, readers, policy)
            for source in inputs:
                readers.setdefault(source, []).append(instruction)
                if groups.get(source) is not group:
                    close(source)
            groups.update(dict.fromkeys(group.stages, group))
        elif instruction in stages.direct:
            for operand in instruction.operands:
                close(operand)
    return groups


def _alone(stage: Instruction, stages: Stages, policy: Policy) -> Group:
    updated = updated_operands(stage)
    # The starts of an update are passed in even when they are constants.
    passed = {*updated, *stage.operands[2:]} if stage.opcode == "dynamic-update-slice" else set(updated)

    def is_inside(instruction: Instruction) -> bool:
        return instruction is stage or (instruction in stages.inlined and instruction not in passed)

    order = post_order([stage], lambda i: i.operands if is_inside(i) else ())
    inputs = dict.fromkeys(i for i in order if not is_inside(i))
    reads_little = any(x in stages.updated and is_small_part(stage, x) for x in inputs)
    is_open = policy.enabled and stages.kinds[stage] == "loops" and stage.shape.is_array and not reads_little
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


def _join(
    stage: Instruction,
    group: Group,
    groups: dict[Instruction, Group],
    readers: dict[Instruction, list[Instruction]],
    policy: Policy,
) -> Group:
    """Merges a new stage's group with each open group that it can share a loop with."""
    links: dict[Group, list[Instruction]] = {}
    for source in group.inputs:
        if source in groups:
            links.setdefault(groups[source], []).append(source)
    for source in group.inputs:
        if source.shape.nbytes >= _SHARED_INPUT_BYTES and source in readers:
            sibling = groups[readers[source][-1]]
            if source.shape.size <= _domain_size(stage) and source.shape.size <= _domain_size(readers[source][-1]):
                links.setdefault(sibling, [source])
    alignment = None
    for other, sources in links.items():
        if not other.is_open or len(other.body) + len(group.body) > MAX_STAGE_SIZE:
            continue
        alignment = alignment or _Alignment(stage, group)
        rank = min(_common_rank(group.shared, other.shared), *map(alignment.rank, sources))
        one_loop = (
            group.is_pointwise
            and other.is_pointwise
            and stage.shape.dimensions == other.stages[0].shape.dimensions
            and alignment.moved.isdisjoint(sources)
        )
        members = other.stages + group.stages
        if one_loop or _is_tileable(members, group.shared[:rank], policy):
            body = other.body | group.body
            inputs = {source: None for source in other.inputs | group.inputs if source not in body}
            group = Group(members, body, inputs, group.shared[:rank], True, one_loop)
            groups.update(dict.fromkeys(members, group))
    return group


def _domain_size(stage: Instruction) -> int:
    return stage.operands[0].shape.size if stage.opcode == "reduce" else stage.shape.size


def _is_tileable(stages: list[Instruction], shared: Dimensions, policy: Policy) -> bool:
    slices = math.prod(shared)
    if slices == 1 or sum(stage.shape.nbytes for stage in stages) > policy.slice_bytes * slices:
        return False
    return slices >= policy.parallel_slices or max(map(_domain_size, stages)) <= policy.serial_elements
