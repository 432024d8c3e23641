"""Orders a fused computation so that an array is read before it is overwritten in place, and needs no copy."""

from __future__ import annotations

import heapq
import itertools

from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.passes.fusion.rules import VIEWS, updated_operands


def order_updates(computation: HloComputation) -> HloComputation:
    """Keeps the order, except that an update waits for the other users of its array while anything else can run."""
    instructions = computation.instructions
    if not any(map(updated_operands, instructions)):
        return computation
    positions = {instruction: position for position, instruction in enumerate(instructions)}
    followers = computation.users()
    owner: dict[Instruction, Instruction] = {}
    unread = dict.fromkeys(instructions, 0)
    for instruction in instructions:
        is_alias = instruction.opcode in VIEWS
        owner[instruction] = owner[instruction.operands[0]] if is_alias else instruction
        for array in {owner[operand] for operand in instruction.operands}:
            unread[array] += instruction is not computation.root
    waits = {instruction: len(set(instruction.operands)) for instruction in instructions}
    for earlier, later in itertools.pairwise(computation.effects):
        followers[earlier].append(later)
        waits[later] += 1
    ready = [positions[instruction] for instruction in instructions if not waits[instruction]]
    deferred: list[int] = []
    blocked: dict[Instruction, int] = {}
    order: dict[Instruction, None] = {}
    while ready or deferred:
        forced = not ready
        instruction = instructions[heapq.heappop(ready or deferred)]
        if instruction in order:
            continue
        busy = next((owner[x] for x in updated_operands(instruction) if unread[owner[x]] > 1), None)
        if busy is not None and not forced:
            blocked[busy] = positions[instruction]
            heapq.heappush(deferred, positions[instruction])
            continue
        order[instruction] = None
        for array in {owner[operand] for operand in instruction.operands}:
            unread[array] -= 1
            if unread[array] == 1 and array in blocked:
                heapq.heappush(ready, blocked.pop(array))
        for follower in followers[instruction]:
            waits[follower] -= 1
            if not waits[follower]:
                heapq.heappush(ready, positions[follower])
    return HloComputation(computation.name, order, computation.root)
