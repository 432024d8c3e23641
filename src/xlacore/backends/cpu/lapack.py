"""Calls a routine of LAPACK for each matrix of a batch, straight from generated code.

Small matrices are tasks, each with the routine's work arrays on its own stack: a batch of [1000, 8, 8] is 1000 tasks.
Large ones go one after another, and share one set of work arrays in scratch.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xlacore.backends.cpu.abi import words
from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.linking import lapack_symbols
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import STACK_BYTES, Schedule, Section
from xlacore.codegen.addressing import advance
from xlacore.codegen.memory import Pointer
from xlacore.element_type import U8
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.lapack import Call, Part, linkage
from xlacore.hlo.ops.lowered import hero_of
from xlacore.shape import Shape

# Beyond this many rows or columns, the library has threads of its own at work.
_MOST_SMALL_SIZE = 64
_MOST_WORK_BYTES = STACK_BYTES // 2  # The other half is for the library's own frames.
_CALL_CYCLES = 2000  # It checks its arguments, and looks up its block sizes.
_CYCLES_FOR_EACH_TERM = 4  # Of the n³ in a decomposition; most take several multiply-adds, and few are in vectors.


@dataclass(frozen=True, eq=False, repr=False)
class LapackSchedule(Schedule):
    routine: str
    work_is_on_stack: bool

    def describe(self) -> Iterator[str]:
        (section,) = self.sections
        manner = "in turn, on the library's threads" if section.is_serial else "each a task"
        yield f"{section.tasks:,} calls of {self.routine}, {manner}"
        yield f"work arrays {'on the stack' if self.work_is_on_stack else 'in scratch'}"


def schedule_lapack(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    hero = hero_of(fusion)
    call, (batch, *sides) = Call.of(hero), hero.operands[0].shape.dimensions
    terms = max(operand.shape.size for operand in hero.operands) * min(sides)
    cycles = batch * _CALL_CYCLES + terms * _CYCLES_FOR_EACH_TERM
    work_bytes = sum(x.nbytes for x in call.arguments if isinstance(x, Shape))
    is_small = max(sides) <= _MOST_SMALL_SIZE and work_bytes < _MOST_WORK_BYTES
    yield LapackSchedule((Section(batch, cycles, is_serial=not is_small),), call.routine, is_small)


def emit_lapack(kernel: Kernel, schedule: LapackSchedule) -> None:
    hero, call, (section,) = kernel.hero, Call.of(kernel.hero), schedule.sections
    (caller, routine), (*_, table_size) = lapack_symbols(call.routine), linkage(call.routine)
    kernel.function.module.lapack_routines[call.routine] = None

    def matrix_bytes(part: Part) -> int:
        shape = hero.shape.elements[part.number] if part.is_result else hero.operands[part.number].shape
        return shape.nbytes // section.tasks

    with kernel.tasks(section) as matrix:
        function = kernel.function

        def place(part: Part) -> Pointer:
            whole = kernel.result(part.number) if part.is_result else kernel.operand(hero.operands[part.number])
            return advance(whole.pointer.to(U8), matrix * matrix_bytes(part))

        for number in filter(call.copies, range(len(hero.operands))):
            operand, result = Part(number, False), Part(number, True)
            place(result).copy_from(place(operand), matrix_bytes(operand))
        table = [function.symbol(routine)]
        function.module.declare(routine, "void", [])
        for argument in call.arguments:
            if isinstance(argument, Part):
                table.append(place(argument))
            elif isinstance(argument, Shape):
                table.append((function.stack if schedule.work_is_on_stack else kernel.temporary)(U8, argument.nbytes))
            else:
                table.append(function.table(f".fortran.{argument.tobytes().hex()}", argument.view("u1"), U8))
        function.call(caller, words(function, table + [function.null()] * (table_size - len(table))))
