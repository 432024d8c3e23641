"""PTX and its launch plan, ready to run on any GPU."""

from __future__ import annotations

import dataclasses
import functools
import time
import weakref
from collections.abc import Callable, Collection, Sequence

import numpy as np

from xlacore.backends.cuda.plan import FIRST_ARGUMENT, Batch, HostCall, LaunchPlan, Parts, Place, Repeat, Step, While
from xlacore.backends.cuda.runtime.driver import Gpu, open_gpu
from xlacore.backends.cuda.runtime.memory import DeviceBuffer
from xlacore.backends.cuda.runtime.program import LoadedProgram
from xlacore.backends.cuda.runtime.transfers import download, upload
from xlacore.backends.devices import Buffer, Devices
from xlacore.backends.executable import MOST_TIMED_CALLS, Executable, KernelLabel, Launcher, Run
from xlacore.backends.host_ops import run_on_host
from xlacore.element_type import PRED, ElementType
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloModule
from xlacore.hlo.ops.control import branch_taken
from xlacore.literal import Array, array_type
from xlacore.shape import Shape, array_shape

# A loop queues about this much before it waits, so that it can be cancelled and others get their turn.
QUEUED_SECONDS = 0.02


class CudaExecutable(Executable):
    def __init__(self, module: HloModule, ptx: str, plan: LaunchPlan) -> None:
        super().__init__(module)
        self.plan, self._ptx = plan, ptx
        self.size_in_bytes = len(ptx) + plan.constants.size
        self.uses_seed = plan.uses_seed
        self._result_bytes = [leaf.nbytes for leaf in module.entry.program_shape.result.leaves()]
        # Whether a run is one short graph, with nothing to cancel or to time.
        self.is_batch = [type(step) for step in plan.steps] in ([], [Batch]) and not module.config.profile_kernels
        self._loaded: dict[Gpu, LoadedProgram] = {}

    def assembly(self) -> str:
        return self._ptx

    def execute(self, arguments: list[Buffer], run: Run) -> list[Buffer]:
        gpu = open_gpu(run.ordinal)
        return self.enqueue(gpu, arguments, run.donated, run.consume_donated, run.seed, run.replica_id, run.wait, run)

    def direct_launcher(self, devices: Devices, ordinal: int) -> Launcher | None:
        gpu = open_gpu(ordinal)
        self.load(gpu)  # Now, so that the first run is not kept waiting.
        return functools.partial(self.enqueue, gpu) if self.is_batch else None

    def enqueue(
        self,
        gpu: Gpu,
        arguments: Sequence[DeviceBuffer],
        donated: Collection[int] = (),
        consume: Callable[[], None] | None = None,
        seed: int = 0,
        replica_id: int = 0,
        wait: bool = False,
        run: Run | None = None,
    ) -> list[DeviceBuffer]:
        """Only a program that is one batch can do without a `run`."""
        program, plan, allocate = self._loaded.get(gpu) or self.load(gpu), self.plan, gpu.memory.allocate
        scratch = allocate(plan.scratch_size) if plan.scratch_size else None
        if donated:
            sources = [plan.aliases.get(number, -1) for number in range(len(self._result_bytes))]
            results = [
                arguments[source] if source in donated and not arguments[source].is_exported else allocate(size)
                for source, size in zip(sources, self._result_bytes, strict=True)
            ]
        else:
            results = [allocate(size) for size in self._result_bytes]
        if consume is not None:
            consume()
        words = [
            scratch.address if scratch else 0,
            program.constants,
            seed % 2**64 if self.uses_seed else 0,
            replica_id,
        ]
        words += [buffer.address for buffer in (*arguments, *results)]
        with gpu:
            if self.is_batch:
                with gpu.lock:
                    for batch in plan.steps:
                        program.launch(batch, words)  # type: ignore[arg-type]
            else:
                assert run is not None
                _Walk(program, words, run, _Timer(plan) if self.module.config.profile_kernels else None).run_all(
                    plan.steps
                )
            if wait:
                gpu.stream.synchronize()
        return results

    def load(self, gpu: Gpu) -> LoadedProgram:
        """The driver compiles the PTX here."""
        with gpu.owning():
            if gpu not in self._loaded:
                gpu.collect()
                slots = FIRST_ARGUMENT + len(self.module.entry.program_shape.parameters) + len(self._result_bytes)
                program = gpu.memory.making_room(lambda: LoadedProgram(gpu, self._ptx, self.plan, slots))
                self._loaded[gpu] = program
                gpu.resources.add(program)
                weakref.finalize(self, gpu.retired.append, program)
            return self._loaded[gpu]


class _Timer:
    """The times of one profiled run, in which the host waits for each step."""

    def __init__(self, plan: LaunchPlan) -> None:
        self._labels = {label.name: label for label in plan.labels}
        self._totals: dict[str, list[int]] = {}  # Each name's number, its calls and their nanoseconds.
        self._timeline: list[tuple[int, int, int]] = []
        self._latest_end = 0

    def note(self, name: str, seconds: float) -> None:
        """The step has just ended."""
        total, elapsed = self._totals.setdefault(name, [len(self._totals), 0, 0]), round(seconds * 1e9)
        total[1:] = total[1] + 1, total[2] + elapsed
        start = max(time.perf_counter_ns() - elapsed, self._latest_end + 1)  # The device has a clock of its own.
        self._latest_end = start + elapsed
        if len(self._timeline) < MOST_TIMED_CALLS:
            self._timeline.append((total[0], start, elapsed))

    def report(self, run: Run) -> None:
        run.kernel_times = [
            (self._labels.get(name) or KernelLabel(name, None)).timed(calls, time_ns)
            for name, (_, calls, time_ns) in self._totals.items()
        ]
        run.timeline = np.array(self._timeline, np.int64).reshape(-1, 3)


class _Walk:
    """One run through the steps of a plan in which the host has a part."""

    def __init__(self, program: LoadedProgram, words: list[int], run: Run, timer: _Timer | None) -> None:
        self._program, self._gpu, self._words, self._run = program, program.gpu, words, run
        self._timer = timer
        self._queued_seconds = 0.0

    def run_all(self, steps: Sequence[Step]) -> None:
        self._steps(steps)
        if self._timer is not None:
            self._timer.report(self._run)

    def _steps(self, steps: Sequence[Step]) -> None:
        self._run.environment.poll()
        for step in steps:
            if isinstance(step, Batch):
                self._batch(step)
            elif isinstance(step, Parts):
                for number in range(step.count):
                    part = dataclasses.replace(step.launch, arguments=(*step.launch.arguments, number))
                    self._batch(Batch((part,)), is_graph=False)
            elif isinstance(step, HostCall):
                start = time.perf_counter()
                self._call_host(step)
                if self._timer is not None:
                    self._timer.note(step.label, time.perf_counter() - start)
            elif isinstance(step, Repeat):
                for _ in range(step.count):
                    self._steps(step.body)
            elif isinstance(step, While):
                while self._scalar(step.predicate, PRED):
                    self._steps(step.body)
            else:
                selector = self._scalar(step.selector, step.selector_type)
                self._steps(step.branches[branch_taken(selector, len(step.branches))])

    def _batch(self, batch: Batch, is_graph: bool = True) -> None:
        gpu, program = self._gpu, self._program
        if self._queued_seconds > QUEUED_SECONDS:
            gpu.stream.synchronize()
            self._queued_seconds = 0
            self._run.environment.poll()
        self._queued_seconds += batch.seconds
        with gpu.lock:
            if is_graph and self._timer is None:
                program.launch(batch, self._words)
                return
            program.set_table(self._words)
            for step in batch.steps:
                issue = functools.partial(program.issue, step, self._words, gpu.stream)
                if self._timer is None:
                    issue()
                else:
                    self._timer.note(step.label, gpu.time(issue))

    def _read(self, place: Place, shape: Shape) -> Array:
        array = array_type(shape).empty()
        download(self._gpu, self._words[place.slot] + place.offset, shape, array, self._run.devices.pool)
        self._queued_seconds = 0
        return array

    def _scalar(self, place: Place, element_type: ElementType) -> Array:
        return self._read(place, array_shape(element_type, ()))

    def _call_host(self, call: HostCall) -> None:
        instruction, pool = call.instruction, self._run.devices.pool
        given = [leaf for operand in instruction.operands for leaf in operand.shape.leaves()]
        operands = list(map(self._read, call.operands, given))
        results = [array_type(shape).empty() for shape in instruction.shape.leaves()]
        run_on_host(Evaluator(self._run.environment), pool, instruction, operands, results)
        for place, array, shape in zip(call.results, results, instruction.shape.leaves(), strict=True):
            upload(self._gpu, self._words[place.slot] + place.offset, array, shape, pool)
