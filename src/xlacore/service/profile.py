"""What one execution cost."""

from __future__ import annotations

from dataclasses import dataclass, field

from xlacore.backends.executable import KernelTime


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
        total = max(sum(kernel.time_ns for kernel in self.kernels), 1)
        lines = [f"{'ms':>10} {'share':>6} {'calls':>8}  kernel"]
        lines += [f"{k.time_ns / 1e6:10.3f} {k.time_ns / total:6.1%} {k.calls:8}  {k.name}" for k in self.kernels]
        return "\n".join(lines)
