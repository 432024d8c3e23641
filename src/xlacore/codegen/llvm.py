"""Module text in; objects or assembly out. llvmlite runs only in jobs: see `llvm_binding`."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from xlacore._ext.code_generator import CodeGenerator
from xlacore.codegen.target import Target
from xlacore.jobs import run_job
from xlacore.llvm_binding import ffi, host_processor, initialize, llvm


def _address(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


_generator = CodeGenerator(lambda name: _address(getattr(ffi.lib, f"LLVMPY_{name}")._cfn))


@functools.cache
def host_target() -> Target:
    return Target(*host_processor())


class _Machine:
    """A target machine, which one thread uses at a time."""

    def __init__(self, target: Target, level: int) -> None:
        initialize(target.triple != host_target().triple)
        machine = llvm.Target.from_triple(target.triple).create_target_machine(
            target.cpu, target.feature_string, opt=level, reloc=target.relocation, codemodel="small"
        )
        self.address, self.data_layout = _address(machine._ptr), str(machine.target_data).encode()
        self._owner = machine


@functools.lru_cache(maxsize=16)
def _idle_machines(target: Target, level: int) -> list[_Machine]:
    return []


def prepare(text: str, target: Target, level: int = 2, as_object: bool = True) -> Callable[[], bytes]:
    """Within a job, readies a call that generates the code, and that needs the GIL only as it begins and ends."""
    idle = _idle_machines(target, level)
    try:
        machine = idle.pop()
    except IndexError:
        machine = _Machine(target, level)

    def generate() -> bytes:
        try:
            return _generator.generate(machine.address, machine.data_layout, text.encode(), as_object)
        finally:
            idle.append(machine)

    return generate


def emit_object(text: str, target: Target, level: int = 2) -> bytes:
    return run_job(lambda: prepare(text, target, level)())


def emit_assembly(text: str, target: Target, level: int = 2) -> str:
    """Assembly text; for a GPU, PTX."""
    return run_job(lambda: prepare(text, target, level, as_object=False)()).decode()
