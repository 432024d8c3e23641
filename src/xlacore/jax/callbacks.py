"""`jax.debug.print`, `pure_callback` and `io_callback`, as custom calls of one registered target."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from xlacore.errors import FailedPreconditionError
from xlacore.hlo.custom_calls import register_custom_call
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.shape import Shape

JAX_TARGETS = ("xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback")
_TARGET = "jax_python_callback"
_numbers = itertools.count()


class _Callback(str):
    """A call's `backend_config` that carries its function, which so lives as long as any program that calls it."""

    function: Callable[..., Any]
    takes_token: bool


def callback(
    function: Callable[..., Any], operands: Sequence[Instruction], shape: Shape, effectful: bool
) -> Instruction:
    config = _Callback(next(_numbers))
    config.function, config.takes_token = function, any(operand.shape.is_token for operand in operands)
    return make("custom-call", *operands, target=_TARGET, shape=shape, has_side_effect=effectful, backend_config=config)


def _call(*operands: Any, backend_config: str) -> Any:
    if not isinstance(backend_config, _Callback):
        raise FailedPreconditionError("a JAX callback runs only in the process that traced it, and is not saved")
    results = (
        backend_config.function(None, *operands)[1:]
        if backend_config.takes_token
        else backend_config.function(*operands)
    )
    return results[0] if len(results) == 1 else results


register_custom_call(_TARGET, _call, takes_config=True)
