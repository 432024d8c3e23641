"""Messages for the `xlacore` logger."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import logging


@functools.cache
def _logger() -> logging.Logger:
    """Looked up once: that takes a lock which every logger shares, and which Ctrl-C can leave held."""
    import logging

    return logging.getLogger("xlacore")


def info(message: str, *arguments: object) -> None:
    """Where nobody has imported `logging`, nobody listens, and importing it would take longer than a cache hit."""
    if "logging" in sys.modules:
        _logger().info(message, *arguments, stacklevel=2)


def warning(message: str, *arguments: object) -> None:
    _logger().warning(message, *arguments, stacklevel=2)
