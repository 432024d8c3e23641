"""What an emitter of one fusion works with: its arrays, its temporaries and its phases."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from xlacore.backends.cuda.estimates import KERNEL_SECONDS, seconds_per_element, work_of
from xlacore.backends.cuda.kernels.arrays import DeviceArray
from xlacore.backends.cuda.kernels.entry import Entry
from xlacore.backends.cuda.kernels.threads import State, fold, holding, inside
from xlacore.backends.cuda.plan import VECTOR_BYTES
from xlacore.codegen.addressing import bound, counted, evaluate
from xlacore.codegen.elements import Elements
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Module
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, minimum
from xlacore.element_type import ElementType
from xlacore.hlo.index import ZERO, Index, Point, unflatten
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.integer_math import ceil_div, round_up
from xlacore.passes.fusion.rules import operation_cost

MAX_WIDTH = 8
# The most operations that unrolling should bring a thread's code to.
UNROLLED_OPERATIONS = 600
# Roughly the threads that it takes to hide the latency of a large GPU's memory.
_BUSY_THREADS = 1 << 15


@dataclass(frozen=True)
class Schedule:
    """The threads of a block, and the neighbouring elements that each takes. A width of None follows the shapes."""

    threads: int = 256
    width: int | None = None


class Phase(NamedTuple):
    """One launch. The kernel takes the places of the operands, the results and the workspace, then `scalars`.

    A phase that would take too long is launched in several `parts`, and then also takes the part's number.
    """

    entry: Entry
    blocks: int
    scalars: tuple[int, ...] = ()
    parts: int = 1
    least_seconds: float = 0  # What one thread's loop takes in each part, however idle the GPU is.


class Temporary(NamedTuple):
    element_type: ElementType
    offset: int


class Kernel(abc.ABC):
    """A fusion's code, as phases that each end before the next begins. The CPU's rules on overlap hold here too.

    `function`, `scalars` and all arrays belong to the current phase.
    """

    function: Entry
    scalars: Sequence[Value]
    busy_threads: int  # More threads than this gain nothing.
    most_steps = 1 << 62  # The elements that one thread may go through in one launch.
    stretch = ZERO  # Which stretch of its threads' loops the launch is to run.
    _pointers: Sequence[Pointer]

    def __init__(self, fusion: Instruction, schedule: Schedule) -> None:
        self.fusion = fusion
        self.computation: HloComputation = fusion["computation"]
        self.threads = schedule.threads
        self.workspace_bytes = 0
        self.operations = 1 + sum(map(operation_cost, self.computation.instructions))
        self._schedule = schedule
        self._shapes = [*(parameter.shape for parameter in self.computation.parameters), *fusion.shape.leaves()]

    @abc.abstractmethod
    def phase(
        self, blocks: int, launches: Sequence[tuple[int, ...]] = ((),), steps: int = 1
    ) -> AbstractContextManager[Index]:
        """Runs its body in each of so many blocks, whose number it gives, once for each tuple of scalars in turn.

        A thread goes through `steps` elements. For each `most_steps` of them the body runs once, with the next
        `stretch`: it must then use that, or have its loop in `fold`.
        """

    def fold(self, count: int, state: State, step: Callable[[State, Index], State], unroll: bool) -> State:
        """`threads.fold`, for the loop that makes up a phase's `steps`. Nothing may be stored before it."""
        return fold(self.function, count, state, step, unroll)

    @property
    def hero(self) -> Instruction:
        return hero_of(self.fusion)

    def width(self, elements: int) -> int:
        """How many neighbours a thread should take, out of so many elements in all."""
        if self._schedule.width is not None:
            return self._schedule.width
        largest = max(self._shapes, key=lambda shape: (shape.size, shape.element_type.itemsize))
        width = min(VECTOR_BYTES // largest.element_type.itemsize, MAX_WIDTH)
        while width > 1 and (
            width * self.operations > UNROLLED_OPERATIONS or elements < width * self.busy_threads // 2
        ):
            width //= 2
        return width

    def _array(self, number: int, width: int) -> DeviceArray:
        shape = self._shapes[number]
        return DeviceArray(self._pointers[number].to(shape.element_type), shape.dimensions, width)

    def result(self, number: int = 0) -> DeviceArray:
        return self._array(len(self.computation.parameters) + number, MAX_WIDTH)

    def sources(self, width: int = 1) -> dict[Instruction, DeviceArray]:
        """The operands, read-only for the current scope."""
        return {p: self._array(p["number"], width).read_only() for p in self.computation.parameters}

    def elements(self, width: int = 1) -> Elements:
        return Elements(self.function, self.sources(width))

    def temporary(self, element_type: ElementType, count: int) -> Temporary:
        """Uninitialised memory that outlasts a phase."""
        offset = self.workspace_bytes
        self.workspace_bytes += round_up(count * element_type.itemsize, 64)
        return Temporary(element_type, offset)

    def memory(self, temporary: Temporary) -> Pointer:
        return (self._pointers[-1] + temporary.offset).to(temporary.element_type)

    @contextmanager
    def items(self, count: int, launches: Sequence[tuple[int, ...]] = ((),), steps: int = 1) -> Iterator[Index]:
        """A phase with a thread for each item. Its threads cannot work together."""
        with (
            self.phase(ceil_div(count, self.threads), launches, steps) as block,
            inside(self.function, block * self.threads + self.function.thread, count) as item,
        ):
            yield item

    def each_point(
        self, sizes: Sequence[int], width: int, visit: Callable[[list[Point]], None], steps: int = 1
    ) -> None:
        """A phase in which each thread visits `width` neighbours; those left over have a thread each."""
        size = math.prod(sizes)
        groups, rest = divmod(size, width)
        with self.items(groups + rest, steps=steps) as item:
            if groups:
                with inside(self.function, item, groups) as group:
                    visit([unflatten(group * width + k, sizes) for k in range(width)])
            if rest:
                with holding(self.function, (item - groups,)):
                    visit([unflatten(item + (size - rest - groups), sizes)])


class GridKernel(Kernel):
    """Each phase is a kernel of its own, over the whole GPU."""

    busy_threads = _BUSY_THREADS

    def __init__(self, module: Module, fusion: Instruction, schedule: Schedule) -> None:
        super().__init__(fusion, schedule)
        self.phases: list[Phase] = []
        self._module = module
        element_seconds = seconds_per_element(fusion)
        self.seconds = work_of(fusion) * element_seconds
        self._step_seconds = element_seconds * _BUSY_THREADS  # A thread is no faster for being alone.
        self.most_steps = max(int(KERNEL_SECONDS / self._step_seconds), 1)

    @contextmanager
    def phase(self, blocks: int, launches: Sequence[tuple[int, ...]] = ((),), steps: int = 1) -> Iterator[Index]:
        """A part is one stretch of one group of blocks. A group runs all its stretches before the next begins."""
        stretches = self._stretches = ceil_div(steps, self.most_steps)
        # A group too small to keep the GPU busy would end no sooner.
        wanted = math.ceil(self.seconds / len(launches) / stretches / KERNEL_SECONDS)
        group = self._group_blocks = max(ceil_div(blocks, wanted), min(blocks, self.busy_threads // self.threads))
        parts = ceil_div(blocks, group) * stretches
        places, scalars = len(self._shapes) + 1, len(launches[0])
        entry = self.function = Entry(self._module, self.fusion["kind"], places + scalars + (parts > 1), self.threads)
        self._pointers = [entry.resolve(place) for place in entry.parameters[1 : 1 + places]]
        self.scalars = entry.parameters[1 + places :][:scalars]
        least_seconds = steps / stretches * self._step_seconds
        self.phases += [Phase(entry, group, given, parts, least_seconds) for given in launches]
        number, self.stretch = divmod(bound(entry.parameters[-1], 0, parts - 1) if parts > 1 else ZERO, stretches)
        with inside(entry, number * group + entry.block_number(group), blocks) as block:
            yield block

    def fold(self, count: int, state: State, step: Callable[[State, Index], State], unroll: bool) -> State:
        """Between stretches each thread's state waits in the workspace. Only the last goes on past the loop."""
        if self._stretches == 1:
            return super().fold(count, state, step, unroll)
        function, size = self.function, self._group_blocks * self.threads
        own = (function.block_number(self._group_blocks) * self.threads + function.thread,)
        saved = [DeviceArray(self.memory(self.temporary(value.type, size)), [size]) for value in state]
        variables, stretch = [Variable(value) for value in state], evaluate(function, self.stretch)
        with function.when(stretch > 0):
            for variable, array in zip(variables, saved, strict=True):
                variable.set(array.load(own))
        length = ceil_div(count, self._stretches)
        with function.loop(stretch * length, minimum(stretch * length + length, count)) as number:
            after = step([variable.get() for variable in variables], bound(number, 0, count - 1))
            for variable, value in zip(variables, after, strict=True):
                variable.set(value)
        with function.when(stretch < self._stretches - 1):
            for variable, array in zip(variables, saved, strict=True):
                array.store([own], [variable.get()])
            function.return_()
        return [variable.get() for variable in variables]


class InlineKernel(Kernel):
    """The phases run inside another kernel, whose one block stands for each in turn. None has scalars or parts."""

    def __init__(self, entry: Entry, fusion: Instruction, pointers: Sequence[Pointer]) -> None:
        super().__init__(fusion, Schedule(entry.threads))
        self.function, self.scalars, self._pointers = entry, (), pointers
        self.busy_threads = entry.threads

    @contextmanager
    def phase(self, blocks: int, launches: Sequence[tuple[int, ...]] = ((),), steps: int = 1) -> Iterator[Index]:
        with self.function.reusing_shared(), counted(self.function, blocks) as block:
            yield block
            self.function.barrier()
