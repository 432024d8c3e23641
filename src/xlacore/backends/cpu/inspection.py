"""Answers questions about schedules: those of a whole program, and those open to one instruction."""

from __future__ import annotations

import dataclasses

from xlacore.backends.cpu.kinds import chosen_schedule, schedules
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.passes import cpu_passes
from xlacore.backends.cpu.program import generate
from xlacore.backends.cpu.schedule import Schedule
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.passes.pass_manager import run_passes
from xlacore.passes.rewrite import alone, as_fusion

_CONTROL_FLOW = ("call", "while", "conditional", "loop", "switch")


def timed_kernels(optimized: HloModule, machine: Machine) -> list[Instruction]:
    """The kernels and host ops, in the order that numbers them in a profile."""
    profiled = dataclasses.replace(optimized, config=dataclasses.replace(optimized.config, profile_kernels=True))
    return generate(profiled, machine).timed


def schedule_of(kernel: Instruction, machine: Machine) -> Schedule | None:
    """None for a host op."""
    if kernel.opcode == "lapack":
        kernel = as_fusion(kernel, "lapack")
    return chosen_schedule(kernel, machine) if kernel.opcode == "fusion" else None


def open_schedules(instruction: Instruction, machine: Machine) -> list[Schedule]:
    """A fusion's schedules; or those of the longest kernel that any other op would become, if compiled alone."""
    if instruction.opcode == "fusion":
        return list(schedules(instruction, machine))
    if instruction.has_effect or instruction.definition.on_host or instruction.opcode in (*_CONTROL_FLOW, "parameter"):
        return []
    optimized = run_passes(HloModule("alone", alone("alone", instruction)), cpu_passes(machine))
    kernels = [list(schedules(i, machine)) for i in optimized.instructions() if i.opcode == "fusion"]
    return max(kernels, key=lambda each: each[0].cycles, default=[])
