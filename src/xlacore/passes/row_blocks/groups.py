"""Finds the values that a loop over blocks computes, and the results that leave it.

A *source* is a dot that is far larger than its operands. The *wide* values are the sources and what is made of them
elementwise. The *core* adds the small values on the way from one wide value to another, such as the sums of rows. A
*sink* is a small value, made from the core, that something outside it needs.
"""

from __future__ import annotations

from typing import NamedTuple

from xlacore.hlo.ir import HloComputation, Instruction, post_order
from xlacore.hlo.ops.contraction import terms_of

_WIDENING = 8  # A source has so many times the elements of its operands. A transformer's hidden layer has four.
_MOST_REPEATED_TERMS = 256  # A longer dot takes more time to compute again than its result does to store and load.
REARRANGING = ("transpose", "reshape")


class Group(NamedTuple):
    """Sinks that one loop computes. None of them depends on another, except through the `core` that they need."""

    sinks: list[Instruction]
    core: list[Instruction]  # Operands come first.


def find_groups(computation: HloComputation, least_bytes: int) -> list[Group]:
    """For the sources of more than so many bytes."""
    instructions = computation.instructions
    if not (sources := {i for i in instructions if _is_source(i, least_bytes)}):
        return []
    users = computation.users()
    wide, core = _wide_and_core(computation, sources, users)
    reducing = {i for i in instructions if _shrinks(i) and i not in core and not wide.isdisjoint(i.operands)}
    escaping = {i for i in core if i is computation.root or any(u not in core and u not in reducing for u in users[i])}
    sinks = reducing | escaping

    # A sink's level counts the loops that must end before it. Sinks of one level can therefore share a loop.
    levels: dict[Instruction, int] = {}
    for i in instructions:
        reads_core = i not in sources and (i in core or i in reducing)
        levels[i] = max([levels[x] + (x in sinks and not (reads_core and x in core)) for x in i.operands], default=0)

    def core_operands(i: Instruction) -> list[Instruction]:
        return [] if i in sources else [x for x in i.operands if x in core]

    def neighbours(i: Instruction) -> list[Instruction]:
        return core_operands(i) + ([u for u in users[i] if u in core or u in reducing] if i in core else [])

    groups, seen, positions = [], set[Instruction](), {i: position for position, i in enumerate(instructions)}
    for source in sorted(sources, key=positions.__getitem__):
        if source in seen:
            continue
        seen.update(members := set(post_order([source], neighbours)))
        by_level: dict[int, list[Instruction]] = {}
        for sink in sorted(members & sinks, key=positions.__getitem__):
            by_level.setdefault(levels[sink], []).append(sink)
        is_stored_anyway = not wide.isdisjoint(members & escaping)
        if is_stored_anyway or (len(by_level) > 1 and max(map(terms_of, members & sources)) > _MOST_REPEATED_TERMS):
            continue
        groups += [Group(own, [i for i in post_order(own, core_operands) if i in core]) for own in by_level.values()]
    return groups


def _is_source(instruction: Instruction, least_bytes: int) -> bool:
    if instruction.opcode != "dot" or instruction.shape.nbytes <= least_bytes:
        return False
    return instruction.shape.size >= _WIDENING * sum(operand.shape.size for operand in instruction.operands)


def _shrinks(instruction: Instruction) -> bool:
    if instruction.opcode not in ("dot", "reduce") or not instruction.shape.is_array:
        return False
    return 2 * instruction.shape.size <= max(operand.shape.size for operand in instruction.operands)


def is_sliceable(instruction: Instruction) -> bool:
    """Whether it makes each element from one of each operand."""
    return instruction.definition.elementwise or instruction.opcode in (*REARRANGING, "broadcast")


def _wide_and_core(
    computation: HloComputation, sources: set[Instruction], users: dict[Instruction, list[Instruction]]
) -> tuple[set[Instruction], set[Instruction]]:
    wide, derived = set(sources), set(sources)
    for i in computation.instructions:
        only_reshapes = i.opcode == "reduce" and i.shape.is_array and not _shrinks(i)
        if (i.definition.elementwise or i.opcode in REARRANGING or only_reshapes) and not wide.isdisjoint(i.operands):
            wide.add(i)
        if (is_sliceable(i) or (i.opcode == "reduce" and i.shape.is_array)) and not derived.isdisjoint(i.operands):
            derived.add(i)
    core = set(wide)
    for i in reversed(computation.instructions):
        if i in derived and any(user in core and user not in sources for user in users[i]):
            core.add(i)
    return wide, core
