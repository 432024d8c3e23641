"""Runs the stages of a fusion: one loop over the whole grid, or several in turn by a team for each slice."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from xlacore.backends.cuda.kernels.arrays import DeviceArray
from xlacore.backends.cuda.kernels.entry import WARP
from xlacore.backends.cuda.kernels.kernel import Kernel
from xlacore.backends.cuda.kernels.reduction import Reduction, Team, costs_along, innermost, split_rank
from xlacore.backends.cuda.kernels.threads import below, clamped, inside, value_of
from xlacore.backends.cuda.kernels.transpose import emit_transposed
from xlacore.backends.cuda.plan import VECTOR_BYTES
from xlacore.codegen.addressing import counted
from xlacore.codegen.elements import Elements
from xlacore.codegen.registers import REGISTER_ELEMENTS
from xlacore.hlo.index import ZERO, Index, Point, flatten, unflatten
from xlacore.hlo.indexing import window_origin
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.rules import other_dimensions
from xlacore.hlo.reducers import results_of
from xlacore.integer_math import ceil_div, ceil_power_of_two, round_up
from xlacore.passes.fusion.rules import is_long_reduce
from xlacore.passes.fusion.runs import loop_runs

_STEPS_PER_THREAD = 8
_BLOCK_SHARED_BYTES = 16 * 1024  # Teams grow rather than take more, which would leave room for few blocks.

Run = Sequence[Instruction]


def emit_loops(kernel: Kernel) -> None:
    computation = kernel.computation
    stages = [computation.instructions[position] for position in kernel.fusion["stages"]]
    results = results_of(computation)
    runs = loop_runs(computation, stages, results)
    if len(runs) == 1:
        if is_long_reduce(stages[0]):
            _emit_over_grid(kernel, stages, {}, lambda: list(map(kernel.result, range(len(stages[0].operands) // 2))))
        elif not emit_transposed(kernel, results):
            _emit_over_grid(kernel, results, {}, lambda: list(map(kernel.result, range(len(results)))))
    elif (slices := _Slices(kernel, runs, results)).terms_per_thread <= kernel.most_steps:
        slices.emit()
    else:
        _emit_in_turn(kernel, runs, results)


def _emit_over_grid(
    kernel: Kernel,
    run: Run,
    earlier: Mapping[Instruction, Callable[[], DeviceArray]],
    outputs: Callable[[], Sequence[DeviceArray]],
) -> None:
    """One run as a phase. The arrays of its outputs and of earlier stages are given by functions, for use inside it."""

    def elements(width: int) -> Elements:
        return Elements(
            kernel.function, kernel.sources(width) | {s: array().read_only() for s, array in earlier.items()}
        )

    if is_long_reduce(run[0]):
        sources = {*kernel.computation.parameters, *earlier}
        reduction = Reduction(kernel, run[0], sources, 0, kernel.threads, kernel.busy_threads)
        with kernel.phase(reduction.steps, steps=reduction.terms_per_thread) as block:
            team = Team(kernel.function.thread, kernel.threads)
            reduction.emit(elements(reduction.width), team, (), block, outputs())
    else:
        width = kernel.width(run[0].shape.size)
        kernel.each_point(run[0].shape.dimensions, width, lambda at: _store(elements(width), run, at, outputs()))


def _emit_in_turn(kernel: Kernel, runs: Sequence[Run], results: Run) -> None:
    """A phase for each run, where a team would take too long over a slice: shared memory does not outlast a launch."""
    stored = [stage for run in runs for stage in run if stage not in results]
    kept = {stage: kernel.temporary(stage.shape.element_type, stage.shape.size) for stage in stored}

    def array(stage: Instruction) -> DeviceArray:
        memory = kernel.memory(kept[stage]) if stage in kept else kernel.result(results.index(stage)).pointer
        return DeviceArray(memory, stage.shape.dimensions)

    def arrays(run: Run) -> list[DeviceArray]:
        return list(map(array, run))

    earlier: dict[Instruction, Callable[[], DeviceArray]] = {}
    for run in runs:
        _emit_over_grid(kernel, run, earlier, functools.partial(arrays, run))
        earlier |= {stage: functools.partial(array, stage) for stage in run}


def emit_update(kernel: Kernel) -> None:
    """Writes the update of a dynamic-update-slice into the result, which holds the rest already."""
    _, update, *starts = kernel.hero.operands
    sizes, width = update.shape.dimensions, kernel.width(update.shape.size)

    def write(points: list[Point]) -> None:
        elements = kernel.elements(width)
        origin = window_origin(starts, kernel.hero.shape.dimensions, sizes, elements.index)
        targets = [tuple(map(Index.__add__, origin, point)) for point in points]
        kernel.result().store(targets, [elements.at(update, point) for point in points])

    kernel.each_point(sizes, width, write)


def _store(elements: Elements, stored: Run, points: Sequence[Point], arrays: Sequence[DeviceArray]) -> None:
    # Every load comes before any store, since a result may lie on an operand.
    computed = [[elements.at(instruction, point) for point in points] for instruction in stored]
    for array, values in zip(arrays, computed, strict=True):
        array.store(points, values)


def _domain(stage: Instruction) -> Instruction:
    return stage.operands[0] if is_long_reduce(stage) else stage


class _Slices:
    """A slice is one position along the shared dimensions. Its team hands stages on through shared memory."""

    def __init__(self, kernel: Kernel, runs: Sequence[Run], results: Run) -> None:
        self._kernel, self._runs, self._results = kernel, runs, results
        self._rank: int = kernel.fusion["shared_rank"]
        self._shared = runs[0][0].shape.dimensions[: self._rank]
        self._count = math.prod(self._shared)
        stored = [stage for run in runs for stage in run]
        heaviest = max(stored, key=lambda stage: _domain(stage).shape.size)
        elements = _domain(heaviest).shape.size
        self._width = kernel.width(elements)
        self._stride = min(WARP, ceil_power_of_two(self._count)) if self._is_interleaved(heaviest, stored) else 1

        units = elements / self._count / (self._width if self._stride == 1 else 1)
        size = ceil_power_of_two(math.ceil(units / _STEPS_PER_THREAD))
        while self._count * size < kernel.busy_threads and 2 * size <= units:
            size *= 2
        local = sum(self._room(s) * s.shape.element_type.itemsize for s in stored if s not in results)
        size = min(size, kernel.threads // self._stride)
        while size < kernel.threads and kernel.threads // size * local > _BLOCK_SHARED_BYTES:
            size *= 2
        self._size, self._stride = size, min(self._stride, kernel.threads // size)

    def _is_interleaved(self, heaviest: Instruction, stored: Run) -> bool:
        """Whether neighbouring threads should take neighbouring slices, as for the columns of a matrix."""
        domain = _domain(heaviest)
        costs = costs_along([domain], {*self._kernel.computation.parameters, *stored} - {heaviest})
        reduced = heaviest["dimensions"] if is_long_reduce(heaviest) else ()
        kept = other_dimensions(domain.shape.rank, reduced)
        within = min(innermost(costs, kept[self._rank :]), innermost(costs, reduced))
        return innermost(costs, kept[: self._rank]) < within

    def _room(self, stage: Instruction) -> int:
        """The elements that a team keeps of a stage. Long slices start where a wide access can."""
        size, group = stage.shape.size // self._count, VECTOR_BYTES // stage.shape.element_type.itemsize
        return size if size <= REGISTER_ELEMENTS else round_up(size, group)

    @functools.cached_property
    def terms_per_thread(self) -> int:
        """Of its reductions. The other runs are short, since a slice of each fits shared memory."""
        sources, terms = set(self._kernel.computation.parameters), 1
        for run in self._runs:
            if is_long_reduce(run[0]):
                reduction = Reduction(self._kernel, run[0], sources, self._rank, self._size, self._size)
                terms += reduction.steps * reduction.terms_per_thread
            sources.update(run)
        return terms

    def emit(self) -> None:
        kernel, teams = self._kernel, self._kernel.threads // self._size
        with kernel.phase(ceil_div(self._count, teams), steps=self.terms_per_thread) as block:
            function = kernel.function
            rank, number = split_rank(function.thread, kernel.threads, self._size, self._stride)
            # A team beyond the end repeats the last slice, so that it meets every barrier, and writes no result.
            position = block * teams + number
            corner = unflatten(clamped(function, position, self._count), self._shared)
            team = Team(rank, self._size, self._stride, below(position, self._count))
            stages: dict[Instruction, DeviceArray] = {}
            for run in self._runs:
                if stages:
                    function.barrier()
                arrays = [self._array(stage, corner, number, teams) for stage in run]
                with function.block():
                    sources = kernel.sources(self._width) | {s: array.read_only() for s, array in stages.items()}
                    self._emit_run(run, Elements(function, sources), team, corner, arrays)
                stages.update(zip(run, arrays, strict=True))

    def _array(self, stage: Instruction, corner: Point, team: Index, teams: int) -> DeviceArray:
        if stage in self._results:
            array = self._kernel.result(self._results.index(stage))
            return DeviceArray(array.pointer, array.dimensions, self._width)
        function, sizes, room = self._kernel.function, stage.shape.dimensions, self._room(stage)
        pointer = function.shared(stage.shape.element_type, teams * room) + value_of(function, team * room)
        origin = flatten(corner + (ZERO,) * (len(sizes) - self._rank), sizes)
        return DeviceArray(pointer, sizes, self._width, origin, stage.shape.size // self._count)

    def _emit_run(self, run: Run, elements: Elements, team: Team, corner: Point, arrays: Sequence[DeviceArray]) -> None:
        function, box = self._kernel.function, run[0].shape.dimensions[self._rank :]
        if is_long_reduce(run[0]):
            reduction = Reduction(self._kernel, run[0], elements.sources, self._rank, team.size, team.size)
            with counted(function, reduction.steps) as step:
                reduction.emit(elements, team, corner, step, arrays)
            return
        width = math.gcd(self._width, math.prod(box))
        groups = math.prod(box) // width
        with (
            counted(function, ceil_div(groups, team.size)) as step,
            inside(function, step * team.size + team.rank, groups, team.guard) as group,
        ):
            _store(elements, run, [corner + unflatten(group * width + k, box) for k in range(width)], arrays)
