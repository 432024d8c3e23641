"""Machine code, ready to run on the host."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import NDArray

from xlacore._ext.gathering import Member
from xlacore._ext.native import NativeProgram
from xlacore._ext.pool import ThreadPool
from xlacore.backends.cpu.linking import link
from xlacore.backends.cpu.machine_code import AddressSlot, MachineCode
from xlacore.backends.devices import Buffer
from xlacore.backends.executable import MOST_TIMED_CALLS, Executable, KernelLabel, Run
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
        self.host_code: NativeProgram = NativeProgram(
            machine_code, library, constants, self.program_shape, custom_call_failure
        )
        if not (machine_code.sites or module.config.profile_kernels):
            self.native = self.host_code
        self._group_tables: dict[int, NDArray[np.int32]] = {}  # By the number of replicas.

    def execute(self, arguments: list[Buffer], run: Run) -> list[Buffer]:
        labels, pool, evaluator = self.machine_code.kernel_labels, run.devices.pool, Evaluator(run.environment)
        host, member = functools.partial(run_on_host, evaluator, pool), self._member(evaluator, pool)
        if not labels:
            return self.host_code.execute(arguments, run, pool, host, member)
        totals, timeline = np.zeros((len(labels), 2), np.int64), np.empty((MOST_TIMED_CALLS, 3), np.int64)
        results = self.host_code.execute(arguments, run, pool, host, member, totals, timeline)
        run.kernel_times = map(KernelLabel.timed, labels, *totals.T.tolist())
        run.timeline = timeline[: totals[:, 0].sum()]
        return results

    def _member(self, evaluator: Evaluator, pool: ThreadPool) -> Member | None:
        environment, sites = evaluator.environment, self.machine_code.sites
        if environment.gathering is None or not sites:
            return None
        from xlacore.backends.cpu import collectives  # A program without host sites needs none of the ops.

        if (count := environment.replica_count) not in self._group_tables:
            self._group_tables[count] = collectives.group_table(sites, count)
        serve = functools.partial(collectives.run_for_group, evaluator, pool)
        return Member(environment.gathering, environment.replica_id, self._group_tables[count], serve)

    def assembly(self) -> str:
        from xlacore.backends.cpu.compiler import assembly

        return assembly(self.module)
