"""Prints the table of errors in docs/numerics.md: `python tools/sweep_math.py [--count N] [OPCODE ...]`.

It runs each function for every x86 level that this processor has, and compares with higher precision.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import sweeps
from support.lanes import TARGETS, run_complex_opcode, run_opcode


def real_errors(opcode, dtype, count):
    operands = sweeps.arguments(opcode, dtype, count // 20 if opcode in sweeps.SLOW_REFERENCES else count)
    exact = sweeps.reference(opcode, *operands)
    errors = (sweeps.ulp_errors(run_opcode(opcode, *operands, target=t), exact).max() for t in TARGETS.values())
    return " / ".join(f"{error:.1f}" for error in errors)


def complex_error(opcode, dtype, count):
    if opcode not in sweeps.COMPLEX_FUNCTIONS:
        return ""
    z = sweeps.complex_arguments(dtype, count // 4)
    return f"{sweeps.complex_ulp_errors(opcode, run_complex_opcode(opcode, z), z).max():.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("opcodes", nargs="*", default=list(sweeps.FUNCTIONS | sweeps.COMPLEX_FUNCTIONS))
    parser.add_argument("--count", type=int, default=200_000, help="arguments in each range")
    options = parser.parse_args()
    print(f"Real types: {' / '.join(TARGETS)}\n\n| Op | f32 | f64 | c64 | c128 |\n|---|---|---|---|---|")
    for opcode in options.opcodes:
        cells = [real_errors(opcode, t, options.count) if opcode in sweeps.FUNCTIONS else "" for t in ("f4", "f8")]
        cells += [complex_error(opcode, t, options.count) for t in (np.complex64, np.complex128)]
        print(f"| `{opcode}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
