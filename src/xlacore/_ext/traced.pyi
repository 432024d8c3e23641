from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

DECLINED: object

def count_traces(change: int) -> None: ...
def overlap(a: NDArray[Any], b: NDArray[Any]) -> bool: ...

class Step:
    def __init__(
        self, function: Callable[..., Any] | None, operands: tuple[int, ...], value: Any, is_pinned: bool
    ) -> None: ...

class TracedCall:
    executable: Any
    finish: Callable[[Iterator[Any]], Any] | None
    raise_error: Callable[[Any], None] | None
    steps: tuple[Step, ...]
    draws: tuple[Step, ...]
    parameters: tuple[int, ...]
    written: tuple[int, ...]
    apart: tuple[tuple[int, int], ...]
    result_types: tuple[Any, ...]
    outputs: tuple[tuple[int, Callable[[Any], Any] | None], ...]
    argument_count: int
    def __call__(self, arguments: tuple[Any, ...]) -> Any: ...
    def run(self, values: list[Any]) -> Any: ...

class TracedPath:
    _latest: TracedCall | None
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
