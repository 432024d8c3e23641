"""What the kernels that are built around one op, their hero, have in common."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.machine import Machine
from xlacore.codegen.elements import Elements, Known
from xlacore.codegen.values import Value
from xlacore.element_type import F32
from xlacore.hlo.index import Point
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.hlo.reducers import results_of

_TRANSCENDENTAL_INSTRUCTIONS = 20  # A reduction of the argument and a polynomial.


def vector_lanes(hero: Instruction, machine: Machine) -> int:
    """The lanes that fill a register with the widest operand. Halves are computed as f32."""
    types = [x.shape.element_type for x in hero.operands]
    return min(machine.lanes(F32 if element_type.is_half else element_type) for element_type in types)


def work(fusion: Instruction) -> int:
    """Roughly the instructions that it takes to compute a vector of the hero's operands and to combine it."""
    ops = [i for c in (fusion["computation"], *hero_of(fusion).called) for i in c.instructions if i.operands]
    return sum(_TRANSCENDENTAL_INSTRUCTIONS if op.definition.transcendental else 1 for op in ops)


def store_results(
    kernel: Kernel, elements: Elements, point: Point, values: Sequence[Value], streams: bool = False
) -> None:
    """Writes the kernel's results at a point, from the hero's values there and through its epilogue."""
    hero = kernel.hero
    known: dict[Instruction, Known] = {hero: Known(values[0])}
    for instruction in kernel.computation.instructions:
        if instruction.opcode == "get-tuple-element" and instruction.operands[0] is hero:
            known[instruction] = Known(values[instruction["index"]])
    if kernel.computation.root is not hero:
        epilogue = Elements(kernel.function, {**elements.sources, **known})
        values = [epilogue.at(result, point) for result in results_of(kernel.computation)]
    for number, value in enumerate(values):
        result = kernel.result(number)
        result.streams = streams
        result.store(point, value)
