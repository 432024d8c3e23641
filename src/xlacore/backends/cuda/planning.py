"""Turns an optimised module into kernels and the plan that launches them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from xlacore.backends.cuda.contractions import gemm_in_parts, gemm_of
from xlacore.backends.cuda.estimates import KERNEL_SECONDS, LAUNCH_SECONDS, SECONDS_PER_BYTE, SECONDS_PER_PRODUCT
from xlacore.backends.cuda.kernels import EMITTERS
from xlacore.backends.cuda.kernels.entry import Entry
from xlacore.backends.cuda.kernels.kernel import GridKernel, Phase, Schedule
from xlacore.backends.cuda.kernels.serial import SerialKernel, emit_copies
from xlacore.backends.cuda.passes import HasLibrary
from xlacore.backends.cuda.plan import (
    FIRST_ARGUMENT,
    SCRATCH,
    VECTOR_BYTES,
    Batch,
    Constants,
    Fft,
    Gemm,
    HostCall,
    Launch,
    LaunchPlan,
    LibraryCall,
    Parts,
    Place,
    Step,
    Switch,
    While,
    joined,
    repeated,
    walk,
)
from xlacore.backends.cuda.serial import outline_serial
from xlacore.backends.cuda.transforms import fft_of
from xlacore.backends.executable import KernelLabel
from xlacore.codegen.function import Module
from xlacore.codegen.plan_walker import Assignment, PlanWalker
from xlacore.codegen.subroutines import SubroutineModule
from xlacore.codegen.target import Target
from xlacore.errors import UnimplementedError
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.ops.lowered import by_branch
from xlacore.integer_math import ceil_div
from xlacore.passes.buffers import Planner
from xlacore.passes.fusion.rules import updated_operands

_COPY_THREADS, _MOST_COPIES = 256, 8
_LIBRARY_ALIGNMENT = 256
# A library's call is recorded with its addresses. An argument or a result up to this size passes through the scratch,
# which stays put, so that the graph still serves when it moves.
BOUNCED_BYTES = 4 << 20


class _Copy(NamedTuple):
    destination: Place
    source: Place
    size: int


class _Code(NamedTuple):
    phases: Sequence[Phase]
    workspace_bytes: int
    seconds: float


def fusion_key(fusion: Instruction) -> Hashable:
    """Equal for fusions with the same code."""
    return tuple(fusion.attributes.values())


def generate(
    hlo: HloModule, target: Target, has_library: HasLibrary, schedule: Callable[[Instruction], Schedule] | None = None
) -> tuple[Module, LaunchPlan]:
    module = SubroutineModule(target, hlo.config.fast_math)
    uses_seed = any(instruction.opcode == "rng-state" for instruction in hlo.instructions())
    planning = _Planning(module, has_library, schedule or (lambda _: Schedule()))
    return module, planning.plan_entry(outline_serial(hlo.entry, target), uses_seed, hlo.config.profile_kernels)


def steps_by_instruction(
    hlo: HloModule, target: Target, has_library: HasLibrary
) -> dict[Instruction, list[Launch | LibraryCall]]:
    """The launches and library calls of each kernel, in the order that numbers those in a profile."""
    planning = _Planning(SubroutineModule(target, hlo.config.fast_math), has_library, lambda _: Schedule())
    plan = planning.plan_entry(outline_serial(hlo.entry, target), uses_seed=False, profiles=True)
    by_name: dict[str, list[Launch | LibraryCall]] = {}
    for step in walk(plan.steps):
        for each in step.steps if isinstance(step, Batch) else [step.launch] if isinstance(step, Parts) else []:
            by_name.setdefault(each.label, []).append(each)
    return {kernel: list(dict.fromkeys(by_name.get(label.name, []))) for kernel, label in planning.labels.items()}


class _Planning(PlanWalker[Place, Place]):
    """Every array is in memory here, however small."""

    def __init__(self, module: Module, has_library: HasLibrary, schedule: Callable[[Instruction], Schedule]) -> None:
        super().__init__(Planner(lambda _: True, self._workspace_bytes))
        self._module, self._has_library, self._schedule = module, has_library, schedule
        self._constants = Constants()
        self._codes: dict[Hashable, _Code] = {}
        self._copiers: dict[int, Entry] = {}
        self.labels: dict[Instruction, KernelLabel] = {}
        self._same_slot: dict[int, int] = {}  # A result's slot, and that of the argument that it may lie on.
        self._scratch_size = 0
        self._steps: list[Step] = []
        self._copies: list[_Copy] = []

    def plan_entry(self, entry: HloComputation, uses_seed: bool, profiles: bool) -> LaunchPlan:
        plan, first_result = self.planner.plan(entry), FIRST_ARGUMENT + len(entry.parameters)
        aliases = plan.donations()
        self._same_slot = {first_result + result: FIRST_ARGUMENT + number for result, number in aliases.items()}
        arguments = [Place(FIRST_ARGUMENT + number) for number in range(len(entry.parameters))]
        results = [Place(first_result + number) for number in range(len(plan.results))]
        reserved = _LIBRARY_ALIGNMENT if uses_seed else 0  # For the count of draws.
        self._scratch_size = reserved + plan.scratch_size

        def whole() -> None:
            if uses_seed:
                self.copy(Place(SCRATCH), self._constants.place(np.zeros(1, np.uint64)), 8)
            self.emit(entry, arguments, results, Place(SCRATCH, reserved))

        steps = self._collect(whole)
        labels = tuple(self.labels.values()) if profiles else ()
        return LaunchPlan(steps, self._scratch_size, self._constants, aliases, uses_seed, labels)

    # Steps

    def _collect(self, emit: Callable[[], object]) -> tuple[Step, ...]:
        self._add()
        outer, self._steps = self._steps, []
        emit()
        self._add()
        inner, self._steps = self._steps, outer
        return joined(inner)

    def _add(self, *steps: Step) -> None:
        """The pending copies go first, in one launch."""
        if copies := self._copies:
            if len(copies) not in self._copiers:
                self._copiers[len(copies)] = emit_copies(self._module, len(copies), _COPY_THREADS)
            words = [w for c in copies for w in (c.destination.word, c.source.word, ceil_div(c.size, VECTOR_BYTES))]
            seconds = LAUNCH_SECONDS + sum(copy.size for copy in copies) * SECONDS_PER_BYTE
            name, blocks = self._copiers[len(copies)].name, ceil_div(max(words[2::3]), _COPY_THREADS)
            self._steps.append(Batch((Launch("copy", seconds, name, blocks, _COPY_THREADS, tuple(words)),)))
            self._copies = []
        self._steps += steps

    def copy(self, destination: Place, source: Place, size: int) -> None:
        if not size or destination == source:
            return
        if len(self._copies) == _MOST_COPIES or any(
            self._overlap(own, size, other, copy.size)
            for copy in self._copies
            for own, other in ((destination, copy.source), (destination, copy.destination), (source, copy.destination))
        ):
            self._add()
        self._copies.append(_Copy(destination, source, size))

    def _overlap(self, first: Place, first_size: int, second: Place, second_size: int) -> bool:
        is_same = self._same_slot.get(first.slot, first.slot) == self._same_slot.get(second.slot, second.slot)
        return is_same and first.offset < second.offset + second_size and second.offset < first.offset + first_size

    def _label(self, instruction: Instruction) -> str:
        return self.labels.setdefault(instruction, KernelLabel.of(instruction, len(self.labels))).name

    # Instructions

    def _code(self, fusion: Instruction) -> _Code:
        key = fusion_key(fusion)
        if key in self._codes:
            return self._codes[key]
        if fusion["kind"] in EMITTERS:
            kernel = GridKernel(self._module, fusion, self._schedule(fusion))
            EMITTERS[fusion["kind"]](kernel)
            code = _Code(kernel.phases, kernel.workspace_bytes, kernel.seconds / len(kernel.phases))
        else:
            serial = SerialKernel(self._module, fusion, self._constants)
            code = _Code([Phase(serial.entry, 1)], serial.workspace_bytes, fusion.attributes.get("seconds", 0))
        return self._codes.setdefault(key, code)

    def _library_call(self, instruction: Instruction) -> Gemm | Fft | None:
        if instruction.opcode == "dot":
            return gemm_of(instruction)
        return fft_of(instruction) if instruction.opcode == "fft" and self._has_library("cufft") else None

    def _workspace_bytes(self, instruction: Instruction) -> int:
        if instruction.opcode == "fusion":
            return self._code(instruction).workspace_bytes
        if self._library_call(instruction) is None:
            return 0
        return sum(_bounce_room(x.shape.nbytes) for x in (*instruction.operands, instruction))

    def offset(self, base: Place, size: int) -> Place:
        return base.at(size)

    def step(self, instruction: Instruction, operands: list[Place], memory: Assignment[Place]) -> list[Place]:
        if instruction.opcode == "constant":
            return [self._constants.place(instruction["literal"])]
        places = [place for place in memory.outputs if place is not None]
        for number, updated in enumerate(updated_operands(instruction)):
            self.copy(places[number], operands[number], updated.shape.nbytes)
            operands[number] = places[number]
        if instruction.opcode == "loop":
            self._loop(instruction, operands, memory.workspace, memory.spares)
        elif instruction.opcode not in ("undefined", "after-all"):
            self._run(instruction, operands, places, memory.workspace)
        return places

    def _run(self, instruction: Instruction, operands: list[Place], results: list[Place], workspace: Place) -> None:
        if instruction.opcode == "fusion":
            code, words = self._code(instruction), tuple([place.word for place in (*operands, *results, workspace)])
            label = self._label(instruction)
            for entry, blocks, scalars, parts, least_seconds in code.phases:
                seconds = LAUNCH_SECONDS + max(code.seconds / parts, least_seconds)
                launch = Launch(label, seconds, entry.name, blocks, entry.threads, words + scalars)
                self._add(Batch((launch,)) if parts == 1 else Parts(launch, parts))
        elif instruction.opcode == "switch":
            passed = zip(instruction.called, by_branch(instruction.called, operands), strict=True)
            branches = [self._region(branch, own, results, workspace) for branch, own in passed]
            self._add(Switch(operands[0], instruction.operands[0].shape.element_type, tuple(branches)))
        elif (call := self._library_call(instruction)) is not None:
            self._call_library(instruction, call, [*operands, *results], workspace)
        elif instruction.definition.on_host:
            self._add(HostCall(self._label(instruction), instruction, tuple(operands), tuple(results)))
        else:
            raise UnimplementedError(f"the CUDA backend cannot generate code for {instruction.opcode}")

    def _call_library(self, instruction: Instruction, call: Gemm | Fft, places: list[Place], workspace: Place) -> None:
        sizes, used = [x.shape.nbytes for x in (*instruction.operands, instruction)], list(places)
        for number, (place, size) in enumerate(zip(places, sizes, strict=True)):
            if place.slot >= FIRST_ARGUMENT and _bounce_room(size):
                used[number] = workspace.at(-workspace.offset % _LIBRARY_ALIGNMENT)
                workspace = workspace.at(_bounce_room(size))
        for bounced, place, size in zip(used[:-1], places, sizes, strict=False):
            self.copy(bounced, place, size)
        label, moving = self._label(instruction), sum(sizes) * SECONDS_PER_BYTE
        if isinstance(call, Fft):
            self._add(Batch((LibraryCall(label, LAUNCH_SECONDS + moving, call, tuple(used)),)))
        else:
            for part, offsets in gemm_in_parts(call, int(KERNEL_SECONDS / SECONDS_PER_PRODUCT)):
                seconds = LAUNCH_SECONDS + part.products * (SECONDS_PER_PRODUCT + moving / call.products)
                self._add(Batch((LibraryCall(label, seconds, part, tuple(map(Place.at, used, offsets))),)))
        self.copy(places[-1], used[-1], sizes[-1])

    def _region(
        self, region: HloComputation, arguments: Sequence[Place], results: Sequence[Place], scratch: Place
    ) -> tuple[Step, ...]:
        return self._collect(lambda: self.emit(region, arguments, results, scratch))

    def _loop(self, loop: Instruction, operands: list[Place], workspace: Place, spares: dict[int, Place]) -> None:
        """What the body cannot update in place goes to a spare, and comes back in the next step or by a copy."""
        body, trips, count = loop["body"], loop["trips"], loop["carried"]
        flipped = [spares.get(number, place) for number, place in enumerate(operands)]

        def step() -> None:
            self.emit(body, operands, flipped[:count], workspace)
            for number, spare in spares.items():
                self.copy(operands[number], spare, loop.shape.elements[number].nbytes)

        def two_steps() -> None:
            self.emit(body, operands, flipped[:count], workspace)
            self.emit(body, flipped, operands[:count], workspace)

        if trips is None:
            predicate = Place(SCRATCH, self._scratch_size)
            self._scratch_size += VECTOR_BYTES
            condition = self._region(loop["condition"], operands, [predicate], workspace)
            self._add(*condition, While(predicate, joined([*self._collect(step), *condition])))
        elif spares and not any(i.opcode in ("loop", "switch") for i in body.instructions):
            self._add(*repeated(trips // 2, self._collect(two_steps)))
            if trips % 2:
                step()
        else:
            self._add(*repeated(trips, self._collect(step)))


def _bounce_room(size: int) -> int:
    return size + 2 * _LIBRARY_ALIGNMENT if size <= BOUNCED_BYTES else 0
