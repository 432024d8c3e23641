from typing import Any

from numpy.typing import NDArray

from xlacore._ext.pool import ThreadPool

def copy_array(destination: NDArray[Any], source: NDArray[Any], pool: ThreadPool) -> None: ...
def limit_vector_bytes(most: int) -> None: ...
