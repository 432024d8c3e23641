"""A compiled program as JAX sees it."""

from __future__ import annotations

import functools
import hashlib
import traceback
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from xlacore._ext.call import fresh_seed
from xlacore._ext.native import Cancellation
from xlacore._ext.pjrt.devices import Client
from xlacore._ext.pjrt.executables import Executable, Port
from xlacore.backends.executable import Run
from xlacore.errors import InternalError
from xlacore.hlo.environment import RunEnvironment
from xlacore.jax.plugin import analysis, ffi, saving
from xlacore.jax.plugin.bytecode import without_shardy
from xlacore.jax.plugin.manual import Manual, run_replicas
from xlacore.jax.plugin.options import Options
from xlacore.jax.plugin.services import service_of
from xlacore.jax.plugin.tiles import op_sharding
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
    """`programs` are the translation's modules, compiled."""

    def __init__(
        self, client: Client, bytecode: bytes, options: Options, translation: Translation, programs: Sequence[Program]
    ) -> None:
        is_sharded = options.partition_count > 1
        parameters, results = (
            [_port(v, is_sharded) for v in each] for each in (translation.parameters, translation.results)
        )
        native = programs[0].executable.native if len(options.device_ids) == 1 else None
        super().__init__(client, options.device_ids, options.replica_count, parameters, results, native)
        self.name, self.options = translation.name, options
        self._bytecode, self._translation, self._programs = bytecode, translation, programs
        self._manuals = [(m, service_of(p), p) for m, p in zip(translation.manuals, programs[1:], strict=True)]

    def run(
        self,
        arguments: list[list[Array]],
        reusable: Collection[int],
        consume: Callable[[], None],
        callbacks: Sequence[Callable[..., Any]],
    ) -> list[list[Array]]:
        reporting = [functools.partial(_reporting, callback) for callback in callbacks]
        user_data = UserData(reporting, self._manuals, self._translation.ffi_calls)
        if self._programs[0].module.config.replica_count > 1:
            results = run_replicas(service_of(self._programs[0]), self._programs[0], arguments, user_data)
            consume()
            return results
        if len(arguments) == 1:
            return [self._run_once(arguments[0], reusable, consume, user_data)]
        return self._run_whole(arguments, consume, user_data)

    def _run_once(
        self, arguments: list[Array], reusable: Collection[int], consume: Callable[[], None], user_data: UserData
    ) -> list[Array]:
        program = self._programs[0]
        environment = RunEnvironment(fresh_seed() if program.executable.uses_seed else 0)
        environment.user_data = user_data
        run = Run(service_of(program).devices, 0, environment, Cancellation(), reusable, consume, True)
        return program.executable.execute(arguments, run)

    def _run_whole(
        self, arguments: list[list[Array]], consume: Callable[[], None], data: UserData
    ) -> list[list[Array]]:
        parameters, results = (
            [v.tiles for v in each if v.tiles] for each in (self._translation.parameters, self._translation.results)
        )
        wholes = [tiles.join(each) for tiles, each in zip(parameters, zip(*arguments, strict=True), strict=True)]
        split = [
            tiles.split(whole) for tiles, whole in zip(results, self._run_once(wholes, (), consume, data), strict=True)
        ]
        return [[tiles[device] for tiles in split] for device in range(len(arguments))]

    def fingerprint(self) -> str:
        return hashlib.sha256(self._bytecode + self.options.serialized).hexdigest()

    def readable_program(self) -> bytes:
        """The program as it came. jaxlib can show only what XLA's own HLO can say, which a fused one is not."""
        return self._bytecode if self.options.partition_count == 1 else without_shardy(self._bytecode)

    def cost_analysis(self) -> dict[str, float]:
        return analysis.costs(self._programs)

    def memory_analysis(self) -> analysis.Memory:
        return analysis.memory(self._translation, self._programs)

    def serialize(self) -> bytes:
        return saving.write(self._bytecode, self.options.serialized, self._programs)


def _port(value: Value, is_sharded: bool) -> Port:
    sharding = op_sharding(value.tiles.sharding) if value.tiles else b"" if is_sharded else None
    return Port(value.shape, value.memory_kind, sharding, value.donated)


def _reporting(callback: Callable[..., Any], *operands: Any) -> Any:
    """A callback's exception comes back as jaxlib's would: a `JaxRuntimeError` that holds the traceback."""
    try:
        return callback(*operands)
    except Exception:
        raise InternalError(f"CpuCallback error calling callback: {traceback.format_exc()}") from None
