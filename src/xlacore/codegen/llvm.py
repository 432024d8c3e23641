"""Module text in; objects or assembly out. LLVM runs only in jobs, so that the caller can stop waiting for it."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_void_p

from xlacore._ext.code_generator import CodeGenerator
from xlacore.codegen.target import Target
from xlacore.errors import InternalError
from xlacore.jobs import run_job
from xlacore.llvm_library import Text, function, host_processor, initialize_all_targets, take_text

_generator = CodeGenerator(lambda name: ctypes.cast(function(name, None), c_void_p).value or 0)
_find_target = function("GetTargetFromTriple", c_void_p, c_char_p, Text)
# It takes a target; a triple, processor and features; a level; relocation and code models; two switches; an ABI.
_create_machine = function(
    "CreateTargetMachine", c_void_p, c_void_p, *[c_char_p] * 3, c_int, c_char_p, c_char_p, c_int, c_int, c_char_p
)
_create_layout = function("CreateTargetMachineData", c_void_p, c_void_p)
_print_layout = function("CopyStringRepOfTargetData", None, c_void_p, Text)
_dispose_of_layout = function("DisposeTargetData", None, c_void_p)
_dispose_of_machine = function("DisposeTargetMachine", None, c_void_p)


@functools.cache
def host_target() -> Target:
    return Target(*host_processor())


class _Machine:
    """A target machine, which one thread uses at a time."""

    def __init__(self, target: Target, level: int) -> None:
        if target.triple != host_target().triple:
            initialize_all_targets()
        triple, text = target.triple.encode(), c_char_p()
        if not (found := _find_target(triple, text)):
            raise InternalError(f"LLVM has no target for {target.triple}: {take_text(text)}")
        cpu, features, relocation = map(str.encode, (target.cpu, target.feature_string, target.relocation))
        self.address: int = _create_machine(found, triple, cpu, features, level, relocation, b"small", 0, 0, b"")
        if not self.address:
            raise InternalError(f"LLVM cannot generate code for {target.cpu} on {target.triple}")
        weakref.finalize(self, _dispose_of_machine, self.address).atexit = False
        _print_layout(layout := _create_layout(self.address), text)
        _dispose_of_layout(layout)
        self.data_layout = take_text(text).encode()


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
