"""Messages for the `xlacore` logger."""

from __future__ import annotations

import sys


def info(message: str, *arguments: object) -> None:
    """Where nobody has imported `logging`, nobody listens, and importing it would take longer than a cache hit."""
    if "logging" in sys.modules:
        import logging

        logging.getLogger("xlacore").info(message, *arguments, stacklevel=2)


def warning(message: str, *arguments: object) -> None:
    import logging

    logging.getLogger("xlacore").warning(message, *arguments, stacklevel=2)
