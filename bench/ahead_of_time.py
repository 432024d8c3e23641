"""Times each workload as an object called from C, beside the JIT on as many threads. Their results must be equal.

    python bench/ahead_of_time.py [--threads N] [NAME_OR_FAMILY ...]

The C code is loaded into this process, so that both sides work in the same memory and can take short turns.
"""

import argparse
import ctypes
import os
import pathlib
import statistics
import subprocess
import tempfile
import time

import numpy as np
from timing import format_seconds, save, timed

import xlacore as xc
from xlacore.host import usable_cores

TIMER = pathlib.Path(__file__).resolve().with_suffix(".c")
PAUSE = 0.001  # Between turns, so that the threads of the last one sleep.


def build_timer(text, folder):
    client = xc.ClientLibrary.get_or_create_compile_only_client("cpu")
    instance = xc.AotComputationInstance(client.load_stablehlo(text), "program")
    (result,) = client.compile_ahead_of_time([instance], xc.AotCompilationOptions(cpu="native"))
    (folder / "program.o").write_bytes(result.object_file_data)
    (folder / "program.h").write_text(result.header)
    command = ["cc", "-O2", "-fopenmp", "-shared", "-fPIC", "-I.", TIMER, "program.o", "-lm", "-o", "timer.so"]
    subprocess.run(command, cwd=folder, check=True)
    return ctypes.CDLL(folder / "timer.so").time_calls, result.scratch_size


def like_the_jits(array):
    """A copy in xlacore's own memory: aligned, and on huge pages if it is large."""
    return xc.relayout(array, range(array.ndim)[::-1])


def addresses(arrays):
    return (ctypes.c_void_p * len(arrays))(*[array.ctypes.data for array in arrays])


def measure(text, arguments, folder, threads, seconds=0.01, turns=101):
    """The median over the turns of each side's median time, and of the ratio between the two."""
    client = xc.ClientLibrary.get_or_create_local_client(xc.LocalClientOptions("cpu", 1, threads))
    executable, arguments = client.compile(client.load_stablehlo(text)), list(map(like_the_jits, arguments))
    time_calls, scratch_size = build_timer(text, folder)
    scratch, out = like_the_jits(np.zeros(scratch_size, np.uint8)), executable(*arguments)
    results = out if isinstance(out, tuple) else [out]

    def in_jit(calls):
        return [timed(lambda: executable(*arguments, out=out))[1] for _ in range(calls)]

    def in_c(calls):
        times = (ctypes.c_double * calls)()
        buffers = addresses(arguments), addresses(results), ctypes.c_void_p(scratch.ctypes.data)
        assert time_calls(*buffers, threads, calls, times) == 0
        return times[:]

    expected = [result.tobytes() for result in results]
    for result in results:
        result[...] = 0
    calls = max(5, round(seconds / min(in_c(3))))
    assert [result.tobytes() for result in results] == expected, "the object's result differs from the JIT's"
    pairs = [[time.sleep(PAUSE) or statistics.median(side(calls)) for side in (in_c, in_jit)] for _ in range(turns)]
    from_c, from_jit = map(statistics.median, zip(*pairs, strict=True))
    return {"object": from_c, "jit": from_jit, "ratio": statistics.median(a / b for a, b in pairs)}


def main():
    import jax
    from workloads import WORKLOADS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, default=usable_cores())
    options = parser.parse_args()
    os.environ["GOMP_SPINCOUNT"] = "20000"  # About as long as the JIT's threads spin.
    rows = {}
    print(f"{'':18} {'object':>9} {'JIT':>9} {'ratio':>6}")
    for name, (family, function, inputs) in WORKLOADS.items():
        if not options.names or {name, family} & {*options.names}:
            arguments = inputs(np.random.default_rng(0))
            text = jax.jit(function, keep_unused=True).lower(*arguments).as_text()
            with tempfile.TemporaryDirectory() as folder:
                row = rows[name] = measure(text, arguments, pathlib.Path(folder), options.threads)
            times = " ".join(f"{format_seconds(row[side]):>9}" for side in ("object", "jit"))
            print(f"{name:18} {times} {row['ratio']:6.2f}", flush=True)
    ratios = [row["ratio"] for row in rows.values()]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")
    if not options.names:
        save(f"ahead_of_time_{options.threads}", rows)


if __name__ == "__main__":
    main()
