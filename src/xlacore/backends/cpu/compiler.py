"""The CPU's compiler: the shared passes, then LLVM."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from xlacore.backends.aot import AotCompilationOptions, AotCompilationResult
from xlacore.backends.compiler import Compiler
from xlacore.backends.cpu.executable import CpuExecutable
from xlacore.backends.cpu.linking import LoadedCode
from xlacore.backends.cpu.machine_code import MachineCode
from xlacore.backends.cpu.objects import ObjectBuilder
from xlacore.backends.cpu.program import Program, generate
from xlacore.backends.cpu.targets import jit_target
from xlacore.codegen import llvm
from xlacore.codegen.function import Module
from xlacore.codegen.registers import runs_in_registers, stays_in_registers
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.passes.fusion import Policy
from xlacore.passes.library_calls import use_lapack
from xlacore.passes.pipeline import dump, optimize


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


def _whole(module: HloModule) -> Module:
    """The program with its kernels and routines, for reading."""
    return generate(module, jit_target(module.config.debug_options.cpu)).module


def _assembly(module: HloModule) -> str:
    code = _whole(module)
    return llvm.emit_assembly(code.text(), code.target)


def _generate(module: HloModule) -> tuple[Program, list[bytes]]:
    """The program, and objects that need nothing but its module's imports."""
    target = jit_target(module.config.debug_options.cpu)
    with ObjectBuilder(target, module.config.fast_math) as builder:
        program = generate(module, target, separately=builder.kernel)
        return program, builder.finish(program.module)


class CpuCompiler(Compiler):
    platform_id = "cpu"

    def run_hlo_passes(self, module: HloModule) -> HloModule:
        return optimize(use_lapack(module), POLICY)

    def run_backend(self, module: HloModule) -> CpuExecutable:
        if module.config.debug_options.dump_to is not None:
            dump(module, "ll", _whole(module).text())
            dump(module, "s", _assembly(module))
        program, objects = _generate(module)
        library = LoadedCode(objects, program.entry.name, program.module.imports)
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
            return _whole(self.run_hlo_passes(module)).text()
        return _assembly(self.run_hlo_passes(module)) if stage == "asm" else super().show(module, stage)
