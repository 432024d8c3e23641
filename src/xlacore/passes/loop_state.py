"""Gives a loop further state, for the passes that keep something from one step to the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, operands_of, post_order
from xlacore.hlo.ops import make
from xlacore.passes.rewrite import over_parameters


class Carried(NamedTuple):
    initial: Instruction  # Outside the loop.
    current: Instruction  # Its `stand_in`, in the body.
    following: Instruction  # In the body.


def stand_in(initial: Instruction) -> Instruction:
    return compose.parameter(0, initial.shape)


def with_state(loop: Instruction, added: Sequence[Carried], replaced: Mapping[Instruction, Instruction]) -> Instruction:
    """The loop with more state after its own, and with values that stand for some instructions of its body."""
    carried, condition, body = loop["carried"], loop["condition"], loop["body"]
    current = [each.current for each in added]

    def rebuilt(region: HloComputation, root: Instruction) -> HloComputation:
        order = post_order([*region.effects, root], lambda i: (replaced[i],) if i in replaced else operands_of(i))
        new: dict[Instruction, Instruction] = {}
        for old in order:
            new[old] = new[replaced[old]] if old in replaced else old.remapped(new)
        inputs = [*region.parameters[:carried], *current, *region.parameters[carried:]]
        return over_parameters(region.name, inputs, dict.fromkeys(new.values()), new[root])

    root = make("tuple", *body.root.operands, *(each.following for each in added))
    operands = [*loop.operands[:carried], *(each.initial for each in added), *loop.operands[carried:]]
    regions = {"condition": rebuilt(condition, condition.root), "body": rebuilt(body, root)}
    return make("loop", *operands, **regions, carried=carried + len(added))


def choice(
    predicate: Instruction,
    if_true: Sequence[Instruction],
    if_false: Sequence[Instruction],
    given: Sequence[Instruction],
) -> Sequence[Instruction]:
    """The results of a switch that computes one of two lists of values from the `given`, and only that one."""
    branches, operands = [], []
    for values in (if_true, if_false):
        root = make("tuple", *values)
        order = post_order([root], lambda i: () if i in given else i.operands)
        operands += (inputs := [i for i in order if i in given])
        branches.append(over_parameters("branch", inputs, order, root))
    return compose.elements(make("switch", predicate, *operands, branches=branches))
