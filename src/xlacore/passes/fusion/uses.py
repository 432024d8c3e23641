"""Counts how often the stages would compute each instruction, if it were not stored.

A *path* is the chain of index maps from a stage's point to an instruction's. Reads by the same stage along the same
path want the same element at the same time, so they are one use. In `y = exp(x); y * y + reverse(y)`, the stage at
the root uses `y` twice: along its own path for both factors, and along the reversal's.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterable, Sequence

from xlacore.hlo.indexing import reduced_sizes
from xlacore.hlo.ir import Instruction
from xlacore.passes.concatenation import is_unrolled
from xlacore.passes.fusion.rules import is_pointwise

OWN_PATH = 0  # Paths are numbered, and this one leads to the stage's own point.
# For each stage and path, how many elements are computed.
Uses = dict[tuple[Instruction, int], float]


class UseCounter:
    """It is told of each instruction after all of its users, and passes that instruction's uses to its operands."""

    def __init__(self, instructions: Iterable[Instruction]) -> None:
        self.uses: dict[Instruction, Uses] = {instruction: {} for instruction in instructions}
        # The most on the way from any stage: frames of the emitter's recursion, and index maps that divide.
        self.depths: dict[Instruction, int] = {}
        self.divisions: dict[Instruction, int] = {}
        self._paths: dict[Hashable, int] = {}
        self._rearranging = {OWN_PATH}
        self._shifts: dict[
            int, tuple[int, Sequence[int]]
        ] = {}  # Of a path that ends in shifts: the rest, and their sum.

    def only_rearranges(self, path: int) -> bool:
        """Whether it is made of transposes and reshapes."""
        return path in self._rearranging

    def are_neighbours(self, uses: Uses) -> bool:
        """Whether one stage reads it only at fixed distances from one point, as a stencil does."""
        return len({(stage, self._shifts[path][0] if path in self._shifts else path) for stage, path in uses}) == 1

    def path_to_operand(self, hero: Instruction, position: int) -> int:
        return self._extended(OWN_PATH, hero, position)

    def begin_stage(self, stage: Instruction) -> None:
        self.depths[stage] = self.divisions[stage] = 0

    def read_by_hero(
        self, hero: Instruction, position: int, operand: Instruction, stage: Instruction, count: float
    ) -> None:
        self._add(operand, hero, {(stage, self.path_to_operand(hero, position)): count})

    def read_by_reduction(self, stage: Instruction) -> None:
        for operand in stage.operands:
            self._add(operand, stage, {(stage, self._extended(OWN_PATH, stage)): operand.shape.size})

    def pass_to_operands(self, instruction: Instruction, uses: Uses) -> None:
        """For an instruction that is computed one element at a time."""
        for position, operand in enumerate(instruction.operands):
            self._add(
                operand, instruction, uses if is_pointwise(instruction) else self._moved(instruction, position, uses)
            )

    def _moved(self, instruction: Instruction, position: int, uses: Uses) -> Uses:
        opcode, operand = instruction.opcode, instruction.operands[position]
        if opcode == "slice" and set(instruction["strides"]) == {1}:
            return {(stage, self._shifted(path, instruction["starts"])): count for (stage, path), count in uses.items()}
        # Equal maps of different arrays are the same step, unless they depend on values.
        step: Hashable = (instruction, position)
        if len(instruction.operands) == 1:
            step = (opcode, operand.shape.dimensions, *instruction.attributes.values())
        terms = math.prod(reduced_sizes(instruction)) if opcode == "reduce" and position == 0 else 1
        share = _reads_per_element(instruction, position)
        moved = {
            (stage, self._extended(path, step, term)): count * share
            for (stage, path), count in uses.items()
            for term in range(terms)
        }
        if opcode in ("transpose", "reshape"):
            self._rearranging.update([self._extended(path, step, 0) for _, path in uses if path in self._rearranging])
        return moved

    def _extended(self, path: int, *step: Hashable) -> int:
        return self._paths.setdefault((path, *step), len(self._paths) + 1)

    def _shifted(self, path: int, distances: Sequence[int]) -> int:
        """Shifts add up, so a stencil of a stencil meets the same neighbour by several ways."""
        start, before = self._shifts.get(path, (path, [0] * len(distances)))
        total = tuple(map(operator.add, before, distances))
        shifted = self._extended(start, "shift", total)
        self._shifts[shifted] = start, total
        return shifted

    def _add(self, operand: Instruction, user: Instruction, uses: Uses) -> None:
        self.uses[operand].update(uses)
        depth = self.depths[user] + (1 if is_pointwise(user) else 2)
        self.depths[operand] = max(self.depths.get(operand, 0), depth)
        self.divisions[operand] = max(self.divisions.get(operand, 0), self.divisions[user] + _divides(user))


def _reads_per_element(instruction: Instruction, position: int) -> float:
    """How many elements of an operand a kernel computes for each of the instruction's. A masked read counts too."""
    opcode = instruction.opcode
    is_start = opcode in ("gather", "dynamic-slice") and position > 0
    if is_start or (opcode == "concatenate" and is_unrolled(instruction)):  # Each of its own elements, once.
        size: int = instruction.operands[position].shape.size
        return size / instruction.shape.size
    if opcode == "pad":  # The holes are known where the loop over them is unrolled.
        return 1 / float(math.prod(gap + 1 for gap in instruction["interior"]))
    return 1


def _divides(instruction: Instruction) -> bool:
    """Whether its index map does: it splits or merges dimensions, or pads between elements."""
    if instruction.opcode == "reshape":
        before, after = ([n for n in i.shape.dimensions if n > 1] for i in (*instruction.operands, instruction))
        return before != after
    return instruction.opcode == "pad" and any(instruction["interior"])
