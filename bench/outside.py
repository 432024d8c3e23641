"""Times programs that others wrote beside jaxlib: the same StableHLO, the same cores, one run.

    python bench/outside.py [--set programs|npbench-S|npbench-M] [--avx2] [--profile] [NAME ...]

`outside_sets.py` says where they come from. Results are compared before anything is timed, and arguments are already on
each side's device.
"""

import argparse
import os

import numpy as np
import outside_sets
import timing

import xlacore as xc
from xlacore.formats.stablehlo import parse_stablehlo

# The largest difference from jaxlib, relative to a result's largest value, that rounding in another order explains.
# These programs iterate, which magnifies it, so the bounds are about the square root of each type's precision.
TOLERANCES = {
    "float64": 1e-7,
    "complex128": 1e-7,
    "float32": 2e-3,
    "complex64": 2e-3,
    "float16": 5e-2,
    "bfloat16": 1e-1,
}


class Jaxlib:
    def __init__(self, text):
        import jax
        from jax._src.lax import linalg  # noqa: F401  Registers LAPACK's custom calls.
        from jax.extend import backend

        jax.config.update("jax_enable_x64", True)
        client = backend.get_backend("cpu")
        self.executable = client.compile_and_load(text, client.devices()[:1], backend.get_compile_options(1, 1))
        self.scratch = self.executable.get_compiled_memory_stats().temp_size_in_bytes
        self.put = jax.device_put

    def run(self, on_device):
        results = self.executable.execute(on_device)
        for result in results:
            result.block_until_ready()
        return results


def agrees(result, reference):
    result, reference = np.asarray(result), np.asarray(reference)
    if result.dtype.name not in TOLERANCES:
        return np.array_equal(result, reference)
    bound = TOLERANCES[result.dtype.name] * float(np.abs(reference[np.isfinite(reference)]).max(initial=0))
    if result.itemsize == 2:
        result, reference = result.astype(np.float32), reference.astype(np.float32)
    return np.allclose(result, reference, rtol=0, atol=bound, equal_nan=True)


def check(name, ours, theirs, arguments):
    """A result that differs passes only if it is chaotic: jaxlib's own differs as much once arguments move one ULP."""
    results, references = ours(*arguments), theirs.run(theirs.put(arguments))
    results = results if isinstance(results, tuple) else (results,)
    if differing := [k for k, pair in enumerate(zip(results, references, strict=True)) if not agrees(*pair)]:
        nudged = [
            np.nextafter(x, np.inf, dtype=x.dtype) if x.dtype.name in ("float32", "float64") else x for x in arguments
        ]
        moved = theirs.run(theirs.put(nudged))
        if wrong := [k for k in differing if agrees(moved[k], references[k])]:
            raise AssertionError(f"{name}: the results {wrong} differ from jaxlib's")
        print(f"{name}: the results {differing} are chaotic, and so are not compared")


def measure(name, text, arguments, options):
    client = xc.ClientLibrary.get_or_create_local_client("cpu")
    debug_options = xc.DebugOptions(cpu="x86-64-v3" if options.avx2 else None)
    computation = client.load_stablehlo(text)
    ours, theirs = client.compile(computation, debug_options=debug_options), Jaxlib(text)
    check(name, ours, theirs, arguments)
    on_ours, on_theirs = [client.transfer_to_server(x) for x in arguments], theirs.put(arguments)
    sides = [lambda: ours.run(on_ours), lambda: theirs.run(on_theirs)]
    run = timing.in_turn(sides, seconds=0.05, rounds=options.rounds, pause=0.01)
    if options.profile:
        client.execute(computation, on_ours, profile=(profile := xc.ExecutionProfile(per_kernel=True)))
        print(profile)
    scratch = xc.Compiler.get_for_platform("cpu").compile(parse_stablehlo(text)).scratch_size
    return {"run": run, "scratch": [scratch, theirs.scratch]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--set", default="programs", choices=outside_sets.SETS)
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--profile", action="store_true", help="print the time of each kernel")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.avx2:
        os.environ["XLA_FLAGS"] = "--xla_cpu_max_isa=AVX2"
    print(f"{'':28}{'run':>10}{'jaxlib':>10}{'ratio':>9}{'scratch, KiB':>15}{'jaxlib':>10}")
    results = {}
    for name, load in outside_sets.cases(options.set).items():
        if not options.names or name in options.names:
            row = results[name] = measure(name, *load(), options)
            (ours, theirs), (scratch, their_scratch) = row["run"], (size / 1024 for size in row["scratch"])
            times = f"{timing.format_seconds(ours):>10}{timing.format_seconds(theirs):>10}"
            print(f"{name:28}{times}{theirs / ours:8.2f}×{scratch:15,.0f}{their_scratch:10,.0f}", flush=True)
    timing.print_summary({name: row["run"][1] / row["run"][0] for name, row in results.items()})
    print(
        "more scratch than jaxlib:", *(name for name, row in results.items() if row["scratch"][0] > row["scratch"][1])
    )
    timing.save(options.set + "_avx2" * options.avx2, results)


if __name__ == "__main__":
    main()
