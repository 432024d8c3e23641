"""Times whole scripts of other libraries, unchanged, from a cold start: on jaxlib, and through the plugin.

    python bench/scripts.py [NAME ...]

Each of bench/scripts/ ends by printing some numbers, which must agree. xlacore runs with an empty cache and then with
the cache that this left; jaxlib runs with its defaults. A script whose library is not installed is skipped.
"""

import argparse
import importlib.util
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile

import numpy as np
import timing

FOLDER = pathlib.Path(__file__).parent / "scripts"
# Rounding in another order moves a training run a little, and a chain of samples altogether: those agree only to
# their Monte Carlo error, which is under a tenth of this.
TOLERANCE = 0.01


def run(script, platform, cache):
    """The script's numbers, and its seconds."""
    environment = {**os.environ, "JAX_PLATFORMS": platform, "XLACORE_CACHE_DIR": cache, "XLACORE_COLD_COMPILES": ""}
    output, seconds = timing.timed(lambda: subprocess.check_output([sys.executable, script], env=environment))
    return np.array(output.splitlines()[-1].split(), float), seconds


def measure(script):
    """The seconds on jaxlib, on xlacore, and on xlacore with its cache warm."""
    with tempfile.TemporaryDirectory() as cache:
        runs = [run(script, platform, cache) for platform in ("cpu", "xlacore", "xlacore")]
    for numbers, _ in runs[1:]:
        np.testing.assert_allclose(numbers, runs[0][0], rtol=TOLERANCE, err_msg=script.stem)
    return [seconds for _, seconds in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    print(f"{'':20}{'jaxlib':>10}{'xlacore':>10}{'ratio':>8}{'cached':>10}{'ratio':>8}")
    results = {}
    for script in sorted(FOLDER.glob("*.py")):
        if (options.names and script.stem not in options.names) or not importlib.util.find_spec(
            script.stem.split("_")[0]
        ):
            continue
        theirs, *ours = results[script.stem] = np.min([measure(script) for _ in range(options.rounds)], 0).tolist()
        print(f"{script.stem:20}{theirs:8.2f} s", *(f"{x:7.2f} s{theirs / x:7.2f}×" for x in ours), flush=True)
    for label, side in ("cold", 1), ("cached", 2):
        ratios = [times[0] / times[side] for times in results.values()]
        print(
            f"{label}: geometric mean {statistics.geometric_mean(ratios):.2f}×, "
            f"median {statistics.median(ratios):.2f}×, worst {min(ratios):.2f}×"
        )
    timing.save("scripts", results)


if __name__ == "__main__":
    main()
