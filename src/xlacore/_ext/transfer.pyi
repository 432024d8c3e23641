from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from xlacore._ext.handles import Handle, HandleMap
from xlacore._ext.pool import ThreadPool

_Handle = TypeVar("_Handle", bound=Handle)

def copy_in_layout(array: NDArray[Any], minor_to_major: Iterable[int], pool: ThreadPool) -> NDArray[Any]: ...

class HostTransfers(Generic[_Handle]):
    def __init__(self, allocations: HandleMap[_Handle], pool: ThreadPool) -> None: ...
    def to_server(self, literal: object) -> _Handle | None: ...
    def from_server(self, data: _Handle) -> NDArray[Any] | None: ...
