"""All that the plugin uses of JAX and jaxlib beyond their public interface."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from xlacore.jax.internals import private

live_backends: Callable[[], dict[str, Any]] = functools.partial(private, "jax._src.xla_bridge", "_backends")
COMPILER_FILE: str = private("jax._src.compiler", "__file__")
distributed_state = private("jax._src.distributed", "global_state")
make_ir_context = private("jax._src.interpreters.mlir", "make_ir_context")
load_plugin = private("jaxlib.xla_client", "load_pjrt_plugin_with_c_api")
initialize_plugin = private("jaxlib.xla_client", "initialize_pjrt_plugin")
make_plugin_client = private("jaxlib.xla_client", "make_c_api_client")
receive_ffi_handlers = private("jaxlib.xla_client", "register_custom_call_handler")
receive_ffi_types = private("jaxlib.xla_client", "register_custom_type_handler")
encode_inspection = private("jaxlib.xla_client", "encode_inspect_sharding_callback")
to_xla_computation = private("jaxlib._jax", "mlir.mlir_module_to_xla_computation")
partition_by_rule = private("jax._src.custom_partitioning", "_custom_partitioning_partition")
XlaShape = private("jaxlib.xla_client", "Shape")
_OpSharding, HloSharding = private("jaxlib.xla_client", "OpSharding"), private("jaxlib.xla_client", "HloSharding")


def replace(module: str, name: str, stand_in: Callable[..., Any]) -> None:
    """The stand-in gets the private function as its first argument."""
    setattr(importlib.import_module(module), name, functools.partial(stand_in, private(module, name)))


def hlo_sharding(serialized: bytes) -> Any:
    message = _OpSharding()
    message.ParseFromString(serialized)
    return HloSharding.from_proto(message)
