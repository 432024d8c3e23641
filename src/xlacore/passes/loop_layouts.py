"""Transposes an array around a loop that reads or writes it a column at a time.

    for j in range(n): a[:, j] = f(a[:, j - 1])        b = a.T
                                                       for j in range(n): b[j] = f(b[j - 1])
                                                       a = b.T

A column takes an instruction and a cache line for each element, and a row is whole vectors. In a higher rank, the last
dimension moves to the front. A loop qualifies if it touches the array only through windows, in inner loops too.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TypeVar

from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.passes.simplify import simplify
from xlacore.passes.simplify.control import trip_count
from xlacore.shape import Shape

Item = TypeVar("Item")

# For one element, in units of a strided read. A strided write also takes its lane out of a vector.
_CONTIGUOUS, _STRIDED_WRITE, _TRANSPOSED = 0.2, 1.5, 0.5
_LEAST_WINDOW = 17  # A smaller one is held in registers, an element at a time in either layout.
_MOST_STEPS = 1e6  # An estimate beyond this decides nothing more.


def transpose_around_loops(entry: HloComputation) -> HloComputation:
    changed = _with_outermost_transposed(entry, {})
    return entry if changed is entry else simplify(changed)  # Which cancels the transposes that meet.


def _with_outermost_transposed(region: HloComputation, done: dict[HloComputation, HloComputation]) -> HloComputation:
    def visit(old: Instruction, control: Instruction) -> Instruction | None:
        if old.opcode not in ("loop", "switch"):
            return None
        numbers = [k for k in range(len(old.operands)) if old.opcode == "loop" and _gains(old, k)]
        if numbers:
            operands = [_forth(x) if k in numbers else x for k, x in enumerate(control.operands)]
            control = _transposed_loop(control, operands, numbers)
        if any(_with_outermost_transposed(inner, done) is not inner for inner in control.called):
            control = control.with_called(lambda inner: _with_outermost_transposed(inner, done))
        if not numbers:
            return control
        return make("tuple", *[_back(x) if k in numbers else x for k, x in enumerate(compose.elements(control))])

    if region not in done:
        done[region] = region.rewritten(visit) if region.callees else region
    return done[region]


def _gains(loop: Instruction, number: int) -> bool:
    shape = loop.operands[number].shape
    if shape.rank < 2 or min(shape.dimensions[-2:]) == 1 or shape.size < 2 * _LEAST_WINDOW:
        return False
    saving = _saving(loop, number)
    return saving is not None and saving > _TRANSPOSED * shape.size * (2 if number < loop["carried"] else 1)


def _versions(region: HloComputation, numbers: Collection[int]) -> dict[Instruction, int]:
    """Those parameters, and what updates and inner loops make of them, each with its parameter's number."""
    versions = {region.parameters[number]: number for number in numbers}
    for instruction in region.instructions:
        source = instruction.operands[0] if instruction.opcode == "dynamic-update-slice" else None
        if instruction.opcode == "get-tuple-element" and instruction.operands[0].opcode == "loop":
            source = instruction.operands[0].operands[instruction["index"]]
        if source in versions:
            versions[instruction] = versions[source]
    return versions


def _saving(loop: Instruction, number: int) -> float | None:
    """Of the whole loop, with that operand transposed; None if it uses the array other than through windows."""
    total = 0.0
    for region in loop.called:
        versions = _versions(region, [number])
        if region is loop["body"] and number < loop["carried"] and region.root.operands[number] not in versions:
            return None
        for user in region.instructions:
            for position in [k for k, operand in enumerate(user.operands) if operand in versions]:
                if user is region.root and user.opcode == "tuple" and position == number:
                    continue
                if (saving := _saving_of_use(user, position)) is None:
                    return None
                total += saving
    steps = trip_count(loop, loop.operands)
    if steps is None:  # A loop over columns mostly visits about half of them.
        steps = loop.operands[number].shape.dimensions[-1] // 2
    return total * min(steps, _MOST_STEPS)


def _saving_of_use(user: Instruction, position: int) -> float | None:
    if user.opcode == "loop":
        return _saving(user, position)
    if position or user.opcode not in ("slice", "dynamic-slice", "dynamic-update-slice"):
        return None
    writes = user.opcode == "dynamic-update-slice"
    window = user.operands[1].shape if writes else user.shape
    if window.size < _LEAST_WINDOW:
        return 0
    strided = _STRIDED_WRITE if writes else 1
    after, before = (max(strided / size, _CONTIGUOUS) for size in window.dimensions[-2:])
    return window.size * (before - after)


def _moved(values: Sequence[Item]) -> list[Item]:
    """With the last in front."""
    return [values[-1], *values[:-1]]


def _forth(x: Instruction) -> Instruction:
    return compose.transpose(x, _moved(range(x.shape.rank)))


def _back(x: Instruction) -> Instruction:
    return compose.transpose(x, [*range(1, x.shape.rank), 0])


def _transposed_loop(loop: Instruction, operands: Sequence[Instruction], numbers: Collection[int]) -> Instruction:
    """Over these operands, of which those of the numbers are transposed, as its results are."""
    regions = {role: _transposed_region(loop[role], numbers) for role in ("condition", "body")}
    return make("loop", *operands, **regions, carried=loop["carried"])


def _transposed_region(region: HloComputation, numbers: Collection[int]) -> HloComputation:
    """Each version of the arrays is replaced by its transpose, and each window of one is transposed back."""
    versions, new = _versions(region, numbers), dict[Instruction, Instruction]()
    for number in numbers:
        shape: Shape = region.parameters[number].shape
        new[region.parameters[number]] = compose.parameter(number, shape.with_dimensions(_moved(shape.dimensions)))
    for old in region.instructions:
        if old not in new:
            new[old] = _transposed_use(old, [new[operand] for operand in old.operands], versions)
    parameters, effects = ([new[old] for old in olds] for olds in (region.parameters, region.effects))
    return HloComputation.reaching(region.name, parameters, new[region.root], effects)


def _transposed_use(
    old: Instruction, operands: Sequence[Instruction], versions: Collection[Instruction]
) -> Instruction:
    moved = [k for k, operand in enumerate(old.operands) if operand in versions]
    if not moved and old not in versions:
        return old.with_operands(operands)
    if old.opcode == "loop":
        new = _transposed_loop(old, operands, moved)
    elif old.opcode == "slice":
        new = make("slice", *operands, **{name: _moved(values) for name, values in old.attributes.items()})
    elif old.opcode == "dynamic-slice":
        new = make(old.opcode, operands[0], *_moved(operands[1:]), sizes=_moved(old["sizes"]))
    elif old.opcode == "dynamic-update-slice":
        new = make(old.opcode, operands[0], _forth(operands[1]), *_moved(operands[2:]))
    else:  # The root, or an element of an inner loop.
        new = make(old.opcode, *operands, **old.attributes)
    new.origin = old.origin
    return _back(new) if old.opcode in ("slice", "dynamic-slice") else new
