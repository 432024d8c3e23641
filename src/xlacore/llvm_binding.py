"""The only door to llvmlite, for the code generator and for the linker, which a program that is loaded needs alone.

llvmlite's wrappers are Python, and a KeyboardInterrupt within one leaves its lock held or frees an object twice. So
they run only in jobs, from the import on, and none of their objects leaves one.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any, NamedTuple

from xlacore.forking import hold_across_fork
from xlacore.jobs import run_job

llvm: Any = run_job(functools.partial(importlib.import_module, "llvmlite.binding"))
ffi = llvm.ffi
LOCK = ffi.lib._lock._lock
# llvmlite locks each call. Taking its lock around a fork keeps the child from inheriting it half-way through one.
hold_across_fork(LOCK)
VERSION = f"llvmlite {importlib.import_module('llvmlite').__version__} with LLVM {llvm.llvm_version_info}"


class Processor(NamedTuple):
    triple: str
    cpu: str
    features: frozenset[str]
    feature_string: str


@functools.cache
def host_processor() -> Processor:
    return run_job(_describe_host)


def _describe_host() -> Processor:
    features = llvm.get_host_cpu_features()
    enabled = frozenset(name for name, present in features.items() if present)
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), enabled, features.flatten())


@functools.cache
def initialize(everything: bool) -> None:
    """Makes the host's target ready, or every target."""
    if everything:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
