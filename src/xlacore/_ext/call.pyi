from collections.abc import Collection, Sequence
from typing import Any

from xlacore._ext.handles import HandleMap
from xlacore._ext.native import Cancellation, NativeProgram
from xlacore._ext.pool import ThreadPool
from xlacore.shape import ProgramShape

def fresh_seed() -> int: ...

class Route:
    used: bool
    def __init__(
        self,
        program: NativeProgram,
        program_shape: ProgramShape,
        donate: Collection[int],
        pool: ThreadPool,
        allocations: HandleMap[Any],
        cancellations: list[Cancellation],
        device: int,
        replica_id: int,
    ) -> None: ...

class ExecutePath:
    # Its `execute` and `execute_and_transfer` have the signatures of those that they stand in front of.
    _routes: dict[tuple[int, int], Route]

class CallPath:
    _route: Route | None
    def __call__(self, *literals: Any, out: Any = None, seed: int = 0) -> Any: ...
    def run(self, arguments: Sequence[Any] = (), *, seed: int = 0, profile: Any = None, wait: bool = True) -> Any: ...
