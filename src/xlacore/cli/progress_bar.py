"""A bar on the terminal, for a compile that takes more than a moment."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from xlacore import progress
from xlacore._ext.monitor import Lock
from xlacore.progress import Activity, ShareDone

_DELAY_SECONDS = 1.0
_FRAME_SECONDS = 0.1
_CELLS = 24
_ERASE_LINE = "\r\x1b[K"


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """Only where standard error is a terminal. The bar is erased as each compile ends, however it ends."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    bar = _Bar()
    try:
        progress.watcher = bar.update
        threading.Thread(target=bar.animate, name="xlacore progress", daemon=True).start()
        yield
    finally:
        progress.watcher = None
        bar.close()


class _Bar:
    def __init__(self) -> None:
        self._lock, self._closed = Lock(), threading.Event()
        self._activity: tuple[Activity, ShareDone] | None = None
        self._began = self._share = 0.0
        self._is_drawn = False

    def update(self, activity: Activity | None, share_done: ShareDone) -> None:
        with self._lock:
            if self._activity is None:
                self._began, self._share = time.monotonic(), 0.0
            self._activity = None if activity is None else (activity, share_done)
            if activity is None and self._is_drawn:
                self._write("")

    def close(self) -> None:
        self.update(None, float)
        self._closed.set()

    def animate(self) -> None:
        while not self._closed.wait(_FRAME_SECONDS):
            with self._lock:
                if self._activity is not None and (seconds := time.monotonic() - self._began) >= _DELAY_SECONDS:
                    self._draw(*self._activity, seconds)

    def _draw(self, activity: Activity, share_done: ShareDone, seconds: float) -> None:
        start, end = activity.value
        self._share = max(self._share, start + (end - start) * min(share_done(), 1))  # An estimate may fall.
        cells, label = "#" * int(self._share * _CELLS), activity.name.lower().replace("_", " ")
        self._write(f"compiling [{cells:-<{_CELLS}}] {self._share:4.0%} {seconds:.1f} s, {label}")

    def _write(self, line: str) -> None:
        with contextlib.suppress(OSError):  # The terminal may have gone.
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or len(line) + 1
            sys.stderr.write(_ERASE_LINE + line[: columns - 1])  # A line that wrapped could not be erased.
            sys.stderr.flush()
        self._is_drawn = bool(line)
