"""Times the schedules of a fusion on the device."""

from __future__ import annotations

import functools

from xlacore.backends.compiler import Compiler
from xlacore.backends.cuda.kernels.kernel import Schedule
from xlacore.backends.cuda.planning import generate
from xlacore.backends.cuda.ptx import emit_ptx
from xlacore.backends.cuda.runtime.driver import open_gpu
from xlacore.backends.cuda.runtime.executable import CudaExecutable
from xlacore.codegen.target import Target
from xlacore.errors import ResourceExhaustedError
from xlacore.hlo import compose
from xlacore.hlo.config import HloModuleConfig
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.ops import make

_RUNS = 8
_CLEAR_GAIN = 0.97  # Anything less is noise, and the default stays.


def fastest_schedule(compiler: Compiler, target: Target, fast_math: bool, fusion: Instruction) -> Schedule:
    parameters = [compose.parameter(number, operand.shape) for number, operand in enumerate(fusion.operands)]
    alone = fusion.with_operands(parameters)
    entry = HloComputation.reaching("trial", parameters, alone if alone.shape.is_tuple else make("tuple", alone))
    seconds = functools.partial(_seconds, HloModule("trial", entry, HloModuleConfig(fast_math=fast_math)), target)
    schedules: list[Schedule] = compiler.compute_backend_configs(fusion)
    times = [seconds(schedule) for schedule in schedules]
    times[0] *= _CLEAR_GAIN
    return schedules[times.index(min(times))]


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
