"""Runs NPBench's NumPy kernels, unchanged, under `xlacore.jit`, and times them beside NumPy and Numba.

    python bench/numpy_jit.py [--preset S] [--seconds 120] [--no-numba] [NAME ...]

XLACORE_NPBENCH_DIR is a checkout of NPBench. Each kernel has a process of its own, so that its first call is cold.
Numba runs NPBench's own version for it, in nopython mode. A kernel that gets the warning about long Python loops is
checked and timed, and left out of the means.
"""

import argparse
import copy
import json
import statistics
import subprocess
import sys
import warnings

import numpy as np
import outside_sets
import timing
from outside import agrees

import xlacore as xc


def outcome(function, arguments):
    """Its results and its arguments afterwards, and the seconds that it took."""
    arguments = copy.deepcopy(arguments)
    result, seconds = timing.timed(lambda: function(*arguments))
    results = result if isinstance(result, tuple) else () if result is None else (result,)
    return [*results, *arguments], seconds


def measure(kernel, options):
    plain, arguments = kernel.function("numpy"), kernel.arguments(options.preset)
    expected, _ = outcome(plain, arguments)
    with warnings.catch_warnings(record=True, action="always", category=xc.UnrollingWarning) as caught:
        try:
            actual, first = outcome(jitted := xc.jit(plain), arguments)
        except xc.TracingError as error:
            return {"refused": str(error).partition(": ")[2].partition(". ")[0]}
    if not all(
        np.asarray(a).dtype == np.asarray(b).dtype and agrees(a, b) for a, b in zip(actual, expected, strict=True)
    ):
        return {"refused": "DIFFERS from NumPy"}
    row = {"is_long": any(each.category is xc.UnrollingWarning for each in caught), "first": first}
    sides = {"xlacore": jitted, "NumPy": plain}
    if not options.no_numba and (
        numba := getattr(kernel.module("numba_n"), plain.__name__, None) if has_numba(kernel) else None
    ):
        row["Numba's first"], sides["Numba"] = outcome(numba, arguments)[1], numba
    turns = [[outcome(function, arguments)[1] for function in sides.values()] for _ in range(options.rounds)]
    return row | dict(zip(sides, map(statistics.median, zip(*turns, strict=True)), strict=True))


def has_numba(kernel):
    try:
        return bool(kernel.module("numba_n"))
    except ModuleNotFoundError as error:
        if error.name == "numba":
            raise
        return False


def in_own_process(name, options):
    command = [sys.executable, __file__, "--alone", name, f"--preset={options.preset}", f"--rounds={options.rounds}"]
    try:
        output = subprocess.check_output(command + ["--no-numba"] * options.no_numba, timeout=options.seconds)
    except subprocess.TimeoutExpired:
        return {"refused": f"TOOK over {options.seconds} s"}
    return json.loads(output.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--preset", default="S")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=120, help="the longest that one kernel may take")
    parser.add_argument("--no-numba", action="store_true")
    parser.add_argument("--alone", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    kernels = outside_sets.npbench_kernels("numpy")
    if options.alone:
        return print(json.dumps(measure(kernels[options.names[0]], options)))
    print(f"{'':26}{'run':>10}{'NumPy':>9}{'Numba':>9}{'first call':>12}{'Numba':>9}")
    rows = {}
    for name in options.names or kernels:
        if "refused" in (row := in_own_process(name, options)):
            print(f"{name:26}{row['refused']:.90}", flush=True)
            continue
        rows[name] = row
        peers = [("NumPy", "xlacore"), ("Numba", "xlacore"), ("Numba's first", "first")]
        numpy, numba, sooner = (f"{row[peer] / row[own]:8.2f}×" if peer in row else " " * 9 for peer, own in peers)
        run, first = (timing.format_seconds(row[key]) for key in ("xlacore", "first"))
        print(f"{name:26}{run:>10}{numpy}{numba}{first:>12}{sooner}{'  long loops' * row['is_long']}", flush=True)
    print(f"{len(rows)} of {len(options.names or kernels)} run and agree; without long loops:")
    for peer, own in [("NumPy", "xlacore"), ("Numba", "xlacore"), ("Numba's first", "first")]:
        if ratios := {name: row[peer] / row[own] for name, row in rows.items() if peer in row and not row["is_long"]}:
            print(f"{len(ratios)} beside {peer}: ", end="")
            timing.print_summary(ratios)
    timing.save(f"numpy_jit_{options.preset}", rows)


if __name__ == "__main__":
    main()
