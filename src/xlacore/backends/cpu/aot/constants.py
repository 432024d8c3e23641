"""Puts a program's large constants into its object."""

from __future__ import annotations

import hashlib

from xlacore.backends.cpu.program import GeneratedProgram
from xlacore.errors import InternalError, ResourceExhaustedError
from xlacore.integer_math import round_up
from xlacore.passes.placement import SCRATCH_ALIGNMENT

# Code reaches data by 32-bit distances, which the rest of the user's program has to share.
MAX_CONSTANT_BYTES = 2**31 - 2**27
TABLE = ".constants"
# LLVM is given this in place of the constants, and the object is then patched: weights never become text.
_MARKER = hashlib.sha256(b"xlacore constants").hexdigest()


def reserve_constants(program: GeneratedProgram) -> list[int]:
    """Defines a table of the constants' addresses, and room for them. Returns where each begins in that."""
    offsets, size = [], 0
    for constant in program.constants:
        offsets.append(size)
        size += round_up(max(constant.nbytes, 1), SCRATCH_ALIGNMENT)
    if size > MAX_CONSTANT_BYTES:
        raise ResourceExhaustedError(
            f"an object holds at most {MAX_CONSTANT_BYTES} bytes of constants; got {size}. Pass some as arguments"
        )

    def define(name: str, definition: str) -> None:
        program.module.globals[name] = f"@{name} = private constant {definition}"

    if offsets:
        first, rest = f"[{len(_MARKER)} x i8]", f"[{size - len(_MARKER)} x i8]"
        define(".elements", f'<{{ {first}, {rest} }}> <{{ {first} c"{_MARKER}", {rest} zeroinitializer }}>, align 64')
    addresses = ", ".join(f"ptr getelementptr (i8, ptr @.elements, i64 {offset})" for offset in offsets)
    define(TABLE, f"[{len(offsets)} x ptr] [{addresses}]")
    return offsets


def with_constants(object_data: bytes, program: GeneratedProgram, offsets: list[int]) -> bytes:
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
