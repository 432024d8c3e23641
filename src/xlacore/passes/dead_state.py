"""Drops the state of a loop that neither its users, its condition nor its effects depend on."""

from __future__ import annotations

from xlacore.hlo.ir import HloComputation, Instruction, operands_of, post_order
from xlacore.hlo.ops import make
from xlacore.passes.rewrite import over_parameters


def drop_dead_state(computation: HloComputation) -> HloComputation:
    used: dict[Instruction, set[int]] = {i: set() for i in computation.instructions if i.opcode == "loop"}
    if not used:
        return computation
    for instruction in computation.instructions:
        if instruction.opcode == "get-tuple-element" and instruction.operands[0] in used:
            used[instruction.operands[0]].add(instruction["index"])
    kept = {loop: live for loop in used if len(live := _live_operands(loop, used[loop])) < len(loop.operands)}
    if not kept:
        return computation

    def narrow(old: Instruction, rebuilt: Instruction) -> Instruction | None:
        if old in kept:
            return _narrowed(rebuilt, kept[old])
        if old.opcode == "get-tuple-element" and old.operands[0] in kept:
            return make("get-tuple-element", *rebuilt.operands, index=kept[old.operands[0]].index(old["index"]))
        return None

    return computation.rewritten(narrow)


def _live_operands(loop: Instruction, results: set[int]) -> list[int]:
    condition, body = loop["condition"], loop["body"]
    tested = post_order([condition.root, *condition.effects], operands_of)
    wanted = results | {instruction["number"] for instruction in tested if instruction.opcode == "parameter"}
    next_values = dict(zip(body.parameters, body.root.operands, strict=False))
    roots = [*body.effects, *(body.parameters[number] for number in wanted)]
    live = post_order(roots, lambda i: (next_values[i],) if i in next_values else i.operands)
    return sorted(instruction["number"] for instruction in live if instruction.opcode == "parameter")


def _narrowed(loop: Instruction, kept: list[int]) -> Instruction:
    def narrowed(region: HloComputation, root: Instruction) -> HloComputation:
        inputs = [region.parameters[number] for number in kept]
        return over_parameters(region.name, inputs, post_order([*region.effects, root], operands_of), root)

    results = [loop["body"].root.operands[number] for number in kept if number < loop["carried"]]
    condition = narrowed(loop["condition"], loop["condition"].root)
    body = narrowed(loop["body"], make("tuple", *results))
    return make(
        "loop", *[loop.operands[number] for number in kept], condition=condition, body=body, carried=len(results)
    )
