"""Emits a planned computation as code for one thread: registers, copies, loops and branches."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Sequence

from xlacore.codegen import registers
from xlacore.codegen.addressing import Array
from xlacore.codegen.elements import clamped_index
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function
from xlacore.codegen.memory import Pointer
from xlacore.codegen.plan_walker import Assignment, PlanWalker
from xlacore.codegen.registers import REGISTER_ELEMENTS, Small, SmallVariable, fits_registers
from xlacore.element_type import PRED, S64, U8
from xlacore.hlo.index import Index, Point
from xlacore.hlo.indexing import window_origin
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.lowered import by_branch
from xlacore.passes.buffers import Planner
from xlacore.passes.fusion.rules import VIEWS, operation_cost, updated_operands
from xlacore.shape import Shape

# An array while the program runs: in registers, or in memory.
Held = Small | Pointer


class ProgramEmitter(PlanWalker[Pointer, Held]):
    """A backend adds how kernels and host ops run. `cycles` estimates the work emitted so far."""

    def __init__(self, function: Function, planner: Planner) -> None:
        super().__init__(planner)
        self.function = function
        self.cycles = 0.0
        self._slots: list[Pointer] = []
        self._slots_taken = 0
        # Small results that go to registers once they have been computed: whose, which, where they are, and as what.
        self._unloaded: list[tuple[list[Held], int, Pointer, Shape]] = []

    @abc.abstractmethod
    def run(
        self, instruction: Instruction, operands: list[Pointer], results: list[Pointer], workspace: Pointer
    ) -> None:
        """Emits an instruction that works from memory to memory, over the leaves of its operands and its result."""

    @abc.abstractmethod
    def constant(self, instruction: Instruction) -> Pointer:
        """The memory of a large constant."""

    @abc.abstractmethod
    def copy_bytes(self, destination: Pointer, source: Pointer, size: int) -> None: ...

    @abc.abstractmethod
    def end_step(self, cycles: float) -> None:
        """Emits what follows each step of a loop, which took about this long."""

    def has_deferred_work(self) -> bool:
        """Whether `run` has put off an instruction, whose small operands and results must stay where they are."""
        return False

    def writing(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds each write from registers to memory, for a backend whose threads all run this code."""
        return contextlib.nullcontext()

    def small_result(self, shape: Shape) -> Pointer:
        """Memory in which a step can leave an array that goes on to registers."""
        return self._slot().to(shape.element_type)

    def _slot(self) -> Pointer:
        """Stack for one small array, until the step ends. Steps share them, so the frame does not grow."""
        if self._slots_taken == len(self._slots):
            self._slots.append(self.function.stack(S64, REGISTER_ELEMENTS))
        self._slots_taken += 1
        return self._slots[self._slots_taken - 1]

    def offset(self, base: Pointer, size: int) -> Pointer:
        return base.to(U8) + size

    def _memory(self, value: Held) -> Pointer:
        if isinstance(value, Pointer):
            return value
        value.store(slot := self._slot())
        return slot.to(value.shape.element_type)

    def copy(self, destination: Pointer, source: Held, size: int) -> None:
        if isinstance(source, Small):
            with self.writing():
                source.store(destination)
        elif source.text != destination.text:
            self.copy_unless_same(destination, source, size)

    def copy_unless_same(self, destination: Pointer, source: Pointer, size: int) -> None:
        with self.function.when(source.address() != destination.address()):
            self.copy_bytes(destination, source, size)

    def step(self, instruction: Instruction, operands: list[Held], memory: Assignment[Pointer]) -> list[Held]:
        opcode, shapes, (places, workspace, spares) = instruction.opcode, list(instruction.shape.leaves()), memory
        if opcode == "constant" and not fits_registers(instruction.shape):
            return [self.constant(instruction)]
        if opcode == "loop":
            return self.loop(instruction, operands, places, workspace, spares)
        if opcode == "switch":
            return self._switch(instruction, operands, places, workspace)
        if not self.has_deferred_work():
            self._slots_taken = 0
        smalls = [operand for operand in operands if isinstance(operand, Small)]
        if registers.computes(instruction) and len(smalls) == len(operands):
            self.cycles += operation_cost(instruction)
            return [*registers.compute(self.function, instruction, smalls)]
        # For a window, which is read or written where it lies: all its operands but the array are in registers.
        after_array = smalls[len(smalls) - len(operands) + 1 :]
        if opcode in ("slice", "dynamic-slice"):
            return [self._read_window(instruction, operands[0], after_array)]
        results = [
            self.small_result(shape) if place is None else place for shape, place in zip(shapes, places, strict=True)
        ]
        is_alias = opcode in VIEWS
        for number in range(1 if is_alias else len(updated_operands(instruction))):
            self.copy(results[number], operands[number], shapes[number].nbytes)
            operands[number] = results[number]
        if opcode == "dynamic-update-slice":
            update, *starts = after_array
            origin = self._origin(instruction.operands[2:], starts, shapes[0], update.shape)
            target = Array(results[0].to(shapes[0].element_type), shapes[0].dimensions)
            with self.writing():
                registers.write_window(target, origin, update)
        elif not is_alias and opcode not in ("undefined", "after-all"):
            self.run(instruction, [self._memory(operand) for operand in operands], results, workspace)
        made: list[Held] = [*results]
        self._unloaded += [(made, k, results[k], shapes[k]) for k, place in enumerate(places) if place is None]
        while self._unloaded and not self.has_deferred_work():
            held, number, slot, shape = self._unloaded.pop(0)
            held[number] = Small.load(slot, shape)
        return made

    def _origin(self, starts: Sequence[Instruction], values: Sequence[Small], whole: Shape, window: Shape) -> Point:
        held = dict(zip(starts, values, strict=True))
        return window_origin(
            starts, whole.dimensions, window.dimensions, lambda start, _, high: clamped_index(held[start].scalar, high)
        )

    def _read_window(self, instruction: Instruction, source: Held, starts: Sequence[Small]) -> Small:
        whole, window = instruction.operands[0].shape, instruction.shape
        array = Array(self._memory(source).to(whole.element_type), whole.dimensions)
        if instruction.opcode == "slice":
            return registers.read_window(
                array, tuple(map(Index.of, instruction["starts"])), window, instruction["strides"]
            )
        return registers.read_window(array, self._origin(instruction.operands[1:], starts, whole, window), window)

    def loop(
        self,
        loop: Instruction,
        operands: list[Held],
        places: list[Pointer | None],
        workspace: Pointer,
        spares: dict[int, Pointer],
    ) -> list[Held]:
        """An array that the body cannot update in place goes back and forth between its place and a spare."""
        function, shapes = self.function, loop.shape.elements
        variables = {k: SmallVariable(function, shapes[k]) for k, place in enumerate(places) if place is None}
        self._keep(operands, variables, places, shapes)
        swapped = Variable(function.constant(False, PRED))

        def state(flipped: bool) -> list[Held]:
            current: list[Held] = [variables[k].get() if place is None else place for k, place in enumerate(places)]
            for k, spare in spares.items():
                current[k] = self._memory(current[k]).unless(swapped.get() != flipped, spare)
            return current

        before = self.cycles
        with function.forever() as leave:
            arguments = [*state(False), *operands[len(shapes) :]]
            (proceeds,) = self.emit(loop["condition"], arguments, [None], workspace)
            assert isinstance(proceeds, Small)
            leave.when(~proceeds.scalar)
            self._keep(self.emit(loop["body"], arguments, state(True), workspace), variables)
            swapped.set(~swapped.get())
            self.end_step(self.cycles - before)
        self.cycles = before
        final = state(False)
        self._keep(final, {}, places, shapes)
        return [final[k] if place is None else place for k, place in enumerate(places)]

    def _keep(
        self,
        values: Sequence[Held],
        variables: dict[int, SmallVariable],
        places: Sequence[Pointer | None] = (),
        shapes: Sequence[Shape] = (),
    ) -> None:
        """Puts values into their variables and their places."""
        for number, variable in variables.items():
            small = values[number]
            assert isinstance(small, Small)
            variable.set(small)
        for value, place, shape in zip(values, places, shapes, strict=False):
            if place is not None:
                self.copy(place, value, shape.nbytes)

    def _switch(
        self, switch: Instruction, operands: list[Held], places: list[Pointer | None], workspace: Pointer
    ) -> list[Held]:
        shapes, branches = switch.shape.elements, switch["branches"]
        selector, arguments = operands[0], by_branch(branches, operands)
        assert isinstance(selector, Small)
        variables = {k: SmallVariable(self.function, shapes[k]) for k, place in enumerate(places) if place is None}
        number = selector.scalar
        for case in self.function.cases(~number if number.type is PRED else number, len(branches)):
            self._keep(self.emit(branches[case], arguments[case], places, workspace), variables)
        return [variables[k].get() if place is None else place for k, place in enumerate(places)]
