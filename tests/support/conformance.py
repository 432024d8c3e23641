"""Runs the StableHLO project's test files, with their inputs passed as parameters.

    XLACORE_STABLEHLO_DIR=../shared/stablehlo python tests/support/conformance.py [--platform P] [PATTERN ...]

The folder holds `testdata/` and `math/`. A pattern is a regular expression for names such as `math/log_float32`.
"""

import argparse
import os
import re
import sys
from pathlib import Path

import numpy as np

import xlacore as xc
from xlacore.formats.stablehlo import parse_stablehlo
from xlacore.hlo import compose
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.ops import make

FOLDER_VARIABLE = "XLACORE_STABLEHLO_DIR"

# Files whose expected values are themselves off. tests/formats/test_conformance.py shows it for each.
WRONGLY_EXPECTED = (
    "testdata/cosh_float32_20_20_chlo",
    "testdata/sinh_float32_20_20_chlo",
    "math/exponential_complex64",
    "math/exponential_complex128",
)

_CHECK_OP = re.compile(r"check\.expect_close (%\S+), (%\S+), max_ulp_difference = (\d+) : (.*)")
_CHECK_CALL = (
    r'stablehlo.custom_call @check.expect_close(\1, \2) {backend_config = "\3", has_side_effect = true} : (\4) -> ()'
)


def files():
    """Each file by its name, or none if the folder is not set."""
    folder = os.environ.get(FOLDER_VARIABLE)
    paths = sorted(Path(folder).glob("*/*.mlir")) if folder else []
    return {f"{path.parent.name}/{path.stem}": path for path in paths}


def _value(instruction):
    return Evaluator().run(HloComputation.reaching("value", [], instruction), [])


def prepare(text):
    """The program with parameters for inputs and the checked values for results; its arguments; and the checks."""
    entry = parse_stablehlo(_CHECK_OP.sub(_CHECK_CALL, text)).entry
    checks = [i for i in entry.effects if i.opcode == "custom-call" and i["target"].startswith("check.")]
    assert checks, "the file checks nothing"
    inputs = [i for i in entry.instructions if i.opcode == "call" and i["to_apply"].name in ("inputs", "samples")]
    inputs = inputs or [i for i in entry.instructions if i.opcode == "constant"]
    replaced = {old: compose.parameter(number, old.shape) for number, old in enumerate(inputs)}
    parameters = list(replaced.values())
    for old in entry.instructions:
        if old not in replaced:
            replaced[old] = old.with_operands(replaced[operand] for operand in old.operands)
    root = make("tuple", *(replaced[check.operands[0]] for check in checks))
    module = HloModule("conformance", HloComputation.reaching("main", parameters, root))
    return module, [_value(old) for old in inputs], [(check, _value(check.operands[1])) for check in checks]


def run(client, module, arguments):
    return client.compile(client.load_module(module))(*arguments)


def parts(array):
    """Real numbers, flat: a complex one gives two."""
    array = np.ascontiguousarray(array).ravel()
    return array.view(array.real.dtype) if array.dtype.kind == "c" else array


def ulp_distance(actual, expected):
    """As StableHLO counts it: NaNs are equal, and an infinity is far from all but itself."""
    unsigned = np.dtype(f"u{actual.itemsize}")
    sign = unsigned.type(1 << (8 * actual.itemsize - 1))
    a, b = actual.view(unsigned), expected.view(unsigned)
    low, high = np.sort([a & ~sign, b & ~sign], axis=0)
    distance = np.where((a ^ b) & sign, low + high, high - low).astype(np.float64)
    special = ~(np.isfinite(actual) & np.isfinite(expected))
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(special, np.where(same, 0, np.inf), distance)


@np.errstate(all="ignore")
def misses(check, actual, expected):
    """Which of `parts(actual)` fail the check."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    actual, expected = parts(actual), parts(expected)
    if actual.dtype.kind in "biu":
        return actual != expected
    distance = ulp_distance(actual, expected)
    match check["target"]:
        case "check.expect_eq":
            return distance > 0
        case "check.expect_close":
            return distance > int(check["backend_config"] or 3)
        case "check.expect_almost_eq":
            return (distance > 0) & ~(np.abs(actual.astype(np.float64) - expected.astype(np.float64)) <= 0.001)
    raise AssertionError(f"unknown check {check['target']}")


def failure(client, name, path):
    """Why a file fails, or None. One that is disabled upstream may be off by a millionth of its largest value."""
    text = path.read_text()
    module, arguments, checks = prepare(text)
    results = run(client, module, arguments)
    for actual, (check, expected) in zip(results, checks, strict=True):
        failed = misses(check, actual, expected)
        if "RUN-DISABLED" in text and failed.any():
            wanted = parts(expected).astype(np.float64)
            error = np.abs(parts(actual)[failed] - wanted[failed])
            failed[failed] = ~(error <= 1e-6 * np.abs(wanted[np.isfinite(wanted)]).max())
        if (wrong := np.flatnonzero(failed)).size and name not in WRONGLY_EXPECTED:
            first = wrong[0]
            return (
                f"{check['target']}: {wrong.size} of {parts(actual).size} differ; "
                f"at {first}, got {parts(actual)[first]!r} for {parts(expected)[first]!r}"
            )
    return None


def failures(platform, paths):
    """Yields the name of each file that fails, and why."""
    client = xc.ClientLibrary.get_or_create_local_client(platform)
    for name, path in paths.items():
        try:
            reason = failure(client, name, path)
        except Exception as error:
            reason = f"{type(error).__name__}: {error!s:.300}"
        if reason:
            yield name, reason


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--platform", default="cpu")
    options = parser.parse_args()
    chosen = {name: path for name, path in files().items() if any(re.search(p, name) for p in options.patterns)}
    if not chosen:
        parser.error(f"no file matches; is {FOLDER_VARIABLE} set?")
    failed = 0
    for name, reason in failures(options.platform, chosen):
        failed += 1
        print(f"{name}: {reason}", flush=True)
    print(f"{len(chosen) - failed} of {len(chosen)} files pass on {options.platform}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
