"""A program loaded on one device, and its graphs."""

from __future__ import annotations

import struct
import warnings
from typing import Any

from xlacore.backends.cuda.plan import CONSTANTS, Batch, Fft, Launch, LaunchPlan, LibraryCall, Parts, walk
from xlacore.backends.cuda.runtime.driver import Gpu, checked
from xlacore.backends.cuda.runtime.libraries import Blas, FftPlan
from xlacore.backends.cuda.runtime.transfers import upload
from xlacore.errors import XlaError
from xlacore.literal import default_pool
from xlacore.shape import Shape

_MOST_VARIANTS = 8
_UNRECORDABLE = object()


class _Variants:
    """A batch's graphs, by the addresses that its library calls have been given. None is for those seen only once."""

    def __init__(self, batch: Batch) -> None:
        calls = [step for step in batch.steps if isinstance(step, LibraryCall)]
        self.slots = sorted({place.slot for call in calls for place in call.places} - {CONSTANTS})
        self.graphs: dict[tuple[int, ...], Any] = {}


class LoadedProgram:
    """Made and closed inside `Gpu.owning`, and otherwise used inside `with gpu, gpu.lock:`.

    All runs share one table. Each writes its own words there, if they differ, just ahead of each of its batches.
    """

    def __init__(self, gpu: Gpu, ptx: str, plan: LaunchPlan, slots: int) -> None:
        self.gpu = gpu
        self._variants = {step: _Variants(step) for step in walk(plan.steps) if isinstance(step, Batch)}
        self._ffts: dict[Fft, FftPlan] = {}
        self._words: list[int] = []
        self._pack = struct.Struct(f"{slots}Q").pack
        self._block: Any = None
        self._module: Any = None
        self._functions: dict[str, Any] = {}
        try:
            self._load(ptx, plan, slots)
        except BaseException:
            gpu.stream.synchronize()
            self.close()
            raise

    def _load(self, ptx: str, plan: LaunchPlan, slots: int) -> None:
        gpu = self.gpu
        self._block = gpu.memory.new_block(plan.constants.size + 8 * slots)
        self.constants = int(self._block)
        self._table = self.constants + plan.constants.size
        for offset, array in plan.constants.arrays:
            upload(gpu, self.constants + offset, array, Shape.of(array).row_major(), default_pool())
        steps = {step for batch in self._variants for step in batch.steps}
        counts = {step.kernel: len(step.arguments) for step in steps if isinstance(step, Launch)}
        counts |= {s.launch.kernel: len(s.launch.arguments) + 1 for s in walk(plan.steps) if isinstance(s, Parts)}
        if counts:
            self._module = gpu.cuda.module_from_buffer(ptx.encode() + b"\0")
        for name, count in counts.items():
            self._functions[name] = self._module.get_function(name).prepare("P" * (1 + count))
        for call in {step.call for step in steps if isinstance(step, LibraryCall)}:
            if isinstance(call, Fft):
                self._ffts[call] = FftPlan(call)
            else:
                gpu.extra(Blas)
        if self._ffts:  # A plan fills its tables on the default stream, which ours does not wait for.
            gpu.cuda.Context.synchronize()

    def close(self) -> None:
        for variants in self._variants.values():
            while variants.graphs:
                self._destroy(variants.graphs.popitem()[1])
        while self._ffts:
            self._ffts.popitem()[1].close()
        self._functions.clear()
        self._module = self._block = None

    def _destroy(self, graph: Any) -> None:
        if graph is not None and graph is not _UNRECORDABLE:
            self.gpu.bindings.cuGraphExecDestroy(graph)

    def set_table(self, words: list[int]) -> None:
        if words != self._words:
            self._words = []
            self.gpu.cuda.memcpy_htod_async(self._table, self._pack(*words), self.gpu.stream)
            self._words = words

    def launch(self, batch: Batch, words: list[int]) -> None:
        """Step by step the first time, which also lets the libraries set themselves up, and then as one graph."""
        self.set_table(words)
        gpu, variants = self.gpu, self._variants[batch]
        key = tuple([words[slot] for slot in variants.slots]) if variants.slots else ()
        graphs = variants.graphs
        graph = graphs.get(key)
        if graph is None:
            if key in graphs:
                graph = graphs[key] = self._record(batch, words)
            else:
                if len(graphs) == _MOST_VARIANTS:
                    self._destroy(graphs.pop(next(iter(graphs))))
                graphs[key] = None
        if graph is None or graph is _UNRECORDABLE:
            for step in batch.steps:
                self.issue(step, words, gpu.stream)
        elif (outcome := gpu.bindings.cuGraphLaunch(graph, gpu.stream_handle))[0]:
            checked(outcome)

    def issue(self, step: Launch | LibraryCall, words: list[int], stream: Any) -> None:
        if isinstance(step, Launch):
            function = self._functions[step.kernel]
            function.prepared_async_call((step.blocks, 1), (step.threads, 1, 1), stream, self._table, *step.arguments)
            return
        addresses = [words[place.slot] + place.offset for place in step.places]
        if isinstance(step.call, Fft):
            self._ffts[step.call].run(addresses, stream)
        else:
            self.gpu.extra(Blas).run(step.call, addresses, stream)

    def _record(self, batch: Batch, words: list[int]) -> Any:
        """On a stream of its own, since other threads may be waiting on the usual one."""
        bindings, stream = self.gpu.bindings, self.gpu.recording_stream
        handle = bindings.CUstream(stream.handle)
        try:
            # The other modes forbid frees, which the garbage collector may make for another library at any time.
            checked(bindings.cuStreamBeginCapture(handle, bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            try:
                for step in batch.steps:
                    self.issue(step, words, stream)
            finally:
                outcome = bindings.cuStreamEndCapture(handle)
            graph = checked(outcome)
            try:
                return self.gpu.memory.making_room(lambda: checked(bindings.cuGraphInstantiate(graph, 0)))
            finally:
                bindings.cuGraphDestroy(graph)
        except (XlaError, self.gpu.cuda.Error) as error:  # As when another thread waits for the whole device.
            message = f"xlacore could not record a CUDA graph, and will launch its kernels one by one: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return _UNRECORDABLE
