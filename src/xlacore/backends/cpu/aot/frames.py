"""Reads the size of each function's frame from LLVM's assembly, the only place where llvmlite shows it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from xlacore.errors import InternalError

# Each instruction that moves the stack pointer, by the name of a group that holds how far. A large or realigned frame
# is laid out in a second register, which the stack pointer then follows.
_X86 = re.compile(
    r"""(?xm)
    ^(?P<block>\S+:|\s+(?:j\w+|ret\w*)\b)
    | ^\s+(?P<push>push)q\s
    | ^\s+(?P<pop>pop)q\s
    | ^\s+subq\s+\$(?P<down>-?\d+),\ %rsp
    | ^\s+addq\s+\$(?P<up>-?\d+),\ %rsp
    | ^\s+andq\s+\$-(?P<align>\d+),\ %rsp
    | ^\s+movq\s+%rsp,\ %r11\n\s+subq\s+\$(?P<probed>\d+),\ %r11
    """
)
_AARCH64 = re.compile(
    r"""(?xm)
    ^(?P<block>\S+:|\s+(?:b|b\.\w+|br|[ct]bn?z|ret)\s)
    | \[sp,\ \#-(?P<push>\d+)\]!
    | ^\s+sub\s+(?P<register>\w+),\ sp,\ (?P<down>\#.*(?:\n\s+sub\s+(?P=register),\ (?P=register),\ \#.*)*)
    | ^\s+add\s+sp,\ sp,\ (?P<up>\#.*)
    | ^\s+and\s+sp,\ \w+,\ \#(?P<mask>0x[0-9a-f]+)
    | ^\s+addvl\s+\w+,\ \w+,\ \#-(?P<vectors>\d+)
    """
)
_IMMEDIATE = re.compile(r"#(\d+)(?:, lsl #(\d+))?")
_WORD = 8
_LONGEST_SVE_VECTOR = 256


def frame_sizes(assembly: str, names: Sequence[str], is_x86: bool) -> dict[str, int]:
    """The most bytes that each function takes, with its return address and the arguments that it passes on the stack.

    `names` lists the module's functions in order, and each has an unwind table.
    """
    bodies = assembly.split(".cfi_endproc")[:-1]
    if len(bodies) != len(names) or not all(f"{name}:" in body for name, body in zip(names, bodies, strict=True)):
        raise InternalError("cannot find the program's functions in its assembly")
    moves = _x86_moves if is_x86 else _aarch64_moves
    return {name: _frame_size(moves(body)) + _WORD * is_x86 for name, body in zip(names, bodies, strict=True)}


def _frame_size(moves: Iterator[int | None]) -> int:
    """A move is how far the stack grows, or None between basic blocks.

    What a block leaves on the stack is part of the prologue. What it takes and gives back is a call's arguments, or
    the whole frame, so only the largest of those counts. This holds whatever order the blocks are in.
    """
    kept = borrowed = depth = peak = 0
    for move in (*moves, None):
        if move is None:
            kept += max(depth, 0)
            borrowed = max(borrowed, peak - max(depth, 0))
            depth = peak = 0
        else:
            depth += move
            peak = max(peak, depth)
    return kept + borrowed


def _x86_moves(body: str) -> Iterator[int | None]:
    for match in _X86.finditer(body):
        kind = match.lastgroup or ""
        if kind == "block":
            yield None
        else:
            size = _WORD if kind in ("push", "pop") else int(match[kind])
            yield -size if kind in ("pop", "up") else size


def _aarch64_moves(body: str) -> Iterator[int | None]:
    for match in _AARCH64.finditer(body):
        kind = match.lastgroup or ""
        if kind == "block":
            yield None
        elif kind == "mask":
            yield (1 << 64) - int(match[kind], 16)
        elif kind in ("push", "vectors"):
            yield int(match[kind]) * (_LONGEST_SVE_VECTOR if kind == "vectors" else 1)
        else:
            size = sum(int(number) << int(shift or 0) for number, shift in _IMMEDIATE.findall(match[kind]))
            yield -size if kind == "up" else size
