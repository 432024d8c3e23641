"""The processor's two limits, as calls to time beside a program: its multiply-adds, and its reading of memory."""

import concurrent.futures
import ctypes
import functools
import os

import numpy as np
from llvmlite import binding

from xlacore.codegen.llvm import host_target
from xlacore.host import default_threads

CHAINS = 12  # Enough to hide the latency of each, and few enough for 16 registers.
LANES, THREADS = host_target().vector_bytes // 4, default_threads()
# Left to the system, threads that wake together may share a core for milliseconds.
_WORKERS = [
    concurrent.futures.ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, [core]))
    for core in sorted(os.sched_getaffinity(0))[:THREADS]
]


@functools.cache
def _loop(reads):
    """`void (data, steps)`, which multiplies and adds `CHAINS` vectors in each step, from memory if it `reads`."""
    vector, chains = f"<{LANES} x float>", range(CHAINS)
    lines = [f"define void @run(ptr %data, i64 %steps) {{\nentry:\n%x = load {vector}, ptr %data, align 4"]
    lines += [f"%first{k} = load volatile {vector}, ptr %data, align 4" for k in chains]
    lines += ["br label %loop\nloop:\n%i = phi i64 [0, %entry], [%next, %loop]"]
    lines += [f"%sum{k} = phi {vector} [%first{k}, %entry], [%new{k}, %loop]" for k in chains]
    for k in chains:
        lines += [f"%at{k} = getelementptr [{CHAINS} x {vector}], ptr %data, i64 %i, i64 {k}"]
        lines += [f"%y{k} = load {vector}, ptr %at{k}, align 4"]
        factors = f"{vector} %x, {vector} {f'%y{k}' if reads else '%x'}"
        lines += [f"%new{k} = call {vector} @llvm.fmuladd.v{LANES}f32({factors}, {vector} %sum{k})"]
    lines += ["%next = add i64 %i, 1\n%more = icmp slt i64 %next, %steps\nbr i1 %more, label %loop, label %end\nend:"]
    lines += [f"store volatile {vector} %new{k}, ptr %data, align 4" for k in chains]
    lines += ["ret void\n}", f"declare {vector} @llvm.fmuladd.v{LANES}f32({vector}, {vector}, {vector})"]
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly("\n".join(lines)), machine)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(engine.get_function_address("run"))
    function.engine = engine
    return function


def _on_each_core(elements, reads):
    steps, function = max(elements // (THREADS * CHAINS * LANES), 1), _loop(reads)
    parts = [np.full((steps if reads else 1, CHAINS * LANES), 2.0**-40, np.float32) for _ in range(THREADS)]

    def run():
        pairs = zip(_WORKERS, parts, strict=True)
        concurrent.futures.wait([worker.submit(function, part.ctypes.data, steps) for worker, part in pairs])

    return run


def multiplying(count):
    """A call that does that many multiply-adds in f32, in registers."""
    return _on_each_core(count, reads=False)


def reading(size):
    """A call that reads that many bytes in order."""
    return _on_each_core(size // 4, reads=True)
