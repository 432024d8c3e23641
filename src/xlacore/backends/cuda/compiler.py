"""The GPU's compiler: its passes, then LLVM's PTX and a launch plan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from xlacore.backends.aot import AotCompilationOptions, AotCompilationResult
from xlacore.backends.compiler import Compiler
from xlacore.backends.cuda.contractions import lower_contraction
from xlacore.backends.cuda.kernels import EMITTERS
from xlacore.backends.cuda.kernels.kernel import MAX_WIDTH, Schedule
from xlacore.backends.cuda.loader import CudaCode, architecture, has_device, has_library
from xlacore.backends.cuda.passes import cuda_passes
from xlacore.backends.cuda.plan import Batch, Gemm, HostCall, LaunchPlan, LibraryCall, walk
from xlacore.backends.cuda.planning import generate, steps_by_instruction
from xlacore.backends.cuda.ptx import emit_ptx, target_for
from xlacore.backends.cuda.runtime import libraries
from xlacore.backends.cuda.runtime.executable import CudaExecutable
from xlacore.codegen.target import Target
from xlacore.hlo.ir import HloModule, Instruction, post_order
from xlacore.passes.fusion.rules import is_fusible
from xlacore.passes.pass_manager import dump, run_passes

_THREADS = (128, 256, 512)
_WIDE_KINDS = ("loops", "dynamic-update-slice", "reduce-window")


def _target(module: HloModule) -> Target:
    return target_for(architecture(module.config.debug_options))


def _libraries_assumed(plan: LaunchPlan) -> dict[str, bool]:
    steps = [step for batch in walk(plan.steps) if isinstance(batch, Batch) for step in batch.steps]
    calls = [step.call for step in steps if isinstance(step, LibraryCall)]
    return dict.fromkeys(libraries.lacking, False) | {"cublas" if isinstance(x, Gemm) else "cufft": True for x in calls}


def _kind(instruction: Instruction) -> str | None:
    """The kind of generated kernel that runs it, fused already or not."""
    opcode = instruction["kind"] if instruction.opcode == "fusion" else instruction.opcode
    if opcode in EMITTERS:
        return str(opcode)
    if opcode in ("topk", "sort-values"):
        return "order"
    if opcode == "dot":  # One for cuBLAS stays a dot, and one that is generated becomes a reduction.
        lowered = lower_contraction(instruction, functools.partial(has_library, "cublas"))
        added = post_order([lowered], lambda i: () if i in instruction.operands else i.operands) if lowered else []
        return "loops" if any(i.opcode == "reduce" and i not in instruction.operands for i in added) else None
    is_loop = opcode in ("reduce", "convolution") or (is_fusible(instruction) and opcode != "constant")
    return "loops" if is_loop else None


class CudaCompiler(Compiler):
    platform_id = "cuda"

    def run_hlo_passes(self, module: HloModule) -> HloModule:
        return run_passes(module, cuda_passes(has_library))

    def run_backend(self, module: HloModule) -> CudaExecutable:
        code = self.generate_code(module)
        return CudaExecutable(module, code.ptx, code.plan)

    def generate_code(self, module: HloModule) -> CudaCode:
        target, options, schedule = _target(module), module.config.debug_options, None
        if options.autotune and has_device():
            from xlacore.backends.cuda.tuning import fastest_schedule

            schedule = functools.partial(fastest_schedule, self, target, module.config)
        code, plan = generate(module, target, has_library, schedule)
        ptx = emit_ptx(code)
        if options.dump_to is not None:
            dump(module, "ll", code.text())
            dump(module, "ptx", ptx)
        calls_lapack = any(isinstance(x, HostCall) and x.instruction.opcode == "lapack" for x in walk(plan.steps))
        return CudaCode(ptx, plan, target.cpu, _libraries_assumed(plan), calls_lapack)

    def compile_ahead_of_time(
        self, modules: Sequence[HloModule], options: AotCompilationOptions, metadata: bool = False
    ) -> list[AotCompilationResult]:
        if metadata:
            return super().compile_ahead_of_time(modules, options, metadata)
        from xlacore.backends.cuda.aot import compile_ptx

        return [compile_ptx(module, options) for module in modules]

    def compute_backend_configs(self, instruction: Instruction, device: Any = None) -> list[Any]:
        """The default first. A library's call, a host op and control flow have none."""
        kind = _kind(instruction)
        if kind is None:
            return []
        itemsize = max(leaf.element_type.itemsize for leaf in instruction.shape.leaves())
        widths = [w for w in (1, 2, 4, MAX_WIDTH) if w * itemsize <= 16] if kind in _WIDE_KINDS else [None]
        return list(dict.fromkeys([Schedule(), *(Schedule(threads, w) for threads in _THREADS for w in widths)]))

    def compute_default_backend_config(self, instruction: Instruction, device: Any = None) -> Any:
        return Schedule() if _kind(instruction) else None

    def show(self, module: HloModule, stage: str) -> str:
        if stage == "schedule":
            from xlacore.backends.reports import schedule_report

            explained = run_passes(module, cuda_passes(has_library, explains=True))
            steps = steps_by_instruction(explained, _target(module), has_library)
            return schedule_report(
                _target(module).cpu, steps, lambda kernel: "\n".join(map(str, steps[kernel])) or None
            )
        if stage == "llvm":
            return generate(self.run_hlo_passes(module), _target(module), has_library)[0].text()
        return super().show(module, stage)
