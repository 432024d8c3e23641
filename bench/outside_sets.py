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
    folder = pathlib.Path(os.environ["XLACORE_NPBENCH_DIR"])
    sys.path.insert(0, str(folder))
    descriptions = {path.stem: json.loads(path.read_text())["benchmark"] for path in folder.glob("bench_info/*.json")}
    preset = name.removeprefix("npbench-")
    return {
        label: functools.partial(_lowered, description, preset)
        for label, description in sorted(descriptions.items())
        if any((folder / "npbench/benchmarks" / description["relative_path"]).glob("*_jax.py"))
    }


def _stored(path):
    with np.load(path) as file:
        return file["text"].tobytes().decode(), [file[f"arr_{number}"] for number in range(len(file) - 1)]


def _lowered(description, preset):
    """As NPBench calls it: an argument is traced unless the kernel's own `jit` makes it static."""
    import jax

    jax.config.update("jax_enable_x64", True)
    module = f"npbench.benchmarks.{description['relative_path'].replace('/', '.')}.{description['module_name']}"
    values = dict(description["parameters"][preset])
    if setup := description.get("init"):
        made = getattr(importlib.import_module(module), setup["func_name"])(*map(values.get, setup["input_args"]))
        values.update(zip(setup["output_args"], made if isinstance(made, tuple) else [made], strict=True))
    kernel = getattr(importlib.import_module(f"{module}_jax"), description["func_name"])
    arguments = [values[name] for name in description["input_args"]]
    if hasattr(kernel, "_jit_info"):
        kernel, static = kernel.__wrapped__, kernel._jit_info.static_argnums
    else:
        static = [number for number, argument in enumerate(arguments) if not isinstance(argument, np.ndarray)]
    text = jax.jit(kernel, static_argnums=static, keep_unused=True).lower(*arguments).as_text()
    return text, [np.asarray(argument) for number, argument in enumerate(arguments) if number not in static]
