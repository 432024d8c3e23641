"""The plugin's client: a service of its own, and the way from JAX's program to an executable on it."""

from __future__ import annotations

import functools

import xlacore
from xlacore._ext.pjrt.devices import Client
from xlacore.errors import UnimplementedError
from xlacore.formats.stablehlo import import_stablehlo
from xlacore.hlo.ir import HloModule
from xlacore.jax import callbacks, constants
from xlacore.jax.plugin.bytecode import as_text
from xlacore.jax.plugin.executable import PluginExecutable
from xlacore.jax.plugin.options import Options
from xlacore.service.local import LocalService
from xlacore.service.options import LocalClientOptions
from xlacore.service.program import Program
from xlacore.service.tracker import VersionedComputationHandle


@functools.cache
def service_for(replica_count: int) -> LocalService:
    """These are not `ClientLibrary`'s, so that a program's own clients come and go without harming JAX."""
    return LocalService(LocalClientOptions("cpu", number_of_replicas=replica_count))


class PluginClient(Client):
    def __init__(self, device_count: int) -> None:
        super().__init__(device_count, service_for(1).pool, f"xlacore {xlacore.__version__}")

    def compile(self, bytecode: bytes, serialized_options: bytes) -> PluginExecutable:
        options, text = Options(serialized_options), as_text(bytecode)
        if len(options.device_ids) > 1:
            raise UnimplementedError("programs over several devices are not supported")
        imported = import_stablehlo(text.stablehlo, {**constants.meanings(text.constants), **callbacks.meanings(None)})
        service = service_for(1)
        return PluginExecutable(self, service, _compile(service, imported.module, options), imported, bytecode, options)

    def deserialize(self, data: bytes, serialized_options: bytes | None) -> PluginExecutable:
        raise UnimplementedError("executables cannot be loaded")


def _compile(service: LocalService, module: HloModule, options: Options) -> Program:
    tracker = service.computation_tracker
    handle = tracker.adopt(module)
    computation = VersionedComputationHandle(handle, tracker.resolve(handle).version)
    return service.compile(computation, donate=None, fast_math=options.fast_math)[0]
