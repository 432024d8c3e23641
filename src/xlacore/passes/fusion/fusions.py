"""Turns each group of stages into a fusion instruction."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, operands_of, post_order
from xlacore.hlo.locations import fused
from xlacore.hlo.ops import make
from xlacore.hlo.structure import Interner
from xlacore.passes.fusion.groups import Group
from xlacore.passes.fusion.kernel_order import KernelOrder
from xlacore.passes.fusion.rules import updated_operands
from xlacore.passes.fusion.stages import Stages


def make_fusions(
    computation: HloComputation, stages: Stages, kernels: KernelOrder, intern: Interner, explains: bool
) -> HloComputation:
    new: dict[Instruction, Instruction] = {}
    order: list[Instruction] = []
    for node in kernels.nodes():
        if isinstance(node, Group):
            outputs = kernels.outputs(node)
            order.append(fusion := _fusion(node, stages, outputs, new, intern, explains))
            for index, output in enumerate(outputs):
                new[output] = fusion if len(outputs) == 1 else make("get-tuple-element", fusion, index=index)
            order += [new[output] for output in outputs if len(outputs) > 1]
        else:
            new[node] = node.remapped(new)
            order.append(new[node])
    return HloComputation(computation.name, order, new[computation.root])


def _fusion(
    group: Group,
    stages: Stages,
    outputs: Sequence[Instruction],
    new: dict[Instruction, Instruction],
    intern: Interner,
    explains: bool,
) -> Instruction:
    last = group.stages[-1]
    kind = stages.kinds[last]
    # What is updated in place comes first, with parameters of its own: other reads of it must see the old values.
    updated = list(updated_operands(last))
    # How many leading operands an instruction takes from those parameters.
    in_place = {last: len(updated)} | ({stages.replaced[last]: 1} if last in stages.replaced else {})
    read = {operand for i in group.body for operand in i.operands[in_place.get(i, 0) :]}
    inputs = [*updated, *(source for source in group.inputs if source in read)]
    parameters = [compose.parameter(number, source.shape) for number, source in enumerate(inputs)]
    clones = dict(zip(inputs, parameters, strict=True))
    for instruction in group.body:
        operands = [clones[operand] for operand in instruction.operands]
        if count := in_place.get(instruction):
            operands[:count] = parameters[:count]
        clones[instruction] = instruction.with_operands(operands)
    root = compose.variadic([clones[output] for output in outputs])
    members = {clones[stage]: stage for stage in group.stages}
    order = post_order([*parameters, *members, root], operands_of)
    positions = {instruction: position for position, instruction in enumerate(order)}
    name = "_".join(list(dict.fromkeys(stage.opcode for stage in group.stages))[-3:])
    fusion = make(
        "fusion",
        *[new[source] for source in inputs],
        computation=intern(HloComputation(name if kind in ("loops", name) else f"{kind}_{name}", order, root)),
        kind=kind,
        stages=sorted(positions[member] for member in members),
        shared_rank=len(group.shared),
        overlapped_tile=group.overlapped_tile,
        block_rows=group.block_rows,
        reasons="\n".join(_why(members[i], stages) for i in order if i in members) if explains else "",
    )
    fusion.origin = fused(group.body)
    return fusion


def _why(stage: Instruction, stages: Stages) -> str:
    apart = stages.why_apart.get(stage)
    return stages.why_stored[stage].value + (f"; it leaves the kernel because {apart.value}" if apart else "")
