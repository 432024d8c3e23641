"""Times whole programs beside jaxlib: the same StableHLO, the same cores, one run.

    python bench/programs.py [--set workloads|unseen|library] [--avx2] [--peers] [--profile] [NAME_OR_FAMILY ...]

Results are compared before anything is timed. Arguments are already on each side's device.
"""

import argparse
import functools
import importlib
import os
import statistics
import time

import numpy as np
import timing

import xlacore as xc
from xlacore.formats.stablehlo import parse_stablehlo

# The largest difference from jaxlib, relative to the largest value, that rounding in another order explains.
TOLERANCES = {
    "float64": 1e-9,
    "complex128": 1e-9,
    "float32": 2e-4,
    "complex64": 2e-4,
    "float16": 2e-2,
    "bfloat16": 5e-2,
}


def check(name, ours, theirs):
    for mine, peer in zip(ours if isinstance(ours, tuple) else (ours,), map(np.asarray, theirs), strict=True):
        if mine.dtype.name in TOLERANCES:
            bound = TOLERANCES[mine.dtype.name] * np.abs(peer[np.isfinite(peer)].astype(complex)).max(initial=0)
            np.testing.assert_allclose(mine.astype(complex), peer.astype(complex), rtol=0, atol=bound, err_msg=name)
        else:
            np.testing.assert_array_equal(mine, peer, err_msg=name)


def least_times(actions, rounds):
    samples = []
    for action in actions * rounds:
        began = time.perf_counter()
        action()
        samples.append(time.perf_counter() - began)
    return [min(samples[side :: len(actions)]) for side in range(len(actions))]


def beside_peers(name, executable, arguments):
    """Our time and each peer's, all with NumPy arrays in and out."""
    import peers

    times = {}
    for label, functions in (("NumPy", peers.NUMPY), ("Numba", peers.NUMBA)):
        if name in functions:
            sides = [functools.partial(side, *arguments) for side in (executable, functions[name])]
            result = sides[1]()
            check(f"{name} in {label}", sides[0](), result if isinstance(result, tuple) else [result])
            times[label] = timing.in_turn(sides, seconds=0.05, rounds=3, pause=0.15)
    return times


def measure(name, function, inputs, options):
    import jax

    client = xc.ClientLibrary.get_or_create_local_client("cpu")
    debug_options = xc.DebugOptions(cpu="x86-64-v3" if options.avx2 else None)
    arguments = inputs(np.random.default_rng(0))
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    text, theirs, on_their_device = lowered.as_text(), lowered.compile(), jax.device_put(arguments)

    ours = client.compile(client.load_stablehlo(text), debug_options=debug_options)
    on_our_device = [client.transfer_to_server(argument) for argument in arguments]
    check(name, client.transfer(ours.run(on_our_device)), jax.tree.leaves(theirs(*on_their_device)))
    if options.check:
        return None
    sides = [lambda: ours.run(on_our_device), lambda: jax.block_until_ready(theirs(*on_their_device))]
    run = timing.in_turn(sides, rounds=options.rounds)
    compiler = xc.Compiler.get_for_platform("cpu")
    scratch = compiler.compile(parse_stablehlo(text)).machine_code.scratch_size
    if options.profile:
        profile, computation = xc.ExecutionProfile(per_kernel=True), client.load_stablehlo(text)
        for _ in range(5):
            client.execute(computation, on_our_device, profile=profile)
        print(profile)
    return {
        **(beside_peers(name, ours, arguments) if options.peers else {}),
        "run": run,
        "scratch": [scratch, theirs.memory_analysis().temp_size_in_bytes],
    }


def mean_ratio(rows, key, floor=0):
    """The geometric mean of jaxlib's figure over ours."""
    return statistics.geometric_mean(max(row[key][1], floor) / max(row[key][0], floor) for row in rows)


def report(label, rows):
    """Scratch under a page counts as a page, since either side may need none."""
    run, scratch = mean_ratio(rows, "run"), mean_ratio(rows, "scratch", 4096)
    ours, theirs = map(timing.format_seconds, rows[0]["run"]) if len(rows) == 1 else ("", "")
    print(
        f"{label:32}{ours:>10}{theirs:>10}{run:8.2f}×{scratch:10.2f}×",
        *(
            f" {peer} {mean_ratio(rows, peer):.2f}×"
            for peer in ("NumPy", "Numba")
            if len(rows) == 1 and peer in rows[0]
        ),
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--set", default="workloads", help="the module that holds WORKLOADS")
    parser.add_argument("--avx2", action="store_true", help="hold both sides to AVX2")
    parser.add_argument("--peers", action="store_true", help="add NumPy and Numba, where they can express a program")
    parser.add_argument("--profile", action="store_true", help="print the time of each kernel")
    parser.add_argument("--check", action="store_true", help="compare results, and time nothing")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.avx2:
        os.environ["XLA_FLAGS"] = "--xla_cpu_max_isa=AVX2"
    programs = importlib.import_module(options.set).WORKLOADS
    chosen = {name: row for name, row in programs.items() if not options.names or {name, row[0]} & set(options.names)}
    if options.check:
        for name, (_, function, inputs) in chosen.items():
            measure(name, function, inputs, options)
            print(name, "agrees")
        return
    print(f"{'':32}{'run':>10}{'jaxlib':>10}{'ratio':>9}{'scratch':>11}")
    results = {}
    for name, (family, function, inputs) in chosen.items():
        results[name] = {"family": family, **measure(name, function, inputs, options)}
        report(name, [results[name]])
    print()
    for family in dict.fromkeys(row["family"] for row in results.values()):
        report(family, [row for row in results.values() if row["family"] == family])
    report("all", list(results.values()))
    timing.save(options.set + "_avx2" * options.avx2, results)


if __name__ == "__main__":
    main()
