"""The door to llvmlite: module text in; objects or assembly out.

llvmlite's wrappers are Python, and a KeyboardInterrupt within one leaves its lock held or frees an object twice. So
they run only in jobs, from the import on, and none of their objects leaves one.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xlacore.cancelling import check_cancelled
from xlacore.codegen.target import Target
from xlacore.errors import InternalError
from xlacore.forking import hold_across_fork
from xlacore.jobs import run_job, run_jobs

llvm: Any = run_job(functools.partial(importlib.import_module, "llvmlite.binding"))
ffi = llvm.ffi
LOCK = ffi.lib._lock._lock
# llvmlite locks each call. Taking its lock around a fork keeps the child from inheriting it half-way through one.
hold_across_fork(LOCK)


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


@functools.lru_cache(maxsize=16)
def _idle_machines(target: Target, level: int) -> list[Any]:
    return []


@contextmanager
def _machine(target: Target, level: int) -> Iterator[Any]:
    """A target machine that no other thread is using."""
    idle = _idle_machines(target, level)
    try:
        machine = idle.pop()
    except IndexError:
        initialize(target.triple != host_target().triple)
        machine = llvm.Target.from_triple(target.triple).create_target_machine(
            target.cpu, target.feature_string, opt=level, reloc=target.relocation, codemodel="small"
        )
    try:
        yield machine
    finally:
        idle.append(machine)


@contextmanager
def _prepared(text: str, target: Target, level: int) -> Iterator[tuple[Any, Any]]:
    """The target's machine and the parsed module, in a context of its own so that its constants are freed."""
    with _machine(target, level) as machine, llvm.create_context() as context:
        try:
            module = llvm.parse_assembly(text, context)
        except RuntimeError as error:
            raise InternalError(f"LLVM cannot read the generated code: {error}") from None
        with module:
            module.data_layout = str(machine.target_data)
            try:
                module.verify()
            except RuntimeError as error:
                raise InternalError(f"the generated code is not valid: {error}") from None
            yield machine, module


def _emit(text: str, target: Target, level: int, as_object: bool) -> bytes:
    """Generates code past llvmlite's global lock. LLVM needs none while the context and the machine are our own."""
    with _prepared(text, target, level) as (machine, module), ffi.OutputString() as error:
        check_cancelled()
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, as_object, error)
        if not buffer:
            raise InternalError(f"LLVM cannot generate code: {error}")
        code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
        return code


def emit_object(text: str, target: Target, level: int = 2) -> bytes:
    return run_job(functools.partial(_emit, text, target, level, as_object=True))


def emit_assembly(text: str, target: Target, level: int = 2) -> str:
    """Assembly text; for a GPU, PTX."""
    return run_job(functools.partial(_emit, text, target, level, as_object=False)).decode()


def emit_objects(texts: Sequence[str], target: Target, threads: int) -> list[bytes]:
    """An object for each text, generated side by side on so many threads."""
    works = [functools.partial(emit_object, text, target) for text in texts]
    return run_jobs(works, threads) if len(works) > 1 else [works[0]()]
