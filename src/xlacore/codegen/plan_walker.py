"""Goes through a computation with its memory plan, for whatever turns that into code or into launches."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar, cast

from xlacore.errors import XlaError
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.locations import blame
from xlacore.passes.buffers import Planner, element_leaves
from xlacore.passes.placement import Buffer

Address = TypeVar("Address")
Held = TypeVar("Held")  # An array while the program runs: an address, or whatever else the walker keeps it in.


class Assignment(NamedTuple, Generic[Address]):
    """What the plan gives one instruction."""

    outputs: list[Address | None]  # For each array that it makes; None for one that stays in registers.
    workspace: Address
    spares: dict[int, Address]  # For a loop: see `Plan.spares`.


class PlanWalker(abc.ABC, Generic[Address, Held]):
    """Follows tuples and views, and finds each buffer. A subclass says what the other instructions do."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner

    @abc.abstractmethod
    def offset(self, base: Address, size: int) -> Address: ...

    @abc.abstractmethod
    def step(self, instruction: Instruction, operands: list[Held], memory: Assignment[Address]) -> list[Held]:
        """Does an instruction that makes arrays, over the leaves of its operands. Gives those of its result."""

    @abc.abstractmethod
    def copy(self, destination: Address, source: Held, size: int) -> None:
        """The source may be at the destination already."""

    def emit(
        self, computation: HloComputation, arguments: Sequence[Held], results: Sequence[Held | None], scratch: Address
    ) -> list[Held]:
        """The computation's array leaves. Those in memory are written where `results` says."""
        plan = self.planner.plan(computation)
        held: dict[Instruction, list[Held]] = {}

        def address(buffer: Buffer) -> Address:
            number = buffer.lender if buffer.result is None else buffer.result
            return self.offset(scratch if number is None else cast(Address, results[number]), buffer.offset)

        def memory(instruction: Instruction) -> Assignment[Address]:
            if instruction.opcode == "constant":  # Its buffer is its literal.
                return Assignment([None], scratch, {})
            return Assignment(
                [None if buffer is None else address(buffer) for buffer in plan.outputs[instruction]],
                address(plan.workspaces[instruction]) if instruction in plan.workspaces else scratch,
                {number: address(spare) for number, spare in plan.spares.get(instruction, {}).items()},
            )

        for instruction in computation.instructions:
            if instruction.opcode == "get-tuple-element":
                held[instruction] = element_leaves(instruction, held[instruction.operands[0]])
                continue
            operands = [leaf for operand in instruction.operands for leaf in held[operand]]
            if instruction.opcode == "parameter":
                held[instruction] = [arguments[instruction["number"]]]
            elif instruction not in plan.outputs:  # A tuple, or a view of memory.
                held[instruction] = operands
            else:
                try:
                    held[instruction] = self.step(instruction, operands, memory(instruction))
                except XlaError as error:
                    blame(error, instruction.origin)
                    raise
        leaves = list(held[computation.root])
        for number, buffer in enumerate(plan.results):
            if buffer is not None:
                self.copy(address(buffer), leaves[number], buffer.size)
                leaves[number] = cast(Held, address(buffer))
        return leaves
