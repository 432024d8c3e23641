"""Calls a routine of LAPACK for each matrix of a batch, straight from generated code.

The library runs on the calling thread alone, so each task takes a range of the matrices. Small work arrays are on its
stack. Large ones are in scratch, and then there are no more tasks than cores.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xlacore.backends.cpu.abi import words
from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.linking import BATCH_CALLER, lapack_symbols
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import STACK_BYTES, STRETCH_CYCLES, Schedule, Section
from xlacore.codegen.addressing import evaluate
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import minimum
from xlacore.element_type import S64, U8
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.lapack import Argument, Call, Part, linkage
from xlacore.hlo.ops.lowered import hero_of
from xlacore.integer_math import ceil_div, round_up
from xlacore.passes.placement import SCRATCH_ALIGNMENT
from xlacore.shape import Shape

_MOST_WORK_BYTES = STACK_BYTES // 2  # The other half is for the library's own frames.
_CALL_CYCLES = 2000  # It checks its arguments, and looks up its block sizes.
_CYCLES_FOR_EACH_TERM = 4  # Of the n³ in a decomposition; most take several multiply-adds, and few are in vectors.
_LEAST_TASK_CYCLES = 50_000  # Each task takes a lock that all threads share.


@dataclass(frozen=True, eq=False, repr=False)
class LapackSchedule(Schedule):
    routine: str
    batch: int
    stretch: int  # The matrices between two looks for a cancel.
    work_is_on_stack: bool

    def describe(self) -> Iterator[str]:
        yield f"{self.batch:,} calls of {self.routine}, each on one thread"
        yield f"work arrays {'on the stack' if self.work_is_on_stack else 'in scratch'}"


def schedule_lapack(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    hero = hero_of(fusion)
    call, (batch, *sides) = Call.of(hero), hero.operands[0].shape.dimensions
    terms = max(result.size for result in hero.shape.elements) * min(sides)
    cycles = batch * _CALL_CYCLES + terms * _CYCLES_FOR_EACH_TERM
    is_small = sum(x.nbytes for x in call.arguments if isinstance(x, Shape)) < _MOST_WORK_BYTES
    tasks = min(batch, ceil_div(cycles, _LEAST_TASK_CYCLES) if is_small else machine.cores)
    stretch = ceil_div(batch * STRETCH_CYCLES, cycles)
    yield LapackSchedule((Section(tasks, cycles),), call.routine, batch, stretch, is_small)


def emit_lapack(kernel: Kernel, schedule: LapackSchedule) -> None:
    hero, call, (section,), batch = kernel.hero, Call.of(kernel.hero), schedule.sections, schedule.batch
    (caller, routine), table_size = lapack_symbols(call.routine), linkage(call.routine).words
    module = kernel.function.module
    module.lapack_routines[call.routine] = None
    for name in (caller, routine):
        module.declare(name, "void", [])

    with kernel.tasks(section) as index:
        function, task = kernel.function, evaluate(kernel.function, index, S64)

        def whole(part: Part) -> Pointer:
            array = kernel.result(part.number) if part.is_result else kernel.operand(hero.operands[part.number])
            return array.pointer.to(U8)

        def pointer_to(argument: Argument) -> Pointer:
            if isinstance(argument, Part):
                return whole(argument)
            if not isinstance(argument, Shape):
                return function.table(f".fortran.{argument.tobytes().hex()}", argument.view("u1"), U8)
            size = round_up(argument.nbytes, SCRATCH_ALIGNMENT)
            if schedule.work_is_on_stack:
                return function.stack(U8, size)
            return kernel.temporary(U8, section.tasks * size) + task * size

        pointers = [function.symbol(routine), *map(pointer_to, call.arguments)]
        table = words(function, pointers + [function.null()] * (table_size - len(pointers)))
        strides = call.strides(hero, table_size)
        moves = function.table(f".strides.{'.'.join(map(str, strides))}", strides, S64)
        stop = (task + 1) * batch // section.tasks
        with function.loop(task * batch // section.tasks, stop, schedule.stretch) as begin:
            end = minimum(begin + schedule.stretch, stop)
            if schedule.stretch < batch:
                kernel.function.leave_if_cancelled()
            for number in filter(call.copies, range(len(hero.operands))):
                size = hero.operands[number].shape.nbytes // batch
                operand, result = (whole(Part(number, is_result)) + begin * size for is_result in (False, True))
                result.copy_from(operand, (end - begin) * size)
            function.call(BATCH_CALLER, function.symbol(caller), table, moves, begin, end)
