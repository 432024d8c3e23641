"""Times a second process, beside the first and beside jaxlib with its persistent cache.

    XLACORE_PROGRAMS_DIR=FOLDER python bench/caching.py [--set programs|workloads|unseen] [NAME ...]

Each figure is the median over new processes, from when the side's client exists until it has an executable, so it
counts all that is imported on the way. "Cold" and "cached" start from StableHLO text, and "saved" from a file.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

import timing
from compiling import texts

_SCRIPT = """
import sys, time
folder, text = sys.argv[1], sys.stdin.read()
{}
began = time.perf_counter()
executable = {}
print(time.perf_counter() - began)
{}
"""
_OURS = """
import xlacore as xc
client = xc.ClientLibrary.get_or_create_local_client("cpu")
"""
# What `jax.jit` does once it has a module. Any program is kept, however quick it was to compile.
JAXLIB_WITH_CACHE = """
import inspect, jax, numpy as np
from jax._src import compiler
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jax.extend import backend
jax.config.update("jax_compilation_cache_dir", folder + "/jax")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
xla, options = backend.get_backend("cpu"), backend.get_compile_options(1, 1)
takes_devices_twice = "devices" in inspect.signature(compiler.compile_or_get_cached).parameters
def compile_text(text):
    with mlir.make_ir_context():
        module, devices = mlir.ir.Module.parse(text), xla.devices()[:1]
        before = [np.array(devices)] if takes_devices_twice else []
        listed = xla_client.DeviceList(tuple(devices))
        return compiler.compile_or_get_cached(xla, module, *before, options, [], listed)
"""
_FROM_TEXT = "client.compile(client.load_stablehlo(text))"
_SLOW_SECONDS = 1


def seconds(script, folder, text, cache):
    environment = {**os.environ, "XLACORE_CACHE_DIR": cache, "XLACORE_COLD_COMPILES": "", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", script, folder]
    return float(subprocess.check_output(command, input=text, text=True, env=environment, stderr=subprocess.DEVNULL))


def measure(text, rounds):
    with tempfile.TemporaryDirectory() as folder:
        sides = {
            "cold": (_SCRIPT.format(_OURS, _FROM_TEXT, "executable.save(folder + '/saved')"), ""),
            "cached": (_SCRIPT.format(_OURS, _FROM_TEXT, ""), f"{folder}/xlacore"),
            "saved": (_SCRIPT.format(_OURS, "client.load_executable(folder + '/saved')", ""), ""),
            "jaxlib": (_SCRIPT.format(JAXLIB_WITH_CACHE, "compile_text(text)", ""), ""),
        }
        for script, cache in (sides["cached"], sides["jaxlib"]):
            seconds(script, folder, text, cache)
        assert os.listdir(f"{folder}/xlacore") and os.listdir(f"{folder}/jax")
        samples = [[seconds(script, folder, text, cache) for script, cache in sides.values()] for _ in range(rounds)]
    return dict(zip(sides, map(statistics.median, zip(*samples, strict=True)), strict=True))


def summarise(label, rows):
    print(f"\n{label} ({len(rows)}):")
    for ours in ("cached", "saved"):
        for other in ("cold", "jaxlib"):
            ratios = [row[other] / row[ours] for row in rows]
            print(
                f"  {ours} beside {other}: geometric mean {statistics.geometric_mean(ratios):.1f}×, "
                f"median {statistics.median(ratios):.1f}×, worst {min(ratios):.1f}×"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--set", default="programs")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{'':28}" + "".join(f"{title:>10}" for title in ("cold", "cached", "saved", "jaxlib")) + "  beside both")
    results = {}
    for name, text in texts(options.set).items():
        if not options.names or name in options.names:
            row = results[name] = measure(text, options.rounds)
            times = "".join(f"{timing.format_seconds(each):>10}" for each in row.values())
            print(f"{name:28}{times}{row['cold'] / row['cached']:8.1f}×{row['jaxlib'] / row['cached']:7.1f}×")
    summarise("All", list(results.values()))
    if slow := [row for row in results.values() if row["cold"] > _SLOW_SECONDS]:
        summarise(f"Those that take over {_SLOW_SECONDS} s cold", slow)
    timing.save(f"caching_{options.set}", results)


if __name__ == "__main__":
    main()
