"""The CPU's compiler: the shared passes, then LLVM."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from xlacore.backends.aot import AotCompilationOptions, AotCompilationResult
from xlacore.backends.compiler import Compiler
from xlacore.backends.cpu.executable import CpuExecutable
from xlacore.backends.cpu.linking import LoadedCode
from xlacore.backends.cpu.machine_code import MachineCode
from xlacore.backends.cpu.program import Program, generate
from xlacore.backends.cpu.routines import imports_of
from xlacore.backends.cpu.targets import jit_target
from xlacore.codegen import llvm
from xlacore.codegen.registers import runs_in_registers, stays_in_registers
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.host import default_threads
from xlacore.passes.fusion import Policy
from xlacore.passes.library_calls import use_lapack
from xlacore.passes.pipeline import dump, optimize
from xlacore.rounding import round_up


def _expand_fft(instruction: Instruction) -> Instruction | None:
    if instruction.opcode != "fft":
        return None
    from xlacore.passes.expand.fourier import expand_fft

    return expand_fft(instruction)


POLICY = Policy(
    runs_directly=runs_in_registers,
    is_straight_line=stays_in_registers,
    selects_directly=True,
    rules_before={"split-complex": _expand_fft},
)
_compile_threads = functools.cache(default_threads)
# LLVM cannot be stopped within a part, so one should take a fifth of a second. But each declares every function.
_PART_EFFORT, _MOST_PARTS = 1500, 64


def _generate(module: HloModule, for_reading: bool = False) -> Program:
    return generate(module, jit_target(module.config.debug_options.cpu), holds_routines=for_reading)


def _objects(program: Program) -> list[bytes]:
    code, threads = program.module, _compile_threads()
    effort = sum(function.effort() for function in code.functions.values())
    parts = code.parts(round_up(min(effort // _PART_EFFORT + 1, _MOST_PARTS), threads))
    return llvm.emit_objects(parts, code.target, threads)


def _assembly(module: HloModule) -> str:
    code = _generate(module, for_reading=True).module
    return llvm.emit_assembly(code.text(), code.target)


class CpuCompiler(Compiler):
    platform_id = "cpu"

    def run_hlo_passes(self, module: HloModule) -> HloModule:
        return optimize(use_lapack(module), POLICY)

    def run_backend(self, module: HloModule) -> CpuExecutable:
        program = _generate(module)
        if module.config.debug_options.dump_to is not None:
            dump(module, "ll", program.module.text())
            dump(module, "s", _assembly(module))
        library = LoadedCode(_objects(program), program.entry.name, imports_of(program.module))
        code = MachineCode(
            entry_address=library.address,
            scratch_size=program.scratch_size,
            constants=tuple(program.constants),
            aliases=program.aliases,
            sites=tuple(program.sites),
            kernel_names=tuple(program.kernel_names),
            work=program.cycles,
            uses_seed=program.uses_seed,
            size_in_bytes=library.nbytes + sum(constant.nbytes for constant in program.constants),
            assembly=functools.partial(_assembly, module),
            library=library,
        )
        return CpuExecutable(module, code)

    def compile_ahead_of_time(
        self, modules: Sequence[HloModule], options: AotCompilationOptions, metadata: bool = False
    ) -> list[AotCompilationResult]:
        from xlacore.backends.cpu.aot import compile_object
        from xlacore.backends.cpu.aot.targets import object_target

        if metadata:
            return super().compile_ahead_of_time(modules, options, metadata)
        target = object_target(options)
        return [compile_object(module, target, POLICY) for module in modules]

    def show(self, module: HloModule, stage: str) -> str:
        if stage == "llvm":
            return _generate(self.run_hlo_passes(module), for_reading=True).module.text()
        return _assembly(self.run_hlo_passes(module)) if stage == "asm" else super().show(module, stage)
