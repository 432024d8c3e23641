"""Lets the command line see how far its compile has come. With nobody watching, a report costs nothing."""

from __future__ import annotations

import enum
from collections.abc import Callable

ShareDone = Callable[[], float]  # Of an activity, from 0 to 1. Another thread calls it.


class Activity(enum.Enum):
    """Each with the shares of a typical compile's time at which it starts and ends."""

    READING = (0.0, 0.1)
    OPTIMISING = (0.1, 0.3)
    GENERATING_CODE = (0.3, 1.0)


# It is told of each activity, and of None when the compile is over.
watcher: Callable[[Activity | None, ShareDone], None] | None = None


def report(activity: Activity | None, share_done: ShareDone | float = 0.0) -> None:
    if watcher is not None:
        watcher(activity, share_done if callable(share_done) else lambda: share_done)
