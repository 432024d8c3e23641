"""Makes an executable of machine code."""

from __future__ import annotations

from xlacore.backends.cpu.executable import CpuExecutable
from xlacore.backends.cpu.machine_code import MachineCode
from xlacore.backends.loader import Loader, has_lapack
from xlacore.hlo.config import DebugOptions
from xlacore.hlo.ir import HloModule
from xlacore.host import caches, scheduled_cores
from xlacore.llvm_library import VERSION, host_processor


class CpuLoader(Loader):
    def target(self, options: DebugOptions) -> str:
        host = host_processor()
        is_native = options.cpu in (None, "native")
        processor = f"{host.cpu} {','.join(sorted(host.features))}" if is_native else options.cpu
        return f"{host.triple} {processor}, {VERSION}"

    def tuning(self) -> str:
        return f"{scheduled_cores()} cores, {caches()}"

    def fits(self, code: MachineCode) -> bool:
        return code.features <= host_processor().features and (not code.lapack_routines or has_lapack())

    def load(self, module: HloModule, code: MachineCode) -> CpuExecutable:
        return CpuExecutable(module, code)
