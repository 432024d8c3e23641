"""What an emitter of one fusion works with: its arrays, temporaries and parallel sections."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from xlacore.backends.cpu.abi import Field, parallel_for, slot, words
from xlacore.backends.cpu.frame_buffers import FrameBuffers, area
from xlacore.backends.cpu.polling import PollingFunction
from xlacore.backends.cpu.schedule import STRETCH_CYCLES, Section
from xlacore.codegen.addressing import Array, bound, counted, evaluate
from xlacore.codegen.elements import Elements, Source
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, minimum
from xlacore.element_type import S64, U8, ElementType
from xlacore.hlo.index import Index
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.integer_math import ceil_div, round_up
from xlacore.passes.placement import SCRATCH_ALIGNMENT

Carried = TypeVar("Carried", Value, Pointer)

# A section of more stretches than this looks for a cancel before each, and then leaves the kernel.
_UNPOLLED_STRETCHES = 10
# Where a cut between tasks costs nothing, stretches are short: page faults, cache misses and the slow paths of
# arithmetic can make the work fifty times its estimate.
_SHORT_STRETCH_CYCLES = STRETCH_CYCLES // _UNPOLLED_STRETCHES
_TASK_PARAMETERS = (PointerTo(), S64, S64)  # The closure, and the range of tasks.


class KernelCall(NamedTuple):
    """What a program must know of a kernel to call it."""

    name: str
    cycles: float
    workspace_bytes: int
    may_leave: bool  # Whether it returns early on a cancel, so that its caller has to poll.
    is_serial: bool  # Whether it leaves the other threads idle.


class Kernel:
    """A fusion's function, `void (operands..., results..., workspace, context)`.

    Results overlap no operand, with two exceptions. An op that updates in place (dynamic-update-slice, scatter)
    finds its input already in its result, and must not read that operand. A "loops" kernel may be given
    one memory for an operand and a result where `passes.buffers` sees that it reads each element just before
    writing it.
    """

    def __init__(
        self, module: Module, fusion: Instruction, standalone: bool = False, linkage: str = "internal"
    ) -> None:
        """A kernel that is not internal has its module to itself, and takes the name of its namespace."""
        self.fusion = fusion
        self.computation: HloComputation = fusion["computation"]
        self.target = module.target
        self.workspace_bytes = 0
        self.cycles = 0.0
        self._has_tasks = False
        operands = [parameter.shape for parameter in self.computation.parameters]
        self._shapes = [*operands, *fusion.shape.leaves()]
        self._operand_count = len(operands)
        types = [PointerTo(shape.element_type) for shape in self._shapes]
        name = module.namespace or fusion["kind"].replace("-", "_")
        self.function = self._outer = PollingFunction(module, name, [*types, PointerTo(), PointerTo()], linkage)
        self.function.context = self.context
        self._captured: dict[str, tuple[Value | Pointer, Value | Pointer]] = {}
        self.buffers = FrameBuffers(self._outer, lambda: area(self._outer.parameters[-1])) if standalone else None
        self.threaded_tasks: list[str] = []  # The functions that only a parallel call of an object reaches.

    def finish(self) -> None:
        self._outer.is_cold |= self._has_tasks and not self._outer.has_loop

    def call(self) -> KernelCall:
        return KernelCall(
            self._outer.name, self.cycles, self.workspace_bytes, self._outer.may_leave, not self._has_tasks
        )

    @property
    def hero(self) -> Instruction:
        """The instruction that the kernel is built around."""
        return hero_of(self.fusion)

    def context(self) -> Pointer:
        context: Pointer = self._outer.parameters[-1]
        return self.here(context)

    def _array(self, number: int) -> Array:
        return Array(self.here(self._outer.parameters[number]), self._shapes[number].dimensions)

    def operand(self, parameter: Instruction) -> Array:
        """The memory of one of the fused computation's parameters."""
        return self._array(parameter["number"])

    def result(self, number: int = 0) -> Array:
        return self._array(self._operand_count + number)

    def sources(self) -> dict[Instruction, Array]:
        """The operands, read-only for the current scope."""
        return {parameter: self.operand(parameter).read_only() for parameter in self.computation.parameters}

    def elements(self, known: Mapping[Instruction, Source] | None = None) -> Elements:
        """An element emitter for the current function. Its loads rise no higher than the current scope."""
        return Elements(self.function, {**self.sources(), **(known or {})})

    def temporary(self, element_type: ElementType, count: int) -> Pointer:
        """Uninitialised, aligned scratch that all threads share. Inside a section, reach it by `here`."""
        offset = self.workspace_bytes
        self.workspace_bytes += round_up(count * element_type.itemsize, SCRATCH_ALIGNMENT)
        workspace: Pointer = self._outer.parameters[-2]
        return (self.here(workspace) + offset).to(element_type)

    def here(self, outer: Carried) -> Carried:
        """A scalar or a pointer from before a section, made usable inside it."""
        task = self.function
        if outer.function is task:
            return outer
        if outer.text not in self._captured:
            with task.outermost():
                place = slot(task.parameters[0], len(self._captured))
                loaded = place.load_pointer() if isinstance(outer, Pointer) else place.to(outer.type).load()
            self._captured[outer.text] = (outer, loaded)
        inner = self._captured[outer.text][1]
        if isinstance(outer, Pointer):
            return Pointer(task, outer.type, inner.text, inner.scope)
        return Value(task, outer.type, 1, inner.text, inner.scope)

    @contextmanager
    def task_ranges(self, section: Section, stretch_cycles: int = STRETCH_CYCLES) -> Iterator[tuple[Value, Value]]:
        """Runs its body for non-empty ranges `begin, end` that cover the section's tasks, on any threads.

        Inside, `function` may be another function: take arrays and emitters anew. Sections do not nest.
        """
        count, cycles, outer = section.tasks, section.cycles, self._outer
        self.cycles += cycles
        if not section.is_parallel:
            with outer.block(), outer.polling(cycles):
                yield outer.constant(0, S64), outer.constant(count, S64)
            return
        task = self.function = PollingFunction(outer.module, f"{outer.name}.task", _TASK_PARAMETERS)
        task.context = self.context
        _, begin, end = task.parameters
        buffers = FrameBuffers(task, lambda: _add_pointer_parameter(task)) if self.buffers else None
        if cycles > _UNPOLLED_STRETCHES * stretch_cycles:
            stretch = max(int(count * stretch_cycles / cycles), 1)
            with task.loop(begin, end, stretch, at_least_once=True) as first:
                task.leave_if_cancelled()
                with task.polling(cycles / count):
                    yield first, minimum(first + stretch, end)
        else:
            with task.polling(cycles / count):
                yield begin, end
        captured, self._captured, self.function = self._captured, {}, outer
        self._has_tasks = True
        self._run_task(task, [value for value, _ in captured.values()], section, buffers.size if buffers else 0)
        if task.may_leave:
            outer.leave_if_cancelled()

    def _run_task(self, task: Function, captured: list[Value | Pointer], section: Section, buffer_bytes: int) -> None:
        """A task with buffers outside its frame takes their address too: of each thread's stack, or else of scratch."""
        outer, context = self._outer, self._outer.parameters[-1]
        if self.buffers is None or not buffer_bytes:
            parallel_for(context, task, captured, section.tasks, section.threads)
            return
        threaded = outer.module.function(f"{task.name}.threaded", _TASK_PARAMETERS)
        threaded.call(task.name, *threaded.parameters, threaded.stack(U8, buffer_bytes))
        self.threaded_tasks.append(threaded.name)
        for has_threads in outer.cases(slot(context, Field.POOL).load_pointer().address() != 0, 2):
            if has_threads:
                parallel_for(context, threaded, captured, section.tasks, section.threads)
            else:
                bounds = outer.constant(0, S64), outer.constant(section.tasks, S64)
                outer.call(task.name, words(outer, captured), *bounds, self.buffers.take(buffer_bytes))

    @contextmanager
    def tasks(self, section: Section) -> Iterator[Index]:
        """`task_ranges`, one task at a time."""
        if section.is_serial:
            self.cycles += section.cycles
            with counted(self.function, section.tasks) as task:
                if section.cycles > STRETCH_CYCLES:
                    self.function.leave_if_cancelled()
                yield task
            return
        with (
            self.task_ranges(section, _SHORT_STRETCH_CYCLES) as (begin, end),
            self.function.loop(begin, end, at_least_once=True) as counter,
        ):
            yield bound(counter, 0, section.tasks - 1)


def _add_pointer_parameter(function: Function) -> Pointer:
    """Call it in the function's outermost scope."""
    function.parameters.append(pointer := Pointer(function, U8, f"%p{len(function.parameters)}", function.scope))
    return pointer


def piece_start(function: Function, number: Index, piece: int, extent: int) -> Index:
    """Where one of the equal pieces that cover an extent begins. The last overlaps the one before it."""
    return clamped(function, number * piece, max(extent - piece, 0))


def clamped(function: Function, index: Index, most: int) -> Index:
    """The smaller of the two, neither of which is negative."""
    if index.high <= most:
        return index
    return bound(minimum(evaluate(function, index), most), 0, most) if index.terms else Index.of(most)


@contextmanager
def pieces(function: Function, piece: int, extent: int) -> Iterator[Index]:
    """A loop over the starts of the pieces."""
    with counted(function, ceil_div(extent, piece)) as number:
        yield piece_start(function, number, piece, extent)
