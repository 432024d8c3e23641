"""A new process, from its first import to the first result of a StableHLO file, beside jaxlib.

Run `python -m compileall src` first if the package is an editable install without bytecode.
"""

import statistics
import subprocess
import sys
import tempfile

import jax
import numpy as np
import timing
from workloads import WORKLOADS

SCRIPT = """
import sys, time
began = time.perf_counter()
import numpy as np
text, arguments = open(sys.argv[1] + "/program.mlir").read(), list(np.load(sys.argv[1] + "/arguments.npz").values())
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


def seconds(body, folder):
    return float(subprocess.check_output([sys.executable, "-c", SCRIPT.format(body), folder]))


def main():
    results = {}
    for name in ("kalman_filter", "layer_norm", "mlp_train_step"):
        _, function, inputs = WORKLOADS[name]
        arguments = inputs(np.random.default_rng(0))
        with tempfile.TemporaryDirectory() as folder:
            with open(f"{folder}/program.mlir", "w") as file:
                file.write(jax.jit(function).lower(*arguments).as_text())
            np.savez(f"{folder}/arguments.npz", *arguments)
            samples = [[seconds(body, folder) for body in (OURS, THEIRS)] for _ in range(5)]
        ours, theirs = results[name] = [statistics.median(side) for side in zip(*samples, strict=True)]
        print(f"{name:16}{timing.format_seconds(ours):>10}{timing.format_seconds(theirs):>10}{theirs / ours:8.2f}×")
    timing.save("startup", results)


if __name__ == "__main__":
    main()
