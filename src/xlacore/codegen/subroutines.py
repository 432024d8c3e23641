"""Computations over small arrays as functions of their own: long straight lines, and reducers that loop or branch."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.program import ProgramEmitter
from xlacore.codegen.registers import REGISTER_ELEMENTS, Small, fits_registers, needs_memory
from xlacore.codegen.values import Value
from xlacore.element_type import S32, U8
from xlacore.errors import UnimplementedError
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.passes.buffers import Planner


def _refusal(instruction: Instruction) -> UnimplementedError:
    return UnimplementedError(
        f"a reducer or comparator may compute, loop and branch over arrays of up to {REGISTER_ELEMENTS} elements; "
        f"{instruction.opcode} to {instruction.shape} is not supported in one"
    )


class _InRegisters(ProgramEmitter):
    def run(
        self, instruction: Instruction, operands: list[Pointer], results: list[Pointer], workspace: Pointer
    ) -> None:
        raise _refusal(instruction)

    def constant(self, instruction: Instruction) -> Pointer:
        name = self.function.module.unique(f".table.{len(self.function.module.globals)}")
        return self.function.table(name, instruction["literal"], instruction.shape.element_type)

    def copy_bytes(self, destination: Pointer, source: Pointer, size: int) -> None:
        destination.to(U8).copy_from(source, size)

    def end_step(self, cycles: float) -> None:
        """A cancelled loop leaves its results unwritten. The program sees the cancel before it ends."""
        function = self.function
        if function.context is not None:
            context = function.context()
            with function.when(function.call_for(context.load_pointer(), S32, context) != 0, unlikely=True):
                function.return_()


def _subroutine(module: Module, computation: HloComputation, polls: bool) -> Function:
    """The function `void (operands..., results..., [context])`, over pointers. It is emitted once for each module."""
    if computation not in module.subroutines:
        shapes = [parameter.shape for parameter in computation.parameters]
        count = len(shapes) + sum(1 for _ in computation.root.shape.leaves())
        function = module.subroutines[computation] = module.function("small", [PointerTo()] * (count + polls))
        function.context = (lambda: function.parameters[-1]) if polls else None
        planner = Planner(needs_memory, lambda _: 0)
        pending = [computation]
        for region in pending:
            for instruction in region.instructions:
                pending += instruction.called
                is_computed = instruction.opcode not in ("constant", "parameter", "reshape")
                if is_computed and instruction.shape.is_array and not fits_registers(instruction.shape):
                    raise _refusal(instruction)
        arguments = list(map(Small.load, function.parameters, shapes))
        results = function.parameters[len(shapes) : count]
        scratch = function.stack(U8, planner.plan(computation).scratch_size)
        values = _InRegisters(function, planner).emit(computation, arguments, results, scratch)
        for value, result in zip(values, results, strict=True):
            assert isinstance(value, Small)
            value.store(result)
    return module.subroutines[computation]


def call(function: Function, computation: HloComputation, pointers: Sequence[Pointer]) -> Function:
    """Calls the computation over its operands' and results' memory; returns the function that it became."""
    context = [function.context()] if function.context else []
    callee = _subroutine(function.module, computation, bool(context))
    function.call(callee.name, *pointers, *context)
    return callee


class SubroutineModule(Module):
    """A module for a program or its kernels, whose reducers may be any small program in their turn."""

    def call_in_each_lane(self, computation: HloComputation, arguments: Sequence[Value]) -> list[Value]:
        function, lanes = arguments[0].function, max(argument.lanes for argument in arguments)
        operands = [function.stack(argument.type, lanes) for argument in arguments]
        results = [function.stack(shape.element_type, lanes) for shape in computation.root.shape.leaves()]
        for operand, argument in zip(operands, arguments, strict=True):
            operand.store(argument.spread(lanes))
        with function.loop(0, lanes) as lane:
            call(function, computation, [pointer + lane for pointer in operands + results])
        return [result.load(lanes) for result in results]
