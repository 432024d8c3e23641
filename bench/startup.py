"""A new process, from its first import to the first result of a StableHLO file, beside jaxlib.

Each side runs with no disk cache, and with its own filled by an earlier process.
Run `python -m compileall src` first if the package is an editable install without bytecode.
"""

import os
import statistics
import subprocess
import sys
import tempfile

import jax
import numpy as np
import timing
from caching import JAXLIB_WITH_CACHE
from workloads import WORKLOADS

SCRIPT = """
import sys, time
began = time.perf_counter()
import numpy as np
folder = sys.argv[1]
text, arguments = open(folder + "/program.mlir").read(), list(np.load(folder + "/arguments.npz").values())
{}
print(time.perf_counter() - began)
"""
OURS = """
import xlacore as xc
client = xc.ClientLibrary.get_or_create_local_client("cpu")
client.compile(client.load_stablehlo(text))(*arguments)
"""
THEIRS = """
import jax
from jax.extend import backend
jax.config.update("jax_enable_x64", True)
xla = backend.get_backend("cpu")
executable = xla.compile_and_load(text, xla.devices()[:1], backend.get_compile_options(1, 1))
[np.asarray(result) for result in executable.execute(jax.device_put(arguments))]
"""
THEIRS_CACHED = f"""{JAXLIB_WITH_CACHE}
jax.config.update("jax_enable_x64", True)
[np.asarray(result) for result in compile_text(text).execute(jax.device_put(arguments))]
"""


def seconds(body, folder, is_cached):
    environment = {**os.environ, "XLACORE_CACHE_DIR": f"{folder}/xlacore" * is_cached, "XLACORE_COLD_COMPILES": ""}
    return float(subprocess.check_output([sys.executable, "-c", SCRIPT.format(body), folder], env=environment))


def main():
    results, sides = {}, [(OURS, False), (THEIRS, False), (OURS, True), (THEIRS_CACHED, True)]
    print(f"{'':16}{'cold':>10}{'jaxlib':>10}{'ratio':>9}{'cached':>10}{'jaxlib':>10}{'ratio':>9}")
    for name in ("kalman_filter", "layer_norm", "mlp_train_step"):
        _, function, inputs = WORKLOADS[name]
        arguments = inputs(np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as folder:
            with open(f"{folder}/program.mlir", "w") as file:
                file.write(jax.jit(function).lower(*arguments).as_text())
            np.savez(f"{folder}/arguments.npz", *arguments)
            _, *samples = [[seconds(body, folder, is_cached) for body, is_cached in sides] for _ in range(6)]
        times = results[name] = [statistics.median(side) for side in zip(*samples, strict=True)]
        columns = [
            f"{timing.format_seconds(ours):>10}{timing.format_seconds(theirs):>10}{theirs / ours:8.2f}×"
            for ours, theirs in (times[:2], times[2:])
        ]
        print(f"{name:16}{''.join(columns)}")
    timing.save("startup", results)


if __name__ == "__main__":
    main()
