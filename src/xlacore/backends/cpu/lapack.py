"""Calls a routine of LAPACK for each item of a batch, straight from generated code."""

from __future__ import annotations

from xlacore.backends.cpu.kernel import STACK_BYTES, Kernel
from xlacore.codegen.addressing import advance
from xlacore.codegen.memory import Pointer
from xlacore.element_type import U8
from xlacore.hlo.ops.fortran import Result, read_call, routine_address
from xlacore.shape import Shape

# From this many rows or columns, the library has threads of its own at work.
_THREADED_SIZE = 100
_CALL_CYCLES = 2000


def emit_lapack(kernel: Kernel) -> None:
    hero, shapes = kernel.hero, kernel.hero.shape.elements
    routine, arguments = read_call(hero["call"])
    batch, rows, columns = shapes[0].dimensions
    name = f"xlacore.{routine}"
    kernel.function.module.imports[name] = routine_address(routine)
    work_bytes = sum(x.nbytes for x in arguments if isinstance(x, Shape))
    is_small = max(rows, columns) < _THREADED_SIZE and work_bytes < STACK_BYTES // 2
    cycles = batch * (_CALL_CYCLES + 4 * rows * columns * min(rows, columns))
    with kernel.parallel(batch, cycles if is_small else 0) as item:
        function = kernel.function

        def part(whole: Pointer, shape: Shape) -> Pointer:
            return advance(whole.to(U8), item * (shape.nbytes // batch))

        results = [part(kernel.result(number).pointer, shape) for number, shape in enumerate(shapes)]
        for result, operand in zip(results, hero.operands, strict=False):
            result.copy_from(part(kernel.operand(operand).pointer, operand.shape), operand.shape.nbytes // batch)
        pointers = []
        for argument in arguments:
            if isinstance(argument, Result):
                pointers.append(results[argument.number])
            elif isinstance(argument, Shape):
                pointers.append((function.stack if is_small else kernel.temporary)(U8, argument.nbytes))
            else:
                pointers.append(function.table(f".fortran.{argument.tobytes().hex()}", argument.view("u1"), U8))
        function.call(name, *pointers)
    kernel.cycles = cycles
