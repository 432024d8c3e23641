"""Builds the text of LLVM modules from structured control flow.

Pure instructions are made once, in the outermost scope that has their operands, though never outside a
conditional. That leaves LLVM's optimiser, which costs more than its code generator, nothing to do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xlacore.cancelling import check_cancelled
from xlacore.codegen.flow import Block, Branch, Line, Variable, jump, render
from xlacore.codegen.memory import Pointer
from xlacore.codegen.target import Target
from xlacore.codegen.values import Value, constant_text, llvm_type
from xlacore.element_type import S32, S64, U8, ElementType
from xlacore.errors import InternalError
from xlacore.hlo.ir import HloComputation

_MAX_VECTOR_BYTES = 2048
# LLVM's strength reduction can take ten times as long as all else on a loop of more instructions, and gains nothing
# there. A frozen counter is hidden from it.
_STRENGTH_REDUCED_SIZE = 300


@dataclass(frozen=True)
class PointerTo:
    """The type of a pointer parameter."""

    element_type: ElementType = U8
    space: int = 0


class Scope:
    """The body of a function, a loop or a branch. Its values may be used only while it `is_open`."""

    __slots__ = ("changed", "depth", "floor", "is_open", "known", "lines", "prefetched")

    def __init__(self, parent: Scope | None, is_conditional: bool) -> None:
        self.depth: int = parent.depth + 1 if parent else 0
        self.floor: Scope = self if is_conditional or parent is None else parent.floor
        self.is_open = True
        self.known: dict[str, str] = {}
        self.lines: list[Line] = []
        self.prefetched: set[str] = set()
        self.changed: dict[Variable, None] = {}  # Set in it, or in a scope inside it.


class Module:
    """Functions and globals for one target. Names that begin with "." are private to it."""

    def __init__(
        self, target: Target, fast_math: bool = False, links_routines: bool = False, namespace: str = ""
    ) -> None:
        self.target = target
        self.namespace = namespace  # Keeps its internal names apart from those of the modules that it is joined with.
        self.fast_math = fast_math
        self.far_bytes = math.inf  # Accesses that the processor cannot foresee are prefetched in larger arrays.
        self.most_alignment = S64.itemsize  # An element is taken to be aligned to its size, up to this.
        self.functions: dict[str, Function] = {}
        self.globals: dict[str, str] = {}
        # Of every function. Without the width, LLVM splits 512-bit vectors on processors tuned for narrower ones.
        self.attributes = ["nounwind", '"min-legal-vector-width"="512"', '"prefer-vector-width"="512"']
        self.lapack_routines: dict[str, None] = {}  # Those that it calls, whose addresses the linker finds.
        self.subroutines: dict[object, Function] = {}  # By what they compute.
        # How to define each shared routine that it calls, if it links to those instead of holding copies.
        self.routines: dict[str, Callable[[Module, str], None]] | None = {} if links_routines else None

    def function(
        self,
        name: str,
        parameters: Sequence[ElementType | PointerTo],
        result: ElementType | None = None,
        prefix: str = "internal",
    ) -> Function:
        """A new function; `prefix` is its linkage and calling convention. An internal one's name is made unique."""
        if prefix == "internal":
            name = self.unique(name)
        self.functions[name] = Function(self, name, parameters, result, prefix)
        return self.functions[name]

    def call_in_each_lane(self, computation: HloComputation, arguments: Sequence[Value]) -> list[Value]:
        """The results of a reducer that loops or branches. That takes a whole program's emitter: see `subroutines`."""
        raise InternalError(f"only a SubroutineModule can hold the computation {computation.name}")

    def unique(self, name: str) -> str:
        """A name for the next internal function."""
        is_inside = name.startswith(self.namespace)
        return f"{name if is_inside else f'{self.namespace}.{name}'}.{len(self.functions)}"

    def declare(self, name: str, result: str, parameters: Sequence[str]) -> None:
        if name not in self.globals and name not in self.functions:
            self.globals[name] = f"declare {result} @{name}({', '.join(parameters)})"

    def text(self) -> str:
        return self.around([*self.globals.values(), *(function.text() for function in self.functions.values())])

    def around(self, definitions: Sequence[str]) -> str:
        """The text of a module like this one."""
        attributes = f"attributes #0 = {{ {' '.join(self.attributes)} }}\n"
        return "\n".join([f'target triple = "{self.target.triple}"', *definitions, attributes])


class Function:
    """One function under construction. Instructions go to the end of the innermost open scope."""

    def __init__(
        self,
        module: Module,
        name: str,
        parameters: Sequence[ElementType | PointerTo],
        result: ElementType | None,
        prefix: str,
    ) -> None:
        self.module = module
        self.target = module.target
        self.name = name
        self.result = result
        self.prefix = prefix
        self.scope = self._root = Scope(None, True)
        self.size = 0  # Instructions and labels named so far.
        # Gives the run's context, whose first word is `s32 poll(context)`, where a backend has one.
        self.context: Callable[[], Pointer] | None = None
        self.has_loop = False
        self.is_cold = False  # Set for code that takes longer to optimise than it will ever run.
        self.recursion_depth: int | None = None  # If it calls itself: the most frames that it can have at once.
        # Asked for the bytes of each `stack` buffer. Gives other memory for it, or None to leave it in the frame.
        self.off_stack: Callable[[int], Pointer | None] | None = None
        self.call_buffers: dict[str, Pointer] = {}  # By a routine's name: where all calls of it put their values.
        self._slots: list[str] = []
        self._offsets: dict[int, Value] = {}
        self.parameters: list[Any] = [
            Pointer(self, kind.element_type, f"%p{number}", self._root, kind.space)
            if isinstance(kind, PointerTo)
            else Value(self, kind, 1, f"%p{number}", self._root)
            for number, kind in enumerate(parameters)
        ]

    @property
    def signature(self) -> str:
        result = llvm_type(self.result) if self.result else "void"
        return f"{result} @{self.name}({', '.join(parameter.typed for parameter in self.parameters)})"

    def effort(self) -> int:
        """Proportional to the time that LLVM will take."""
        return self.size // 4 if self.is_cold else self.size

    def text(self) -> str:
        check_cancelled()
        end = "unreachable" if self.result else "ret void"
        body = render([Block("entry"), *self._slots, *self._root.lines, end])
        attributes = "#0 noinline optnone" if self.is_cold and not needs_optimising(body, self.target) else "#0"
        if self.has_loop and not self.target.is_gpu:  # So that a loop's speed does not depend on where it is linked.
            attributes += " align 64"
        return f"define {self.prefix} {self.signature} {attributes} {{\n{body}\n}}"

    # Instructions

    def new_name(self, prefix: str) -> str:
        if not self.size & 255:
            check_cancelled()
        self.size += 1
        return f"{prefix}{self.size}"

    def write(self, text: str) -> None:
        """An instruction without a result."""
        self.scope.lines.append(text)

    def define(self, text: str) -> str:
        """An instruction that stays where it is written; returns the name of its result."""
        name = self.new_name("%v")
        self.scope.lines.append(f"{name} = {text}")
        return name

    def place(self, text: str, operands: Sequence[Value | Pointer]) -> tuple[str, Scope]:
        """An instruction without effects, which is shared and hoisted; returns its name and where it went."""
        scope = self._root
        for operand in operands:
            if operand.scope.depth > scope.depth:
                scope = operand.scope
        name = scope.known.get(text)
        if name is None and self.scope.floor.depth > scope.depth:
            scope = self.scope.floor
            name = scope.known.get(text)
        if name is None:
            name = scope.known[text] = self.new_name("%v")
            scope.lines.append(f"{name} = {text}")
        return name, scope

    def pure(self, text: str, element_type: ElementType, lanes: int, *operands: Value | Pointer) -> Value:
        return Value(self, element_type, lanes, *self.place(text, operands))

    def ordered(self, text: str, element_type: ElementType, lanes: int = 1) -> Value:
        return Value(self, element_type, lanes, self.define(text), self.scope)

    def _call_text(self, callee: str | Pointer, result: str, arguments: Sequence[Value | Pointer]) -> str:
        if isinstance(callee, str):
            self.module.declare(callee, result, [argument.llvm_type for argument in arguments])
        name = f"@{callee}" if isinstance(callee, str) else callee.text
        return f"call {result} {name}({', '.join([argument.typed for argument in arguments])})"

    def intrinsic(self, name: str, element_type: ElementType, lanes: int, *arguments: Value) -> Value:
        """Calls a function without effects, by its full name."""
        return self.pure(
            self._call_text(name, llvm_type(element_type, lanes), arguments), element_type, lanes, *arguments
        )

    def call(self, callee: str | Pointer, *arguments: Value | Pointer) -> None:
        """Calls a function that returns nothing."""
        self.write(self._call_text(callee, "void", arguments))

    def call_for(
        self, callee: str | Pointer, result: ElementType, *arguments: Value | Pointer, lanes: int = 1
    ) -> Value:
        """Calls a function that has effects and a result."""
        return self.ordered(self._call_text(callee, llvm_type(result, lanes), arguments), result, lanes)

    # Constants and storage

    def constant(self, number: Any, element_type: ElementType, lanes: int = 1) -> Value:
        if type(number) is int and element_type is S64 and lanes == 1:  # Most are offsets, and few are distinct.
            if number not in self._offsets:
                self._offsets[number] = Value(self, S64, 1, constant_text(number, S64), self._root, number)
            return self._offsets[number]
        text = constant_text(number, element_type)
        if lanes > 1:
            text = f"splat ({llvm_type(element_type)} {text})"
        return Value(self, element_type, lanes, text, self._root, number)

    def constants(self, numbers: Sequence[Any], element_type: ElementType) -> Value:
        """A vector with a number for each lane."""
        if len(numbers) == 1:
            return self.constant(numbers[0], element_type)
        scalar = llvm_type(element_type)
        text = ", ".join([f"{scalar} {constant_text(number, element_type)}" for number in numbers])
        return Value(self, element_type, len(numbers), f"<{text}>", self._root)

    def lane_numbers(self, lanes: int, element_type: ElementType = S32) -> Value:
        return self.constants(range(lanes), element_type)

    def symbol(self, name: str, element_type: ElementType = U8, space: int = 0) -> Pointer:
        """The address of a global or of a function."""
        return Pointer(self, element_type, f"@{name}", self._root, space)

    def null(self, element_type: ElementType = U8) -> Pointer:
        return Pointer(self, element_type, "null", self._root)

    def table(self, name: str, numbers: ArrayLike, element_type: ElementType) -> Pointer:
        """A small constant array, defined once for each name."""
        if name not in self.module.globals:
            data = np.asarray(numbers, element_type.dtype).tobytes()
            escaped = "\\" + data.hex("\\")
            self.module.globals[name] = f'@{name} = private constant [{len(data)} x i8] c"{escaped}", align 64'
        return Pointer(self, element_type, f"@{name}", self._root, 0, True)

    def zeros(self, element_type: ElementType, space: int) -> Pointer:
        """Memory that holds a vector of zeros."""
        name = f".zeros.{space}"
        storage = f"addrspace({space}) constant [{_MAX_VECTOR_BYTES} x i8] zeroinitializer"
        self.module.globals[name] = f"@{name} = private {storage}, align 64"
        return self.symbol(name, element_type, space)

    def reserve(self, size: int, alignment: int) -> str:
        """The name of some uninitialised bytes in this function's frame."""
        name = self.new_name("%s")
        self._slots.append(f"{name} = alloca [{size} x i8], align {alignment}")
        return name

    def stack(self, element_type: ElementType, count: int) -> Pointer:
        """Uninitialised elements in this function's frame."""
        size = count * element_type.itemsize
        if self.off_stack and (memory := self.off_stack(size)) is not None:
            return memory.to(element_type)
        return Pointer(self, element_type, self.reserve(size, 64 if size > 64 else 8), self._root)

    # Control flow

    @contextmanager
    def _nested(self, is_conditional: bool) -> Iterator[Scope]:
        """A scope, whose lines the caller adds to the enclosing one once nothing more can be hoisted."""
        outer = self.scope
        inner = self.scope = Scope(outer, is_conditional)
        yield inner
        inner.is_open = False
        inner.changed = {variable: None for variable in inner.changed if variable.scope.is_open}
        outer.changed |= inner.changed
        self.scope = outer

    @contextmanager
    def ahead_in(self, scope: Scope) -> Iterator[None]:
        """Emits into an enclosing scope, ahead of the ones that are open inside it."""
        current, self.scope = self.scope, scope
        yield
        self.scope = current

    def outermost(self) -> AbstractContextManager[None]:
        return self.ahead_in(self._root)

    @contextmanager
    def block(self) -> Iterator[None]:
        """A scope that runs once. It bounds a `Pointer.read_only` promise."""
        with self._nested(False) as scope:
            yield
        self.scope.lines += scope.lines

    @contextmanager
    def loop(
        self, start: Value | int, stop: Value | int, step: int = 1, at_least_once: bool = False
    ) -> Iterator[Value]:
        """Yields each s64 of `range(start, stop, step)`, for a positive step."""
        first, last = (bound if isinstance(bound, Value) else self.constant(bound, S64) for bound in (start, stop))
        if first.constant is not None and last.constant is not None and first.constant < last.constant:
            at_least_once = True
            if first.constant + step >= last.constant:
                with self.block():
                    yield first
                return
        if not at_least_once:  # A branch, so that no load rises to where it would run even if the loop does not.
            with self.when(first < last), self.loop(first, last, step, at_least_once=True) as counter:
                yield counter
            return
        self.has_loop = True
        name = self.new_name("b")
        # A test for equality lets LLVM count with an address alone. It is safe where the end is sure to be met.
        meets_end = step == 1 and None not in (first.constant, last.constant) and first.constant < last.constant
        comparison = "ne" if meets_end else "slt"
        before = self.size
        with self._nested(False) as scope:
            yield Value(self, S64, 1, f"%{name}.i", scope)
        is_reduced = self.size - before <= _STRENGTH_REDUCED_SIZE or self.target.is_gpu
        phi = f"%{name}.i" if is_reduced else f"%{name}.hidden"
        enter, again, head = Block(f"{name}.enter"), Block(f"{name}.again"), Block(name, scope.changed, True)
        self.scope.lines += [
            *(jump(enter), enter, jump(head), head),
            f"{phi} = phi i64 [{first.text}, %{enter.name}], [%{name}.next, %{again.name}]",
            *([] if is_reduced else [f"%{name}.i = freeze i64 {phi}"]),
            *scope.lines,
            *(jump(again), again),
            f"%{name}.next = add nsw i64 {phi}, {step}",
            f"%{name}.more = icmp {comparison} i64 %{name}.next, {last.text}",
            Branch(f"br i1 %{name}.more, label %{name}, label %{name}.done", [head]),
            Block(f"{name}.done"),
        ]

    @contextmanager
    def forever(self) -> Iterator[Exit]:
        """Repeats its body until that leaves through the exit."""
        self.has_loop = True
        name = self.new_name("b")
        done = Block(f"{name}.done")
        with self._nested(False) as scope:
            yield Exit(self, done)
        head, done.changed = Block(name, scope.changed, True), scope.changed
        self.scope.lines += [jump(head), head, *scope.lines, jump(head), done]

    @contextmanager
    def when(self, condition: Value, unlikely: bool = False) -> Iterator[None]:
        """Runs its body if the scalar condition holds."""
        name = self.new_name("b")
        with self._nested(True) as scope:
            yield
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if unlikely else ""
        done = Block(f"{name}.done", scope.changed)
        branch = Branch(f"br {condition.typed}, label %{name}, label %{done.name}{weights}", [done])
        self.scope.lines += [branch, Block(name), *scope.lines, jump(done), done]

    def cases(self, selector: Value, count: int) -> Iterator[int]:
        """Yields each case's number inside its branch. The last takes every other value; a pred is 0 or 1."""
        name = self.new_name("b")
        changed: dict[Variable, None] = {}
        starts, done = [Block(f"{name}.{case}", changed) for case in range(count)], Block(f"{name}.done", changed)
        lines: list[Line] = []
        for case, start in enumerate(starts):
            with self._nested(True) as scope:
                yield case
            changed |= scope.changed
            lines += [start, *scope.lines, jump(done)]
        table = " ".join(f"{selector.like(case).typed}, label %{name}.{case}" for case in range(count - 1))
        switch = Branch(f"switch {selector.typed}, label %{starts[-1].name} [{table}]", starts)
        self.scope.lines += [switch, *lines, done]

    def return_(self, value: Value | None = None) -> None:
        self.scope.lines += [f"ret {'void' if value is None else value.typed}", Block(self.new_name("b"))]


def needs_optimising(text: str, target: Target) -> bool:
    """Unoptimised, narrow lanes can become a word blend that aborts LLVM 22. Before AVX-512, masks have such lanes."""
    return " x i16>" in text or " x i8>" in text or (" x i1>" in text and not target.has_avx512)


class Exit:
    """The way out of `Function.forever`."""

    def __init__(self, function: Function, target: Block) -> None:
        self._function = function
        self._target = target

    def when(self, condition: Value) -> None:
        onward = Block(self._function.new_name("b"))
        text = f"br {condition.typed}, label %{self._target.name}, label %{onward.name}"
        self._function.scope.lines += [Branch(text, [self._target]), onward]
