from typing import Any

from numpy.typing import NDArray

def unshared(arrays: list[NDArray[Any]]) -> set[int]: ...
