"""Cuts very long stretches of small ops into calls, since LLVM's time grows faster than a function's length."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, remap
from xlacore.hlo.ops import make
from xlacore.hlo.structure import Interner
from xlacore.passes.fusion.rules import operation_cost

# In units of about one machine instruction: what a computation may hold, and the most and least for a call.
_UNCUT, _LONGEST, _SHORTEST = 4000, 1000, 24
# A call's operands are all live as it begins, and LLVM's time grows with the square of their number.
_MOST_OPERANDS = 64


def _size(instruction: Instruction) -> int:
    if instruction.opcode in ("dot", "reduce"):
        return 2 * instruction.operands[0].shape.size
    return operation_cost(instruction)


def _stretches(
    instructions: Sequence[Instruction], is_small: Callable[[Instruction], bool]
) -> Iterator[tuple[list[Instruction], int]]:
    """The instructions in order, as runs of small ones with their sizes, and the others alone."""
    run: list[Instruction] = []
    total = 0
    operands: set[Instruction] = set()
    made: set[Instruction] = set()
    for instruction in instructions:
        if not instruction.operands and not instruction.has_effect:
            yield [instruction], 0  # It can go ahead of the run.
            continue
        joins = is_small(instruction)
        if not joins or total > _LONGEST or len(operands) >= _MOST_OPERANDS:
            yield run, total
            run, total, operands, made = [], 0, set(), set()
        if joins:
            run.append(instruction)
            total += _size(instruction)
            made.add(instruction)
            operands.update(x for x in instruction.operands if x not in made and x.opcode != "constant")
        else:
            yield [instruction], 0
    yield run, total


def cut_straight_lines(computation: HloComputation, is_small: Callable[[Instruction], bool]) -> HloComputation:
    """`is_small` tells the instructions that make one array, in registers, from others in registers."""
    if sum(map(_size, computation.instructions)) <= _UNCUT:
        return computation
    users, intern = computation.users(), Interner()
    new: dict[Instruction, Instruction] = {}
    order: list[Instruction] = []
    for run, size in _stretches(computation.instructions, is_small):
        if size < _SHORTEST:
            order += map(remap(run, new).__getitem__, run)
            continue
        inside = set(run)
        clones = {operand: operand for i in run for operand in i.operands if operand not in inside}
        inputs = [operand for operand in clones if operand.opcode != "constant"]
        clones.update({operand: compose.parameter(number, operand.shape) for number, operand in enumerate(inputs)})
        remap(run, clones)
        outputs = [i for i in run if i is computation.root or not inside.issuperset(users[i])]
        root = make("tuple", *[clones[output] for output in outputs])
        callee = intern(HloComputation("straight_line", [*clones.values(), root], root))
        order.append(call := make("call", *[new[operand] for operand in inputs], to_apply=callee))
        for index, output in enumerate(outputs):
            new[output] = make("get-tuple-element", call, index=index)
            order.append(new[output])
    return HloComputation(computation.name, order, new[computation.root])
