"""What `jax.disable_jit`, `jax.debug_nans` and `jax.debug_infs` ask of a call."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xlacore.jax import internals, leaves
from xlacore.service.handles import GlobalData


@contextlib.contextmanager
def unchecked() -> Iterator[None]:
    with jax.debug_nans(False), jax.debug_infs(False):
        yield


def on_host(tree: Any) -> Any:
    """With a NumPy array for each `GlobalData`. No call consumes those, so a second one can follow."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, GlobalData) else leaf, tree)


def as_jax_arrays(tree: Any) -> Any:
    """With leaves of the types that tracing gives them, which have `.at` and do not share the caller's memory."""

    def convert(leaf: Any) -> Any:
        _, dtype, is_weak = leaves.type_of(leaf)
        if isinstance(leaf, jax.Array) or dtype == jax.dtypes.float0:
            return leaf
        return jnp.array(leaf if is_weak else np.asarray(leaf, dtype))

    with unchecked():
        return jax.tree.map(convert, tree)


def invalid_value(results: Any) -> str | None:
    """The name of a value in the results that JAX's options forbid, if there is one."""
    for leaf in jax.tree.leaves(results):
        if jnp.issubdtype(leaves.type_of(leaf)[1], jnp.inexact):
            array = np.asarray(leaf)
            if internals.debug_nans.value and np.isnan(array).any():
                return "nan"
            if internals.debug_infs.value and np.isinf(array).any():
                return "inf"
    return None
