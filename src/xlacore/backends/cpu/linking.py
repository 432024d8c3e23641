"""Links objects into this process, with LLVM's ORC."""

from __future__ import annotations

import ctypes
import functools
import sys
import weakref
from collections.abc import Mapping, Sequence
from ctypes import c_bool, c_char_p, c_size_t, c_void_p

from xlacore._ext.interrupts import Finalizer
from xlacore._ext.monitor import Lock
from xlacore.backends.cpu.machine_code import MachineCode
from xlacore.errors import InternalError
from xlacore.forking import hold_across_fork
from xlacore.jobs import run_job
from xlacore.llvm_library import Text, function, take_text

# A linker keeps 9 KB for each library that it ever held, so each serves a few. The last of them frees it.
_LIBRARIES_PER_LINKER = 32
_OBJECT, _CURRENT_PROCESS = 2, 3  # Kinds of `_Input`.
BATCH_CALLER = "xlacore.call_batch"  # The symbol through which every routine of LAPACK is called.


class _Input(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_uint8), ("data", c_char_p), ("size", c_size_t))


class _Symbol(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("address", ctypes.c_uint64))


# It takes a target machine or null, whether to keep errors off standard error, and whether to use JITLink.
_create_linker = function("CreateLLJITCompiler", c_void_p, c_void_p, c_bool, c_bool, Text)
_release_linker = function("LLJITDispose", None, c_void_p)
# It takes a linker and a name; then inputs, imports and exports, each as an array and its length.
_link = function("LLJIT_Link", c_void_p, c_void_p, c_char_p, *[c_void_p, c_size_t] * 3, Text)
_dispose_of_library = function("LLJIT_Dylib_Tracker_Dispose", c_bool, c_void_p, Text)

_lock = Lock(reentrant=True)  # The collector may unload a library while this thread links another.
hold_across_fork(_lock.native)
_libraries: dict[weakref.ref[LoadedCode], int] = {}


class _Linker:
    """Use it within a job, and with the lock."""

    def __init__(self) -> None:
        self._address, self._uses = None, 0

    def link(self, objects: Sequence[bytes], entry: str, imports: Mapping[str, int]) -> tuple[int, int]:
        """The library, and its entry's address."""
        error = c_char_p()
        if self._address and self._uses >= _LIBRARIES_PER_LINKER:
            _release_linker(self._address)
            self._address, self._uses = None, 0
        self._address = self._address or _create_linker(None, True, True, error)
        if not self._address:
            raise InternalError(f"LLVM's linker does not start: {take_text(error)}")
        self._uses += 1
        listed = [_Input(_CURRENT_PROCESS, b"", 0), *(_Input(_OBJECT, data, len(data)) for data in objects)]
        inputs = (_Input * len(listed))(*listed)
        symbols = (_Symbol * len(imports))(*(_Symbol(name.encode(), address) for name, address in imports.items()))
        exports, name = (_Symbol * 1)(_Symbol(entry.encode(), 0)), b"xlacore.%d" % self._uses
        library = _link(self._address, name, inputs, len(inputs), symbols, len(symbols), exports, 1, error)
        if not library:
            raise InternalError(f"the generated code does not link: {take_text(error)}")
        return library, exports[0].address


_linker = _Linker()


class LoadedCode:
    """Objects linked into this process. Their memory is freed with this."""

    def __init__(self, objects: Sequence[bytes], entry: str, imports: Mapping[str, int]) -> None:
        self.address = run_job(functools.partial(self._link, objects, entry, imports))
        self.nbytes = sum(map(len, objects))

    def _link(self, objects: Sequence[bytes], entry: str, imports: Mapping[str, int]) -> int:
        with _lock:
            library, address = _linker.link(objects, entry, imports)
            _libraries[weakref.ref(self, Finalizer(_unload))] = library
        return address


def lapack_symbols(name: str) -> tuple[str, str]:
    """Those of a LAPACK routine's caller, and of the routine itself."""
    return f"xlacore.call_{name}", f"xlacore.{name}"


def link(code: MachineCode) -> LoadedCode:
    imports: dict[str, int] = {}
    for name in code.lapack_routines:
        from xlacore.hlo.ops.lapack import linkage

        caller, routine = lapack_symbols(name)
        imports[BATCH_CALLER], imports[caller], imports[routine], _ = linkage(name)
    return LoadedCode(code.objects, code.entry, imports)


def _unload(code: weakref.ref[LoadedCode]) -> None:
    if sys.is_finalizing():  # A thread that Python has ended may hold the lock.
        return
    with _lock:
        if code in _libraries:  # Ctrl-C can come only before the `del`, or after the call.
            library, error = _libraries[code], c_char_p()
            del _libraries[code]
            _dispose_of_library(library, error)
