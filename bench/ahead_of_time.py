"""Times each workload as an object called from C, beside the JIT on as many threads. Their results must be equal.

python bench/ahead_of_time.py [--threads N] [NAME_OR_FAMILY ...]
"""

import argparse
import os
import pathlib
import statistics
import subprocess
import tempfile
import time

import numpy as np
from timing import format_seconds, save

import xlacore as xc
from xlacore.host import usable_cores

TIMER = pathlib.Path(__file__).resolve().with_suffix(".c")


def build_timer(text, folder):
    client = xc.ClientLibrary.get_or_create_compile_only_client("cpu")
    instance = xc.AotComputationInstance(client.load_stablehlo(text), "program")
    (result,) = client.compile_ahead_of_time([instance], xc.AotCompilationOptions(cpu="native"))
    (folder / "program.o").write_bytes(result.object_file_data)
    (folder / "program.h").write_text(result.header)
    subprocess.run(["cc", "-O2", "-fopenmp", "-I.", TIMER, "program.o", "-lm", "-o", "timer"], cwd=folder, check=True)
    return folder / "timer"


def median_time(action, seconds):
    """As the C program takes it."""
    times, end = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def measure(text, arguments, timer, threads, seconds=0.04, rounds=15):
    """The least of several medians on each side, taken in turn."""
    client = xc.ClientLibrary.get_or_create_local_client(xc.LocalClientOptions("cpu", 1, threads))
    executable = client.compile(client.load_stablehlo(text))
    data = [client.transfer_to_server(argument) for argument in arguments]
    results = executable(*arguments)
    expected = b"".join(x.tobytes() for x in (results if isinstance(results, tuple) else [results]))
    given, environment = b"".join(x.tobytes() for x in arguments), os.environ | {"OMP_NUM_THREADS": str(threads)}
    in_c, in_jit = [], []
    for _ in range(rounds):
        run = subprocess.run([timer, str(seconds)], input=given, env=environment, capture_output=True, check=True)
        assert run.stdout == expected, "the object's result differs from the JIT's"
        in_c.append(float(run.stderr))
        in_jit.append(median_time(lambda: executable.run(data), seconds))
    return {"object": min(in_c), "jit": min(in_jit)}


def main():
    import jax
    from workloads import WORKLOADS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, default=usable_cores())
    options = parser.parse_args()
    rows = {}
    print(f"{'':18} {'object':>9} {'JIT':>9} {'ratio':>6}")
    for name, (family, function, inputs) in WORKLOADS.items():
        if not options.names or {name, family} & {*options.names}:
            arguments = inputs(np.random.default_rng(0))
            text = jax.jit(function, keep_unused=True).lower(*arguments).as_text()
            with tempfile.TemporaryDirectory() as folder:
                row = rows[name] = measure(text, arguments, build_timer(text, pathlib.Path(folder)), options.threads)
            times = " ".join(f"{format_seconds(seconds):>9}" for seconds in row.values())
            print(f"{name:18} {times} {row['object'] / row['jit']:6.2f}", flush=True)
    if not options.names:
        save(f"ahead_of_time_{options.threads}", rows)


if __name__ == "__main__":
    main()
