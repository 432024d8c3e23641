"""`jax.debug.print`, `pure_callback` and `io_callback`, as custom calls of one target."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from xlacore.errors import FailedPreconditionError
from xlacore.formats.foreign import CustomCall, Meanings
from xlacore.hlo.custom_calls import register_host_call
from xlacore.hlo.environment import RunEnvironment
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.values import copy_of

PARTITIONED = "xla_ffi_partitioned_python_cpu_callback"  # For each device, with its tiles.
_JAX_TARGETS = ("xla_ffi_python_cpu_callback", PARTITIONED)
_TARGET = "jax_python_callback"
_numbers = itertools.count()


class _Bound(str):
    """A call's `backend_config` that carries its function, which so lives as long as any program that calls it."""

    function: Callable[..., Any]


def meanings(functions: Sequence[Callable[..., Any]] | None) -> Meanings:
    """For the importer. Without the functions, a call has an index into the `callbacks` of each run's user data."""

    def translate(call: CustomCall) -> Instruction:
        index = call.config.of(int, "index")
        config = str(index)
        if functions is not None:
            config = _Bound(next(_numbers))
            config.function = functions[index]
        return make(
            "custom-call",
            *call.operands,
            target=_TARGET,
            shape=call.shape,
            has_side_effect=call.has_side_effect,
            backend_config=config,
        )

    return dict.fromkeys(_JAX_TARGETS, translate)


def is_callback(instruction: Instruction) -> bool:
    return instruction.opcode == "custom-call" and instruction["target"] == _TARGET


def _call(environment: RunEnvironment, instruction: Instruction, operands: Sequence[Any]) -> Any:
    config = instruction["backend_config"]
    if isinstance(config, _Bound):
        function = config.function
    elif environment.user_data is not None:
        function = environment.user_data.callbacks[int(config)]
    else:
        raise FailedPreconditionError("a JAX callback runs only in the process that traced it, and is not saved")
    # JAX checks the results' types. The function may keep what it is given, and reuse what it returns.
    results = tuple(function(*map(copy_of, operands)))
    if instruction.shape.is_token or (instruction.shape.elements and instruction.shape.elements[0].is_token):
        results = (None, *results[1:])
    if environment.destinations is None:
        results = copy_of(results)
    return results if instruction.shape.is_tuple else results[0]


register_host_call(_TARGET, _call)
