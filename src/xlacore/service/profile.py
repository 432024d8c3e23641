"""What one execution cost."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from xlacore.backends.executable import KernelTime, Timeline
from xlacore.errors import FailedPreconditionError
from xlacore.hlo.locations import summarize

_NO_CALLS: Timeline = np.empty((0, 3), np.int64)
_NAME_COLUMNS = 48  # A longer name, as of a kernel with many results, pushes its own source to the right.


@dataclass
class ExecutionProfile:
    """Pass one to an execution to have it filled. With `per_kernel`, the program is compiled with timers."""

    per_kernel: bool = False
    compilation_cache_hit: bool = False
    compile_time_ms: float = 0.0
    compute_time_ns: int = 0
    compute_and_transfer_time_ns: int = 0
    executable_size_in_bytes: int = 0
    flop_count: int = 0
    kernels: list[KernelTime] = field(default_factory=list)  # Of the first replica, slowest first.
    # A row for each of their first calls: the index into `kernels`, the start after the first one's, and the time.
    timeline: Timeline = field(default_factory=lambda: _NO_CALLS, compare=False)

    def set_kernels(self, kernels: Sequence[KernelTime], timeline: Timeline | None) -> None:
        """From a run's own, in any order and by any clock."""
        self.kernels, self.timeline = [], _NO_CALLS
        if self.per_kernel:
            order = sorted(range(len(kernels)), key=lambda number: -kernels[number].time_ns)
            self.kernels = [kernels[number] for number in order]
            if timeline is not None and len(timeline):
                numbers, starts, times = timeline.T
                self.timeline = np.stack([np.argsort(order)[numbers], starts - starts[0], times], axis=1)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the kernels' calls as JSON, which https://ui.perfetto.dev opens; or leaves what was there."""
        import json

        from xlacore.formats.files import atomic_write
        from xlacore.service.trace import trace_events

        if not self.kernels:
            raise FailedPreconditionError("a trace needs a profile with per_kernel=True that an execution has filled")
        trace = {"displayTimeUnit": "ns", "traceEvents": list(trace_events(self.kernels, self.timeline))}
        with atomic_write(path) as file:
            file.write(json.dumps(trace, separators=(",", ":")).encode())

    def __repr__(self) -> str:
        return f"<ExecutionProfile {self.compute_time_ns / 1e6:.3f} ms, {len(self.kernels)} kernels timed>"

    def __str__(self) -> str:
        compiled = "cached" if self.compilation_cache_hit else f"{self.compile_time_ms:.2f} ms"
        gigaflops = self.flop_count / max(self.compute_time_ns, 1)
        lines = [
            f"compile: {compiled}, {self.executable_size_in_bytes} bytes",
            f"compute: {self.compute_time_ns / 1e6:.3f} ms, {gigaflops:.3f} GFLOP/s",
            f"compute and transfer: {self.compute_and_transfer_time_ns / 1e6:.3f} ms",
        ]
        return "\n".join([*lines, self.kernel_table()] if self.kernels else lines)

    def kernel_table(self) -> str:
        """A line for each kernel, slowest first."""
        total = max(sum(kernel.time_ns for kernel in self.kernels), 1)
        sources = [summarize(kernel.locations) for kernel in self.kernels]
        width = min(max((len(kernel.name) for kernel in self.kernels), default=0), _NAME_COLUMNS)
        lines = [f"{'ms':>10} {'share':>6} {'calls':>8}  {'kernel':{width}}  {'source' * any(sources)}"]
        for k, source in zip(self.kernels, sources, strict=True):
            lines.append(f"{k.time_ns / 1e6:10.3f} {k.time_ns / total:6.1%} {k.calls:8}  {k.name:{width}}  {source}")
        return "\n".join(map(str.rstrip, lines))
