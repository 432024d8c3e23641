"""A whole program as one native function, which calls its kernels, the host, and the loops of a large program."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from xlacore.backends.cpu.abi import Field, Status, element, pointer_array, poll, slot, words
from xlacore.backends.cpu.concurrent_calls import LEAST_CONCURRENT_CYCLES, LEAST_SAVED_CYCLES, Call, call_concurrently
from xlacore.backends.cpu.copies import SHARED_COPY_BYTES, call_copy
from xlacore.backends.cpu.kernel import Kernel, KernelCall
from xlacore.backends.cpu.kinds import emit_kernel
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import STRETCH_CYCLES
from xlacore.cancelling import check_cancelled
from xlacore.codegen import subroutines
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.program import Held, ProgramEmitter
from xlacore.codegen.registers import Small, fits_registers, needs_memory
from xlacore.codegen.subroutines import SubroutineModule
from xlacore.codegen.values import Value
from xlacore.element_type import S32, S64, U8, U32, U64
from xlacore.errors import UnimplementedError, XlaError
from xlacore.hlo.custom_calls import find_custom_call
from xlacore.hlo.ir import HloComputation, HloModule, Instruction, callees_first
from xlacore.hlo.locations import blame
from xlacore.hlo.ops.lowered import host_op
from xlacore.passes.buffers import Planner
from xlacore.passes.concurrency import Concurrent, gather_concurrent
from xlacore.passes.fusion.rules import is_view
from xlacore.passes.rewrite import CONTROL_FLOW, as_fusion, in_every_region
from xlacore.shape import Shape

_POLL_CYCLES = 2_000_000
# LLVM's time grows faster than a function's length, and with the square of the arrays that are live at once. So
# beyond these, in HLO instructions and in a region's parameters and results, each loop gets a function of its own.
_WHOLE_INSTRUCTIONS, _CROWDED_ARRAYS = 10_000, 400
# Code that only calls kernels, or runs once, is not optimised when crowded or this long. Nor is a tight loop, when
# it has so many arrays that they are mostly in memory anyway.
_OPTIMISED_SIZE, _OPTIMISED_ARRAYS = 20_000, 1000
_TIGHT_STEP_CYCLES = 4000  # A longer step spends its time in calls, not in the code around them.
_KERNELS = ("fusion", "lapack")


@dataclass
class GeneratedProgram:
    """Generated code before LLVM sees it. `entry` follows `xla_entry` of `_ext/context.h`."""

    module: Module
    entry: Function
    scratch_size: int = 0
    aliases: dict[int, int] = field(default_factory=dict)
    may_share: Callable[[int, int], bool] = lambda result, argument: False
    constants: list[NDArray[Any]] = field(default_factory=list)
    sites: list[Instruction] = field(default_factory=list)
    timed: list[Instruction] = field(default_factory=list)  # If it is profiled: by the number given to `record`.
    cycles: float = 0
    uses_seed: bool = False
    # Only if it is standalone: see `frame_buffers`.
    buffer_area_size: int = 0
    threaded_tasks: set[str] = field(default_factory=set)


def generate(
    hlo: HloModule,
    machine: Machine,
    entry_name: str = "run",
    standalone: bool = False,
    separately: Callable[[Instruction], KernelCall] | None = None,
) -> GeneratedProgram:
    """The code of an optimised module.

    A `standalone` program has an internal entry, and calls the targets of its custom calls as external symbols.
    If each fusion is compiled `separately`, the module only declares those, and its routines.
    """
    module = SubroutineModule(machine.target, hlo.config.fast_math, links_routines=separately is not None)
    program = GeneratedProgram(
        module, module.function(entry_name, [PointerTo()] * 4, S32, "internal" if standalone else "")
    )
    if machine.target.strict_alignment > 1 and any(map(is_view, hlo.instructions())):
        buffers = Shape.tuple(*hlo.entry.program_shape.parameters, hlo.entry.root.shape)
        module.most_alignment = _narrowest(buffers)  # Any of them may be read or written as a wider type.
    shared = _Shared(program, hlo, machine, standalone, separately)
    _CpuProgramEmitter(shared, program.entry, [shared.entry]).emit_entry(shared.entry)
    return program


def _narrowest(shape: Shape) -> int:
    """The bytes of its smallest element."""
    return min((leaf.element_type.itemsize for leaf in shape.leaves()), default=S64.itemsize)


class _Shared:
    """What the functions of one program have in common."""

    def __init__(
        self,
        program: GeneratedProgram,
        hlo: HloModule,
        machine: Machine,
        standalone: bool,
        separately: Callable[[Instruction], KernelCall] | None,
    ) -> None:
        self._machine, self._separately = machine, separately
        self.program = program
        self.profiles = hlo.config.profile_kernels
        self.standalone = standalone
        self.is_unbounded = False
        self._kernels: dict[tuple[Any, ...], KernelCall] = {}
        self._constant_numbers: dict[int, int] = {}
        self.concurrent: Concurrent = {}
        self.entry = hlo.entry
        # A profile times one kernel at a time, and an object's kernels share one area for their buffers.
        if not (self.profiles or standalone) and machine.cores > 1:
            self.entry = in_every_region(hlo.entry, self._with_concurrent_kernels)
        self.planner = Planner(needs_memory, self._workspace_bytes, self.concurrent)
        # For each region with those inside it: its instructions, and the most parameters and results of one.
        self.sizes: dict[HloComputation, int] = {}
        self.arrays: dict[HloComputation, int] = {}
        for region in callees_first(self.entry):
            inner = [callee for i in region.instructions if i.opcode in CONTROL_FLOW for callee in i.called]
            self.sizes[region] = len(region.instructions) + sum(self.sizes[callee] for callee in inner)
            own = len(region.parameters) + len(region.root.shape.elements)
            self.arrays[region] = max([own, *(self.arrays[callee] for callee in inner)])

    def kernel(self, instruction: Instruction) -> KernelCall:
        key = tuple(instruction.attributes.values())
        if key not in self._kernels:
            try:
                if instruction.opcode != "fusion":  # It calls a library, at an address of this process.
                    self._kernels[key] = self._emit_here(as_fusion(instruction, instruction.opcode))
                else:
                    self._kernels[key] = (self._separately or self._emit_here)(instruction)
            except XlaError as error:
                blame(error, instruction.origin)
                raise
        return self._kernels[key]

    def _with_concurrent_kernels(self, region: HloComputation) -> HloComputation:
        def lone_cycles(instruction: Instruction) -> float:
            check_cancelled()
            kernel = self.kernel(instruction) if instruction.opcode in _KERNELS else None
            return kernel.cycles if kernel and kernel.is_serial and kernel.cycles >= LEAST_CONCURRENT_CYCLES else 0

        return gather_concurrent(region, lone_cycles, LEAST_SAVED_CYCLES, self.concurrent)

    def _emit_here(self, fusion: Instruction) -> KernelCall:
        program = self.program
        emit_kernel(kernel := Kernel(program.module, fusion, self.standalone), self._machine)
        if kernel.buffers:
            program.buffer_area_size = max(program.buffer_area_size, kernel.buffers.size)
            program.threaded_tasks.update(kernel.threaded_tasks)
        return kernel.call()

    def _workspace_bytes(self, instruction: Instruction) -> int:
        return self.kernel(instruction).workspace_bytes if instruction.opcode in _KERNELS else 0

    def constant_number(self, array: NDArray[Any]) -> int:
        constants = self.program.constants
        number = self._constant_numbers.setdefault(id(array), len(constants))
        if number == len(constants):
            constants.append(array)
        return number


class _CpuProgramEmitter(ProgramEmitter):
    """Emits some regions into one function, which returns a status and takes the context last."""

    def __init__(self, shared: _Shared, function: Function, regions: Sequence[HloComputation]) -> None:
        super().__init__(function, shared.planner)
        self._shared, self._program = shared, shared.program
        self._context: Pointer = function.parameters[-1]
        function.context = lambda: self._context
        self._budget = Variable(function.constant(_POLL_CYCLES, S64))
        self._arrays = max(shared.arrays[region] for region in regions)
        self._is_crowded = self._arrays > _CROWDED_ARRAYS
        self._outlines = self._is_crowded or sum(shared.sizes[region] for region in regions) > _WHOLE_INSTRUCTIONS
        self._has_tight_loop = False
        self._polled_at = 0.0  # In cycles.
        self._deferred: list[Call] = []  # The concurrent kernels so far, until the last of them.

    def has_deferred_work(self) -> bool:
        return bool(self._deferred)

    def emit_entry(self, entry: HloComputation) -> None:
        function, program = self.function, self._program
        argument_table, result_table, scratch, _ = function.parameters
        # A caller's buffers are aligned only to their own elements, so no wider ones may lie in them.
        plan = self.planner.plan_entry(entry, _narrowest(entry.root.shape) >= function.target.strict_alignment)
        arguments = [_read(element(argument_table, k).load_pointer(), x.shape) for k, x in enumerate(entry.parameters)]
        results = [element(result_table, number).load_pointer() for number in range(len(entry.root.shape.elements))]
        for value, result in zip(self.emit(entry, arguments, results, scratch), results, strict=True):
            if isinstance(value, Small):
                value.store(result)
        if any(subroutine.has_loop for subroutine in function.module.subroutines.values()):
            self._poll()
        self._finish()
        program.scratch_size, program.aliases = plan.scratch_size, plan.donations()
        program.may_share = plan.may_share
        program.cycles = math.inf if self._shared.is_unbounded else self.cycles

    def _finish(self) -> None:
        function = self.function
        function.return_(function.constant(Status.OK, S32))
        if self._is_crowded:
            function.is_cold = not self._has_tight_loop or self._arrays > _OPTIMISED_ARRAYS
        elif not function.has_loop:
            function.is_cold = self.cycles > 20 * function.size or function.size > _OPTIMISED_SIZE

    def loop(
        self,
        loop: Instruction,
        operands: list[Held],
        places: list[Pointer | None],
        workspace: Pointer,
        spares: dict[int, Pointer],
    ) -> list[Held]:
        """An outlined loop takes a table of addresses. Its small arrays and the budget go in and out on the stack."""
        if not self._outlines:
            return super().loop(loop, operands, places, workspace, spares)
        function, shapes = self.function, [operand.shape for operand in loop.operands]
        homes = [self._spilled(value) if isinstance(value, Small) else value for value in operands]
        (budget := function.stack(S64, 1)).store(self._budget.get())
        passed = [*homes, *(place for place in places if place is not None), *spares.values()]

        callee = function.module.function("loop", [PointerTo(), PointerTo(), PointerTo(S64), PointerTo()], S32)
        table, inner_workspace, inner_budget, _ = callee.parameters
        inner = _CpuProgramEmitter(self._shared, callee, loop.called)
        inner._budget.set(inner_budget.load())
        received = iter([slot(table, number).load_pointer() for number in range(len(passed))])
        inner_homes = [next(received) for _ in homes]
        inner_places = [None if place is None else next(received) for place in places]
        inner_spares = dict(zip(spares, received, strict=True))
        initial = list(map(_read, inner_homes, shapes))
        final = ProgramEmitter.loop(inner, loop, initial, inner_places, inner_workspace, inner_spares)
        for value, home in zip(final, inner_homes, strict=False):
            if isinstance(value, Small):
                value.store(home)
        inner_budget.store(inner._budget.get())
        inner._finish()

        status = function.call_for(callee.name, S32, words(function, passed), workspace, budget, self._context)
        self._return_if_failed(status)
        self._budget.set(budget.load())
        return [Small.load(homes[k], shapes[k]) if place is None else place for k, place in enumerate(places)]

    def _spilled(self, small: Small) -> Pointer:
        small.store(memory := self.function.stack(small.shape.element_type, max(small.shape.size, 1)))
        return memory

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
        if instruction in self._shared.concurrent:
            self._run_concurrently(instruction, [*operands, *results, workspace])
            return
        began = self._clock() if self._shared.profiles else None
        if opcode in _KERNELS:
            kernel = self._shared.kernel(instruction)
            self.function.call(kernel.name, *operands, *results, workspace, context)
        elif instruction.definition.on_host:
            self._call_out(instruction, *(pointer_array(self.function, each) for each in (operands, results)))
        else:
            raise UnimplementedError(f"the CPU backend cannot generate code for {opcode}")
        if began is not None:
            self._record(instruction, began)
        if opcode in _KERNELS:
            self._after_kernels([kernel])

    def _run_concurrently(self, instruction: Instruction, arguments: Sequence[Pointer]) -> None:
        self._deferred.append(Call(self._shared.kernel(instruction), arguments))
        if instruction is self._shared.concurrent[instruction][-1]:
            calls, self._deferred = self._deferred, []
            call_concurrently(self._context, calls)
            self._after_kernels([call.kernel for call in calls])

    def _after_kernels(self, kernels: Sequence[KernelCall]) -> None:
        self.cycles += sum(kernel.cycles for kernel in kernels)
        if any(kernel.may_leave for kernel in kernels) or self.cycles - self._polled_at > STRETCH_CYCLES:
            self._poll()  # A long kernel that was cancelled has left its results unwritten.

    def _clock(self) -> Value:
        return self.function.call_for(slot(self._context, Field.CLOCK).load_pointer(), S64)

    def _record(self, instruction: Instruction, began: Value) -> None:
        timed, record = self._program.timed, slot(self._context, Field.RECORD).load_pointer()
        self.function.call(record, self._context, self.function.constant(len(timed), S64), began)
        timed.append(instruction)

    def _call_out(self, instruction: Instruction, operands: Pointer, results: Pointer) -> None:
        function, context, sites = self.function, self._context, self._program.sites
        site = function.constant(len(sites), S64)
        sites.append(instruction)
        self._shared.is_unbounded = True

        def call_host() -> None:
            host = slot(context, Field.HOST_CALL).load_pointer()
            self._return_if_failed(function.call_for(host, S32, context, site, operands, results))

        def call_native(target: str | Pointer) -> None:
            with function.when(function.call_for(target, S32, operands, results) != 0, unlikely=True):
                slot(context, Field.FAILED_SITE).store(site)
                function.return_(function.constant(Status.CUSTOM_CALL_FAILED, S32))

        instruction = host_op(instruction)
        if instruction.opcode != "custom-call":
            call_host()
        elif self._shared.standalone:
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
        number = self._shared.constant_number(array)
        return element(slot(self._context, Field.CONSTANTS).load_pointer(), number).load_pointer()

    def constant(self, instruction: Instruction) -> Pointer:
        return self._data(instruction["literal"])

    def copy_bytes(self, destination: Pointer, source: Pointer, size: int) -> None:
        destination.to(U8).copy_from(source, size)

    def copy_unless_same(self, destination: Pointer, source: Pointer, size: int) -> None:
        self.cycles += size / 32
        if size >= SHARED_COPY_BYTES or self._is_crowded:  # LLVM's time is branches times live buffers.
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
        self._shared.is_unbounded = True
        self._polled_at = self.cycles
        self._return_if_failed(poll(self._context))


def _read(pointer: Pointer, shape: Shape) -> Held:
    return Small.load(pointer, shape) if fits_registers(shape) else pointer
