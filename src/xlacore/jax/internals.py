"""All that `xlacore.jax.jit` uses of JAX beyond its public interface."""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from xlacore.errors import FailedPreconditionError, UnimplementedError

TRIED_VERSIONS = ("0.10.2", "0.12.2")  # The oldest and the newest. The `jax` extra is bounded to match.


def private(module: str, path: str) -> Any:
    """One of JAX's private names, or an error that says what to do."""
    try:
        return operator.attrgetter(path)(importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        oldest, newest = TRIED_VERSIONS
        raise FailedPreconditionError(
            f"xlacore does not work with JAX {jax.__version__}, which has no {module}.{path}. It has been tried with "
            f"JAX {oldest} to {newest}: pip install 'jax>={oldest},<={newest}', or upgrade xlacore"
        ) from error


# The values of all the options that change what a function traces to.
trace_context: Callable[[], tuple[Any, ...]] = private("jax._src.config", "trace_context")
is_outside_transformations: Callable[[], bool] = private("jax._src.core", "trace_ctx.is_top_level")
# Each has a `value`. Of these, only `disable_jit` is part of the trace context.
debug_nans = private("jax._src.config", "debug_nans")
debug_infs = private("jax._src.config", "debug_infs")
disable_jit = private("jax._src.config", "disable_jit")
KeyArray = private("jax._src.random.prng", "PRNGKeyArray")
_LoweringParameters = private("jax._src.interpreters.mlir", "LoweringParameters")
_default_device = private("jax._src.interpreters.pxla", "get_default_device")
_device_put = private("jax._src.interpreters.pxla", "batched_device_put")
_single_device_sharding = private("jax._src.sharding_impls", "make_single_device_sharding")


class Lowering(NamedTuple):
    text: str
    kept_leaves: list[int]  # JAX leaves out the arguments that are not used.
    callbacks: Sequence[Callable[..., Any]]
    reprint: Callable[[bool], str]  # The text, with its locations or without.


def lower(traced: Any) -> Lowering:
    """StableHLO as for the CPU, whichever devices JAX has."""
    parameters = _LoweringParameters(hoist_constants_as_args=False)
    lowered = traced.lower(lowering_platforms=("cpu",), _private_parameters=parameters)
    details = lowered._lowering.compile_args
    if details.get("mut"):
        raise UnimplementedError("mutable array references (jax.Ref) cannot cross xlacore.jax.jit; pass arrays")

    def reprint(with_locations: bool) -> str:
        return str(lowered.as_text(debug_info=with_locations))

    return Lowering(reprint(False), sorted(details["kept_var_idx"]), details["host_callbacks"], reprint)


def key_data(key: Any) -> Any:
    return key._base_array


def key_maker(dtype: Any, data_shape: tuple[int, ...]) -> Callable[[Any], Any]:
    """What `jax.random.wrap_key_data` does to a NumPy array, without working out its type each time."""
    aval, sharding_on = jax.core.ShapedArray(data_shape, "uint32"), functools.cache(_single_device_sharding)

    def make_key(data: Any) -> Any:
        device = _default_device()
        return KeyArray(dtype._impl, _device_put(aval, sharding_on(device), [data], [device], False))

    return make_key
