"""Links objects into this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xlacore._ext.interrupts import Finalizer
from xlacore.codegen.llvm import LOCK, ffi, initialize, llvm
from xlacore.errors import InternalError
from xlacore.jobs import run_job

_dispose_of_library = ffi.lib.LLVMPY_LLJIT_Dylib_Tracker_Dispose._cfn
_libraries: dict[weakref.ref[LoadedCode], Any] = {}
_library_names = itertools.count()
_LIBRARIES_PER_LINKER = 32


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps 9 KB for each library that it ever held, so each serves a few. The last of them frees it."""
    initialize(False)
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class LoadedCode:
    """Objects linked into this process. Their memory is freed with this."""

    def __init__(
        self, objects: Sequence[bytes], entry: str, imports: Mapping[str, int], others: Iterable[str] = ()
    ) -> None:
        self.addresses = run_job(functools.partial(self._link, objects, {entry, *others}, imports))
        self.address = self.addresses[entry]
        self.nbytes = sum(map(len, objects))

    def _link(self, objects: Sequence[bytes], exports: set[str], imports: Mapping[str, int]) -> dict[str, int]:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for object_data in objects:
            builder.add_object_img(object_data)
        for name in exports:
            builder.export_symbol(name)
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
        return {name: tracker[name] for name in exports}


def _unload(code: weakref.ref[LoadedCode]) -> None:
    if sys.is_finalizing():  # A thread that Python has ended may hold the lock.
        return
    with LOCK:
        if code in _libraries:  # Ctrl-C can come only before the `del`, or after the call.
            library, error = _libraries[code], ctypes.byref(ctypes.c_char_p())
            del _libraries[code]
            _dispose_of_library(library, error)
