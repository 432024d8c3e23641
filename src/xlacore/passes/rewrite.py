"""Applies a rewrite throughout a lowered program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction

# Gives an equal value over the same operands, or None to leave the instruction as it is.
Rule = Callable[[Instruction], Instruction | None]

CONTROL_FLOW = frozenset({"loop", "switch"})


def rewrite_instructions(computation: HloComputation, rule: Rule) -> HloComputation:
    """Replaces each instruction without effects by what the rule gives for it, if anything."""
    new: dict[Instruction, Instruction] = {}
    changed = False
    for instruction in computation.instructions:
        result = instruction.remapped(new) if changed else instruction
        if not result.has_effect and (replacement := rule(result)) is not None:
            result, changed = replacement, True
        new[instruction] = result
    if not changed:
        return computation
    effects = [new[effect] for effect in computation.effects]
    return HloComputation.reaching(computation.name, computation.parameters, new[computation.root], effects)


def over_parameters(
    name: str, inputs: Sequence[Instruction], order: Iterable[Instruction], root: Instruction
) -> HloComputation:
    """The instructions, which come operands first, as a computation whose parameters stand for the inputs."""
    clones = {outer: compose.parameter(number, outer.shape) for number, outer in enumerate(inputs)}
    for instruction in order:
        if instruction not in clones:
            clones[instruction] = instruction.remapped(clones)
    return HloComputation(name, clones.values(), clones[root])


def in_every_region(computation: HloComputation, rewrite: Callable[[HloComputation], HloComputation]) -> HloComputation:
    """Rewrites the bodies of its loops and switches, at any depth, and then the computation itself."""
    done: dict[HloComputation, HloComputation] = {}

    def visit(region: HloComputation) -> HloComputation:
        if region not in done:
            inner = region
            controls = [i for i in region.instructions if i.opcode in CONTROL_FLOW] if region.callees else []
            changed = [callee for control in controls for callee in control.called if visit(callee) is not callee]
            if changed:
                new: dict[Instruction, Instruction] = {}
                for instruction in region.instructions:
                    result = instruction.remapped(new)
                    new[instruction] = result.with_called(visit) if result.opcode in CONTROL_FLOW else result
                inner = HloComputation(region.name, new.values(), new[region.root])
            done[region] = rewrite(inner)
        return done[region]

    return visit(computation)
