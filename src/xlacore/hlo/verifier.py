"""Checks that a module is well formed. One that passes is safe to compile."""

from __future__ import annotations

from xlacore.errors import InvalidArgumentError, ResourceExhaustedError
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.ops import DEFINITIONS, make
from xlacore.hlo.ops.rules import require
from xlacore.limits import MAX_INSTRUCTIONS


def verify(module: HloModule, allow_internal: bool = False) -> None:
    """Raises InvalidArgumentError, naming the computation and the instruction, for the first broken rule."""
    count = sum(len(computation.instructions) for computation in module.computations)
    if count > MAX_INSTRUCTIONS:
        raise ResourceExhaustedError(
            f"{module.name}: a program has at most {MAX_INSTRUCTIONS} instructions; got {count}"
        )
    for computation in module.computations:
        _verify_computation(computation, allow_internal)


def _verify_computation(computation: HloComputation, allow_internal: bool) -> None:
    earlier: set[Instruction] = set()
    for position, instruction in enumerate(computation.instructions):
        try:
            _verify_instruction(instruction, earlier, allow_internal)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{computation.name}, instruction {position}: {error}") from None
        earlier.add(instruction)
    require(computation.root in earlier, "{}: the root is not one of its instructions", computation.name)


def _verify_instruction(instruction: Instruction, earlier: set[Instruction], allow_internal: bool) -> None:
    opcode, definition = instruction.opcode, instruction.definition
    require(DEFINITIONS.get(opcode) is definition, "{}: is not a known operation", opcode)
    require(allow_internal or not definition.internal, "{}: only the compiler may use this operation", opcode)
    require(instruction not in earlier, "{}: is listed twice", opcode)
    require(earlier.issuperset(instruction.operands), "{}: an operand does not come before it", opcode)
    shape = make(opcode, *instruction.operands, **instruction.attributes).shape
    require(
        shape == instruction.shape, "{}: its operands give {}, but its shape is {}", opcode, shape, instruction.shape
    )
