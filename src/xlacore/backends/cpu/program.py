"""A whole program as one native function, which calls its kernels and the host."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from xlacore.backends.cpu.abi import Field, Status, poll, slot, words
from xlacore.backends.cpu.copies import SHARED_COPY_BYTES, call_copy
from xlacore.backends.cpu.emitters import emit_kernel
from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.polling import STRETCH_CYCLES
from xlacore.codegen import subroutines
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.program import Held, ProgramEmitter
from xlacore.codegen.registers import Small, fits_registers, needs_memory
from xlacore.codegen.target import Target
from xlacore.codegen.values import Value
from xlacore.element_type import S32, S64, U8, U32, U64
from xlacore.errors import UnimplementedError
from xlacore.hlo import compose
from xlacore.hlo.custom_calls import find_custom_call
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.ops import make
from xlacore.passes.buffers import Planner

_POLL_CYCLES = 2_000_000
_OPTIMISED_SIZE = 20_000
_OPTIMISED_BUFFERS = 400  # All are live at once, and optimising around them takes quadratic time.
_TIGHT_STEP_CYCLES = 4000  # A longer step spends its time in calls, not in the code around them.
_KERNELS = ("fusion", "lapack")


@dataclass
class Program:
    """Generated code before LLVM sees it. `entry` follows `xla_entry` of `_ext/context.h`."""

    module: Module
    entry: Function
    scratch_size: int = 0
    aliases: dict[int, int] = field(default_factory=dict)
    may_share: Callable[[int, int], bool] = lambda result, argument: False
    constants: list[NDArray[Any]] = field(default_factory=list)
    sites: list[Instruction] = field(default_factory=list)
    kernel_names: list[str] = field(default_factory=list)
    cycles: float = 0
    uses_seed: bool = False
    # Only if it is standalone: see `frame_buffers`.
    buffer_area_size: int = 0
    threaded_tasks: set[str] = field(default_factory=set)


def generate(
    hlo: HloModule, target: Target, entry_name: str = "run", standalone: bool = False, holds_routines: bool = False
) -> Program:
    """The code of an optimised module.

    A `standalone` program has an internal entry, and calls the targets of its custom calls as external symbols.
    """
    module = Module(target, hlo.config.fast_math, links_routines=not (standalone or holds_routines))
    program = Program(module, module.function(entry_name, [PointerTo()] * 4, S32, "internal" if standalone else ""))
    _CpuProgramEmitter(program, hlo.config.profile_kernels, standalone).emit_entry(hlo)
    return program


class _CpuProgramEmitter(ProgramEmitter):
    def __init__(self, program: Program, profiles: bool, standalone: bool) -> None:
        planner = Planner(needs_memory, self._workspace_bytes)
        super().__init__(program.entry, planner)
        self._program = program
        self._profiles = profiles
        self._standalone = standalone
        self._context: Pointer = program.entry.parameters[3]
        self.function.context = lambda: self._context
        self._kernels: dict[tuple[Any, ...], Kernel] = {}
        self._constant_numbers: dict[int, int] = {}
        self._budget = Variable(self.function.constant(_POLL_CYCLES, S64))
        self._is_unbounded = False
        self._has_many_buffers = self._has_tight_loop = False
        self._polled_at = 0.0  # In cycles.

    def emit_entry(self, hlo: HloModule) -> None:
        function, entry, program = self.function, hlo.entry, self._program
        argument_table, result_table, scratch, _ = function.parameters
        self._has_many_buffers = len(entry.parameters) + len(entry.root.shape.elements) > _OPTIMISED_BUFFERS
        arguments: list[Held] = []
        for number, parameter in enumerate(entry.parameters):
            pointer = slot(argument_table, number).load_pointer()
            arguments.append(Small.load(pointer, parameter.shape) if fits_registers(parameter.shape) else pointer)
        results = [slot(result_table, number).load_pointer() for number in range(len(entry.root.shape.elements))]
        for value, result in zip(self.emit(entry, arguments, results, scratch), results, strict=True):
            if isinstance(value, Small):
                value.store(result)
        if any(subroutine.has_loop for subroutine in function.module.subroutines.values()):
            self._poll()
        function.return_(function.constant(Status.OK, S32))
        if self._has_many_buffers:
            function.is_cold = not self._has_tight_loop
        elif not function.has_loop:
            function.is_cold = self.cycles > 20 * function.size or function.size > _OPTIMISED_SIZE
        plan = self.planner.plan(entry)
        program.scratch_size, program.aliases = plan.scratch_size, plan.donations()
        program.may_share = plan.may_share
        program.cycles = math.inf if self._is_unbounded else self.cycles

    def _kernel(self, instruction: Instruction) -> Kernel:
        key = tuple(instruction.attributes.values())
        if key not in self._kernels:
            fusion = instruction if instruction.opcode == "fusion" else _as_fusion(instruction)
            kernel = self._kernels[key] = Kernel(self.function.module, fusion, self._standalone)
            emit_kernel(kernel)
            if kernel.buffers:
                self._program.buffer_area_size = max(self._program.buffer_area_size, kernel.buffers.size)
                self._program.threaded_tasks.update(kernel.threaded_tasks)
        return self._kernels[key]

    def _workspace_bytes(self, instruction: Instruction) -> int:
        return self._kernel(instruction).workspace_bytes if instruction.opcode in _KERNELS else 0

    def run(
        self, instruction: Instruction, operands: list[Pointer], results: list[Pointer], workspace: Pointer
    ) -> None:
        opcode, context = instruction.opcode, self._context
        if opcode == "rng-state":
            self._program.uses_seed = True
            seed, draws = (slot(context, number).to(U64) for number in (Field.SEED, Field.DRAWS))
            for number, word in enumerate((seed, draws)):
                (results[0].to(U64) + number).store(word.load())
            draws.store(draws.load() + 1)
            return
        if opcode == "replica-id":
            results[0].to(U32).store(slot(context, Field.REPLICA_ID).load().cast(U32))
            return
        if opcode == "call":
            self.cycles += subroutines.call(self.function, instruction["to_apply"], operands + results).size
            return
        began = self._clock() if self._profiles else None
        if opcode in _KERNELS:
            kernel = self._kernel(instruction)
            self.function.call(kernel.function.name, *operands, *results, workspace, context)
            self.cycles += kernel.cycles
        elif instruction.definition.on_host:
            self._call_out(instruction, words(self.function, operands), words(self.function, results))
        else:
            raise UnimplementedError(f"the CPU backend cannot generate code for {opcode}")
        if began is not None:
            self._record(instruction, began)
        if opcode in _KERNELS and (kernel.function.may_leave or self.cycles - self._polled_at > STRETCH_CYCLES):
            self._poll()  # A long kernel that was cancelled has left its results unwritten.

    def _clock(self) -> Value:
        return self.function.call_for(slot(self._context, Field.CLOCK).load_pointer(), S64)

    def _record(self, instruction: Instruction, began: Value) -> None:
        names = self._program.kernel_names
        row = slot(self._context, Field.KERNEL_TIMES).load_pointer(S64) + 2 * len(names)
        row.store(row.load() + (self._clock() - began))
        (row + 1).store((row + 1).load() + 1)
        name = instruction["computation"].name if instruction.opcode == "fusion" else instruction.opcode
        names.append(f"{name}.{len(names)} {instruction.shape}")

    def _call_out(self, instruction: Instruction, operands: Pointer, results: Pointer) -> None:
        function, context, sites = self.function, self._context, self._program.sites
        site = function.constant(len(sites), S64)
        sites.append(instruction)
        self._is_unbounded = True

        def call_host() -> None:
            host = slot(context, Field.HOST_CALL).load_pointer()
            self._return_if_failed(function.call_for(host, S32, context, site, operands, results))

        def call_native(target: str | Pointer) -> None:
            with function.when(function.call_for(target, S32, operands, results) != 0, unlikely=True):
                slot(context, Field.FAILED_SITE).store(site)
                function.return_(function.constant(Status.CUSTOM_CALL_FAILED, S32))

        if instruction.opcode != "custom-call":
            call_host()
        elif self._standalone:
            call_native(instruction["target"])
        else:
            # Read at each call, since the name may be registered again. A Python target has no address.
            target = self._data(find_custom_call(instruction["target"], "cpu").address_slot).load_pointer()
            for is_native in function.cases(target.address() != 0, 2):
                if is_native:
                    call_native(target)
                else:
                    call_host()

    def _return_if_failed(self, status: Value) -> None:
        with self.function.when(status != Status.OK, unlikely=True):
            self.function.return_(status)

    def _data(self, array: NDArray[Any]) -> Pointer:
        constants = self._program.constants
        number = self._constant_numbers.setdefault(id(array), len(constants))
        if number == len(constants):
            constants.append(array)
        return slot(slot(self._context, Field.CONSTANTS).load_pointer(), number).load_pointer()

    def constant(self, instruction: Instruction) -> Pointer:
        return self._data(instruction["literal"])

    def copy_bytes(self, destination: Pointer, source: Pointer, size: int) -> None:
        destination.to(U8).copy_from(source, size)

    def copy_unless_same(self, destination: Pointer, source: Pointer, size: int) -> None:
        self.cycles += size / 32
        if size >= SHARED_COPY_BYTES or self._has_many_buffers:  # LLVM's time is branches times live buffers.
            call_copy(self._context, destination, source, size)
        else:
            super().copy_unless_same(destination, source, size)

    def end_step(self, cycles: float) -> None:
        function, budget = self.function, self._budget
        self._has_tight_loop |= cycles < _TIGHT_STEP_CYCLES
        budget.set(budget.get() - int(min(cycles, _POLL_CYCLES)) - 2)
        with function.when(budget.get() < 0, unlikely=True):
            budget.set(function.constant(_POLL_CYCLES, S64))
            self._poll()

    def _poll(self) -> None:
        self._is_unbounded = True
        self._polled_at = self.cycles
        self._return_if_failed(poll(self._context))


def _as_fusion(instruction: Instruction) -> Instruction:
    """A kernel of one instruction, with nothing fused into it."""
    parameters = [compose.parameter(number, operand.shape) for number, operand in enumerate(instruction.operands)]
    computation = HloComputation.reaching(instruction.opcode, parameters, instruction.with_operands(parameters))
    return make("fusion", *instruction.operands, computation=computation, kind=instruction.opcode)
