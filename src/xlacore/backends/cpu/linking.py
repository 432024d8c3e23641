"""Links objects into this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from xlacore._ext.interrupts import Finalizer
from xlacore.backends.cpu.machine_code import MachineCode
from xlacore.errors import InternalError
from xlacore.hlo.ops.fortran import linkage
from xlacore.jobs import run_job
from xlacore.llvm_binding import LOCK, ffi, initialize, llvm

_dispose_of_library = ffi.lib.LLVMPY_LLJIT_Dylib_Tracker_Dispose._cfn
_libraries: dict[weakref.ref[LoadedCode], Any] = {}
_library_names = itertools.count()
_LIBRARIES_PER_LINKER = 32
# Before a LAPACK routine's name, these make the symbols of its caller and of the routine itself.
LAPACK_CALLER, _LAPACK_ROUTINE = "xlacore.call_", "xlacore."


def link(code: MachineCode) -> LoadedCode:
    imports: dict[str, int] = {}
    for name in code.lapack_routines:
        imports[LAPACK_CALLER + name], imports[_LAPACK_ROUTINE + name], _ = linkage(name)
    return LoadedCode(code.objects, code.entry, imports)


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps 9 KB for each library that it ever held, so each serves a few. The last of them frees it."""
    initialize(False)
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class LoadedCode:
    """Objects linked into this process. Their memory is freed with this."""

    def __init__(self, objects: Sequence[bytes], entry: str, imports: Mapping[str, int]) -> None:
        self.address = run_job(functools.partial(self._link, objects, entry, imports))
        self.nbytes = sum(map(len, objects))

    def _link(self, objects: Sequence[bytes], entry: str, imports: Mapping[str, int]) -> int:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for object_data in objects:
            builder.add_object_img(object_data)
        builder.export_symbol(entry)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        number = next(_library_names)
        try:
            tracker = builder.link(_linker(number // _LIBRARIES_PER_LINKER), f"xlacore.{number}")
        except RuntimeError as error:
            raise InternalError(f"the generated code does not link: {error}") from None
        # The tracker's own finalizer would run wherever this is freed, which may be on the main thread.
        _libraries[weakref.ref(self, Finalizer(_unload))] = tracker._ptr
        tracker.detach()
        return int(tracker[entry])


def _unload(code: weakref.ref[LoadedCode]) -> None:
    if sys.is_finalizing():  # A thread that Python has ended may hold the lock.
        return
    with LOCK:
        if code in _libraries:  # Ctrl-C can come only before the `del`, or after the call.
            library, error = _libraries[code], ctypes.byref(ctypes.c_char_p())
            del _libraries[code]
            _dispose_of_library(library, error)
