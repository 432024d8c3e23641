"""Builds xlacore and puts it through everything on this machine's GPU; then prints a short table.

    python tools/gpu_check.py [--wheels DIR] [--simulate] [PART ...]

It installs into build/gpu, and uses whatever this Python has already. It needs the network only for what is neither
there nor among the wheels. Each part's whole output goes to a log beside that. With `--simulate` it needs no GPU.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "build" / "gpu"
SITE = FOLDER / "site"
# What each module comes from.
NEEDS = {
    "scikit_build_core": "scikit-build-core", "Cython": "cython", "numpy": "numpy", "llvmlite": "llvmlite==0.50.*",
    "ml_dtypes": "ml_dtypes", "google.protobuf": "protobuf", "pytest": "pytest", "scipy": "scipy", "jax": "jax",
    "flax": "flax", "optax": "optax", "platformdirs": "platformdirs",
}  # fmt: skip
GPU_NEEDS = {
    "pycuda": "pycuda",
    "cuda.bindings": "cuda-bindings",
    "cuda.pathfinder": "cuda-pathfinder",
    "jax": "jax[cuda13]",
}
PARTS = ("ops", "random", "client", "stablehlo", "memcheck", "racecheck", "bench")
PART_SECONDS = 3600
PROBE = "import xlacore; print(xlacore.ClientLibrary.get_or_create_local_client('cuda').platform.describe_devices()[0])"


def is_present(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def build(options, environment):
    shutil.rmtree(SITE, ignore_errors=True)
    SITE.mkdir(parents=True)

    def install(*arguments):
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--target", SITE]
        if subprocess.run([*command, *arguments], env=environment).returncode:
            sys.exit(f"cannot install {' '.join(map(str, arguments))}")
        importlib.invalidate_caches()

    if options.wheels:
        install("--no-index", "--no-deps", *sorted(options.wheels.glob("*.whl")))
    sys.path.insert(0, str(SITE))
    needs = NEEDS if options.simulate else NEEDS | GPU_NEEDS
    if missing := [package for module, package in needs.items() if not is_present(module)]:
        install(*missing)
    install("--no-index", "--no-deps", "--no-build-isolation", ROOT)


def command_of(part, options, environment):
    """A command, or else why the part cannot run."""
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    script = [sys.executable, *["tests/support/gpu/simulator.py"] * options.simulate]
    if part == "ops":
        return [*pytest, "tests/backends/cuda", "-k", "not random_programs and not benchmark"]
    if part == "random":
        return [*pytest, "tests/backends/cuda/test_programs.py", "-k", "random_programs"]
    if part == "client":
        return [*pytest, "tests/client", "tests/service", "tests/programs/test_known_hazards.py", "-k", "cuda"]
    if part == "stablehlo":
        if not Path(environment["XLACORE_STABLEHLO_DIR"]).is_dir():
            return "XLACORE_STABLEHLO_DIR names no folder"
        return [*script, "tests/support/conformance.py", "--platform", "cuda"]
    if part == "bench":
        return [*script, "bench/gpu.py", *["--tiny"] * options.simulate]
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}{os.pathsep}/usr/local/cuda/bin")
    if options.simulate or not sanitizer:
        return "compute-sanitizer needs a GPU" if options.simulate else "compute-sanitizer is not installed"
    sample = ["tests/backends/cuda/test_kernels.py", "-k", "(every_schedule and None) or small_loop or views"]
    return [sanitizer, "--tool", part, "--error-exitcode", "1", "--report-api-errors", "no", *pytest, *sample]


def run(part, command, environment):
    """Whether it passed, and its lines."""
    log = FOLDER / f"{part}.log"
    with log.open("w") as output:
        try:
            status = subprocess.run(
                command, cwd=ROOT, env=environment, stdout=output, stderr=output, timeout=PART_SECONDS
            ).returncode
        except subprocess.TimeoutExpired:
            return False, [f"still running after {PART_SECONDS} s"]
    return status == 0, log.read_text(errors="replace").splitlines() or [""]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--wheels", type=Path, help="a folder of wheels to install first")
    parser.add_argument("--simulate", action="store_true", help="run the kernels on the host")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    defaults = {"XLACORE_STABLEHLO_DIR": str(ROOT.parent / "shared" / "stablehlo"), "XLACORE_RANDOM_PROGRAMS": "500"}
    environment = {**defaults, **os.environ, "PYTHONPATH": str(SITE), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    build(options, environment)
    # Without a GPU, the tests would quietly use the simulator.
    if not options.simulate and subprocess.run([sys.executable, "-c", PROBE], env=environment).returncode:
        return "there is no usable GPU; --simulate runs without one"
    failed = False
    for part in options.parts or PARTS:
        command, start = command_of(part, options, environment), time.monotonic()
        if isinstance(command, str):
            print(f"{part:10} skipped  {command}", flush=True)
            continue
        passed, lines = run(part, command, environment)
        failed |= not passed
        is_table = passed and part == "bench"
        verdict, seconds = "passed" if passed else "FAILED", time.monotonic() - start
        print(f"{part:10} {verdict:8} {seconds:4.0f} s  {'' if is_table else lines[-1]}", flush=True)
        if is_table:
            print(*lines[len(lines) - 1 - lines[::-1].index("") :], sep="\n")
    print(f"\nThe logs are in {FOLDER}.")
    return failed


if __name__ == "__main__":
    sys.exit(main())
