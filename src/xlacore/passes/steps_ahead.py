"""Computes what a loop's steps do not need its state for, many steps at a time.

A scan that draws `normal(keys[t])` or takes `exp(-x[t])` does that on scalars, though no step waits for the one
before. Here every 128th step does it for the next 128 at once, in vectors, and leaves the values in a buffer that the
loop carries. They depend only on counters and on what never changes, and have no effect, so it does no harm that the
loop may end before it has used them all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xlacore.element_type import S32
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, post_order
from xlacore.hlo.locations import fused
from xlacore.hlo.ops import make
from xlacore.hlo.term import Term
from xlacore.passes.batching import batched, can_batch
from xlacore.passes.fusion.rules import operation_cost
from xlacore.passes.loop_state import Carried, choice, stand_in, with_state
from xlacore.passes.simplify import simplify
from xlacore.passes.simplify.control import constant_step, trip_count

_STEPS = 128  # A power of two. That many fill several vectors, and are wasted at most once.
_LEAST_STEPS = _STEPS // 2
_MOST_ELEMENTS = 8  # A step's own vectors are well enough filled by more.
_LEAST_COST = 16  # In instructions for each element. A cheaper value takes no longer than its way through the buffer.


def compute_steps_ahead(computation: HloComputation) -> HloComputation:
    if not computation.callees:
        return computation
    return computation.rewritten(lambda old, rebuilt: _with_buffers(rebuilt) if old.opcode == "loop" else None)


def _with_buffers(loop: Instruction) -> Instruction | None:
    body: HloComputation = loop["body"]
    steps = trip_count(loop, loop.operands)
    counters = {body.parameters[k]: by for k in range(loop["carried"]) if (by := constant_step(loop, loop.operands, k))}
    if not counters or (steps is not None and steps < _LEAST_STEPS):
        return None
    wanted = _worth_buffering(body, counters, body.parameters[loop["carried"] :])
    if not wanted:
        return None

    initials = [make("undefined", shape=x.shape.with_dimensions((*x.shape.dimensions, _STEPS))) for x in wanted]
    buffers, turn = list(map(stand_in, initials)), stand_in(zero := compose.scalar(0, S32))
    ahead = batched(wanted, {counter: _counted(counter, by) for counter, by in counters.items()}, _STEPS)
    filled = choice((Term(turn) == 0).instruction, ahead, buffers, [*body.parameters, *buffers])
    switch = filled[0].operands[0].with_called(simplify)
    switch.origin = fused(wanted)
    filled = compose.elements(switch)

    values = {}
    for x, buffer in zip(wanted, filled, strict=True):
        column = make("dynamic-slice", buffer, *[zero] * x.shape.rank, turn, sizes=(*x.shape.dimensions, 1))
        values[x] = compose.reshape(column, x.shape.dimensions)
    # The switch has copies of what it computes, so replacing those in the body makes no cycle.
    next_turn = ((Term(turn) + 1) & (_STEPS - 1)).instruction
    return with_state(loop, [*map(Carried, initials, buffers, filled), Carried(zero, turn, next_turn)], values)


def _worth_buffering(
    body: HloComputation, counters: Mapping[Instruction, int], invariants: Sequence[Instruction]
) -> list[Instruction]:
    """The costly values that follow from the counters alone, and that the rest of the step uses."""
    fixed = set(invariants)
    costs = dict.fromkeys(counters, 0)  # Of an element, for all that varies with the counters alone.
    for instruction in body.instructions:
        operands = instruction.operands
        if (
            instruction.opcode == "parameter"
            or instruction.has_effect
            or not all(x in fixed or x in costs for x in operands)
        ):
            continue
        if not any(x in costs for x in operands):
            if can_batch(instruction, ()):  # Anything else may be long, and is best computed once.
                fixed.add(instruction)
        elif can_batch(instruction, costs) and all(x.size <= _MOST_ELEMENTS for x in instruction.shape.leaves()):
            own = _LEAST_COST if instruction.opcode == "loop" else operation_cost(instruction)
            costs[instruction] = own + max(costs.get(x, 0) for x in operands)
    used = post_order([*body.effects, body.root], lambda i: () if i in costs else i.operands)
    return [x for x in used if costs.get(x, 0) >= _LEAST_COST and x.shape.is_array]


def _counted(counter: Instruction, by: int) -> Instruction:
    """Its values in this step and the following ones."""
    distances = Term(compose.iota(counter.shape.element_type, [_STEPS])) * abs(by)
    return (Term(counter) + distances if by > 0 else Term(counter) - distances).instruction
