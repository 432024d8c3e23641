"""Brings together independent kernels that each keep only one thread busy, so that they can run at the same time.

Kernels are taken in order. Such a *lone* one looks a little way ahead for others that do not need it, and they move up
beside it, after whatever computes their operands. Two chains `a1 a2 b1 b2` thus become `(a1 b1) (a2 b2)`.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from xlacore.hlo.ir import HloComputation, Instruction, post_order
from xlacore.passes.fusion.rules import VIEWS, beneath_reshapes, updated_operands
from xlacore.passes.rewrite import CONTROL_FLOW

# Each kernel of a concurrent set, with all of that set.
Concurrent = dict[Instruction, Sequence[Instruction]]

_LOOKAHEAD = 256  # In instructions. It keeps the search linear.
_MOST_KERNELS = 64
_PEER_SHARE = 1 / 8  # A much shorter kernel saves little, and may lead to a longer one.
_EARLY_BYTES = 1 << 20  # What a set may make before its time, which adds to the memory that is in use at once.
_NO_NEW_MEMORY = VIEWS | {"parameter", "constant", "get-tuple-element"}


def gather_concurrent(
    computation: HloComputation,
    lone_cycles: Callable[[Instruction], float],
    least_saved: float,
    found: Concurrent,
) -> HloComputation:
    """The computation in its new order. The sets that save so many cycles are added to `found`.

    `lone_cycles` gives the estimate for a lone kernel, and 0 for any other instruction.
    """
    instructions = computation.instructions
    lone = {instruction: cycles for instruction in instructions if (cycles := lone_cycles(instruction))}
    if len(lone) < 2:
        return computation
    users = computation.users()
    movable = {instruction for instruction in instructions if _is_movable(instruction, users)}
    order: dict[Instruction, None] = {}
    for position, first in enumerate(instructions):
        if first in lone and first in movable and first not in order:
            following = [x for x in instructions[position + 1 : position + _LOOKAHEAD] if x in movable]
            peers = {x for x in following if lone.get(x, 0) >= _PEER_SHARE * lone[first]}
            others, before = _independent(following, peers, order)
            each = [lone[kernel] for kernel in (first, *others)]
            if others and sum(each) - max(each) >= least_saved:
                kernels = [first, *others]
                found.update(dict.fromkeys(kernels, kernels))
                order |= dict.fromkeys([*before, *kernels])
        order.setdefault(first)
    return HloComputation(computation.name, order, computation.root)


def _independent(
    candidates: Sequence[Instruction], peers: Container[Instruction], done: Container[Instruction]
) -> tuple[list[Instruction], list[Instruction]]:
    """The peers that need only what is done and candidates that are no peers; and those candidates, in order."""
    kernels: list[Instruction] = []
    before, possible, early_bytes = dict[Instruction, None](), set[Instruction](), 0
    for candidate in candidates:
        if candidate in done or not all(x in done or x in possible for x in candidate.operands):
            continue
        if candidate not in peers:
            possible.add(candidate)
            continue
        needed = post_order([candidate], lambda i: [x for x in i.operands if x not in done and x not in before])
        early_bytes += sum(x.shape.nbytes for x in needed if x.opcode not in _NO_NEW_MEMORY and not updated_operands(x))
        if early_bytes > _EARLY_BYTES or len(kernels) + 1 == _MOST_KERNELS:
            break
        kernels.append(needed.pop())
        before.update(dict.fromkeys(needed))
    return kernels, list(before)


def _is_movable(instruction: Instruction, users: dict[Instruction, list[Instruction]]) -> bool:
    """An update that moved before another reader of its array, or beside one, would cost a copy."""
    if instruction.has_effect or instruction.opcode in CONTROL_FLOW:
        return False
    return all(len(users[x]) == len(users[beneath_reshapes(x)]) == 1 for x in updated_operands(instruction))
