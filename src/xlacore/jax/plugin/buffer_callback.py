"""JAX's `buffer_callback`: an FFI call whose handler is a Python function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from xlacore._ext.dlpack import export_array
from xlacore.hlo.environment import RunEnvironment

TARGET = "xla_buffer_python_cpu_callback"


class _Context:
    """As `jax.experimental.buffer_callback.ExecutionContext`."""

    @property
    def stage(self) -> Any:
        from jax.experimental.buffer_callback import ExecutionStage

        return ExecutionStage.EXECUTE

    @property
    def stream(self) -> int:
        raise jax.errors.JaxRuntimeError("XLA FFI GPU context is not available")


class _Buffer(np.ndarray[Any, Any]):
    """As `jax.experimental.buffer_callback.Buffer`."""

    @property
    def writeable(self) -> bool:
        return self.flags.writeable

    def __dlpack__(self, /, **options: Any) -> Any:
        return export_array(np.asarray(self), options)


def function(index: int) -> Callable[[RunEnvironment, Sequence[Any], Sequence[Any]], None]:
    def call(environment: RunEnvironment, operands: Sequence[Any], results: Sequence[Any]) -> None:
        buffers = [None if array is None else array.view(_Buffer) for array in (*operands, *results)]
        environment.user_data.callbacks[index](_Context(), *buffers)

    return call
