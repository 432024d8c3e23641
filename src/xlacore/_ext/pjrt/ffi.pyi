from collections.abc import Sequence
from typing import Any

from xlacore.shape import Shape

class Handler:
    def __init__(
        self, addresses: Sequence[int], arguments: Sequence[Shape], results: Sequence[Shape], attributes: dict[str, Any]
    ) -> None: ...
    def __call__(self, environment: Any, arguments: Sequence[Any], results: Sequence[Any]) -> None: ...
