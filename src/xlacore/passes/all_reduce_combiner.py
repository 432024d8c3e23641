"""Joins small all-reduces that are ready together, since each one costs a meeting of all replicas."""

from __future__ import annotations

from collections.abc import Hashable

from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, remap
from xlacore.hlo.locations import fused
from xlacore.hlo.ops import make
from xlacore.hlo.reducers import reducer_opcode

_SMALL_BYTES = 256 << 10  # Beyond this, packing an operand costs more than a meeting does.
_JOINED_BYTES = 4 << 20


def combine_all_reduces(computation: HloComputation) -> HloComputation:
    """Other side effects keep their place: nothing is joined across one."""
    rounds = _rounds(computation)
    joined = {member: batch for batch in _batches(computation, rounds) if len(batch) > 1 for member in batch}
    if not joined:
        return computation
    new: dict[Instruction, Instruction] = {}
    effects: list[Instruction] = []

    def join(old: Instruction, rebuilt: Instruction) -> Instruction | None:
        if old not in joined:
            if old.has_effect:
                effects.append(rebuilt)
            return None
        batch = joined[old]
        effects.append(make("all-reduce", *(new[x] for member in batch for x in member.operands), **old.attributes))
        effects[-1].origin = fused(batch)
        results = iter(compose.arrays_of(effects[-1]))
        new.update({member: compose.variadic([next(results) for _ in member.operands]) for member in batch})
        return new[old]

    # A round's all-reduces depend only on earlier rounds, so all their operands exist when the first is reached.
    remap(sorted(computation.instructions, key=rounds.__getitem__), new, join)
    return HloComputation.reaching(computation.name, computation.parameters, new[computation.root], effects)


def _rounds(computation: HloComputation) -> dict[Instruction, int]:
    """The earliest step of each instruction. Effects take odd steps, and what they give is there in the next."""
    rounds: dict[Instruction, int] = {}
    barrier = latest = -1
    for instruction in computation.instructions:
        ready = max((rounds[operand] + operand.has_effect for operand in instruction.operands), default=0)
        if instruction.opcode == "all-reduce":
            ready = max(ready + 1, barrier + 2)
            latest = max(latest, ready)
        elif instruction.has_effect:
            ready = barrier = latest = latest + 2
        rounds[instruction] = ready
    return rounds


def _batches(computation: HloComputation, rounds: dict[Instruction, int]) -> list[list[Instruction]]:
    batches: list[list[Instruction]] = []
    filling: dict[Hashable, tuple[list[Instruction], int]] = {}
    for effect in computation.effects:
        if effect.opcode != "all-reduce" or effect.shape.nbytes > _SMALL_BYTES:
            continue
        reducer = effect["to_apply"]
        key = (rounds[effect], effect["replica_groups"], reducer.root.shape, reducer_opcode(reducer) or reducer)
        batch, size = filling.get(key, ([], _JOINED_BYTES))
        if not batch or size + effect.shape.nbytes > _JOINED_BYTES:
            batch, size = [], 0
            batches.append(batch)
        batch.append(effect)
        filling[key] = (batch, size + effect.shape.nbytes)
    return batches
