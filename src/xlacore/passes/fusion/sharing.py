"""Makes one kernel of those that differ only in where their slices begin, such as the layers of stacked weights."""

from __future__ import annotations

from xlacore.element_type import S64
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, operands_of, post_order
from xlacore.hlo.ops import make
from xlacore.hlo.structure import Interner

_COSTLY_TO_COMPILE = ("dot", "convolution")


def share_sliced_kernels(computation: HloComputation) -> HloComputation:
    """Such kernels take their slices' starts as operands."""
    fusions = [i for i in computation.instructions if i.opcode == "fusion" and i["kind"] in _COSTLY_TO_COMPILE]
    intern = Interner()
    general: dict[HloComputation, tuple[HloComputation, list[int]]] = {}
    served: dict[HloComputation, int] = {}
    for fused in dict.fromkeys(fusion["computation"] for fusion in fusions):
        if any(map(_is_movable, fused.instructions)):
            form, starts = _with_starts_passed(fused)
            form = intern(form)
            general[fused] = form, starts
            served[form] = served.get(form, 0) + 1
    if len(served) == len(general):
        return computation
    new: dict[Instruction, Instruction] = {}
    order: list[Instruction] = []
    for instruction in computation.instructions:
        operands = [new[operand] for operand in instruction.operands]
        fused = instruction.attributes.get("computation") if instruction.opcode == "fusion" else None
        if fused in general and served[general[fused][0]] > 1:
            form, starts = general[fused]
            constants = {start: compose.scalar(start, S64) for start in starts}
            order += constants.values()
            attributes = {**instruction.attributes, "computation": form, "stages": [len(form.instructions) - 1]}
            new[instruction] = make("fusion", *operands, *map(constants.__getitem__, starts), **attributes)
            new[instruction].origin = instruction.origin
        else:
            new[instruction] = instruction.with_operands(operands)
        order.append(new[instruction])
    return HloComputation(computation.name, order, new[computation.root])


def _is_movable(instruction: Instruction) -> bool:
    return instruction.opcode == "slice" and set(instruction["strides"]) == {1}


def _with_starts_passed(fused: HloComputation) -> tuple[HloComputation, list[int]]:
    """The computation with a further parameter for each start of a slice that can vary, and their values."""
    parameters = list(fused.parameters)
    values: list[int] = []
    zero = compose.scalar(0, S64)
    new: dict[Instruction, Instruction] = {}
    for instruction in fused.instructions:
        operands = [new[operand] for operand in instruction.operands]
        if not _is_movable(instruction):
            new[instruction] = instruction.with_operands(operands)
            continue
        sizes, starts = instruction.shape.dimensions, []
        for start, size, whole in zip(instruction["starts"], sizes, operands[0].shape.dimensions, strict=True):
            if size < whole:
                parameters.append(compose.parameter(len(parameters), zero.shape))
                values.append(start)
            starts.append(parameters[-1] if size < whole else zero)
        new[instruction] = make("dynamic-slice", operands[0], *starts, sizes=sizes)
    root = new[fused.root]
    return HloComputation(fused.name, post_order([*parameters, root], operands_of), root), values
