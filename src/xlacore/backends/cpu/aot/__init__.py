"""Compiles a program into an object file and a header, for C."""

from __future__ import annotations

import functools
import hashlib

from xlacore.backends.aot import AotCompilationResult, require_c_name
from xlacore.backends.cpu.aot.entry import define_entries
from xlacore.backends.cpu.aot.header import write_header
from xlacore.backends.cpu.aot.interface import Interface
from xlacore.backends.cpu.program import Program, generate
from xlacore.codegen import llvm
from xlacore.codegen.target import Target
from xlacore.errors import InternalError, InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from xlacore.hlo.custom_calls import is_python_target
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.passes.buffers import SCRATCH_ALIGNMENT
from xlacore.passes.fusion import Policy
from xlacore.passes.pipeline import dump, optimize
from xlacore.rounding import round_up

# Code reaches data by 32-bit distances, which the rest of the user's program has to share.
MAX_CONSTANT_BYTES = 2**31 - 2**27
_CONSTANTS = ".constants"
# LLVM is given this in place of the constants, and the object is then patched: weights never become text.
_MARKER = hashlib.sha256(b"xlacore constants").hexdigest()
_LIBRARY_PREFIXES = ("lapack_", "blas_", "cusolver_", "cu_", "ducc_")


def compile_object(module: HloModule, target: Target, policy: Policy) -> AotCompilationResult:
    require_c_name("the entry point", module.name)
    for instruction in module.instructions():  # Before a pass can rename or remove one.
        if instruction.definition.effectful:
            _require_standalone(module.name, instruction)
    optimized = optimize(module, policy)
    for instruction in optimized.instructions():
        _require_standalone(module.name, instruction)
    program = generate(optimized, target, ".run", standalone=True)
    interface = Interface(module, optimized, program)
    offsets = _reserve_constants(program)
    define_entries(program, interface, _CONSTANTS)
    # A frame that overflows a small stack then meets its guard page, instead of reaching over it.
    program.module.attributes += ["uwtable", '"probe-stack"="inline-asm"', '"frame-pointer"="non-leaf"']
    text = program.module.text()
    if module.config.debug_options.dump_to is not None:
        dump(module, "ll", text)
        dump(module, "s", llvm.emit_assembly(text, target))
    data = _with_constants(llvm.emit_object(text, target), program, offsets)
    sizes = tuple(buffer.shape.nbytes for buffer in (*interface.arguments, *interface.results))
    return AotCompilationResult(data, write_header(interface, target), sizes, interface.scratch_size)


def _require_standalone(name: str, instruction: Instruction) -> None:
    if not instruction.definition.on_host:
        return
    what, need = instruction.opcode, "xlacore's runtime" if instruction.has_effect else "a library"
    if instruction.opcode == "custom-call":
        target = instruction["target"]
        what, need = f"custom-call {target!r}", "a library"
        if is_python_target(target) or target.endswith("python_cpu_callback"):
            need = "Python"
        elif not target.startswith(_LIBRARY_PREFIXES):
            require_c_name("a custom call", target)
            if target in (name, f"{name}_parallel"):
                raise InvalidArgumentError(f"the custom call {target!r} has the name of an entry point")
            return
    raise UnimplementedError(f"{name}: {what} needs {need}, so it cannot be compiled ahead of time")


def _reserve_constants(program: Program) -> list[int]:
    """Defines a table of the constants' addresses, and room for them. Returns where each begins in that."""
    offsets, size = [], 0
    for constant in program.constants:
        offsets.append(size)
        size += round_up(max(constant.nbytes, 1), SCRATCH_ALIGNMENT)
    if size > MAX_CONSTANT_BYTES:
        raise ResourceExhaustedError(
            f"an object holds at most {MAX_CONSTANT_BYTES} bytes of constants; got {size}. Pass some as arguments"
        )
    define = functools.partial(_define_constant, program)
    if offsets:
        first, rest = f"[{len(_MARKER)} x i8]", f"[{size - len(_MARKER)} x i8]"
        define(".elements", f'<{{ {first}, {rest} }}> <{{ {first} c"{_MARKER}", {rest} zeroinitializer }}>, align 64')
    addresses = ", ".join(f"ptr getelementptr (i8, ptr @.elements, i64 {offset})" for offset in offsets)
    define(_CONSTANTS, f"[{len(offsets)} x ptr] [{addresses}]")
    return offsets


def _define_constant(program: Program, name: str, definition: str) -> None:
    program.module.globals[name] = f"@{name} = private constant {definition}"


def _with_constants(object_data: bytes, program: Program, offsets: list[int]) -> bytes:
    if not offsets:
        return object_data
    start = object_data.find(_MARKER.encode())
    if start < 0 or object_data.find(_MARKER.encode(), start + 1) >= 0:
        raise InternalError("cannot find the place of the constants in the object")
    whole, end = memoryview(object_data), 0
    parts: list[bytes | memoryview] = []
    for offset, constant in zip(offsets, program.constants, strict=True):
        parts += [whole[end : start + offset], constant.reshape(-1).view("u1").data]
        end = start + offset + constant.nbytes
    return b"".join([*parts, whole[end:]])
