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
from xlacore.errors import InternalError, UnimplementedError
from xlacore.formats.stablehlo import Declared, Imported
from xlacore.hlo.cost import computation_cost
from xlacore.hlo.environment import RunEnvironment
from xlacore.jax.plugin.options import Options
from xlacore.literal import Array
from xlacore.service.local import LocalService
from xlacore.service.program import Program


class MemoryAnalysis(NamedTuple):
    code: int
    arguments: int
    results: int
    aliased: int
    scratch: int


class UserData(NamedTuple):
    callbacks: Sequence[Callable[..., Any]]


class PluginExecutable(Executable):
    def __init__(
        self,
        client: Client,
        service: LocalService,
        program: Program,
        imported: Imported,
        bytecode: bytes,
        options: Options,
    ) -> None:
        donated = iter([parameter["donated"] for parameter in program.module.entry.parameters])
        parameters = [_port(each, not each.shape.is_token and next(donated)) for each in imported.parameters]
        results = [_port(each, False) for each in imported.results]
        super().__init__(
            client, options.device_ids, options.replica_count, parameters, results, program.executable.native
        )
        self.name = program.module.name
        self.options = options
        self._service, self._program, self._bytecode = service, program, bytecode

    def run(
        self,
        arguments: list[list[Array]],
        reusable: Collection[int],
        consume: Callable[[], None],
        callbacks: Sequence[Callable[..., Any]],
    ) -> list[list[Array]]:
        executable = self._program.executable
        environment = RunEnvironment(fresh_seed() if executable.uses_seed else 0)
        environment.user_data = UserData([functools.partial(_reporting, callback) for callback in callbacks])
        run = Run(self._service.devices, 0, environment, Cancellation(), reusable, consume, True)
        return [executable.execute(arguments[0], run)]

    def fingerprint(self) -> str:
        return hashlib.sha256(self._bytecode + self.options.serialized).hexdigest()

    def readable_program(self) -> bytes:
        return self._bytecode

    def cost_analysis(self) -> dict[str, float]:
        flops, transcendentals = computation_cost(self._program.module.entry)
        return {"flops": flops, "transcendentals": transcendentals}

    def memory_analysis(self) -> MemoryAnalysis:
        signature = self._program.signature
        arguments = sum(parameter.nbytes for parameter in signature.parameters)
        return MemoryAnalysis(self._program.executable.size_in_bytes, arguments, signature.result.nbytes, 0, 0)

    def serialize(self) -> bytes:
        raise UnimplementedError("executables cannot be saved")


def _port(declared: Declared, donated: bool) -> Port:
    if declared.shape.is_tuple:
        raise UnimplementedError(f"a parameter or result must be an array or a token; got {declared.shape}")
    return Port(declared.shape, declared.attributes.of(str, "mhlo.memory_kind", default="device"), None, donated)


def _reporting(callback: Callable[..., Any], *operands: Any) -> Any:
    """A callback's exception comes back as jaxlib's would: a `JaxRuntimeError` that holds the traceback."""
    try:
        return callback(*operands)
    except Exception:
        raise InternalError(f"CpuCallback error calling callback: {traceback.format_exc()}") from None
