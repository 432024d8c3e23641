"""What a compiler makes, and what it is given for one run."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xlacore._ext.native import Cancellation, NativeProgram
from xlacore.backends.devices import Buffer, Devices
from xlacore.errors import UnimplementedError
from xlacore.hlo.environment import RunEnvironment
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.hlo.locations import Location, Origin, resolve
from xlacore.shape import ProgramShape

MOST_TIMED_CALLS = 100_000  # In a timeline. Its trace is then about 15 MB, which a browser opens at once.

# A row for each call of a kernel, in order: the kernel's number, its start and its time, in nanoseconds.
Timeline: TypeAlias = NDArray[np.int64]


class KernelTime(NamedTuple):
    name: str
    calls: int
    time_ns: int
    locations: tuple[Location, ...] = ()  # In the user's source.


@dataclass(frozen=True)
class KernelLabel:
    """What profiled code keeps of each kernel that it times."""

    name: str
    origin: Origin | None

    @staticmethod
    def of(instruction: Instruction, number: int) -> KernelLabel:
        name = instruction["computation"].name if instruction.opcode == "fusion" else instruction.opcode
        return KernelLabel(f"{name}.{number} {instruction.shape}", instruction.origin)

    def timed(self, calls: int, time_ns: int) -> KernelTime:
        return KernelTime(self.name, calls, time_ns, self.locations)

    @functools.cached_property
    def locations(self) -> tuple[Location, ...]:
        return resolve(self.origin)


@dataclass(slots=True)
class Run:
    """One replica's run of an executable."""

    devices: Devices
    ordinal: int
    environment: RunEnvironment
    cancellation: Cancellation  # What `environment.poll()` checks.
    donated: Collection[int]  # The argument leaves that may be overwritten and returned.
    # Call this before overwriting one. Until then the caller keeps them, so a failed allocation loses nothing.
    consume_donated: Callable[[], None]
    wait: bool  # If false, the work may be left queued; reading its results then waits, or raises its error.
    # To be set when the module's config has `profile_kernels`. It is read once, after the run's clock has stopped.
    kernel_times: Iterable[KernelTime] | None = None
    timeline: Timeline | None = None  # Then also this, if the platform can: the first `MOST_TIMED_CALLS`.

    @property
    def seed(self) -> int:
        return self.environment.seed

    @property
    def replica_id(self) -> int:
        return self.environment.replica_id


# Takes the arguments and `Run`'s donated, consume_donated (None with nothing donated), seed, replica_id and wait.
Launcher = Callable[[list[Buffer], Collection[int], Callable[[], None] | None, int, int, bool], list[Buffer]]


class Executable(abc.ABC):
    """A compiled program. It belongs to no client or device, and many threads may run it at once.

    `module` is the output of the passes, and its config holds the signature that callers see.
    """

    size_in_bytes = 0  # Code and constants.
    scratch_size = 0  # Of one run.
    aliases: Mapping[int, int] = {}  # Result leaf to the donated argument leaf whose memory it may take.
    uses_seed = True
    host_code: NativeProgram | None = None
    native: NativeProgram | None = None  # The host code if it needs no environment, which the call path runs directly.

    def __init__(self, module: HloModule) -> None:
        self.module = module
        declared, config = module.entry.program_shape, module.config
        parameters = declared.parameters if config.argument_layouts is None else config.argument_layouts
        names = tuple(f"p{number}" for number in range(len(parameters)))
        self.program_shape = ProgramShape(parameters, names, config.result_layout or declared.result)

    @abc.abstractmethod
    def execute(self, arguments: list[Buffer], run: Run) -> list[Buffer]:
        """Maps the array leaves of the parameters to those of the result, all in the signature's layouts.

        Each result is a buffer of its own: new, or one of `run.donated`.
        """

    def direct_launcher(self, devices: Devices, ordinal: int) -> Launcher | None:
        """A cheaper `execute` for the call path, if the program ends by itself and needs no environment."""
        return None

    def assembly(self) -> str:
        raise UnimplementedError(f"{type(self).__name__} has no machine code to show")
