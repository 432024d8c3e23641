"""Plans the memory of a fused, scheduled computation.

A computation only reads its parameters, and writes its results to memory that its caller provides. The plan
says which result may be given which parameter's memory. That one fact serves donation, the state of loops,
and updates inside branches: a copy from a place to itself is skipped when the program runs.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from xlacore.cancelling import check_cancelled
from xlacore.errors import XlaError
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.locations import blame
from xlacore.hlo.ops.lowered import by_branch
from xlacore.hlo.reducers import results_of
from xlacore.passes.concurrency import Concurrent
from xlacore.passes.fusion.rules import VIEWS, is_long_reduce, is_pointwise, updated_operands
from xlacore.passes.placement import Buffer, borrow_from_results, place
from xlacore.shape import Shape

Leaf = TypeVar("Leaf")


@dataclass(eq=False)
class _Value:
    """An array, which views of it share."""

    shape: Shape
    last_use: float
    buffer: Buffer | None = None
    concurrently_read_at: int | None = None


@dataclass
class Plan:
    computation: HloComputation
    # For each instruction that makes arrays, a buffer for each; None for one that is held in registers.
    outputs: dict[Instruction, list[Buffer | None]] = field(default_factory=dict)
    workspaces: dict[Instruction, Buffer] = field(default_factory=dict)
    # For a loop, by the number of each array that its body cannot update in place, the other of two places.
    spares: dict[Instruction, dict[int, Buffer]] = field(default_factory=dict)
    parameters: list[Buffer | None] = field(default_factory=list)
    results: list[Buffer | None] = field(default_factory=list)
    scratch_size: int = 0

    def may_share(self, result: int, parameter: int) -> bool:
        """Whether the result may be given the memory of the parameter. What is in registers is read first."""
        written, read = self.results[result], self.parameters[parameter]
        if written is None or read is None:
            return read is None and written is None
        return written.size == read.size and (read.last < written.first or read in written.may_replace)

    def donations(self) -> dict[int, int]:
        """For as many donated parameters as possible, a result of the same shape to take its memory."""
        free: dict[Shape, dict[int, None]] = {}
        for number, parameter in enumerate(self.computation.parameters):
            if parameter["donated"]:
                free.setdefault(parameter.shape, {})[number] = None
        pairs = {}
        for result, (shape, buffer) in enumerate(zip(self.computation.root.shape.leaves(), self.results, strict=True)):
            candidates = free.get(shape, {})
            in_place = sorted(_replaced_parameters(buffer))
            for number in (*in_place, result, *list(candidates)[:16]):
                if number in candidates and self.may_share(result, number):
                    pairs[result] = number
                    del candidates[number]
                    break
        return pairs


def _alignment(shape: Shape) -> int:
    return shape.element_type.real.itemsize


def _replaced_parameters(buffer: Buffer | None) -> list[int]:
    given = [] if buffer is None else [replaced.given for replaced in buffer.may_replace]
    return [instruction["number"] for instruction in given if instruction and instruction.opcode == "parameter"]


def element_leaves(element: Instruction, leaves: list[Leaf]) -> list[Leaf]:
    """The part of a tuple's leaves that a get-tuple-element takes."""
    whole, index = element.operands[0], element["index"]
    if whole.opcode in ("loop", "switch", "fusion", "call", "barrier"):
        return [leaves[index]]
    first = sum(1 for shape in whole.shape.elements[:index] for _ in shape.leaves())
    return leaves[first : first + sum(1 for _ in element.shape.leaves())]


class Planner:
    """`in_memory` says which shapes need a buffer; `workspace` gives the bytes that an instruction wants to itself.

    Kernels that are `concurrent` all run at the time of the first of them.
    """

    def __init__(
        self,
        in_memory: Callable[[Shape], bool],
        workspace: Callable[[Instruction], int],
        concurrent: Concurrent | None = None,
    ) -> None:
        self._concurrent = concurrent or {}
        self._in_memory = in_memory
        self._workspace = workspace
        self._plans: dict[HloComputation, Plan] = {}

    def plan(self, computation: HloComputation) -> Plan:
        if computation not in self._plans:
            self._plans[computation] = self._make(computation)
        return self._plans[computation]

    def plan_entry(self, entry: HloComputation, borrows: bool = True) -> Plan:
        """A plan that may use results as scratch. Only those with a donated parameter's size may share its memory."""
        self._plans[entry] = self._make(entry, borrows)
        return self._plans[entry]

    def _make(self, computation: HloComputation, borrows: bool = False) -> Plan:
        plan = Plan(computation)
        values = self._lifetimes(computation)
        for now, instruction in self._timed(computation):
            check_cancelled()
            try:
                self._assign(plan, instruction, values, now)
            except XlaError as error:  # A backend emits a kernel to learn its workspace.
                blame(error, instruction.origin)
                raise
        plan.parameters = [values[parameter][0].buffer for parameter in computation.parameters]
        end = 2 * len(computation.instructions)
        results = zip(values[computation.root], computation.root.shape.leaves(), strict=True)
        for number, (value, shape) in enumerate(results):
            buffer = value.buffer if self._in_memory(shape) else None
            if self._in_memory(shape) and (buffer is None or buffer.given or buffer.result is not None):
                replaced = {buffer} if buffer and buffer.last == end + number else set()
                buffer = Buffer(shape.nbytes, end + number, math.inf, may_replace=replaced)
            if buffer is not None:
                buffer.result, buffer.alignment = number, _alignment(shape)
            plan.results.append(buffer)
        buffers = dict.fromkeys(buffer for outputs in plan.outputs.values() for buffer in outputs)
        spares = [spare for by_number in plan.spares.values() for spare in by_number.values()]
        scratch = [b for b in buffers if b is not None and b.given is None and b.result is None]
        scratch += [*plan.workspaces.values(), *spares]
        if borrows:
            donated = {parameter.shape.nbytes for parameter in computation.parameters if parameter["donated"]}
            borrow_from_results(scratch, [b for b in plan.results if b is not None and b.size not in donated])
        plan.scratch_size = place([buffer for buffer in scratch if buffer.lender is None])
        return plan

    def _timed(self, computation: HloComputation) -> Iterator[tuple[int, Instruction]]:
        for position, instruction in enumerate(computation.instructions):
            kernels = self._concurrent.get(instruction)
            yield 2 * (position - (kernels.index(instruction) if kernels else 0)) + 1, instruction

    def _lifetimes(self, computation: HloComputation) -> dict[Instruction, list[_Value]]:
        """Step k runs at time 2k + 1, just after the copies into what it updates. Results are copied last, in turn."""
        values: dict[Instruction, list[_Value]] = {}
        for now, instruction in self._timed(computation):
            opcode, operands = instruction.opcode, instruction.operands
            if opcode == "tuple":
                values[instruction] = [value for operand in operands for value in values[operand]]
            elif opcode == "get-tuple-element":
                values[instruction] = element_leaves(instruction, values[operands[0]])
            elif opcode in VIEWS and self._in_memory(instruction.shape) and self._in_memory(operands[0].shape):
                values[instruction] = values[operands[0]]
            else:
                copied = len(updated_operands(instruction))
                if instruction in self._concurrent:
                    for value in {value for operand in operands for value in values[operand]}:
                        if value.concurrently_read_at == now:  # Then none of its readers may overwrite it.
                            value.last_use = now + 1
                        value.concurrently_read_at = now
                for number, operand in enumerate(operands):
                    for value in values[operand]:
                        value.last_use = max(value.last_use, now - (number < copied))
                values[instruction] = [_Value(shape, now) for shape in instruction.shape.leaves()]
        for number, value in enumerate(values[computation.root]):
            value.last_use = 2 * len(computation.instructions) + number
        return values

    def _assign(self, plan: Plan, instruction: Instruction, values: dict[Instruction, list[_Value]], now: int) -> None:
        opcode = instruction.opcode
        made = [value for value in values[instruction] if value.buffer is None and self._in_memory(value.shape)]
        shares_memory = opcode in VIEWS and values[instruction] is values[instruction.operands[0]]
        if shares_memory or opcode in ("tuple", "get-tuple-element"):
            return
        updated = updated_operands(instruction)
        replaceable = self._replaceable(instruction, values) if made and not updated else {}
        taken: set[Buffer] = set()
        for number, value in enumerate(values[instruction]):
            if not self._in_memory(value.shape):
                continue
            if opcode in ("parameter", "constant"):
                value.buffer = Buffer(value.shape.nbytes, 0, value.last_use, given=instruction)
                continue
            start = now - 1 if updated else now
            sources = [values[updated[number]][0]] if updated else replaceable.get(number, [])
            ending = [v.buffer for v in sources if v.buffer and v.last_use == start and v.buffer not in taken]
            given = {buffer for buffer in ending if buffer.given}
            if ending and not given:
                value.buffer = ending[0]
                value.buffer.last = value.last_use
                taken.add(value.buffer)
                if updated and updated[number].opcode == "undefined":  # Later passes may have moved it far ahead.
                    value.buffer.first = start
            else:
                value.buffer = Buffer(value.shape.nbytes, start, value.last_use, may_replace=given)
                value.buffer.alignment = _alignment(value.shape)
        plan.outputs[instruction] = [value.buffer for value in values[instruction]]
        if opcode in ("loop", "switch"):
            workspace = max(self.plan(region).scratch_size for region in instruction.called)
        else:
            workspace = self._workspace(instruction)
        if workspace:
            plan.workspaces[instruction] = Buffer(workspace, now, now)
        if opcode == "loop":
            body = self.plan(instruction["body"])
            sizes = {k: buffer.size for k, buffer in enumerate(body.results) if buffer and not body.may_share(k, k)}
            plan.spares[instruction] = {k: Buffer(size, now, now) for k, size in sizes.items()}

    def _replaceable(
        self, instruction: Instruction, values: dict[Instruction, list[_Value]]
    ) -> dict[int, list[_Value]]:
        """For each result, the operands whose memory it may be given."""
        read = [value for operand in instruction.operands for value in values[operand][:1]]  # A token has none.
        if instruction.opcode == "switch":
            plans = [self.plan(branch) for branch in instruction.called]
            return _replaceable_in_branches(plans, by_branch(instruction.called, read))
        if instruction.opcode != "fusion" or instruction["kind"] != "loops" or instruction["overlapped_tile"]:
            return {}
        # An array that is passed twice is overwritten for one use while the other still wants it.
        counts = collections.Counter(read)
        found = _overwritable(instruction).items()
        return {result: [read[n] for n in sorted(numbers) if counts[read[n]] == 1] for result, numbers in found}


def _replaceable_in_branches(plans: Sequence[Plan], arguments: Sequence[Sequence[_Value]]) -> dict[int, list[_Value]]:
    """For each result, the operands that some branch updates in place, and that no branch reads after writing it."""
    uses: dict[_Value, list[tuple[Plan, int]]] = {}
    wanted: dict[int, dict[_Value, None]] = {}
    for plan, own in zip(plans, arguments, strict=True):
        for number, value in enumerate(own):
            uses.setdefault(value, []).append((plan, number))
        for result, buffer in enumerate(plan.results):
            wanted.setdefault(result, {}).update({own[n]: None for n in sorted(_replaced_parameters(buffer))})
    return {
        result: [value for value in candidates if all(plan.may_share(result, n) for plan, n in uses[value])]
        for result, candidates in wanted.items()
    }


def _overwritable(fusion: Instruction) -> dict[int, set[int]]:
    """For each result of a "loops" kernel, the parameters that are read only where it is about to be written."""
    computation: HloComputation = fusion["computation"]
    stages = [computation.instructions[position] for position in fusion["stages"]]
    reads = {parameter: {parameter["number"]} for parameter in computation.parameters}
    last_reader: dict[int, int] = {}
    moved: set[int] = set()
    for instruction in computation.instructions:
        if instruction in reads or instruction.opcode == "tuple":
            continue
        numbers = set().union(*(reads[operand] for operand in instruction.operands))
        in_slice = is_long_reduce(instruction) and min(instruction["dimensions"], default=0) >= fusion["shared_rank"]
        if not is_pointwise(instruction) and not in_slice:
            moved |= numbers
        reads[instruction] = numbers
        if instruction in stages:
            last_reader.update(dict.fromkeys(numbers, stages.index(instruction)))
            reads[instruction] = set()
    return {
        result: {
            number
            for number, reader in last_reader.items()
            if number not in moved
            and reader <= stages.index(stage)
            and computation.parameters[number].shape.dimensions == stage.shape.dimensions
            and computation.parameters[number].shape.nbytes == stage.shape.nbytes
        }
        for result, stage in enumerate(results_of(computation))
        if not is_long_reduce(stage)
    }
