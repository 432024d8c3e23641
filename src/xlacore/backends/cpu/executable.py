"""Machine code, ready to run on the host."""

from __future__ import annotations

import functools

import numpy as np

from xlacore._ext.native import NativeProgram
from xlacore.backends.cpu.linking import link
from xlacore.backends.cpu.machine_code import AddressSlot, MachineCode
from xlacore.backends.devices import Buffer
from xlacore.backends.executable import Executable, KernelTime, Run
from xlacore.backends.host_ops import run_on_host
from xlacore.hlo.custom_calls import custom_call_failure, find_custom_call
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloModule


class CpuExecutable(Executable):
    def __init__(self, module: HloModule, machine_code: MachineCode) -> None:
        super().__init__(module)
        self.machine_code = machine_code
        self.scratch_size, self.aliases = machine_code.scratch_size, machine_code.aliases
        library = link(machine_code)
        constants = [
            find_custom_call(each.target, "cpu").address_slot if isinstance(each, AddressSlot) else each
            for each in machine_code.constants
        ]
        self.size_in_bytes = library.nbytes + sum(constant.nbytes for constant in constants)
        self.uses_seed = machine_code.uses_seed
        self._program = NativeProgram(machine_code, library, constants, self.program_shape, custom_call_failure)
        if not (machine_code.sites or module.config.profile_kernels):
            self.native = self._program

    def execute(self, arguments: list[Buffer], run: Run) -> list[Buffer]:
        names, pool = self.machine_code.kernel_names, run.devices.pool
        times = np.zeros(2 * len(names), np.int64) if self.module.config.profile_kernels else None
        host = functools.partial(run_on_host, Evaluator(run.environment), pool)
        results = self._program.execute(arguments, run, pool, host, times)
        if times is not None:
            run.kernel_times = list(map(KernelTime, names, times[1::2].tolist(), times[::2].tolist()))
        return results

    def assembly(self) -> str:
        from xlacore.backends.cpu.compiler import assembly

        return assembly(self.module)
