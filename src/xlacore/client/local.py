"""The client of a service in this process, which can also hand out compiled programs."""

from __future__ import annotations

import dataclasses
import os
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from xlacore._ext.call import CallPath, ExecutePath
from xlacore._ext.interrupts import shielded
from xlacore.backends.platform import Platform
from xlacore.client.client import (
    Client,
    Device,
    checked_list,
    checked_profile,
    checked_seed,
    device_number,
    with_typed_scalars,
)
from xlacore.client.computation import Computation
from xlacore.client.loading import versioned_handle
from xlacore.errors import FailedPreconditionError
from xlacore.hlo.config import DebugOptions
from xlacore.service.arguments import destinations_in
from xlacore.service.handles import GlobalData
from xlacore.service.local import LocalService
from xlacore.service.options import LocalClientOptions
from xlacore.service.profile import ExecutionProfile
from xlacore.service.program import Program
from xlacore.shape import ProgramShape, Shape


class _Attempt(CallPath):
    def _call(self, literals: Sequence[Any], out: Any, seed: int) -> None:
        return None


class LocalExecutable(CallPath):
    """A program compiled for one device. Call it with literals, or `run` it on `GlobalData`, from any thread."""

    def __init__(self, service: LocalService, program: Program, device: int) -> None:
        self._service = service
        self._device = device
        self._programs = {False: program}  # By whether they time their kernels.
        self._route = service.route(program, device)
        # Calls as this does if the direct path takes exactly those arguments. Else it gives None, and nothing has run.
        self.attempt: CallPath = _Attempt()
        self.attempt._route = self._route
        self.program_shape: ProgramShape = program.signature

    def hlo_text(self) -> str:
        """The optimised program."""
        return str(self._program().executable.module)

    def assembly(self) -> str:
        """The machine code, or PTX."""
        return self._program().executable.assembly()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program, its options and its code, for `load_executable`; or leaves what was there."""
        from xlacore.formats.files import atomic_write

        pieces = self._saved()
        with atomic_write(path) as file:
            file.writelines(pieces)

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        return b"".join(self._saved())

    def _saved(self) -> list[Any]:
        return self._service.save_program(self._program())

    def __reduce__(self) -> tuple[Any, ...]:
        service = self._service
        return _unpickle, (service.platform.name, service.links.replica_count, self._device, self.to_bytes())

    def __copy__(self) -> LocalExecutable:
        return self

    def __deepcopy__(self, memo: object) -> LocalExecutable:
        return self

    def __repr__(self) -> str:
        return f"<LocalExecutable {self.program_shape.abridged()}>"

    def _call(self, literals: Sequence[Any], out: Any, seed: int) -> Any:
        service, program = self._service, self._program()
        destinations = None if out is None else destinations_in(out, program.signature.result)
        literals = with_typed_scalars(literals, lambda: self.program_shape.parameters)
        execution = service.prepare(program, literals, self._device, checked_seed(seed), donate=False, borrow=True)
        execution.run()
        if destinations is None:
            return service.result_literal(execution, None)
        for buffer, shape, destination in zip(
            execution.take_results(), program.result_leaves, destinations, strict=False
        ):
            service.devices.read(buffer, shape, destination)
        return out

    def _run(self, arguments: Sequence[Any], seed: int, profile: ExecutionProfile | None, wait: bool) -> GlobalData:
        profile = checked_profile(profile)
        per_kernel = profile is not None and profile.per_kernel
        values = with_typed_scalars(checked_list("arguments", arguments), lambda: self.program_shape.parameters)
        seed = checked_seed(seed)
        is_new = per_kernel not in self._programs
        execution = self._service.prepare(
            self._program(per_kernel), values, self._device, seed, donate=True, borrow=wait
        )
        execution.compiled_now = is_new
        execution.run(wait or profile is not None)
        return self._service.result_data(execution, profile)

    def _program(self, per_kernel: bool = False) -> Program:
        programs = self._programs
        if not programs or self._service.handles.closed:
            raise FailedPreconditionError("this executable's client was destroyed; compile it with a new one")
        if per_kernel not in programs:
            module = programs[False].module
            module = dataclasses.replace(module, config=dataclasses.replace(module.config, profile_kernels=True))
            toolchain = self._service.toolchain
            programs[True], _ = toolchain.build(module, toolchain.key(module))
        return programs[per_kernel]

    def _unload(self) -> None:
        self._route, self.attempt._route, self._programs = None, None, {}


def _unpickle(platform: str, replica_count: int, device: int, data: bytes) -> LocalExecutable:
    from xlacore.client.library import ClientLibrary

    client = ClientLibrary.get_or_create_local_client(LocalClientOptions(platform, replica_count))
    return client.load_executable(data, device=device)


class LocalClient(ExecutePath, Client):
    """Get one from `ClientLibrary`.

    The commonest calls try the Cython call path first. What it declines goes through the service, as on any client.
    """

    def __init__(self, service: LocalService) -> None:
        super().__init__(service)
        self._service = service
        self._routes = service.compile_cache.default_routes
        self._transfers = service.direct_transfers
        self._executables: weakref.WeakSet[LocalExecutable] = shielded(weakref.WeakSet())

    def __repr__(self) -> str:
        return f"<LocalClient {self.platform.name}>"

    @property
    def stub(self) -> LocalService:
        return self._service

    @property
    def platform(self) -> Platform:
        """That its programs run on."""
        return self._service.platform

    @property
    def device_count(self) -> int:
        """The devices that this client may use."""
        self._service.handles.check_open()
        return len(self._service.topology.ordinals)

    def memory_stats(self) -> dict[str, int]:
        """Bytes in use, cached and at the peak; live handles; and the bytes in feeds and in the compile cache."""
        return self._service.memory_stats()

    def compile(
        self,
        computation: Computation,
        *,
        argument_layouts: Sequence[Shape | str | None] | None = None,
        result_layout: Shape | str | None = None,
        device: Device = None,
        donate: Iterable[int] | None = None,
        fast_math: bool = False,
        debug_options: DebugOptions | None = None,
    ) -> LocalExecutable:
        """Compiles now. `donate` lists parameter numbers; by default, those that the program itself marks."""
        number = self._service.device_handle(device_number(device)).handle
        program, _ = self._service.compile(
            versioned_handle(computation),
            argument_layouts=argument_layouts,
            result_layout=result_layout,
            donate=donate,
            fast_math=bool(fast_math),
            debug_options=debug_options,
        )
        return self._executable(program, number)

    def load_executable(self, source: str | os.PathLike[str] | bytes, *, device: Device = None) -> LocalExecutable:
        """Loads a file of `LocalExecutable.save`, or its bytes. It holds machine code: trust it as a library.

        Where that code does not fit this version, platform or processor, the program is compiled again.
        """
        number = self._service.device_handle(device_number(device)).handle
        return self._executable(self._service.load_program(source), number)

    def _executable(self, program: Program, device: int) -> LocalExecutable:
        executable = LocalExecutable(self._service, program, device)
        self._executables.add(executable)
        return executable

    def transfer_to_server(self, literal: Any, device: Device = None) -> GlobalData:
        if device is None and self._transfers is not None and (data := self._transfers.to_server(literal)) is not None:
            return data
        return super().transfer_to_server(literal, device)

    def transfer(
        self, data: GlobalData, shape_with_layout: Shape | str | None = None, replica_id: int | None = None
    ) -> Any:
        is_plain = shape_with_layout is None and replica_id is None
        if is_plain and self._transfers is not None and (array := self._transfers.from_server(data)) is not None:
            return array
        return super().transfer(data, shape_with_layout, replica_id)

    def _close(self) -> None:
        self._service.close()
        for executable in list(self._executables):
            executable._unload()
