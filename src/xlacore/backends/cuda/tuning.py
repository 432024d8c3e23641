"""Times the schedules of a fusion on the device."""

from __future__ import annotations

from xlacore.backends.compiler import Compiler
from xlacore.backends.cuda.kernels.kernel import Schedule
from xlacore.backends.cuda.planning import generate
from xlacore.backends.cuda.ptx import emit_ptx
from xlacore.backends.cuda.runtime.driver import open_gpu
from xlacore.backends.cuda.runtime.executable import CudaExecutable
from xlacore.backends.trials import fastest, trial_module
from xlacore.codegen.target import Target
from xlacore.errors import ResourceExhaustedError
from xlacore.hlo.config import HloModuleConfig
from xlacore.hlo.ir import HloModule, Instruction

_RUNS = 8


def fastest_schedule(compiler: Compiler, target: Target, config: HloModuleConfig, fusion: Instruction) -> Schedule:
    module, schedules = trial_module(fusion, config), list[Schedule](compiler.compute_backend_configs(fusion))
    return schedules[fastest([_seconds(module, target, schedule) for schedule in schedules])]


def _seconds(module: HloModule, target: Target, schedule: Schedule) -> float:
    """Over operands of zeros. Infinite for a schedule that does not fit, or takes too long to be one batch."""
    gpu = open_gpu(0)
    try:
        code, plan = generate(module, target, lambda _: False, lambda _: schedule)
        executable = CudaExecutable(module, emit_ptx(code), plan)
        if not executable.is_batch:
            return float("inf")
        arguments = [gpu.memory.allocate(parameter.shape.nbytes) for parameter in module.entry.parameters]

        def run(count: int) -> None:
            for _ in range(count):
                executable.enqueue(gpu, arguments)

        with gpu:
            for argument in arguments:
                gpu.cuda.memset_d8_async(argument.address, 0, argument.nbytes, gpu.stream)
            run(2)  # The second records its graph.
            return gpu.time(lambda: run(_RUNS))
    except ResourceExhaustedError:
        return float("inf")
