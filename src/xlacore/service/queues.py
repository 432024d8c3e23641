"""Bounded queues of values, for feeds and channels."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from xlacore._ext.monitor import Lock, Monitor
from xlacore._ext.native import Cancellation
from xlacore.errors import DeadlineExceededError, XlaError
from xlacore.forking import renew_after_fork
from xlacore.limits import MAX_QUEUED_BYTES, MAX_QUEUED_VALUES
from xlacore.shape import Shape


class Item(NamedTuple):
    shape: Shape  # Row-major.
    value: Any
    device: int  # Whose reset discards it.


class Queue:
    """First in, first out. An empty queue takes a value of any size; a full one holds its producer back.

    Waiters wake one after another, since a value serves only one of what may be hundreds.
    """

    def __init__(self, name: str, occupied: set[Queue]) -> None:
        self.name = name
        self.nbytes = 0
        self._occupied = occupied
        self._items: deque[Item] = deque()
        self._changed = Monitor()
        self._error: XlaError | None = None

    def put(self, item: Item, cancellation: Cancellation | None) -> None:
        def has_room() -> bool:
            fits = len(self._items) < MAX_QUEUED_VALUES and self.nbytes + item.shape.nbytes <= MAX_QUEUED_BYTES
            return fits or not self._items

        with self._changed:
            try:
                self._wait(has_room, cancellation)
                self._items.append(item)
                self._account(item.shape.nbytes)
            finally:
                self._changed.notify_one()

    def take(
        self,
        cancellation: Cancellation | None,
        timeout: float | None = None,
        check: Callable[[Item], None] | None = None,
    ) -> Item:
        """The oldest item, which stays queued if `check` raises."""
        with self._changed:
            try:
                self._wait(lambda: bool(self._items), cancellation, timeout)
                if check is not None:
                    check(self._items[0])
                item = self._items.popleft()
                self._account(-item.shape.nbytes)
                return item
            finally:
                self._changed.notify_one()

    def discard(self, device: int) -> None:
        with self._changed:
            self._items = deque(item for item in self._items if item.device != device)
            self._account(sum(item.shape.nbytes for item in self._items) - self.nbytes)
            self._changed.notify_one()

    def close(self, error: XlaError) -> None:
        """Empties it, and fails all present and later waits."""
        with self._changed:
            self._error = error
            self._items.clear()
            self._account(-self.nbytes)
            self._changed.notify_all()

    def _wait(self, ready: Callable[[], bool], cancellation: Cancellation | None, timeout: float | None = None) -> None:
        if not self._changed.wait_until(lambda: self._error is not None or ready(), cancellation, timeout):
            raise DeadlineExceededError(f"nothing came to {self.name} within {timeout} s")
        if self._error is not None:
            raise type(self._error)(f"{self.name}: {self._error}")

    def _account(self, change: int) -> None:
        self.nbytes += change
        (self._occupied.add if self._items else self._occupied.discard)(self)


class Queues:
    """Queues by number and replica. One exists only while it holds a value or someone uses it."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._error: XlaError | None = None
        self.after_fork()
        renew_after_fork(self)

    def after_fork(self) -> None:
        """What was queued stays with the parent."""
        self._lock = Lock()
        self._queues: weakref.WeakValueDictionary[tuple[int, int], Queue] = weakref.WeakValueDictionary()
        self._occupied: set[Queue] = set()

    def get(self, number: int, replica_id: int) -> Queue:
        with self._lock:
            queue = self._queues.get((number, replica_id))
            if queue is None:
                name = f"{self._kind} {number}, replica {replica_id}"
                queue = self._queues[number, replica_id] = Queue(name, self._occupied)
                if self._error is not None:
                    queue.close(self._error)
            return queue

    @property
    def nbytes(self) -> int:
        return sum(queue.nbytes for queue in self._occupied.copy())

    def discard(self, device: int) -> None:
        """Drops every value that came from a device."""
        for queue in self._occupied.copy():
            queue.discard(device)

    def close(self, error: XlaError, number: int | None = None) -> None:
        """Ends the queues of one number, whose later users get new ones; or all, for good."""
        with self._lock:
            if number is None:
                self._error = error
            for key, queue in list(self._queues.items()):
                if number in (None, key[0]):
                    del self._queues[key]
                    queue.close(error)
