"""The plugin's client: the way from JAX's program to an executable."""

from __future__ import annotations

import functools
import gc

import xlacore
from xlacore._ext.graphs import without_collection
from xlacore._ext.pjrt.devices import Client
from xlacore.cancelling import run_cancellable
from xlacore.jax.plugin import saving
from xlacore.jax.plugin.abandonment import poll_for_callers
from xlacore.jax.plugin.executable import PluginExecutable
from xlacore.jax.plugin.options import Options
from xlacore.jax.plugin.services import compile_module, service_for
from xlacore.jax.plugin.summaries import translate_once


class PluginClient(Client):
    def __init__(self, device_count: int) -> None:
        super().__init__(device_count, service_for(1).pool, f"xlacore {xlacore.__version__}")

    def compile(self, bytecode: bytes, serialized_options: bytes) -> PluginExecutable:
        work = functools.partial(without_collection, self._compile, bytecode, serialized_options)
        executable = run_cancellable(work, poll_for_callers())
        if gc.isenabled():
            gc.collect(0)  # The compiler's graphs have cycles, and are all young. JAX promises that a call leaves none.
        return executable

    def _compile(self, bytecode: bytes, serialized_options: bytes) -> PluginExecutable:
        options = Options(serialized_options)
        translation = translate_once(bytecode, options, is_fresh=True)
        programs = [compile_module(part, options.fast_math) for part in translation.parts]
        return PluginExecutable(self, bytecode, options, translation, programs)

    def deserialize(self, data: bytes, serialized_options: bytes | None) -> PluginExecutable:
        saved = saving.read(data)
        options = Options(saved.options, placed_as=serialized_options)
        translation = translate_once(saved.bytecode, options, is_fresh=False)
        if saved.programs is None:
            programs = [compile_module(part, options.fast_math) for part in translation.parts]
        else:
            pairs = zip(translation.parts, saved.programs, strict=True)
            programs = [service_for(part.replica_count).load_program(each) for part, each in pairs]
        return PluginExecutable(self, saved.bytecode, options, translation, programs)
