from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from xlacore._ext.native import NativeProgram
from xlacore._ext.pjrt.devices import Client
from xlacore.shape import Shape

class Port:
    def __init__(self, shape: Shape, memory_kind: str, sharding: bytes | None, donated: bool) -> None: ...

class Executable:
    client: Client
    def __init__(
        self,
        client: Client,
        device_ids: Sequence[int],
        replica_count: int,
        parameters: Sequence[Port],
        results: Sequence[Port],
        native: NativeProgram | None,
    ) -> None: ...

    # A subclass adds these.
    name: str
    options: Any  # With the bytes `serialized` and `device_assignment`.
    def run(
        self, arguments: list[list[NDArray[Any]]], callbacks: Sequence[Callable[..., Any]]
    ) -> list[list[NDArray[Any]]]:
        """From each device's argument leaves to its result leaves. A result that others share must be read-only.

        The lists are its own, and donated buffers have let go of their arrays.
        """
    def fingerprint(self) -> str: ...
    def readable_program(self) -> bytes: ...
    def cost_analysis(self) -> dict[str, float]: ...
    def memory_analysis(self) -> tuple[int, int, int, int, int]: ...
    def serialize(self) -> bytes: ...
