"""Orders a fused computation so that fewer large arrays are alive at once.

Passes leave instructions in depth-first order from the results. For a gradient that is the worst one: the first
layer's result needs the whole backward chain, so every other layer's result waits, and holds its activations. Here an
instruction that frees at least as much as it makes runs as soon as it can, and all else keeps its order.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable

from xlacore.hlo.ir import HloComputation, Instruction, remap
from xlacore.passes.buffers import element_leaves
from xlacore.passes.fusion.rules import VIEWS

# The given order has each value used soon after it is made, while it is in cache. It is kept unless the other saves
# this share of its memory, and this many bytes.
_LEAST_SHARE, _LEAST_BYTES = 0.1, 1 << 20
# An array's readers are looked at again when so few are left. Doing so for any number would take quadratic time.
_LAST_READERS = 8

# An instruction, and the number of one of its result's leaves.
_Array = tuple[Instruction, int]


def shorten_live_ranges(computation: HloComputation) -> HloComputation:
    sizes = [i.shape.nbytes for i in computation.instructions if i.operands and i is not computation.root]
    if sum(sizes) < _LEAST_BYTES:
        return computation
    arrays = _Arrays(computation)
    before = arrays.peak(computation.instructions)
    if before < _LEAST_BYTES:
        return computation
    order = _eager_order(computation, arrays)
    if before - arrays.peak(order) < max(_LEAST_SHARE * before, _LEAST_BYTES):
        return computation
    return HloComputation(computation.name, order, computation.root)


def without_barriers(computation: HloComputation) -> HloComputation:
    """Once the order is fixed they have done their work."""
    if all(instruction.opcode != "barrier" for instruction in computation.instructions):
        return computation

    def see_through(old: Instruction, rebuilt: Instruction) -> Instruction | None:
        is_held = old.opcode == "get-tuple-element" and old.operands[0].opcode == "barrier"
        return rebuilt.operands[0].operands[old["index"]] if is_held else None

    new = remap(computation.instructions, {}, see_through)
    order = dict.fromkeys(instruction for instruction in new.values() if instruction.opcode != "barrier")
    return HloComputation(computation.name, order, new[computation.root])


class _Arrays:
    """The arrays that each instruction reads and makes. `scratch` is each one's size, if the caller does not own it."""

    def __init__(self, computation: HloComputation) -> None:
        self.read: dict[Instruction, list[_Array]] = {}
        self.made: dict[Instruction, list[_Array]] = {}
        self.readers: dict[_Array, list[Instruction]] = {}
        self.scratch: dict[_Array, int] = {}
        leaves: dict[Instruction, list[_Array]] = {}
        for instruction in computation.instructions:
            opcode, given = instruction.opcode, [leaves[operand] for operand in instruction.operands]
            self.read[instruction], self.made[instruction] = [], []
            if opcode == "get-tuple-element":
                leaves[instruction] = element_leaves(instruction, given[0])
            elif opcode in VIEWS or opcode in ("tuple", "barrier"):
                leaves[instruction] = [array for arrays in given for array in arrays]
            else:
                self.read[instruction] = list(dict.fromkeys(array for arrays in given for array in arrays))
                for array in self.read[instruction]:
                    self.readers[array].append(instruction)
                for number, shape in enumerate(instruction.shape.leaves()):
                    self.made[instruction].append(array := (instruction, number))
                    self.readers[array] = []
                    self.scratch[array] = 0 if opcode in ("parameter", "constant") else shape.nbytes
                leaves[instruction] = self.made[instruction]
        self.scratch.update(dict.fromkeys(leaves[computation.root], 0))

    def unread(self) -> dict[_Array, int]:
        return {array: len(readers) for array, readers in self.readers.items()}

    def peak(self, order: Iterable[Instruction]) -> int:
        unread, live, peak = self.unread(), 0, 0
        for instruction in order:
            live += sum(self.scratch[array] for array in self.made[instruction])
            peak = max(peak, live)
            for array in self.read[instruction]:
                unread[array] -= 1
            live -= sum(self.scratch[a] for a in self.read[instruction] + self.made[instruction] if not unread[a])
        return peak


def _eager_order(computation: HloComputation, arrays: _Arrays) -> list[Instruction]:
    instructions, users, unread = computation.instructions, computation.users(), arrays.unread()
    positions = {instruction: position for position, instruction in enumerate(instructions)}
    waits = {instruction: len(set(instruction.operands)) for instruction in instructions}
    order: dict[Instruction, None] = {}
    # What may run early, with the greatest gain first.
    eager = [(-math.inf, positions[i]) for i in instructions if i.opcode in ("parameter", "constant")]

    def gain(instruction: Instruction) -> float:
        """The bytes freed less those made. Each reader of an array has a share of it, or none would go first."""
        if not arrays.made[instruction]:
            return math.inf  # A view is free, and its readers cannot be weighed until it has run.
        freed = sum(arrays.scratch[array] / unread[array] for array in arrays.read[instruction])
        return freed - sum(arrays.scratch[array] for array in arrays.made[instruction])

    def may_move(instruction: Instruction) -> bool:
        """A result that could take a parameter's memory has to stay its last reader."""
        shared = {x.shape for x, k in arrays.read[instruction] if x.opcode == "parameter" and unread[x, k] > 1}
        return not instruction.has_effect and not (shared and shared.intersection(instruction.shape.leaves()))

    for due in instructions:
        while due not in order:
            instruction = instructions[heapq.heappop(eager)[1]] if eager else due
            if instruction in order:
                continue
            order[instruction] = None
            candidates = list(users[instruction])
            for user in candidates:
                waits[user] -= 1
            for array in arrays.read[instruction]:
                unread[array] -= 1
                candidates += arrays.readers[array] if unread[array] < _LAST_READERS else ()
            for candidate in candidates:
                if not waits[candidate] and candidate not in order and gain(candidate) >= 0 and may_move(candidate):
                    heapq.heappush(eager, (-gain(candidate), positions[candidate]))
    return list(order)
