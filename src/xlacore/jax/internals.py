"""All that xlacore uses of JAX beyond its public interface."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax._src import config, core
from jax._src.interpreters import mlir, pxla
from jax._src.random import prng
from jax._src.sharding_impls import make_single_device_sharding

from xlacore.errors import UnimplementedError

# The values of all the options that change what a function traces to.
trace_context: Callable[[], tuple[Any, ...]] = config.trace_context
is_outside_transformations: Callable[[], bool] = core.trace_ctx.is_top_level
# Each has a `value`. Of these, only `disable_jit` is part of the trace context.
debug_nans, debug_infs, disable_jit = config.debug_nans, config.debug_infs, config.disable_jit
KeyArray: Any = prng.PRNGKeyArray


class Lowering(NamedTuple):
    text: str
    kept_leaves: list[int]  # JAX leaves out the arguments that are not used.
    callbacks: Sequence[Callable[..., Any]]


def lower(traced: Any) -> Lowering:
    """StableHLO as for the CPU, whichever devices JAX has."""
    parameters = mlir.LoweringParameters(hoist_constants_as_args=False)
    lowered = traced.lower(lowering_platforms=("cpu",), _private_parameters=parameters)
    details = lowered._lowering.compile_args
    if details.get("mut"):
        raise UnimplementedError("mutable array references (jax.Ref) cannot cross xlacore.jax.jit; pass arrays")
    return Lowering(lowered.as_text(), sorted(details["kept_var_idx"]), details["host_callbacks"])


def key_data(key: Any) -> Any:
    return key._base_array


def key_maker(dtype: Any, data_shape: tuple[int, ...]) -> Callable[[Any], Any]:
    """What `jax.random.wrap_key_data` does to a NumPy array, without working out its type each time."""
    aval, sharding_on = core.ShapedArray(data_shape, "uint32"), functools.cache(make_single_device_sharding)

    def make_key(data: Any) -> Any:
        device = pxla.get_default_device()
        return KeyArray(dtype._impl, pxla.batched_device_put(aval, sharding_on(device), [data], [device], False))

    return make_key
