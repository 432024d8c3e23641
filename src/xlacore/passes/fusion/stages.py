"""Chooses the stages: the values that are stored. Everything else is computed wherever a stage needs it."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from xlacore.cancelling import check_cancelled
from xlacore.hlo.indexing import reduced_sizes
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.passes.concatenation import is_unrolled
from xlacore.passes.fusion.rules import (
    Policy,
    can_pool,
    is_fusible,
    is_long_reduce,
    is_pointwise,
    is_pooling,
    is_small_part,
    operation_cost,
    updated_operands,
)

# A value is recomputed for several users if that costs no more than this, where reading a whole array costs LOAD.
_CHEAP, _LOAD = 8, 5
_EXPENSIVE = _CHEAP + 1
# These bound the emitter's recursion and the size of a function.
_MAX_DEPTH, MAX_STAGE_SIZE, _MAX_COPIES = 200, 600, 8
_SEARCHED = 64
# Each regrouping of dimensions can add a division to an element's address. Past this many, storing the value is faster.
_MAX_REGROUPINGS = 4

# How often an instruction's elements are computed, by stage and by the way there. Way 0 is the stage's own point.
_Uses = dict[tuple[Instruction, int], float]


@dataclass
class Stages:
    """`kinds` has each stage's kind of kernel. `inlined` is what stages compute for themselves; it includes the
    heroes that have an epilogue, and an instruction may also be needed outside kernels, as `direct` ones are."""

    kinds: dict[Instruction, str] = field(default_factory=dict)
    inlined: set[Instruction] = field(default_factory=set)
    direct: set[Instruction] = field(default_factory=set)
    updated: set[Instruction] = field(default_factory=set)  # What some op overwrites in place.


def choose_stages(computation: HloComputation, policy: Policy) -> Stages:
    return _Chooser(computation, policy).stages


def _beneath_reshapes(instruction: Instruction) -> Instruction:
    while instruction.opcode == "reshape":
        instruction = instruction.operands[0]
    return instruction


def _is_generated(instruction: Instruction) -> bool:
    """Whether it comes from nothing but its own position."""
    if instruction.opcode == "broadcast":
        instruction = instruction.operands[0]
    return not instruction.operands and is_fusible(instruction)


def _regroups(instruction: Instruction) -> bool:
    """Whether its index map divides: it splits or merges dimensions, or pads between elements."""
    if instruction.opcode == "reshape":
        before, after = ([n for n in i.shape.dimensions if n > 1] for i in (*instruction.operands, instruction))
        return before != after
    return instruction.opcode == "pad" and any(instruction["interior"])


class _Chooser:
    """Walks from the root back, so that all of an instruction's uses are known when it is decided."""

    def __init__(self, computation: HloComputation, policy: Policy) -> None:
        self.stages = Stages()
        self._policy = policy
        self._uses: dict[Instruction, _Uses] = {instruction: {} for instruction in computation.instructions}
        self._needed = {computation.root, *computation.effects}  # Wanted whole, by something that is no kernel.
        self._ways: dict[Hashable, int] = {}
        self._rearranged = {0}  # The ways that only transpose and reshape.
        self._depths: dict[Instruction, int] = {}
        self._regroupings: dict[Instruction, int] = {}  # The most on the way from any stage.
        self._sizes: dict[Instruction, int] = {}
        self._standalone: set[Instruction] = set()
        self._weights: dict[Instruction, int] = {}
        self._users = users = computation.users()
        for instruction in computation.instructions:
            check_cancelled()
            self.stages.updated.update(map(_beneath_reshapes, updated_operands(instruction)))
            if not self._is_kernel(instruction) or policy.runs_directly(instruction, self._is_stored):
                self._standalone.add(instruction)
            self._weights[instruction] = self._weight(instruction, users)
        for instruction in reversed(computation.instructions):
            check_cancelled()
            self._decide(instruction)

    def _is_kernel(self, instruction: Instruction) -> bool:
        return is_fusible(instruction) or instruction.opcode == "reduce" or instruction.opcode in self._policy.heroes

    def _is_stored(self, instruction: Instruction) -> bool:
        instruction = _beneath_reshapes(instruction)
        return not is_fusible(instruction) or instruction in self._standalone

    def _weight(self, instruction: Instruction, users: dict[Instruction, list[Instruction]]) -> int:
        """What computing an element costs, if the costly values that others use too are stored."""
        if not is_fusible(instruction) or instruction in self._standalone:
            rule = self._policy.heroes.get(instruction.opcode)
            return _EXPENSIVE if rule and rule.has_epilogue else _LOAD
        weight = operation_cost(instruction)
        for operand in dict.fromkeys(instruction.operands):
            if operand.shape.size * 2 >= instruction.shape.size or instruction.opcode == "concatenate":
                inner = self._weights[operand]
                weight += _LOAD if inner > _CHEAP and len(users[operand]) > 1 else inner
        return weight

    def _decide(self, instruction: Instruction) -> None:
        stages, uses = self.stages, self._uses[instruction]
        needed = instruction in self._needed
        if not uses and not needed:
            return
        if instruction in self._standalone:
            if uses and _is_generated(instruction):
                self._inline(instruction, uses)
            if needed or instruction not in stages.inlined:
                stages.direct.add(instruction)
                self._needed.update(instruction.operands)
        elif instruction.opcode == "reshape" or (instruction.opcode == "constant" and needed):
            if uses:
                self._inline(instruction, uses)
            if needed:  # A view of its operand's memory.
                stages.direct.add(instruction)
                self._needed.update(instruction.operands)
        elif not needed and self._should_inline(instruction, uses):
            self._inline(instruction, uses)
        elif not needed and self._takes_epilogue(instruction, uses):
            ((stage, _),) = uses
            stages.kinds[stage] = instruction.opcode
            stages.inlined.add(instruction)
            self._pass_to_hero_operands(instruction, stage)
        else:
            self._begin_stage(instruction)

    def _should_inline(self, instruction: Instruction, uses: _Uses) -> bool:
        if not is_fusible(instruction):
            return False
        if _is_generated(instruction):
            return True
        if not self._policy.enabled or self._depths[instruction] > _MAX_DEPTH:
            return False
        if self._regroupings[instruction] > _MAX_REGROUPINGS:
            return False
        if self._reads_little_of_updated(instruction) or self._is_left_to_hero(instruction, uses):
            return False
        if not operation_cost(instruction):
            return True
        if any(self._sizes[stage] > MAX_STAGE_SIZE for stage, _ in uses):
            return False
        repeats = sum(uses.values()) / instruction.shape.size
        if repeats <= 1.3 and len(uses) <= _MAX_COPIES:
            return True
        is_broadcast = max(uses.values()) > 2 * instruction.shape.size
        return self._weights[instruction] <= _CHEAP and not is_broadcast and len(uses) <= _MAX_COPIES

    def _is_left_to_hero(self, instruction: Instruction, uses: _Uses) -> bool:
        """Whether it is a transpose that the hero before it can do for nothing, though not as its users' epilogue."""
        if instruction.opcode != "transpose":
            return False
        hero = instruction.operands[0]
        rule = self._policy.heroes.get(hero.opcode)
        if rule is None or not rule.rearranges or hero in self._standalone or len(self._users[hero]) > 1:
            return False
        return any(self.stages.kinds[stage] != "loops" for stage, _ in uses) or not self._takes_epilogue(hero, uses)

    def _reads_little_of_updated(self, instruction: Instruction) -> bool:
        """Such a read is done early: fused into a later kernel, it would force a copy of the whole array."""
        source = _beneath_reshapes(instruction.operands[0])
        return source in self.stages.updated and is_small_part(instruction, source)

    def _takes_epilogue(self, instruction: Instruction, uses: _Uses) -> bool:
        rule = self._policy.heroes.get(instruction.opcode)
        if rule is None or not rule.has_epilogue or len(uses) != 1 or not self._policy.enabled:
            return False
        ((stage, way),) = uses
        if rule.pools and self.stages.kinds[stage] == "reduce-window" and way == self._way(0, stage, 0):
            return is_pooling(stage) and can_pool(instruction, stage)
        return (way == 0 or (rule.rearranges and way in self._rearranged)) and self.stages.kinds[stage] == "loops"

    def _begin_stage(self, stage: Instruction) -> None:
        self._sizes[stage] = self._depths[stage] = self._regroupings[stage] = 0
        if stage.opcode in self._policy.heroes:
            self.stages.kinds[stage] = stage.opcode
            self._pass_to_hero_operands(stage, stage)
            return
        self.stages.kinds[stage] = "loops"
        if is_long_reduce(stage):
            for operand in stage.operands:
                self._use(operand, stage, {(stage, self._way(0, stage)): operand.shape.size})
        else:
            self._pass_to_operands(stage, {(stage, 0): stage.shape.size})

    def _inline(self, instruction: Instruction, uses: _Uses) -> None:
        self.stages.inlined.add(instruction)
        if operation_cost(instruction):
            for stage, _ in uses:
                self._sizes[stage] += 1
        self._pass_to_operands(instruction, uses)

    def _way(self, before: int, *step: Hashable) -> int:
        return self._ways.setdefault((before, *step), len(self._ways) + 1)

    def _use(self, operand: Instruction, user: Instruction, uses: _Uses) -> None:
        self._uses[operand].update(uses)
        self._depths[operand] = max(self._depths.get(operand, 0), self._depths[user] + (1 if is_pointwise(user) else 2))
        regroupings = self._regroupings[user] + _regroups(user)
        self._regroupings[operand] = max(self._regroupings.get(operand, 0), regroupings)

    def _pass_to_operands(self, instruction: Instruction, uses: _Uses) -> None:
        if is_pointwise(instruction):
            for operand in instruction.operands:
                self._use(operand, instruction, uses)
            return
        opcode, size = instruction.opcode, instruction.shape.size
        for position, operand in enumerate(instruction.operands):
            # Equal maps of different arrays lead the same way, unless they depend on values.
            step: Hashable = (instruction, position)
            if len(instruction.operands) == 1:
                step = (opcode, operand.shape.dimensions, *instruction.attributes.values())
            terms = math.prod(reduced_sizes(instruction)) if opcode == "reduce" and not position else 1
            # A kernel computes the start of a window once, and only its own part of an unrolled concatenation.
            once = (opcode in ("gather", "dynamic-slice") and position) or (
                opcode == "concatenate" and is_unrolled(instruction)
            )
            share = operand.shape.size / size if once else 1
            if opcode == "pad":  # Its holes, too, are known where the loop over them is unrolled.
                share /= math.prod(gap + 1 for gap in instruction["interior"])
            inner = {
                (stage, self._way(way, step, term)): count * share
                for (stage, way), count in uses.items()
                for term in range(terms)
            }
            if opcode in ("transpose", "reshape"):
                self._rearranged.update([self._way(way, step, 0) for _, way in uses if way in self._rearranged])
            self._use(operand, instruction, inner)

    def _pass_to_hero_operands(self, hero: Instruction, stage: Instruction) -> None:
        updated = updated_operands(hero)
        self._needed.update(updated)
        reads_once = self._policy.heroes[hero.opcode].reads_once or is_pooling(hero)
        for position, operand in enumerate(hero.operands[len(updated) :]):
            # Starts stay outside, so that updates at different places are one kernel.
            is_start = hero.opcode == "dynamic-update-slice" and position > 0
            if is_start or (updated and self._may_read(operand, set(map(_beneath_reshapes, updated)))):
                self._needed.add(operand)
            else:
                count = operand.shape.size if reads_once else math.inf
                self._use(operand, hero, {(stage, self._way(0, hero, position)): count})

    def _may_read(self, instruction: Instruction, arrays: set[Instruction]) -> bool:
        """Whether fusing it could make a kernel read one of the arrays."""
        pending, seen = [instruction], {instruction}
        while pending:
            current = pending.pop()
            if current in arrays or len(seen) > _SEARCHED:
                return True
            if not self._is_stored(current) and not (current.operands and self._reads_little_of_updated(current)):
                pending += [operand for operand in current.operands if operand not in seen]
                seen.update(current.operands)
        return False
