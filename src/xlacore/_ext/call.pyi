from collections.abc import Sequence
from typing import Any

from xlacore._ext.handles import HandleMap
from xlacore._ext.native import Cancellation
from xlacore._ext.pool import ThreadPool

def fresh_seed() -> int: ...
def discard_all(allocations: HandleMap[Any], handles: list[Any]) -> None: ...

class Route:
    used: bool

class NativeRoute(Route):
    def __init__(
        self,
        program: Any,
        allocations: HandleMap[Any],
        device: int,
        replica_id: int,
        pool: ThreadPool,
        cancellations: list[Cancellation],
    ) -> None: ...

class QueueRoute(Route):
    def __init__(
        self,
        program: Any,
        allocations: HandleMap[Any],
        device: int,
        replica_id: int,
        launcher: Any,
        devices: Any,
        ordinal: int,
    ) -> None: ...

class ExecutePath:
    # Its `execute` and `execute_and_transfer` have the signatures of those that they stand in front of.
    _routes: dict[tuple[int, int], dict[int, Route]]

class CallPath:
    _route: Route | None
    def __call__(self, *literals: Any, out: Any = None, seed: int = 0) -> Any: ...
    def _call_with(self, literals: tuple[Any, ...], out: Any, seed: int = 0) -> Any: ...
    def run(self, arguments: Sequence[Any] = (), *, seed: int = 0, profile: Any = None, wait: bool = True) -> Any: ...
