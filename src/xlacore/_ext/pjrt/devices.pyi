from collections.abc import Callable, Sequence

from xlacore._ext.pjrt.executables import Executable
from xlacore._ext.pool import ThreadPool

MEMORY_KINDS: tuple[str, ...]

def configure(client_factory: Callable[[], Client], newest_stablehlo: Sequence[int]) -> None: ...

class Client:
    pool: ThreadPool
    device_count: int
    def __init__(self, device_count: int, pool: ThreadPool, version: str) -> None: ...

    # A subclass adds these.
    def compile(self, bytecode: bytes, serialized_options: bytes) -> Executable: ...
    def deserialize(self, data: bytes, serialized_options: bytes | None) -> Executable: ...
