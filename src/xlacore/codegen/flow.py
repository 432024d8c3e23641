"""Mutable variables, and the phi nodes that carry them through a function's blocks.

Control flow is structured, so each block knows which variables may differ between the edges into it. One walk over
the lines then gives SSA form, with no pass of LLVM's: llvmlite never frees all of a pass builder.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlacore.codegen.values import Value
from xlacore.errors import InternalError

_READ = re.compile(r"%read\d+")


class Variable:
    """A mutable value in a register. It lasts as long as the scope in which it is made."""

    __slots__ = ("_function", "lanes", "llvm_type", "scope", "type")

    def __init__(self, initial: Value) -> None:
        self._function, self.scope = initial.function, initial.function.scope
        self.type, self.lanes, self.llvm_type = initial.type, initial.lanes, initial.llvm_type
        self.set(initial)

    def get(self) -> Value:
        name = self._function.new_name("%read")
        self._note(_Read(self, name))
        return Value(self._function, self.type, self.lanes, name, self._function.scope)

    def set(self, value: Value) -> None:
        self._note(_Write(self, value.spread(self.lanes).text))
        self._function.scope.changed[self] = None

    def _note(self, access: _Read | _Write) -> None:
        if not self.scope.is_open:
            raise InternalError("a variable is used outside the scope in which it was made")
        self._function.scope.lines.append(access)


class _Read(NamedTuple):
    variable: Variable
    name: str


class _Write(NamedTuple):
    variable: Variable
    text: str


@dataclass(eq=False, slots=True)
class Block:
    """The start of a basic block. `changed` holds the variables that may differ from those on the line before it."""

    name: str
    changed: Collection[Variable] = ()
    is_loop_head: bool = False


class Branch(NamedTuple):
    """The instruction that ends a block, with the blocks that it may go to."""

    text: str
    targets: Sequence[Block]


def jump(target: Block) -> Branch:
    return Branch(f"br label %{target.name}", [target])


Line = str | Block | Branch | _Read | _Write


def render(lines: Iterable[Line]) -> str:
    """The lines as LLVM text."""
    text: list[str] = []
    current: dict[Variable, str] = {}
    reads: dict[str, str] = {}
    edges: dict[Block, list[tuple[str, list[str]]]] = {}  # Where from, and the changed variables' values there.
    phis: list[tuple[int, Block, int]] = []
    block = ""
    for line in lines:
        if isinstance(line, str):
            text.append(line)
        elif isinstance(line, _Read):
            reads[line.name] = current[line.variable]
        elif isinstance(line, _Write):
            current[line.variable] = reads.get(line.text, line.text)
        elif isinstance(line, Branch):
            text.append(line.text)
            for target in line.targets:
                edges.setdefault(target, []).append((block, [current[variable] for variable in target.changed]))
        else:
            block = line.name
            text.append(f"{block}:")
            for number, variable in enumerate(line.changed):
                arriving = {values[number] for _, values in edges.get(line, ())}
                if line.is_loop_head or len(arriving) > 1:
                    current[variable] = f"%{block}.phi{number}"
                    phis.append((len(text), line, number))
                    text.append(f"{current[variable]} = phi {variable.llvm_type} ")
                else:
                    current[variable] = arriving.pop() if arriving else "poison"
    for position, join, number in phis:  # Only now are the edges back into loops known.
        text[position] += ", ".join([f"[{values[number]}, %{source}]" for source, values in edges[join]])
    return _READ.sub(lambda read: reads[read[0]], "\n".join(text))
