from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

DECLINED: object

def count_traces(change: int) -> None: ...
def number_as(value: Any, dtype: np.dtype[Any]) -> NDArray[Any]: ...
def overlap(a: NDArray[Any], b: NDArray[Any]) -> bool: ...

class Step:
    def __init__(
        self, function: Callable[..., Any] | None, operands: tuple[int, ...], value: Any, is_pinned: bool
    ) -> None: ...

class TracedCall:
    execute: Callable[[tuple[Any, ...], tuple[Any, ...] | None], Any]
    finish: Callable[[list[Any]], Any] | None
    raise_error: Callable[[int, int], None] | None
    steps: tuple[Step, ...]
    draws: tuple[Step, ...]
    parameters: tuple[int, ...]
    written: tuple[int, ...]
    apart: tuple[tuple[int, int], ...]
    result_types: tuple[Any, ...]
    outputs: tuple[tuple[int, Callable[[Any], Any] | None], ...]
    argument_count: int
    def __call__(self, arguments: tuple[Any, ...]) -> Any: ...
    def run(self, values: tuple[Any, ...]) -> Any: ...

class TracedPath:
    _latest: TracedCall | None
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
