"""Where the replicas of one execution, each on its own thread, meet for a collective."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from xlacore.errors import CancelledError, FailedPreconditionError
from xlacore.hlo.environment import Collective
from xlacore.service.queues import Poll, wait_until


class _Meeting:
    def __init__(self, collective: Collective) -> None:
        self.instruction = collective.instruction
        self.group = collective.group
        self.operands: dict[int, Sequence[Any]] = {}
        self.results: Sequence[Any] | None = None
        self.over = False

    @property
    def complete(self) -> bool:
        return len(self.operands) == len(self.group)


class Rendezvous:
    """The last of a group to come computes for all, straight from the memory of the others, who sleep."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._waiting: dict[int, _Meeting] = {}  # By replica, while its group is incomplete.
        self._gone: dict[int, bool] = {}  # Replica to whether it failed.

    def meet(self, replica_id: int, collective: Collective, destinations: Sequence[Any] | None, poll: Poll) -> Any:
        with self._changed:
            meeting = self._join(replica_id, collective)
            is_last = meeting.complete
            if is_last:
                for member in meeting.group:
                    del self._waiting[member]
            else:
                self._wait(replica_id, meeting, poll)
        if is_last:
            try:
                meeting.results = collective.combine([meeting.operands[member] for member in meeting.group])
            finally:
                with self._changed:
                    meeting.over = True
                    self._changed.notify_all()
        if meeting.results is None:
            raise CancelledError(f"{meeting.instruction.opcode}: another replica failed")
        return meeting.results[meeting.group.index(replica_id)]

    def leave(self, replica_id: int, error: BaseException | None) -> None:
        with self._changed:
            self._gone[replica_id] = error is not None
            self._changed.notify_all()

    def _join(self, replica_id: int, collective: Collective) -> _Meeting:
        for member in collective.group:
            meeting = self._waiting.get(member)
            if meeting and meeting.group == collective.group and _same_kind(meeting, collective):
                break
        else:
            meeting = _Meeting(collective)
        meeting.operands[replica_id] = collective.operands
        self._waiting[replica_id] = meeting
        return meeting

    def _wait(self, replica_id: int, meeting: _Meeting, poll: Poll) -> None:
        def check() -> None:
            if not meeting.complete:
                poll()

        def is_over() -> bool:
            if not meeting.complete:
                self._check_can_complete(meeting)
            return meeting.over

        try:
            wait_until(self._changed, is_over, check)
        except BaseException:
            if meeting.complete:  # Our operands are being read, so they must stay valid.
                self._changed.wait_for(lambda: meeting.over)
            else:
                del meeting.operands[replica_id], self._waiting[replica_id]
            raise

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
