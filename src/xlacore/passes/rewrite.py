"""Applies a rewrite throughout a lowered program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, remap
from xlacore.hlo.ops import make

# Gives an equal value over the same operands, or None to leave the instruction as it is.
Rule = Callable[[Instruction], Instruction | None]

CONTROL_FLOW = frozenset({"loop", "switch"})


def rewrite_instructions(computation: HloComputation, rule: Rule) -> HloComputation:
    """Replaces each instruction without effects by what the rule gives for it, if anything."""
    return computation.rewritten(lambda old, rebuilt: None if old.has_effect else rule(rebuilt))


def over_parameters(
    name: str, inputs: Sequence[Instruction], order: Iterable[Instruction], root: Instruction
) -> HloComputation:
    """The instructions, which come operands first, as a computation whose parameters stand for the inputs."""
    clones = remap(order, {outer: compose.parameter(number, outer.shape) for number, outer in enumerate(inputs)})
    return HloComputation(name, clones.values(), clones[root])


def alone(name: str, instruction: Instruction) -> HloComputation:
    """A computation of the one instruction, with a parameter for each of its operands."""
    parameters = [compose.parameter(number, operand.shape) for number, operand in enumerate(instruction.operands)]
    return HloComputation.reaching(name, parameters, instruction.with_operands(parameters))


def as_fusion(instruction: Instruction, kind: str) -> Instruction:
    """A kernel of one instruction, with nothing fused into it."""
    fusion = make("fusion", *instruction.operands, computation=alone(kind, instruction), kind=kind)
    fusion.origin = instruction.origin
    return fusion


def in_every_region(computation: HloComputation, rewrite: Callable[[HloComputation], HloComputation]) -> HloComputation:
    """Rewrites the bodies of its loops and switches, at any depth, and then the computation itself."""
    done: dict[HloComputation, HloComputation] = {}

    def relink(old: Instruction, rebuilt: Instruction) -> Instruction | None:
        return rebuilt.with_called(visit) if old.opcode in CONTROL_FLOW else None

    def visit(region: HloComputation) -> HloComputation:
        if region not in done:
            inner = region
            controls = [i for i in region.instructions if i.opcode in CONTROL_FLOW] if region.callees else []
            changed = [callee for control in controls for callee in control.called if visit(callee) is not callee]
            if changed:
                new = remap(region.instructions, {}, relink)
                inner = HloComputation(region.name, new.values(), new[region.root])
            done[region] = rewrite(inner)
        return done[region]

    return visit(computation)
