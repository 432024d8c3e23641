"""The only door to LLVM: llvmlite's shared library, called as C.

llvmlite's Python wrappers take four times as long to import as the library does to load, which would be most of a
cache hit. They also lock every call, and are not safe under a KeyboardInterrupt.
"""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any, NamedTuple

import llvmlite
from llvmlite.utils import get_library_name

_PATH = os.path.join(os.path.dirname(llvmlite.__file__), "binding", get_library_name())
_library = ctypes.CDLL(_PATH)


def function(name: str, result: Any, *parameters: Any) -> Any:
    """The library's `LLVMPY_name`, with these C types."""
    return ctypes.CFUNCTYPE(result, *parameters)((f"LLVMPY_{name}", _library))


Text = ctypes.POINTER(ctypes.c_char_p)  # Where a function puts a string of its own, for `take_text`.
_dispose_of_text = function("DisposeString", None, ctypes.c_char_p)


def take_text(text: ctypes.c_char_p) -> str:
    value = (text.value or b"").decode(errors="replace")
    _dispose_of_text(text)
    return value


class Processor(NamedTuple):
    triple: str
    cpu: str
    features: frozenset[str]
    feature_string: str  # With those that it lacks, as LLVM takes them.


@functools.cache
def host_processor() -> Processor:
    flags = sorted(filter(None, _ask("GetHostCPUFeatures").split(",")), key=lambda flag: flag[1:])
    features = frozenset(flag[1:] for flag in flags if flag[0] == "+")
    return Processor(_ask("GetProcessTriple"), _ask("GetHostCPUName"), features, ",".join(flags))


def _ask(name: str) -> str:
    function(name, None, Text)(text := ctypes.c_char_p())
    return take_text(text)


def _initialize(*parts: str) -> None:
    for part in parts:  # With the GIL held, since two threads must not register a target at once.
        ctypes.PYFUNCTYPE(None)((f"LLVMPY_Initialize{part}", _library))()


@functools.cache
def initialize_all_targets() -> None:
    _initialize("AllTargetInfos", "AllTargets", "AllTargetMCs", "AllAsmPrinters")


_initialize("NativeTarget", "NativeAsmPrinter", "NativeAsmParser")
VERSION = f"llvmlite {llvmlite.__version__} with LLVM {function('GetVersionInfo', ctypes.c_uint)():#x}"
