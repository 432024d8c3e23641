"""Makes an executable of PTX and its launch plan."""

from __future__ import annotations

from typing import NamedTuple

from xlacore.backends.cuda.architectures import DEFAULT_ARCHITECTURE, architecture_for
from xlacore.backends.cuda.plan import LaunchPlan
from xlacore.backends.cuda.runtime import driver, libraries
from xlacore.backends.cuda.runtime.executable import CudaExecutable
from xlacore.backends.loader import Loader, has_lapack
from xlacore.hlo.config import DebugOptions
from xlacore.hlo.ir import HloModule
from xlacore.llvm_library import VERSION


class CudaCode(NamedTuple):
    ptx: str
    plan: LaunchPlan
    architecture: str
    libraries: dict[str, bool]  # True for those that it calls, and False for any that it may have had to do without.
    calls_lapack: bool


def has_device() -> bool:
    return driver.unavailable_reason() is None


def architecture(options: DebugOptions) -> str:
    """The one that is named, else the oldest that is present, whose PTX the others can compile too."""
    if options.cpu is not None and options.cpu.startswith("sm_"):
        return options.cpu
    return architecture_for(min(driver.capabilities())) if has_device() else DEFAULT_ARCHITECTURE


def has_library(name: str) -> bool:
    """Asked only when a program wants it, since loading one is slow. With no device, it is taken to be there."""
    return not has_device() or libraries.is_usable(name)


class CudaLoader(Loader):
    def target(self, options: DebugOptions) -> str:
        tuned_for = f" tuned for {driver.describe(0)}" if options.autotune and has_device() else ""
        return f"{architecture(options)}{tuned_for}, {VERSION}"

    def fits(self, code: CudaCode) -> bool:
        return (
            int(code.architecture.removeprefix("sm_")) <= min(driver.capabilities())
            and all(has_library(name) == was_usable for name, was_usable in code.libraries.items())
            and (not code.calls_lapack or has_lapack())
        )

    def load(self, module: HloModule, code: CudaCode) -> CudaExecutable:
        return CudaExecutable(module, code.ptx, code.plan)
