"""xlacore as JAX's CPU backend. `_ext/pjrt/` speaks PJRT's C interface to jaxlib; this package compiles for it."""

from __future__ import annotations

import functools
import os
import re
from typing import Any

import jax
from jax.extend.mlir.dialects import stablehlo

from xlacore._ext.pjrt import devices, execution, table  # noqa: F401  Importing `execution` completes the table.
from xlacore.errors import UnimplementedError
from xlacore.jax.plugin import ffi, internals, stand_ins
from xlacore.jax.plugin.client import PluginClient

_NAME = "xlacore"


def make_client() -> Any:
    """The factory of JAX's backend "cpu"."""
    if internals.distributed_state.num_processes > 1:
        raise UnimplementedError("xlacore runs JAX in one process, and jax.distributed has several")
    _load()
    return internals.live_backends().get("cpu") or internals.make_plugin_client(_NAME)  # "xlacore,cpu" asks twice.


@functools.cache
def _load() -> None:
    version = [int(part) for part in stablehlo.get_current_version().split(".")]
    devices.configure(lambda: PluginClient(_device_count()), version)
    internals.load_plugin(_NAME, table.capsule())
    internals.initialize_plugin(_NAME)
    stand_ins.install()
    ffi.receive_registrations()


def _device_count() -> int:
    if jax.config.jax_num_cpu_devices >= 0:
        return int(jax.config.jax_num_cpu_devices)
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return int(flags[-1]) if flags else 1
