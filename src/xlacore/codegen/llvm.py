"""The door to llvmlite: module text in; objects or assembly out.

llvmlite's wrappers are Python, and a KeyboardInterrupt within one leaves its lock held or frees an object twice. So
they run only in jobs, from the import on, and none of their objects leaves one.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any

from xlacore._ext.code_generator import CodeGenerator
from xlacore.codegen.target import Target
from xlacore.forking import hold_across_fork
from xlacore.jobs import run_job

llvm: Any = run_job(functools.partial(importlib.import_module, "llvmlite.binding"))
ffi = llvm.ffi
LOCK = ffi.lib._lock._lock
# llvmlite locks each call. Taking its lock around a fork keeps the child from inheriting it half-way through one.
hold_across_fork(LOCK)


def _address(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


_generator = CodeGenerator(lambda name: _address(getattr(ffi.lib, f"LLVMPY_{name}")._cfn))


@functools.cache
def host_target() -> Target:
    return run_job(_describe_host)


def _describe_host() -> Target:
    features = llvm.get_host_cpu_features()
    enabled = frozenset(name for name, present in features.items() if present)
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), enabled, features.flatten())


@functools.cache
def initialize(everything: bool) -> None:
    if everything:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()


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
