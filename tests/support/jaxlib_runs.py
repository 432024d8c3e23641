"""Runs a computation in jaxlib, by way of HLO text."""

import jax
import numpy as np
from jax._src.lib import _jax, xla_client

from xlacore.hlo.values import from_leaves


def run_in_jaxlib(computation, arguments):
    module = xla_client.hlo.hlo_module_from_text(computation.to_hlo_text())
    text = _jax.mlir.xla_computation_to_mlir_module(xla_client.XlaComputation(module.as_serialized_hlo_module_proto()))
    device = jax.devices("cpu")[0]
    executable = device.client.compile_and_load(text, [device])
    with jax.enable_x64():
        results = executable.execute([jax.device_put(argument, device) for argument in arguments])
        return from_leaves(computation.hlo.root.shape, map(np.asarray, results))
