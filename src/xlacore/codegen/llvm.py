"""The only door to llvmlite: module text in; objects, assembly or loaded code out."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

from xlacore.codegen.target import Target
from xlacore.errors import InternalError
from xlacore.forking import hold_across_fork

# llvmlite locks each call. Taking its lock around a fork keeps the child from inheriting it half-way through one.
hold_across_fork(llvm.ffi.lib._lock._lock)
_library_names = itertools.count()
_LIBRARIES_PER_LINKER = 32


@functools.cache
def host_target() -> Target:
    features = llvm.get_host_cpu_features()
    enabled = frozenset(name for name, present in features.items() if present)
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), enabled, features.flatten())


@functools.cache
def _initialize(everything: bool) -> None:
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
        _initialize(target.triple != host_target().triple)
        machine = llvm.Target.from_triple(target.triple).create_target_machine(
            target.cpu, target.feature_string, opt=level, reloc=target.relocation, codemodel="small"
        )
    yield machine
    idle.append(machine)


@contextmanager
def _prepared(text: str, target: Target, level: int = 2) -> Iterator[tuple[Any, Any]]:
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


def emit_object(text: str, target: Target, level: int = 2) -> bytes:
    with _prepared(text, target, level) as (machine, module):
        return bytes(machine.emit_object(module))


def _emit_without_lock(text: str, target: Target) -> bytes:
    """`emit_object`, past llvmlite's global lock. LLVM needs none while the context and the machine are our own."""
    library = llvm.ffi.lib
    with _prepared(text, target) as (machine, module), llvm.ffi.OutputString() as error:
        buffer = library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
        if not buffer:
            raise InternalError(f"LLVM cannot generate code: {error}")
        object_data = ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
        library.LLVMPY_DisposeMemoryBuffer(buffer)
        return object_data


def emit_objects(texts: Sequence[str], target: Target) -> list[bytes]:
    """An object for each text, generated side by side."""
    if len(texts) == 1:
        return [emit_object(texts[0], target)]
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(len(texts) - 1, "xlacore-compile") as threads:
        others = [threads.submit(_emit_without_lock, text, target) for text in texts[1:]]
        return [_emit_without_lock(texts[0], target), *(other.result() for other in others)]


def emit_assembly(text: str, target: Target, level: int = 2) -> str:
    """Assembly text; for a GPU, PTX."""
    with _prepared(text, target, level) as (machine, module):
        return str(machine.emit_assembly(module))


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps 9 KB for each library that it ever held, so each serves a few, and is freed with the last."""
    _initialize(False)
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class LoadedCode:
    """Objects linked into this process. Their memory is freed with this."""

    def __init__(
        self, objects: Iterable[bytes], entry: str, imports: Mapping[str, int], others: Iterable[str] = ()
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for object_data in objects:
            builder.add_object_img(object_data)
        exports = {entry, *others}
        for name in exports:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        number = next(_library_names)
        self._linker = _linker(number // _LIBRARIES_PER_LINKER)
        try:
            self._tracker = builder.link(self._linker, f"xlacore.{number}")
        except RuntimeError as error:
            raise InternalError(f"the generated code does not link: {error}") from None
        self.addresses: dict[str, int] = {name: self._tracker[name] for name in exports}
        self.address = self.addresses[entry]
