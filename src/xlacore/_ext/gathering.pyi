from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Gathering:
    def __init__(self, count: int) -> None: ...

class Member:
    def __init__(
        self,
        gathering: Gathering,
        replica: int,
        groups: NDArray[np.int32],
        serve: Callable[[Any, dict[int, tuple[list[NDArray[Any]], list[NDArray[Any]]]]], None],
    ) -> None: ...
