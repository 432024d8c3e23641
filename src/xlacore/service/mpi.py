"""Replicas as the ranks of an MPI job: who meets whom, in what order, and what a failure does."""

from __future__ import annotations

import atexit
import os
import sys
import time
import traceback
import weakref
import zlib
from collections import deque
from collections.abc import Sequence
from types import TracebackType
from typing import Any, NoReturn

from xlacore.errors import FailedPreconditionError, InvalidArgumentError, UnavailableError

try:
    from mpi4py import MPI
except ImportError as error:
    raise UnavailableError(f"replicas over MPI need mpi4py: pip install 'xlacore[mpi]' ({error})") from error

from xlacore._ext.monitor import Monitor
from xlacore._ext.native import Cancellation
from xlacore.hlo.environment import Collective
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.ops.collectives import COLLECTIVES, Groups, groups_of
from xlacore.service.mpi_group import Group

# What a rank says at a roll call when it has not come for a collective. A collective's signature is below these.
_FINISHED, _EXITED, _SPLITTING = (1 << 32) + 0, (1 << 32) + 1, (1 << 32) + 2
_REASONS = {_FINISHED: "finished the program without taking part", _EXITED: "exited without taking part"}

_jobs: list[MpiJob] = []


def job_of(communicator: Any) -> MpiJob:
    """The job over a communicator. All of its ranks must ask together."""
    if not isinstance(communicator, MPI.Intracomm) or communicator == MPI.COMM_NULL:
        raise InvalidArgumentError(f"communicator must be an mpi4py intracommunicator; got {communicator!r}")
    if not MPI.Is_initialized() or MPI.Is_finalized() or MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise FailedPreconditionError("MPI must be initialised, at the thread level 'serialized' or 'multiple'")
    for job in _jobs:
        if job.communicator is communicator:
            return job
    if not _jobs:
        _watch_for_exit()
    _jobs.append(MpiJob(communicator))
    return _jobs[-1]


class MpiJob:
    """This rank's view of the job."""

    def __init__(self, communicator: Any) -> None:
        self.communicator = communicator
        self.world = Group(communicator.Dup())  # Our messages must never meet the user's.
        self.rank, self.size = self.world.rank, self.world.size
        self.groups: dict[Groups, Group] = {(tuple(range(self.size)),): self.world}
        host = communicator.Split_type(MPI.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        self.ranks_sharing_cores = sum(bool(cores & theirs) for theirs in host.allgather(cores))
        host.Free()
        # MPI matches collectives by their order, so executions that have any take turns.
        self.turns: deque[MpiPeers] = deque()
        self.turn_ended = Monitor()
        self._plans: weakref.WeakKeyDictionary[HloComputation, _Plan] = weakref.WeakKeyDictionary()

    def start(self, module: HloModule) -> MpiPeers:
        plan = self._plan(module)
        peers = MpiPeers(self, plan)
        if plan.partitions:
            with self.turn_ended:
                self.turns.append(peers)
        return peers

    def check_can_run_in_background(self, module: HloModule) -> None:
        """Taking turns keeps our own calls of MPI apart, but not ours from those that the user makes meanwhile."""
        if self._plan(module).partitions and MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise FailedPreconditionError(
                "execute_async: collectives on another thread need MPI at the thread level 'multiple', and it is at "
                "'serialized'; use execute, or initialise MPI with mpi4py.rc.thread_level = 'multiple'"
            )

    def _plan(self, module: HloModule) -> _Plan:
        plan = self._plans.get(module.entry)
        if plan is None:
            plan = self._plans[module.entry] = _Plan(module, self.size)
        return plan

    def abort(self, error: BaseException) -> NoReturn:
        """Ends every rank. The others cannot be told in any other way while they wait in a collective."""
        sys.stderr.write(f"xlacore: rank {self.rank} failed:\n{''.join(traceback.format_exception(error))}")
        _abort(self.world.communicator)


class _Plan:
    """What is known of a program's collectives before it runs."""

    def __init__(self, module: HloModule, size: int) -> None:
        found = [i for i in module.instructions() if i.opcode in COLLECTIVES]
        self.partitions = list(dict.fromkeys(groups_of(instruction, size) for instruction in found))
        self.ranks_may_diverge = not set(found) <= set(module.entry.instructions)
        self._signatures: dict[Instruction, int] = {}

    def signature(self, instruction: Instruction) -> int:
        """A number on which all ranks that run the same collective agree."""
        if instruction not in self._signatures:
            attributes = [
                [i.opcode for i in value.instructions] if isinstance(value, HloComputation) else value
                for _, value in sorted(instruction.attributes.items())
            ]
            described = repr((instruction.opcode, instruction.shape, attributes))
            self._signatures[instruction] = zlib.crc32(described.encode())
        return self._signatures[instruction]


class MpiPeers:
    """The other ranks, for one execution."""

    def __init__(self, job: MpiJob, plan: _Plan) -> None:
        self._job = job
        self._plan = plan
        self._has_turn = False

    def meet(
        self, replica_id: int, collective: Collective, destinations: Sequence[Any] | None, cancellation: Cancellation
    ) -> Any:
        if not self._has_turn:
            self._take_turn(cancellation)
        group = self._job.groups[collective.groups]
        signature = self._plan.signature(collective.instruction)
        operands = collective.operands if group.fits_roll_call(collective.operands) else ()
        group.begin_roll_call(signature, operands)
        _check_agreement(group.end_roll_call(cancellation), signature, collective.group, collective.instruction.opcode)
        if operands:
            return collective.combine(group.operands_from_roll_call(operands))[group.rank]
        return group.run(collective, destinations)

    def leave(self, replica_id: int, error: BaseException | None) -> None:
        job = self._job
        if not self._plan.partitions:
            return
        try:
            if error is None and self._plan.ranks_may_diverge:
                self._finish_together()
        except BaseException as late:
            error = late
        if error is not None and job.size > 1:
            job.abort(error)
        with job.turn_ended:
            job.turns.remove(self)
            job.turn_ended.notify_all()

    def _take_turn(self, cancellation: Cancellation | None) -> None:
        job = self._job
        with job.turn_ended:
            job.turn_ended.wait_until(lambda: job.turns[0] is self, cancellation)
        self._has_turn = True
        for partition in self._plan.partitions:
            if partition not in job.groups:
                job.world.begin_roll_call(_SPLITTING)
                _check_agreement(job.world.end_roll_call(cancellation), _SPLITTING, range(job.size), "replica_groups")
                (own,) = (group for group in partition if job.rank in group)
                job.groups[partition] = Group(job.world.communicator.Split(own[0], own.index(job.rank)))

    def _finish_together(self) -> None:
        """A rank that is still waiting in a collective hears this, and fails rather than hangs."""
        if not self._has_turn:
            self._take_turn(None)
        _announce(_FINISHED, [self._job.groups[partition] for partition in self._plan.partitions])


def _check_agreement(said: Sequence[int], expected: int, ranks: Sequence[int], what: str) -> None:
    if said.count(expected) != len(said):
        rank, word = next((rank, word) for rank, word in zip(ranks, said, strict=True) if word != expected)
        reason = _REASONS.get(word, "is in a different collective, or has other shapes")
        raise FailedPreconditionError(f"{what}: rank {rank} {reason}")


def _announce(word: int, groups: Sequence[Group]) -> None:
    for group in groups:
        group.begin_roll_call(word)
    for group in groups:
        group.end_roll_call(None)


def _abort(communicator: Any) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.1)  # The launcher drops output that it has not yet forwarded.
    communicator.Abort(1)
    os._exit(1)


def _watch_for_exit() -> None:
    """MPI_Finalize waits for all ranks, so a rank that stops early would leave the job hanging."""
    earlier_hook, process = sys.excepthook, os.getpid()

    def end_job(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        earlier_hook(kind, error, trace)
        if os.getpid() == process and not MPI.Is_finalized() and MPI.COMM_WORLD.size > 1:
            _abort(MPI.COMM_WORLD)

    def say_goodbye(*_: object) -> None:
        for job in _jobs:
            if job.turns and job.size > 1:
                job.abort(FailedPreconditionError("it exited while an execution with collectives was running"))
        _announce(_EXITED, [group for job in _jobs for group in job.groups.values()])

    def at_exit() -> None:
        if os.getpid() == process and not MPI.Is_finalized():
            MPI.COMM_SELF.Delete_attr(key)

    sys.excepthook = end_job
    key = MPI.Comm.Create_keyval(delete_fn=say_goodbye)  # An explicit MPI.Finalize() deletes it first of all.
    MPI.COMM_SELF.Set_attr(key, True)
    atexit.register(at_exit)
