"""Times cold compiles beside jaxlib: from StableHLO text to a callable, in new processes with no cache.

    python bench/compiling.py [--set workloads|unseen|programs] [--alone | --again] [NAME ...]

Each side compiles one op, and then each program once. With `--alone`, each program is the first in a process of its
own, and the clock starts once the side's client exists: xlacore then imports its compiler, which jaxlib has done by
then. With `--again`, each side has compiled all the programs once before, so xlacore has its shared routines.
The set `programs` is the .npz files in the folder that XLACORE_PROGRAMS_DIR names.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys

import numpy as np
import outside_sets
import timing

_SIDES = (
    """
import xlacore as xc
client = xc.ClientLibrary.get_or_create_local_client("cpu")
def compile_text(text):
    return client.compile(client.load_stablehlo(text))
""",
    """
import jax
from jax.extend import backend
from jax._src.lax import linalg  # Registers LAPACK's custom calls.
xla, options = backend.get_backend("cpu"), backend.get_compile_options(1, 1)
def compile_text(text):
    return xla.compile_and_load(text, xla.devices()[:1], options)
""",
)
_TIMED = """
import sys, time
for text in sys.stdin.read().split("\\0"):
    began = time.perf_counter()
    compile_text(text)
    print(time.perf_counter() - began)
"""


def one_op(name, size):
    tensor = f"tensor<{size}xf32>"
    body = f"%y = stablehlo.{name} %x, %x : {tensor} return %y : {tensor}"
    return f"func.func @main(%x: {tensor}) -> {tensor} {{ {body} }}"


def texts(name):
    if name == "programs":
        return {label: load()[0] for label, load in outside_sets.cases(name).items()}
    import jax

    return {
        label: jax.jit(function, keep_unused=True).lower(*inputs(np.random.default_rng(0))).as_text()
        for label, (_, function, inputs) in importlib.import_module(name).WORKLOADS.items()
    }


def seconds(side, programs):
    """How long a new process of that side takes over each program. `timing` has turned xlacore's caches off."""
    command, environment = [sys.executable, "-c", side + _TIMED], {**os.environ, "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output(command, input="\0".join(programs), text=True, env=environment)
    return [float(line) for line in output.split()]


def best_of(rounds, programs):
    """For each program, the least time of each side."""
    return np.min([[seconds(side, programs) for side in _SIDES] for _ in range(rounds)], axis=0).T.tolist()


def report(label, ours, theirs):
    print(f"{label:32}{timing.format_seconds(ours):>10}{timing.format_seconds(theirs):>10}{theirs / ours:8.2f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--set", default="workloads")
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    chosen = {name: text for name, text in texts(options.set).items() if not options.names or name in options.names}
    if options.alone:
        results = {name: best_of(options.rounds, [text])[0] for name, text in chosen.items()}
    else:
        before = list(chosen.values()) if options.again else [one_op("add", 100)]
        results = dict(zip(chosen, best_of(options.rounds, [*before, *chosen.values()])[len(before) :], strict=True))
    print(f"{'':32}{'xlacore':>10}{'jaxlib':>10}{'ratio':>9}")
    for name, times in results.items():
        report(name, *times)
    ratios = [theirs / ours for ours, theirs in results.values()]
    print(
        f"\ngeometric mean {statistics.geometric_mean(ratios):.2f}×, median {statistics.median(ratios):.2f}×, "
        f"worst {min(ratios):.2f}×; at most {max(a - b for a, b in results.values()) * 1e3:.0f} ms slower"
    )
    ops = [one_op(name, size) for name in ("add", "subtract", "multiply", "maximum") for size in (4, 30, 100, 1000)]
    report("one op, median once warm", *np.median(best_of(options.rounds, ops)[1:], axis=0))
    timing.save(f"compiling_{options.set}" + "_alone" * options.alone + "_again" * options.again, results)


if __name__ == "__main__":
    main()
