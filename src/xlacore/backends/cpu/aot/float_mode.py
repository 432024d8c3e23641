"""Gives an object's code the default floating-point mode, whatever its caller has set."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xlacore.codegen.function import Function
from xlacore.codegen.target import Architecture
from xlacore.codegen.values import Value
from xlacore.element_type import S32, S64

_DEFAULT_MXCSR, _MXCSR_FLAGS = 0x1F80, 0x3F
_FPSCR_MODES = 0x1F << 22  # Rounding, flushing to zero, default NaNs and the format of halves.
_TO_NEAREST = 1  # As C's FLT_ROUNDS has it.


class _Register(NamedTuple):
    found: Value
    default: Value
    write: Callable[[Value], None]


@contextmanager
def default_float_mode(function: Function) -> Iterator[None]:
    """Rounds to nearest, keeps subnormals and traps nothing, and then puts back the caller's mode."""
    if function.target.architecture is Architecture.WASM32:  # It has no other mode.
        yield
        return
    found, default, write = _read(function)
    with function.when(found != default, unlikely=True):
        write(default)
    yield
    with function.when(found != default, unlikely=True):
        write(found)


def _read(function: Function) -> _Register:
    match function.target.architecture:
        case Architecture.AARCH64:
            found = function.call_for("llvm.aarch64.get.fpcr", S64)
            return _Register(found, found.like(0), functools.partial(function.call, "llvm.aarch64.set.fpcr"))
        case Architecture.CORTEX_M:
            found = function.call_for("llvm.arm.get.fpscr", S32)
            return _Register(found, found & ~_FPSCR_MODES, functools.partial(function.call, "llvm.arm.set.fpscr"))
        case Architecture.RISCV64:
            found = function.call_for("llvm.get.rounding", S32)
            return _Register(found, found.like(_TO_NEAREST), functools.partial(function.call, "llvm.set.rounding"))
    memory = function.stack(S32, 1)

    def write(mode: Value) -> None:
        memory.store(mode)
        function.call("llvm.x86.sse.ldmxcsr", memory)

    function.call("llvm.x86.sse.stmxcsr", memory)
    found = memory.load()
    return _Register(found, found & _MXCSR_FLAGS | _DEFAULT_MXCSR, write)
