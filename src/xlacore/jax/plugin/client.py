"""The plugin's client: the way from JAX's program to an executable."""

from __future__ import annotations

import xlacore
from xlacore._ext.pjrt.devices import Client
from xlacore._ext.pool import DefaultFloatMode
from xlacore.errors import UnimplementedError
from xlacore.forking import no_fork
from xlacore.jax.plugin.executable import PluginExecutable
from xlacore.jax.plugin.options import Options
from xlacore.jax.plugin.services import compile_module, service_for
from xlacore.jax.plugin.translation import translate


class PluginClient(Client):
    def __init__(self, device_count: int) -> None:
        super().__init__(device_count, service_for(1).pool, f"xlacore {xlacore.__version__}")

    def compile(self, bytecode: bytes, serialized_options: bytes) -> PluginExecutable:
        options = Options(serialized_options)
        with no_fork(), DefaultFloatMode():
            translation = translate(bytecode, options)
        devices = len(options.device_ids)
        programs = [compile_module(translation.main, devices if translation.is_per_device else 1, options.fast_math)]
        programs += [compile_module(manual.body, devices, options.fast_math) for manual in translation.manuals]
        return PluginExecutable(self, bytecode, options, translation, programs)

    def deserialize(self, data: bytes, serialized_options: bytes | None) -> PluginExecutable:
        raise UnimplementedError("executables cannot be loaded")
