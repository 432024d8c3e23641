"""A stand-in for `jax.jit`: JAX traces and differentiates, and xlacore compiles and runs."""

import importlib.util

if importlib.util.find_spec("jax") is None:
    raise ModuleNotFoundError("xlacore.jax needs JAX: pip install 'xlacore[jax]'", name="jax")

from xlacore.jax.function import Jitted, jit

__all__ = ["Jitted", "jit"]
