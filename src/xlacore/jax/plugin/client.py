"""The plugin's client: the way from JAX's program to an executable."""

from __future__ import annotations

import xlacore
from xlacore._ext.pjrt.devices import Client
from xlacore.cancelling import run_cancellable
from xlacore.jax.plugin import saving
from xlacore.jax.plugin.abandonment import poll_for_callers
from xlacore.jax.plugin.executable import PluginExecutable
from xlacore.jax.plugin.options import Options
from xlacore.jax.plugin.services import compile_module, service_for
from xlacore.jax.plugin.translation import translate


class PluginClient(Client):
    def __init__(self, device_count: int) -> None:
        super().__init__(device_count, service_for(1).pool, f"xlacore {xlacore.__version__}")

    def compile(self, bytecode: bytes, serialized_options: bytes) -> PluginExecutable:
        return run_cancellable(lambda: self._compile(bytecode, Options(serialized_options)), poll_for_callers())

    def _compile(self, bytecode: bytes, options: Options) -> PluginExecutable:
        translation = translate(bytecode, options, is_fresh=True)
        programs = [compile_module(*each, options.fast_math) for each in translation.modules]
        return PluginExecutable(self, bytecode, options, translation, programs)

    def deserialize(self, data: bytes, serialized_options: bytes | None) -> PluginExecutable:
        saved = saving.read(data)
        options = Options(saved.options, placed_as=serialized_options)
        translation = translate(saved.bytecode, options, is_fresh=False)
        if saved.programs is None:
            programs = [compile_module(*each, options.fast_math) for each in translation.modules]
        else:
            pairs = zip(translation.modules, saved.programs, strict=True)
            programs = [service_for(replica_count).load_program(each) for (_, replica_count), each in pairs]
        return PluginExecutable(self, saved.bytecode, options, translation, programs)
