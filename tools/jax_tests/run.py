"""Runs JAX's own tests through the plugin, and compares the outcomes with jaxlib's.

Each file runs in a process of its own, which is started again after a crash or a timeout. Outcomes are kept in the
results folder, so a second run goes on where the first stopped. jaxlib runs only what did not pass on xlacore, unless
--exact is given. The status is 1 if a test that passes on jaxlib does not pass here and is not an expected failure.
"""

import argparse
import collections
import fnmatch
import os
import subprocess
import sys
from pathlib import Path

from journal import Journal

HERE = Path(__file__).resolve().parent
# About GPUs, TPUs, Mosaic or several processes. Pallas and the rest of these are in subfolders.
NOT_FOR_ONE_CPU_HOST = (
    "*gpu*",
    "*tpu*",
    "*mosaic*",
    "cudnn_*",
    "magma_*",
    "pgle_*",
    "distributed_*",
    "fused_attention_*",
)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="`tests` in a checkout of JAX, at the installed version's tag")
    parser.add_argument("files", nargs="*", help="names or patterns, such as api_test or 'lax_*'; by default all")
    parser.add_argument("-k", default="", help="run only the tests that match, as in pytest")
    parser.add_argument("--results", type=Path, default=Path("build/jax-tests"))
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each test")
    parser.add_argument("--retry", action="store_true", help="run again what did not pass on xlacore")
    parser.add_argument("--exact", action="store_true", help="run every test on jaxlib too")
    parser.add_argument("--report", action="store_true", help="run nothing")
    return parser.parse_intermixed_args()


def chosen_files(folder, patterns):
    files = sorted(folder.resolve().glob("*_test.py"))
    if patterns:
        return [file for pattern in patterns for file in files if fnmatch.fnmatch(file.stem, Path(pattern).stem)]
    return [file for file in files if not any(fnmatch.fnmatch(file.name, each) for each in NOT_FOR_ONE_CPU_HOST)]


def expected_failures():
    """Each pattern's reason."""
    reasons, reason = {}, None
    for line in (HERE / "expected_failures.txt").read_text().splitlines():
        if line.startswith("#"):
            reason = line.lstrip("# ")
        elif line.strip():
            reasons[line.strip()] = reason
    return reasons


def run_file(file, platform, journal, arguments, unless_passed_in=None):
    """Until every test has an outcome."""
    environment = {
        "JAX_NUM_GENERATED_CASES": "1",
        "XLACORE_CACHE_DIR": "",
        **os.environ,
        "JAX_PLATFORMS": platform,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")])),
    }
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "recorder", "-p", "no:cacheprovider"]
    command += [str(file), "-k", arguments.k, f"--journal={journal.path}", f"--seconds={arguments.timeout}"]
    command += [f"--unless-passed-in={unless_passed_in.path}"] if unless_passed_in else []
    with journal.path.with_suffix(".log").open("a") as log:
        while True:
            status = subprocess.run(command, cwd=file.parent, env=environment, stdout=log, stderr=log).returncode
            if not journal.close_unfinished(status, arguments.timeout):
                break
    if status not in (0, 1, 5):  # pytest's codes for a run that reached its end.
        journal.record(file.name, "crashed", f"pytest ended with the status {status}, outside any test")


def report(file, ours, theirs, reasons):
    """Prints the unexpected failures, and returns the counts."""
    counts = collections.Counter()
    for test, (outcome, message) in ours.items():
        on_jaxlib = theirs.get(test, ("passed",))[0]
        is_expected = any(fnmatch.fnmatchcase(test, pattern) for pattern in reasons)
        ends_badly = outcome in ("crashed", "timed out") and outcome != on_jaxlib  # Even where jaxlib fails.
        if on_jaxlib != "passed" and not ends_badly:
            counts["not on jaxlib"] += 1
        elif outcome == "passed":
            counts["passed"] += 1
        elif is_expected:
            counts["expected failures"] += 1
        else:
            counts["failed"] += 1
            print(f"  {outcome}: {test}: {message:.200}")
    print(f"{file.stem}: {describe(counts)}", flush=True)
    return counts


def describe(counts):
    return ", ".join(f"{counts[name]} {name}" for name in ("passed", "failed", "expected failures", "not on jaxlib"))


def main():
    arguments, reasons, total = parse_arguments(), expected_failures(), collections.Counter()
    files = chosen_files(arguments.folder, arguments.files)
    if not files:
        sys.exit(f"{arguments.folder} has no such test files")
    for file in files:
        ours, theirs = (
            Journal(arguments.results.resolve() / side / f"{file.stem}.jsonl") for side in ("xlacore", "cpu")
        )
        if not arguments.report:
            ours.forget(lambda test, outcome: outcome == "started" or (arguments.retry and outcome != "passed"))
            theirs.forget(lambda test, outcome: outcome == "started")
            run_file(file, "xlacore", ours, arguments)
            unpassed = {test for test, (outcome, _) in ours.outcomes().items() if outcome != "passed"}
            if arguments.exact or unpassed - theirs.outcomes().keys():
                run_file(file, "cpu", theirs, arguments, None if arguments.exact else ours)
        total += report(file, ours.outcomes(), theirs.outcomes(), reasons)
    compared = total["passed"] + total["failed"] + total["expected failures"]
    print(f"In all: {describe(total)}; {total['passed'] / max(compared, 1):.2%} of those that pass on jaxlib")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
