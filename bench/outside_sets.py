"""Programs that others wrote, each as StableHLO text and arguments, from folders that variables name.

XLACORE_PROGRAMS_DIR holds .npz files: the text as bytes under `text`, and the arguments as `arr_0` on.
XLACORE_NPBENCH_DIR is a checkout of NPBench (spcl/npbench), whose JAX kernels are lowered at one of its presets.
"""

import functools
import importlib
import json
import os
import pathlib
import sys

import numpy as np

SETS = ("programs", "npbench-S", "npbench-M")


def cases(name):
    """For each program's name, a function that gives its text and its arguments."""
    if name == "programs":
        files = sorted(pathlib.Path(os.environ["XLACORE_PROGRAMS_DIR"]).glob("*.npz"))
        return {path.stem: functools.partial(_stored, path) for path in files}
    preset = name.removeprefix("npbench-")
    return {label: functools.partial(_lowered, kernel, preset) for label, kernel in npbench_kernels("jax").items()}


class Kernel:
    """One of NPBench's, by its description."""

    def __init__(self, description):
        self._description = description
        self._module = (
            f"npbench.benchmarks.{description['relative_path'].replace('/', '.')}.{description['module_name']}"
        )

    def module(self, framework):
        return importlib.import_module(f"{self._module}_{framework}")

    def function(self, framework):
        return getattr(self.module(framework), self._description["func_name"])

    def arguments(self, preset):
        values = dict(self._description["parameters"][preset])
        if setup := self._description.get("init"):
            initialise = getattr(importlib.import_module(self._module), setup["func_name"])
            made = initialise(*map(values.get, setup["input_args"]))
            values.update(zip(setup["output_args"], made if isinstance(made, tuple) else [made], strict=True))
        return [values[name] for name in self._description["input_args"]]


def npbench_kernels(framework):
    """By name, those that are written for it."""
    folder = pathlib.Path(os.environ["XLACORE_NPBENCH_DIR"])
    sys.path.insert(0, str(folder))
    descriptions = {path.stem: json.loads(path.read_text())["benchmark"] for path in folder.glob("bench_info/*.json")}
    return {
        label: Kernel(description)
        for label, description in sorted(descriptions.items())
        if any((folder / "npbench/benchmarks" / description["relative_path"]).glob(f"*_{framework}.py"))
    }


def _stored(path):
    with np.load(path) as file:
        return file["text"].tobytes().decode(), [file[f"arr_{number}"] for number in range(len(file) - 1)]


def _lowered(benchmark, preset):
    """As NPBench calls it: an argument is traced unless the kernel's own `jit` makes it static."""
    import jax

    jax.config.update("jax_enable_x64", True)
    kernel, arguments = benchmark.function("jax"), benchmark.arguments(preset)
    if hasattr(kernel, "_jit_info"):
        kernel, static = kernel.__wrapped__, kernel._jit_info.static_argnums
    else:
        static = [number for number, argument in enumerate(arguments) if not isinstance(argument, np.ndarray)]
    text = jax.jit(kernel, static_argnums=static, keep_unused=True).lower(*arguments).as_text()
    return text, [np.asarray(argument) for number, argument in enumerate(arguments) if number not in static]
