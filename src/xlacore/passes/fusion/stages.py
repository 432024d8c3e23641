"""Chooses the stages: the values that are stored. Everything else is computed wherever a stage needs it.

The walk goes from the root back, so that all of an instruction's uses are known when its turn comes. It is inlined
into the stages that use it if they compute each element about once, or if it is cheaper to compute again than to load.
A *hero*, an op with a kernel of its own such as a dot, takes its one user as its epilogue where it can. The rest become
stages. In a softmax:

    top = reduce_max(x)        a stage: a long reduction cannot be computed one element at a time
    shifted = x - top          inlined into `e`, its only user
    e = exp(shifted)           a stage: `total` and the quotient both use it, and it is expensive
    total = reduce_add(e)      a stage
    ROOT e / total             a stage: it is the result
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from xlacore.cancelling import check_cancelled
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.passes.fusion.reasons import Apart, Stored
from xlacore.passes.fusion.rules import (
    FAR_STORE_COST,
    MAX_FUSED_OPERATIONS,
    FusionPolicy,
    beneath_reshapes,
    can_pool,
    is_dequantised,
    is_fusible,
    is_long_reduce,
    is_pointwise,
    is_pooling,
    is_small_part,
    operation_cost,
    updated_operands,
)
from xlacore.passes.fusion.uses import OWN_PATH, UseCounter, Uses
from xlacore.passes.simplify.folding import splat_value

# In instructions, as `operation_cost` counts them. Storing a value and loading it once costs about as much as a cheap
# one does, so such a value is computed again by each user.
_LOAD_COST, _CHEAP_COST = 5, 8
_ABOUT_ONCE = 1.3  # Overlapping slices and small pads compute a few elements twice, which storing them would not repay.
_BROADCAST_READS = 2  # Beyond this many reads of each element along one path, even a cheap value is stored.
_MAX_COPIES = 8  # Each use is compiled anew, and copies of copies would grow exponentially.
_MAX_DEPTH = 200  # The emitter recurses, within Python's limit.
_MAX_DIVISIONS = 4  # In an element's address. Past this many, storing the value is faster.
_MAX_SEARCHED = 64  # Instructions that are looked through for an updated array, which keeps the pass linear.
_SLICES = frozenset({"slice", "dynamic-slice", "gather"})


@dataclass
class Stages:
    """An instruction may be both inlined and direct."""

    kinds: dict[Instruction, str] = field(default_factory=dict)  # Each stage's kind of kernel.
    inlined: set[Instruction] = field(default_factory=set)  # Computed by stages. A hero with an epilogue is too.
    direct: set[Instruction] = field(default_factory=set)  # Run outside any kernel.
    # For a dynamic-update-slice, the slice of its own window that it reads in place.
    replaced: dict[Instruction, Instruction] = field(default_factory=dict)
    why_stored: dict[Instruction, Stored] = field(default_factory=dict)
    why_apart: dict[Instruction, Apart] = field(default_factory=dict)  # `groups` fills this.


def choose_stages(computation: HloComputation, policy: FusionPolicy) -> Stages:
    chooser = _StageChooser(computation, policy)
    for instruction in reversed(computation.instructions):
        check_cancelled()
        chooser.decide(instruction)
    return chooser.stages


def _is_generated(instruction: Instruction) -> bool:
    """Whether it comes from nothing but its own position."""
    if instruction.opcode == "broadcast":
        instruction = instruction.operands[0]
    return not instruction.operands and is_fusible(instruction)


class _Survey:
    """What is known of each instruction from its operands alone, before any decision."""

    def __init__(self, computation: HloComputation, policy: FusionPolicy) -> None:
        self._policy = policy
        self.users = computation.users()
        self._positions = {instruction: position for position, instruction in enumerate(computation.instructions)}
        self._overwritten_at: dict[Instruction, int] = {}  # The position of an array's first update in place.
        self.outside_kernels: set[Instruction] = set()
        self.costs: dict[Instruction, int] = {}
        self.cached_costs: dict[Instruction, int] = {}
        for instruction in computation.instructions:
            check_cancelled()
            for array in updated_operands(instruction):
                self._overwritten_at.setdefault(beneath_reshapes(array), self._positions[instruction])
            has_kernel = (
                is_fusible(instruction) or instruction.opcode == "reduce" or instruction.opcode in policy.heroes
            )
            if not has_kernel or policy.runs_directly(instruction, self.is_always_stored):
                self.outside_kernels.add(instruction)
            self.costs[instruction] = self._cost(instruction)
            self.cached_costs[instruction] = self._cached_cost(instruction)

    def is_always_stored(self, instruction: Instruction) -> bool:
        instruction = beneath_reshapes(instruction)
        return not is_fusible(instruction) or instruction in self.outside_kernels

    def _cost(self, instruction: Instruction) -> int:
        """Of computing an element, if the expensive values that others use too are stored."""
        if not is_fusible(instruction) or instruction in self.outside_kernels:
            rule = self._policy.heroes.get(instruction.opcode)
            # What follows such a hero counts as expensive, so that it is stored and can be the epilogue.
            return _CHEAP_COST + 1 if rule and rule.has_epilogue else _LOAD_COST
        cost = operation_cost(instruction)
        for operand in dict.fromkeys(instruction.operands):
            is_broadcast = 2 * operand.shape.size < instruction.shape.size and instruction.opcode != "concatenate"
            if not is_broadcast:
                is_stored = self.costs[operand] > _CHEAP_COST and len(self.users[operand]) > 1
                cost += _LOAD_COST if is_stored else self.costs[operand]
        return cost

    def _cached_cost(self, instruction: Instruction) -> int:
        """Of computing an element beside its neighbours, which have brought what it loads into the cache."""
        if not is_fusible(instruction) or instruction in self.outside_kernels:
            return 1 if self.costs[instruction] == _LOAD_COST else FAR_STORE_COST  # As above, for an epilogue.
        operands = (x for x in dict.fromkeys(instruction.operands) if 2 * x.shape.size >= instruction.shape.size)
        return operation_cost(instruction) + sum(
            1 if len(self.users[x]) > 1 else self.cached_costs[x] for x in operands
        )

    def is_too_late(self, part: Instruction, stage: Instruction) -> bool:
        """Whether it is a small part of an array that is overwritten by then. Reading it there would force a copy."""
        array = beneath_reshapes(part.operands[0])
        return self._overwritten_at.get(array, math.inf) <= self._positions[stage] and is_small_part(part, array)

    def reads_of_updated(self, update: Instruction, value: Instruction) -> dict[Instruction, bool] | None:
        """The instructions by which a value, if fused, reads what the update overwrites; None if they are not known.

        Each comes with whether the value takes only its element at the value's own position.
        """
        arrays = set(map(beneath_reshapes, updated_operands(update)))
        pending, seen, reads = [(value, True)], set[tuple[Instruction, bool]](), dict[Instruction, bool]()
        while pending:
            current, is_aligned = visit = pending.pop()
            if current in arrays or len(seen) > _MAX_SEARCHED:
                return None
            if visit in seen or (self.is_always_stored(current) and beneath_reshapes(current) not in arrays):
                continue
            seen.add(visit)
            operands = list(current.operands)
            if current.opcode in _SLICES and beneath_reshapes(operands[0]) in arrays:
                reads[current] = reads.get(current, True) and is_aligned
                del operands[0]
            pending += [(x, is_aligned and (is_pointwise(current) or current.opcode == "reshape")) for x in operands]
        return reads


def _is_own_window(window: Instruction, update: Instruction) -> bool:
    """Whether it is the slice that a dynamic-update-slice replaces."""
    array, new, *starts = update.operands
    if window.opcode == "gather" or window.operands[0] is not array or window.shape != new.shape:
        return False
    if window.opcode == "dynamic-slice":
        return list(window.operands[1:]) == starts
    return set(window["strides"]) == {1} and list(window["starts"]) == list(map(splat_value, starts))


class _StageChooser:
    def __init__(self, computation: HloComputation, policy: FusionPolicy) -> None:
        self._policy = policy
        self._survey = _Survey(computation, policy)
        self._counter = UseCounter(computation.instructions)
        self._needed = dict.fromkeys([computation.root, *computation.effects], Stored.RESULT)  # Whole, in memory.
        self._operations: dict[Instruction, int] = {}  # Inlined into each stage so far.
        self.stages = Stages()

    def decide(self, instruction: Instruction) -> None:
        uses, reason = self._counter.uses[instruction], self._needed.get(instruction)
        if not uses and not reason:
            return
        is_outside = instruction in self._survey.outside_kernels
        if is_outside or instruction.opcode == "reshape" or (instruction.opcode == "constant" and reason):
            # It is a view or a constant, or runs by itself. Kernels may still compute it, where that is free.
            is_inlined = bool(uses) and (not is_outside or _is_generated(instruction))
            if is_inlined:
                self._inline(instruction, uses)
            if reason or not is_inlined:
                self._run_directly(instruction, reason)
        elif reason := reason or self._reason_to_store(instruction, uses):
            self._begin_stage(instruction, reason)
        elif is_fusible(instruction):
            self._inline(instruction, uses)
        else:
            self._take_epilogue(instruction, uses)

    def _reason_to_store(self, instruction: Instruction, uses: Uses) -> Stored | None:
        if not is_fusible(instruction):
            return self._reason_against_epilogue(instruction, uses)
        if _is_generated(instruction):
            return None
        if not self._policy.enabled:
            return Stored.DISABLED
        if self._counter.depths[instruction] > _MAX_DEPTH:
            return Stored.TOO_DEEP
        if self._counter.divisions[instruction] > _MAX_DIVISIONS:
            return Stored.TOO_MANY_DIVISIONS
        readers = (stage for stage, _ in uses if self.stages.replaced.get(stage) is not instruction)
        if any(self._survey.is_too_late(instruction, stage) for stage in readers):
            return Stored.READS_BEFORE_UPDATE
        if self._is_left_to_hero(instruction, uses):
            return Stored.TRANSPOSED_BY_HERO
        return self._reason_against_recomputing(instruction, uses) if operation_cost(instruction) else None

    def _reason_against_recomputing(self, instruction: Instruction, uses: Uses) -> Stored | None:
        size = instruction.shape.size
        if any(self._operations[stage] > MAX_FUSED_OPERATIONS for stage, _ in uses):
            return Stored.TOO_LARGE
        if len(uses) > _MAX_COPIES:
            return Stored.TOO_MANY_COPIES
        if sum(uses.values()) / size <= _ABOUT_ONCE:
            return None
        if (most := max(uses.values())) > _BROADCAST_READS * size:
            return Stored.READ_BY_HERO if most == math.inf else Stored.BROADCAST
        if self._survey.costs[instruction] <= _CHEAP_COST:
            return None
        if self._counter.are_neighbours(uses):
            store_cost = FAR_STORE_COST if instruction.shape.nbytes > self._policy.far_bytes else _CHEAP_COST
            if (sum(uses.values()) / size - 1) * self._survey.cached_costs[instruction] <= store_cost:
                return None
        return Stored.EXPENSIVE

    def _reason_against_epilogue(self, hero: Instruction, uses: Uses) -> Stored | None:
        rule = self._policy.heroes.get(hero.opcode)
        if rule is None or not rule.has_epilogue:
            return Stored.WHOLE_ARRAY_OP
        if not self._policy.enabled:
            return Stored.DISABLED
        if len(uses) != 1:
            return Stored.NO_EPILOGUE
        ((stage, path),) = uses
        kind = self.stages.kinds[stage]
        if rule.pools and kind == "reduce-window" and path == self._counter.path_to_operand(stage, 0):
            fits = is_pooling(stage) and can_pool(hero, stage)
        else:
            fits = kind == "loops" and (path == OWN_PATH or (rule.rearranges and self._counter.only_rearranges(path)))
        return None if fits else Stored.NO_EPILOGUE

    def _is_left_to_hero(self, instruction: Instruction, uses: Uses) -> bool:
        """Whether it is a transpose that the hero before it can do for nothing, though not as its users' epilogue."""
        if instruction.opcode != "transpose":
            return False
        hero = instruction.operands[0]
        rule = self._policy.heroes.get(hero.opcode)
        if not (rule and rule.rearranges) or hero in self._survey.outside_kernels or len(self._survey.users[hero]) > 1:
            return False
        is_read_by_loops = all(self.stages.kinds[stage] == "loops" for stage, _ in uses)
        return not is_read_by_loops or self._reason_against_epilogue(hero, uses) is not None

    def _run_directly(self, instruction: Instruction, reason: Stored | None) -> None:
        self.stages.direct.add(instruction)
        if reason is None or instruction.opcode not in ("tuple", "reshape"):  # Those only pass their operands on.
            reason = Stored.NEEDED_WHOLE
        for operand in instruction.operands:
            self._needed.setdefault(operand, reason)

    def _inline(self, instruction: Instruction, uses: Uses) -> None:
        self.stages.inlined.add(instruction)
        if operation_cost(instruction):
            for stage, _ in uses:
                self._operations[stage] += 1
        self._counter.pass_to_operands(instruction, uses)

    def _take_epilogue(self, hero: Instruction, uses: Uses) -> None:
        ((stage, _),) = uses
        self.stages.kinds[stage] = hero.opcode
        self.stages.inlined.add(hero)
        self._read_hero_operands(hero, stage)

    def _begin_stage(self, stage: Instruction, reason: Stored) -> None:
        is_hero = stage.opcode in self._policy.heroes
        self.stages.kinds[stage] = stage.opcode if is_hero else "loops"
        self.stages.why_stored[stage] = reason
        self._operations[stage] = 0
        self._counter.begin_stage(stage)
        if is_hero:
            self._read_hero_operands(stage, stage)
        elif is_long_reduce(stage):
            self._counter.read_by_reduction(stage)
        else:
            self._counter.pass_to_operands(stage, {(stage, OWN_PATH): stage.shape.size})

    def _read_hero_operands(self, hero: Instruction, stage: Instruction) -> None:
        updated = updated_operands(hero)
        self._needed.update(dict.fromkeys(updated, Stored.UPDATED))
        reads_once = self._policy.heroes[hero.opcode].reads_once or is_pooling(hero)
        for position, operand in enumerate(hero.operands[len(updated) :]):
            if hero.opcode == "dynamic-update-slice" and position > 0:
                # Starts stay outside, so that updates at different places are one kernel.
                self._needed.setdefault(operand, Stored.NEEDED_WHOLE)
            elif self._policy.heroes[hero.opcode].takes_whole:
                self._needed.setdefault(operand, Stored.NEEDED_WHOLE)
            elif updated and not self._can_fuse_into_update(hero, operand):
                self._needed.setdefault(operand, Stored.FEEDS_UPDATE)
            else:
                is_packed = hero.opcode == "dot" and self._policy.dots_dequantise and is_dequantised(operand)
                count = operand.shape.size if reads_once or is_packed else math.inf
                path = 0 if self._policy.heroes[hero.opcode].reads_together else position
                self._counter.read_by_hero(hero, path, operand, stage, count)

    def _can_fuse_into_update(self, update: Instruction, value: Instruction) -> bool:
        """Only if what it reads of the updated array is read in place, or is cheaper to store than the value is."""
        reads = self._survey.reads_of_updated(update, value)
        if reads is None:
            return False
        own = None
        if update.opcode == "dynamic-update-slice" and self._policy.updates_read_in_place:
            own = next(
                (read for read, is_aligned in reads.items() if is_aligned and _is_own_window(read, update)), None
            )
        stored = [read for read in reads if read is not own]
        if sum(read.shape.size for read in stored) >= value.shape.size:
            return False
        if not all(is_small_part(read, update.operands[0]) for read in stored):
            return False
        if own is not None:
            self.stages.replaced[update] = own
        return True
