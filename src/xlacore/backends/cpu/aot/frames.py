"""Reads the size of each function's frame from LLVM's assembly, the only place where llvmlite shows it."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterator, Sequence

from xlacore.codegen.target import Architecture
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
# On the other targets only a prologue moves the stack pointer down, so what moves it back is not read.
_CORTEX_M = re.compile(
    r"""(?xm)
    ^\s+(?:push(?:\.w)?|vpush)\s+\{(?P<registers>.*)\}
    | \[sp,\ \#-(?P<push>\d+)\]!
    | ^\s+sub(?:\.w|w)?\s+sp,\ (?:sp,\ )?\#(?P<down>\d+)
    | ^\s+mov\s+r4,\ sp\n\s+bfc\s+r4,\ \#0,\ \#(?P<bits>\d+)
    """
)
# The stack pointer may wait in a local, while unrelated instructions run, before the frame is taken from it.
_WASM32 = re.compile(
    r"""(?xs)
    global\.get\s+__stack_pointer\n
    (?:\s+local\.(?:tee|set)\s+(?P<copy>\d+)\n (?:.*?local\.get\s+(?P=copy)\n)??)?
    \s+i32\.const\s+(?P<down>\d+)\n\s+i32\.sub\s*\n
    (?:\s+i32\.const\s+-(?P<align>\d+)\n\s+i32\.and)?
    """
)
_RISCV64 = re.compile(r"(?m)^\s+(\w+)\s+(\w+), (-?\w+)(?:, (-?\w+))?\s*$")
# The instructions with which a prologue works out a large frame's size.
_RISCV64_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    **dict.fromkeys(("add", "addi", "addiw", "li", "mv", "csrr"), operator.add),
    "sub": operator.sub,
    "mul": operator.mul,
    "slli": operator.lshift,
    "lui": lambda upper, _: upper << 12,
    **{f"sh{bits}add": functools.partial(lambda bits, a, b: (a << bits) + b, bits) for bits in (1, 2, 3)},
}
_IMMEDIATE = re.compile(r"#(\d+)(?:, lsl #(\d+))?")
_WORD = 8
_LONGEST_VECTOR = 256  # Bytes, where the processor decides: all that SVE allows, and beyond any RISC-V host's.


def frame_sizes(assembly: str, names: Sequence[str], architecture: Architecture) -> dict[str, int]:
    """The most bytes that each function takes, with its return address and the arguments that it passes on the stack.

    `names` lists the module's functions in order.
    """
    ending, moves = _READERS[architecture]
    bodies = assembly.split(ending)[:-1]
    if len(bodies) != len(names) or not all(f"{name}:" in body for name, body in zip(names, bodies, strict=True)):
        raise InternalError("cannot find the program's functions in its assembly")
    return {name: _frame_size(moves(body)) for name, body in zip(names, bodies, strict=True)}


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
    yield from (_WORD, None)  # The return address.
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
            yield int(match[kind]) * (_LONGEST_VECTOR if kind == "vectors" else 1)
        else:
            size = sum(int(number) << int(shift or 0) for number, shift in _IMMEDIATE.findall(match[kind]))
            yield -size if kind == "up" else size


def _cortex_m_moves(body: str) -> Iterator[int]:
    for match in _CORTEX_M.finditer(body):
        if match["registers"]:
            yield sum(8 if name.startswith("d") else 4 for name in match["registers"].split(", "))
        else:
            yield 1 << int(match["bits"]) if match["bits"] else int(match["push"] or match["down"])


def _wasm32_moves(body: str) -> Iterator[int]:
    """Of the stack in its memory. The engine keeps locals and return addresses on a stack of its own."""
    if re.search(r"global\.get\s+__stack_pointer", body):
        if not (match := _WASM32.search(body)):
            raise InternalError("cannot find the size of a frame in the program's assembly")
        yield int(match["down"]) + int(match["align"] or 0)


def _riscv64_moves(body: str) -> Iterator[int]:
    known = {"vlenb": _LONGEST_VECTOR}
    for opcode, result, *operands in _RISCV64.findall(body):
        first, second = (int(x or 0) if re.fullmatch(r"-?\d*", x) else known.get(x) for x in operands)
        if opcode == "sub" and operands[0] == "sp":
            if second is None:
                raise InternalError("cannot find the size of a frame in the program's assembly")
            yield second
        elif result == "sp" and opcode in ("addi", "andi") and operands[0] == "sp" and second is not None:
            yield max(-second, 0)
        if opcode in _RISCV64_ARITHMETIC and first is not None and second is not None:
            known[result] = _RISCV64_ARITHMETIC[opcode](first, second)
        else:
            known.pop(result, None)


# What ends each function in the assembly, and the moves of the stack pointer in one.
_READERS: dict[Architecture, tuple[str, Callable[[str], Iterator[int | None]]]] = {
    Architecture.X86_64: (".cfi_endproc", _x86_moves),
    Architecture.AARCH64: (".cfi_endproc", _aarch64_moves),
    Architecture.RISCV64: ("\n.Lfunc_end", _riscv64_moves),
    Architecture.CORTEX_M: ("\n.Lfunc_end", _cortex_m_moves),
    Architecture.WASM32: ("end_function", _wasm32_moves),
}
