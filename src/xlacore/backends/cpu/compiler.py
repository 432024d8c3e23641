"""The CPU's compiler: its passes, then LLVM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xlacore import progress
from xlacore.backends.aot import AotCompilationOptions, AotCompilationResult
from xlacore.backends.compiler import Compiler
from xlacore.backends.cpu.executable import CpuExecutable
from xlacore.backends.cpu.machine_code import AddressSlot, MachineCode
from xlacore.backends.cpu.objects import ObjectBuilder
from xlacore.backends.cpu.passes import cpu_passes
from xlacore.backends.cpu.program import GeneratedProgram, generate
from xlacore.backends.cpu.targets import jit_machine
from xlacore.backends.executable import KernelLabel
from xlacore.codegen import llvm
from xlacore.codegen.function import Module
from xlacore.hlo.custom_calls import find_custom_call
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.hlo.large_constants import was_read
from xlacore.hlo.ops.lowered import host_op
from xlacore.passes.pass_manager import dump, run_passes


def _whole(module: HloModule) -> Module:
    """The program with its kernels and routines, for reading."""
    return generate(module, jit_machine(module.config.debug_options.cpu)).module


def assembly(module: HloModule) -> str:
    code = _whole(module)
    return llvm.emit_assembly(code.text(), code.target)


def _generate(module: HloModule) -> tuple[GeneratedProgram, list[bytes]]:
    """The program, and objects that need nothing but LAPACK."""
    machine = jit_machine(module.config.debug_options.cpu)
    with ObjectBuilder(machine, module.config.fast_math, module.name) as builder:
        if progress.watcher:
            kernels = {i["computation"] for i in module.instructions() if i.opcode == "fusion"}
            progress.report(progress.Activity.GENERATING_CODE, lambda: builder.share_done(len(kernels)))
        program = generate(module, machine, separately=builder.kernel)
        objects = builder.finish(program.module, program.cycles, module.config.call_cycles)
        if not was_read(module):
            builder.store()
        return program, objects


class CpuCompiler(Compiler):
    platform_id = "cpu"

    def run_hlo_passes(self, module: HloModule) -> HloModule:
        return self._optimized(module)

    def _optimized(self, module: HloModule, explains: bool = False) -> HloModule:
        machine = jit_machine(module.config.debug_options.cpu)
        module = run_passes(module, cpu_passes(machine, explains=explains))
        if not module.config.debug_options.autotune:
            return module
        from xlacore.backends.cpu.autotuning import autotune

        return autotune(module, machine, self.run_backend)

    def run_backend(self, module: HloModule) -> CpuExecutable:
        return CpuExecutable(module, self.generate_code(module))

    def generate_code(self, module: HloModule) -> MachineCode:
        if module.config.debug_options.dump_to is not None:
            dump(module, "ll", _whole(module).text())
            dump(module, "s", assembly(module))
        program, objects = _generate(module)
        targets = [site["target"] for site in map(host_op, program.sites) if site.opcode == "custom-call"]
        slots = {id(find_custom_call(target, "cpu").address_slot): AddressSlot(target) for target in targets}
        return MachineCode(
            objects=tuple(objects),
            entry=program.entry.name,
            lapack_routines=tuple(program.module.lapack_routines),
            features=program.module.target.features,
            scratch_size=program.scratch_size,
            constants=tuple(slots.get(id(constant), constant) for constant in program.constants),
            aliases=program.aliases,
            sites=tuple(program.sites),
            kernel_labels=tuple(KernelLabel.of(kernel, number) for number, kernel in enumerate(program.timed)),
            work=program.cycles,
            uses_seed=program.uses_seed,
        )

    def compile_ahead_of_time(
        self, modules: Sequence[HloModule], options: AotCompilationOptions, metadata: bool = False
    ) -> list[AotCompilationResult]:
        from xlacore.backends.cpu.aot import compile_object
        from xlacore.backends.cpu.aot.targets import object_machine

        if metadata:
            return super().compile_ahead_of_time(modules, options, metadata)
        machine = object_machine(options)
        return [compile_object(module, machine) for module in modules]

    def compute_backend_configs(self, instruction: Instruction, device: Any = None) -> list[Any]:
        """The default first. A host op, control flow and an op that runs in registers have none."""
        from xlacore.backends.cpu.inspection import open_schedules

        return open_schedules(instruction, jit_machine(None))

    def compute_default_backend_config(self, instruction: Instruction, device: Any = None) -> Any:
        return next(iter(self.compute_backend_configs(instruction, device)), None)

    def show(self, module: HloModule, stage: str) -> str:
        if stage == "schedule":
            from xlacore.backends.cpu.inspection import schedule_of, timed_kernels
            from xlacore.backends.reports import schedule_report

            machine = jit_machine(module.config.debug_options.cpu)
            kernels = timed_kernels(self._optimized(module, explains=True), machine)
            return schedule_report(str(machine), kernels, lambda kernel: schedule_of(kernel, machine))
        if stage == "llvm":
            return _whole(self.run_hlo_passes(module)).text()
        return assembly(self.run_hlo_passes(module)) if stage == "asm" else super().show(module, stage)
