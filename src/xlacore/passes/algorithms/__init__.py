"""Replaces long windows, sorts and top-k by the ops of `hlo.ops.algorithms`, where that provably means the same."""

from __future__ import annotations

from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.passes.algorithms.scatters import rewrite_scatter
from xlacore.passes.algorithms.sorts import rewrite_sort, rewrite_topk
from xlacore.passes.algorithms.windows import rewrite_window
from xlacore.passes.rewrite import rewrite_instructions


def choose_algorithms(computation: HloComputation, selects_directly: bool, fast_math: bool) -> HloComputation:
    """Takes one lowered region. No topk is left, and no sort whose comparator orders keys."""
    if not any(i.opcode in ("reduce-window", "scatter", "sort", "topk") for i in computation.instructions):
        return computation
    users = computation.users()

    # The rule meets the sorts in their order, though perhaps over new operands.
    sorts = (i for i in computation.instructions if i.opcode in ("sort", "topk") and not i.has_effect)

    def rule(instruction: Instruction) -> Instruction | None:
        opcode = instruction.opcode
        if opcode == "get-tuple-element" and instruction.operands[0].opcode == "tuple":
            return instruction.operands[0].operands[int(instruction["index"])]
        if opcode in ("sort", "topk"):
            origin = next(sorts)
            results = {0: [origin]} if origin.shape.is_array else {}
            for user in users[origin] if origin.shape.is_tuple else ():
                results.setdefault(user["index"], []).append(user)
            if opcode == "topk":
                return rewrite_topk(instruction, results.keys(), selects_directly)
            read = [result for equal in results.values() for result in equal]
            positions = _positions_read(origin, read, users, computation.root)
            return rewrite_sort(instruction, results.keys(), positions, selects_directly)
        if opcode == "scatter":
            return rewrite_scatter(instruction)
        return rewrite_window(instruction, fast_math) if opcode == "reduce-window" else None

    return rewrite_instructions(computation, rule)


def _positions_read(
    sort: Instruction, results: list[Instruction], users: dict[Instruction, list[Instruction]], root: Instruction
) -> range:
    """The part of the sorted dimension that the results' users can see, through reversals and slices."""
    dimension = sort["dimension"]
    length = sort.operands[0].shape.dimensions[dimension]
    first, last = length, 0
    pending = [(result, False) for result in results]
    while pending:
        value, is_reversed = pending.pop()
        if value is root or any(user.opcode not in ("slice", "reverse") for user in users[value]):
            return range(length)
        for user in users[value]:
            if user.opcode == "reverse":
                pending.append((user, is_reversed != (dimension in user["dimensions"])))
            else:
                start, limit = user["starts"][dimension], user["limits"][dimension]
                start, limit = (length - limit, length - start) if is_reversed else (start, limit)
                first, last = min(first, start), max(last, limit)
    return range(first, last) or range(length)
