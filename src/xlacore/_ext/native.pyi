from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlacore._ext.gathering import Member
from xlacore._ext.monitor import Bell
from xlacore._ext.pool import ThreadPool
from xlacore.shape import ProgramShape

CONTEXT_WORDS: dict[str, int]
STATUSES: dict[str, int]

class Cancellation:
    @property
    def parent(self) -> Cancellation | None: ...
    @property
    def cancelled(self) -> bool: ...
    def __init__(self, parent: Cancellation | None = None) -> None: ...
    def cancel(self, reason: str) -> None: ...
    def check(self) -> None: ...
    def watch(self, bell: Bell) -> None: ...
    def unwatch(self, bell: Bell) -> None: ...

class NativeProgram:
    def __init__(
        self,
        code: Any,
        library: Any,
        constants: list[NDArray[Any]],
        program_shape: ProgramShape,
        site_failure: Callable[[Any], Exception],
    ) -> None: ...
    @property
    def sites(self) -> tuple[Any, ...]: ...
    def execute(
        self,
        arguments: list[NDArray[Any]],
        run: Any,
        pool: ThreadPool,
        host: Callable[[Any, list[NDArray[Any]], list[NDArray[Any]]], None],
        member: Member | None,
        totals: NDArray[np.int64] | None = None,
        timeline: NDArray[np.int64] | None = None,
    ) -> list[NDArray[Any]]: ...
