"""Where the replicas of one execution, each on its own thread, meet for a collective."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xlacore._ext.monitor import Monitor
from xlacore._ext.native import Cancellation
from xlacore.errors import CancelledError, FailedPreconditionError
from xlacore.hlo.environment import Collective
from xlacore.hlo.values import from_leaves

_SHARED_BYTES = 512 << 10  # From this size, an all-reduce repays waking every replica to do a part of it.
_BLOCK_BYTES = 256 << 10  # What is folded at a time, so that it is copied to the others from the cache.


class _Meeting:
    def __init__(self, collective: Collective, destinations: Sequence[Any] | None) -> None:
        self.instruction = instruction = collective.instruction
        self.group = collective.group
        self.operands: dict[int, Sequence[Any]] = {}
        self.destinations: dict[int, Any] = {}
        self.is_shared = (
            destinations is not None
            and instruction.opcode == "all-reduce"
            and instruction.shape.nbytes >= _SHARED_BYTES
        )
        self.working: set[int] = set()
        self.results: Sequence[Any] = ()
        self.failed = False

    @property
    def complete(self) -> bool:
        return len(self.operands) == len(self.group)

    def work(self, replica_id: int, collective: Collective) -> None:
        members = [self.operands[member] for member in self.group]
        if not self.is_shared:
            self.results = collective.combine(members)
            return
        for leaf, arrays in enumerate(zip(*members, strict=True)):
            sources = [array.reshape(-1) for array in arrays]
            first, *others = [self.destinations[member][leaf].reshape(-1) for member in self.group]
            step = _BLOCK_BYTES // first.itemsize
            for start in range(self.group.index(replica_id) * step, first.size, len(self.group) * step):
                block = slice(start, start + step)
                folded = collective.fold([source[block] for source in sources], first[block])
                for other in others:
                    other[block] = folded

    def result(self, replica_id: int) -> Any:
        if self.failed:
            raise CancelledError(f"{self.instruction.opcode}: another replica failed")
        if self.is_shared:
            return from_leaves(self.instruction.shape, iter(self.destinations[replica_id]))
        return self.results[self.group.index(replica_id)]


class Rendezvous:
    """The last of a group to come computes for all, straight from the memory of the others, who sleep.

    A large all-reduce is shared out among them instead.
    """

    def __init__(self) -> None:
        self._changed = Monitor()
        self._waiting: dict[int, _Meeting] = {}  # By replica, while its group is incomplete.
        self._gone: dict[int, bool] = {}  # Replica to whether it failed.

    def meet(
        self, replica_id: int, collective: Collective, destinations: Sequence[Any] | None, cancellation: Cancellation
    ) -> Any:
        with self._changed:
            meeting = self._join(replica_id, collective, destinations)
        try:
            with self._changed:
                self._changed.wait_until(lambda: self._is_complete(meeting), cancellation)
            if replica_id in meeting.working:
                meeting.work(replica_id, collective)
        except BaseException:
            self._finish(replica_id, meeting, failed=True)
            raise
        self._finish(replica_id, meeting, failed=False)
        return meeting.result(replica_id)

    def leave(self, replica_id: int, error: BaseException | None) -> None:
        with self._changed:
            self._gone[replica_id] = error is not None
            self._changed.notify_all()

    def _join(self, replica_id: int, collective: Collective, destinations: Sequence[Any] | None) -> _Meeting:
        for member in collective.group:
            meeting = self._waiting.get(member)
            if meeting and meeting.group == collective.group and _same_kind(meeting, collective):
                break
        else:
            meeting = _Meeting(collective, destinations)
        meeting.destinations[replica_id] = destinations
        meeting.operands[replica_id] = collective.operands
        self._waiting[replica_id] = meeting
        if meeting.complete:
            meeting.working = set(meeting.group) if meeting.is_shared else {replica_id}
            for member in meeting.group:
                del self._waiting[member]
            if meeting.is_shared:
                self._changed.notify_all()
        return meeting

    def _finish(self, replica_id: int, meeting: _Meeting, *, failed: bool) -> None:
        with self._changed:
            if not meeting.complete:
                del meeting.operands[replica_id], self._waiting[replica_id]
                return
            if replica_id in meeting.working:
                meeting.failed |= failed
                meeting.working.remove(replica_id)
                if not meeting.working:
                    self._changed.notify_all()
            # The others are using this replica's memory, so not even Ctrl-C may let it go yet.
            interruption = None
            while meeting.working:
                try:
                    self._changed.wait_until(lambda: not meeting.working)
                except BaseException as error:
                    interruption = error
            if interruption is not None:
                raise interruption

    def _is_complete(self, meeting: _Meeting) -> bool:
        if not meeting.complete:
            self._check_can_complete(meeting)
        return meeting.complete

    def _check_can_complete(self, meeting: _Meeting) -> None:
        """Follows who waits for whom, and raises if that leads to a replica that has gone, or in a circle."""
        opcode, seen, pending = meeting.instruction.opcode, {meeting}, [meeting]
        while pending:
            current = pending.pop()
            for member in current.group:
                if member in current.operands:
                    continue
                if member in self._gone:
                    if self._gone[member]:
                        raise CancelledError(f"{opcode}: replica {member} failed")
                    raise FailedPreconditionError(f"{opcode}: replica {member} finished without taking part")
                other = self._waiting.get(member)
                if other is meeting:
                    theirs = current.instruction
                    raise FailedPreconditionError(
                        "the replicas wait for one another in different collectives: "
                        f"{meeting.instruction.shape} {opcode} and {theirs.shape} {theirs.opcode}"
                    )
                if other is not None and other not in seen:
                    seen.add(other)
                    pending.append(other)


def _same_kind(meeting: _Meeting, collective: Collective) -> bool:
    """Replicas in different branches of a conditional may meet, if they ask for the same thing."""
    first, second = meeting.instruction, collective.instruction
    return first is second or (
        (first.opcode, first.shape, first.attributes) == (second.opcode, second.shape, second.attributes)
    )
