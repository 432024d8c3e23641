"""Machine code, ready to run on the host."""

from __future__ import annotations

import functools

import numpy as np

from xlacore._ext.copying import copy_array
from xlacore._ext.native import NativeProgram
from xlacore._ext.pool import ThreadPool
from xlacore.backends.cpu.machine_code import MachineCode
from xlacore.backends.devices import Buffer
from xlacore.backends.executable import Executable, KernelTime, Run
from xlacore.hlo.custom_calls import custom_call_failure
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.hlo.values import from_leaves, leaves_of
from xlacore.literal import Array


class CpuExecutable(Executable):
    def __init__(self, module: HloModule, machine_code: MachineCode) -> None:
        super().__init__(module)
        self.machine_code = machine_code
        self.size_in_bytes = machine_code.size_in_bytes
        self.uses_seed = machine_code.uses_seed
        self._program = NativeProgram(machine_code, self.program_shape, custom_call_failure)
        if not (machine_code.sites or module.config.profile_kernels):
            self.native = self._program

    def execute(self, arguments: list[Buffer], run: Run) -> list[Buffer]:
        names, pool = self.machine_code.kernel_names, run.devices.pool
        times = np.zeros(2 * len(names), np.int64) if self.module.config.profile_kernels else None
        host = functools.partial(_run_on_host, Evaluator(run.environment), pool)
        results = self._program.execute(arguments, run, pool, host, times)
        if times is not None:
            run.kernel_times = list(map(KernelTime, names, times[1::2].tolist(), times[::2].tolist()))
        return results

    def assembly(self) -> str:
        return self.machine_code.assembly()


def _run_on_host(
    evaluator: Evaluator, pool: ThreadPool, instruction: Instruction, operands: list[Array], results: list[Array]
) -> None:
    leaves = iter(operands)
    values = [from_leaves(operand.shape, leaves) for operand in instruction.operands]
    evaluator.environment.destinations = results
    try:
        value = instruction.definition.evaluate(evaluator, instruction, values)
    finally:
        evaluator.environment.destinations = None
    for destination, leaf in zip(results, leaves_of(value), strict=True):
        if leaf is not destination:
            copy_array(destination, np.asarray(leaf), pool)
