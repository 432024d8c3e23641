"""A compiled program as JAX sees it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xlacore._ext.call import fresh_seed
from xlacore._ext.native import Cancellation, NativeProgram
from xlacore._ext.pjrt.devices import Client
from xlacore._ext.pjrt.executables import Executable, Port
from xlacore._ext.pjrt.execution import unshared
from xlacore.backends.executable import Run
from xlacore.hlo.environment import RunEnvironment
from xlacore.jax.callbacks import is_callback
from xlacore.jax.plugin import analysis, ffi, saving
from xlacore.jax.plugin.bytecode import as_hlo
from xlacore.jax.plugin.manual import Manual, run_replicas
from xlacore.jax.plugin.options import Options
from xlacore.jax.plugin.services import service_of
from xlacore.jax.plugin.tiles import Tiles, op_sharding
from xlacore.jax.plugin.translation import Translation, Value
from xlacore.literal import Array
from xlacore.service.local import LocalService
from xlacore.service.program import Program


class UserData(NamedTuple):
    """What a run's custom calls index into."""

    callbacks: Sequence[Callable[..., Any]]
    manuals: Sequence[tuple[Manual, LocalService, Program]]
    ffi_calls: Sequence[ffi.Call]


class PluginExecutable(Executable):
    """`programs` are the translation's parts, compiled."""

    def __init__(
        self, client: Client, bytecode: bytes, options: Options, translation: Translation, programs: Sequence[Program]
    ) -> None:
        is_sharded = options.partition_count > 1
        parameters, results = (
            [_port(v, is_sharded) for v in each] for each in (translation.parameters, translation.results)
        )
        native = _native(programs[0]) if len(options.device_ids) == 1 else None
        super().__init__(client, options.device_ids, options.replica_count, parameters, results, native)
        self.name, self.options = translation.name, options
        self._bytecode, self._translation, self._programs = bytecode, translation, programs
        self._manuals = [(m, service_of(p), p) for m, p in zip(translation.manuals, programs[1:], strict=True)]

    def run(self, arguments: list[list[Array]], callbacks: Sequence[Callable[..., Any]]) -> list[list[Array]]:
        user_data = UserData(callbacks, self._manuals, self._translation.ffi_calls)
        main = self._programs[0]
        service = service_of(main)
        if len(arguments) == 1:
            return [_run_here(service, main, arguments[0], user_data)]
        # As on jaxlib, callbacks of several devices must not see the caller's mesh, which belongs to its thread.
        if service.links.replica_count > 1:
            return run_replicas(service, main, arguments, user_data, apart=bool(callbacks))
        wholes = self._join(arguments)
        arguments.clear()  # A donated array can be reused only once its tiles have gone.
        if callbacks:
            return self._split(*run_replicas(service, main, [wholes], user_data, apart=True))
        return self._split(_run_here(service, main, wholes, user_data))

    def _join(self, arguments: Sequence[Sequence[Array]]) -> list[Array]:
        tiles = [value.tiles for value in self._translation.parameters if value.tiles]
        return list(map(Tiles.join, tiles, zip(*arguments, strict=True)))

    def _split(self, wholes: Sequence[Array]) -> list[list[Array]]:
        split = list(map(Tiles.split, [value.tiles for value in self._translation.results if value.tiles], wholes))
        return [[tiles[device] for tiles in split] for device in range(self.options.partition_count)]

    def fingerprint(self) -> str:
        return hashlib.sha256(self._bytecode + self.options.serialized).hexdigest()

    def readable_program(self) -> bytes:
        """The program as it came. jaxlib can show only what XLA's own HLO can say, which a fused one is not."""
        return as_hlo(self._bytecode, self.options)

    def cost_analysis(self) -> dict[str, float]:
        return analysis.costs(self._programs)

    def memory_analysis(self) -> analysis.Memory:
        return analysis.memory(self._translation, self._programs)

    def serialize(self) -> bytes:
        return saving.write(self._bytecode, self.options.serialized, self._programs)


def _run_here(service: LocalService, program: Program, arguments: list[Array], user_data: UserData) -> list[Array]:
    """One replica that meets no other needs no `Execution`."""
    environment = RunEnvironment(fresh_seed() if program.executable.uses_seed else 0)
    environment.user_data = user_data
    run = Run(service.devices, 0, environment, Cancellation(), unshared(arguments), lambda: None, True)
    return program.executable.execute(arguments, run)


def _native(program: Program) -> NativeProgram | None:
    """Its code, if that asks nothing of the host but to call back."""
    code = program.executable.host_code
    return code if code and all(map(is_callback, code.sites)) else None


def _port(value: Value, is_sharded: bool) -> Port:
    sharding = op_sharding(value.tiles.sharding) if value.tiles else b"" if is_sharded else None
    return Port(value.shape, value.memory_kind, sharding, value.donated)
