"""Calls a routine of LAPACK for each item of a batch, straight from generated code."""

from __future__ import annotations

from xlacore.backends.cpu.abi import words
from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.linking import lapack_symbols
from xlacore.backends.cpu.schedule import STACK_BYTES, Section
from xlacore.codegen.addressing import advance
from xlacore.codegen.memory import Pointer
from xlacore.element_type import U8
from xlacore.hlo.ops.lapack import Call, Part, linkage
from xlacore.shape import Shape

# Beyond this many rows or columns, the library has threads of its own at work.
_SERIAL_SIZE = 64
_CALL_CYCLES = 2000


def emit_lapack(kernel: Kernel) -> None:
    hero, call = kernel.hero, Call.of(kernel.hero)
    shapes = {True: hero.shape.elements, False: tuple([operand.shape for operand in hero.operands])}
    (caller, routine), (*_, table_size) = lapack_symbols(call.routine), linkage(call.routine)
    kernel.function.module.lapack_routines[call.routine] = None
    batch, *sides = shapes[False][0].dimensions
    work_bytes = sum(x.nbytes for x in call.arguments if isinstance(x, Shape))
    is_small = max(sides) <= _SERIAL_SIZE and work_bytes < STACK_BYTES // 2
    cycles = batch * _CALL_CYCLES + 4 * max(shape.size for shape in shapes[False]) * min(sides)
    with (
        kernel.tasks(Section(batch, cycles))
        if is_small
        else kernel.tasks(Section(batch, cycles, is_serial=True)) as item
    ):
        function = kernel.function

        def place(part: Part) -> Pointer:
            whole = kernel.result(part.number) if part.is_result else kernel.operand(hero.operands[part.number])
            return advance(whole.pointer.to(U8), item * (shapes[part.is_result][part.number].nbytes // batch))

        for number in filter(call.copies, range(len(hero.operands))):
            place(Part(number, True)).copy_from(place(Part(number, False)), shapes[False][number].nbytes // batch)
        table = [function.symbol(routine)]
        function.module.declare(routine, "void", [])
        for argument in call.arguments:
            if isinstance(argument, Part):
                table.append(place(argument))
            elif isinstance(argument, Shape):
                table.append((function.stack if is_small else kernel.temporary)(U8, argument.nbytes))
            else:
                table.append(function.table(f".fortran.{argument.tobytes().hex()}", argument.view("u1"), U8))
        function.call(caller, words(function, table + [function.null()] * (table_size - len(table))))
