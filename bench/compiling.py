"""Times cold compiles beside jaxlib: from StableHLO text to a callable, each in a new process with no disk cache.

    python bench/compiling.py [--set workloads|unseen|programs] [--warm] [NAME ...]

The clock starts once the side's client exists. `--warm` compiles a one-op program first, which leaves out what
each side loads on first use. The set `programs` is the .npz files in the folder that XLACORE_PROGRAMS_DIR names.
"""

import argparse
import importlib
import os
import pathlib
import statistics
import subprocess
import sys

import numpy as np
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
*warm_ups, text = sys.stdin.read().split("\\0")
for warm_up in warm_ups:
    compile_text(warm_up)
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
        files = sorted(pathlib.Path(os.environ["XLACORE_PROGRAMS_DIR"]).glob("*.npz"))
        return {path.stem: np.load(path)["text"].tobytes().decode() for path in files}
    import jax

    return {
        label: jax.jit(function, keep_unused=True).lower(*inputs(np.random.default_rng(0))).as_text()
        for label, (_, function, inputs) in importlib.import_module(name).WORKLOADS.items()
    }


def seconds(side, programs):
    """How long the side takes over the last of the programs."""
    environment = {**os.environ, "XLACORE_CACHE_DIR": "", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", side + _TIMED]
    return float(subprocess.check_output(command, input="\0".join(programs), text=True, env=environment))


def best_of(rounds, programs):
    samples = [[seconds(side, programs) for side in _SIDES] for _ in range(rounds)]
    return [min(column) for column in zip(*samples, strict=True)]


def report(label, ours, theirs):
    print(f"{label:32}{timing.format_seconds(ours):>10}{timing.format_seconds(theirs):>10}{theirs / ours:8.2f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--set", default="workloads")
    parser.add_argument("--warm", action="store_true")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    print(f"{'':32}{'xlacore':>10}{'jaxlib':>10}{'ratio':>9}")
    results = {}
    for name, text in texts(options.set).items():
        if not options.names or name in options.names:
            results[name] = best_of(options.rounds, [one_op("add", 100)] * options.warm + [text])
            report(name, *results[name])
    ratios = [theirs / ours for ours, theirs in results.values()]
    print(
        f"\ngeometric mean {statistics.geometric_mean(ratios):.2f}×, median {statistics.median(ratios):.2f}×, "
        f"worst {min(ratios):.2f}×; at most {max(a - b for a, b in results.values()) * 1e3:.0f} ms slower"
    )
    others = [one_op(name, 99) for name in ("add", "subtract", "maximum")]
    report("one op, in a warm process", *best_of(options.rounds, [*others, one_op("multiply", 100)]))
    timing.save(f"compiling_{options.set}" + "_warm" * options.warm, results)


if __name__ == "__main__":
    main()
