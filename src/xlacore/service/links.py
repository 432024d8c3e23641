"""What joins a service's running programs to the host and to one another: feeds, channels and collectives."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from types import TracebackType
from typing import Any, Protocol

from xlacore._ext.gathering import Gathering
from xlacore._ext.native import Cancellation
from xlacore.errors import CancelledError, FailedPreconditionError, InvalidArgumentError
from xlacore.hlo.environment import Collective, RunEnvironment
from xlacore.hlo.ir import HloModule
from xlacore.hlo.values import from_leaves, leaves_of
from xlacore.literal import Array, array_type
from xlacore.service.queues import Item, Queues
from xlacore.service.rendezvous import Rendezvous
from xlacore.shape import Shape


class Peers(Protocol):
    """The other replicas of one execution."""

    def meet(
        self, replica_id: int, collective: Collective, destinations: Sequence[Any] | None, cancellation: Cancellation
    ) -> Any: ...

    def leave(self, replica_id: int, error: BaseException | None) -> None: ...


class Links:
    """One service's feeds and channels, and the source of its executions' environments."""

    def __init__(self, platform: str, replica_count: int = 1, communicator: Any = None) -> None:
        self.platform = platform
        self.infeeds = Queues("the infeed of device")
        self.outfeeds = Queues("the outfeed of device")
        self.channels = Queues("channel")
        self._channel_ids = itertools.count(1)
        self._job = None
        self.replica_count = replica_count
        self.replica_ids: tuple[int, ...] = tuple(range(replica_count))  # Those that run in this process.
        if communicator is not None:
            from xlacore.service.mpi import job_of

            self._job = job_of(communicator)
            self.replica_count, self.replica_ids = self._job.size, (self._job.rank,)

    @property
    def processes_on_host(self) -> int:
        """How many ranks share this process's cores."""
        return 1 if self._job is None else self._job.ranks_sharing_cores

    @property
    def queued_bytes(self) -> int:
        return self.infeeds.nbytes + self.outfeeds.nbytes + self.channels.nbytes

    def environments(
        self, module: HloModule, device: int, seed: int, cancellation: Cancellation
    ) -> list[ReplicaEnvironment]:
        """One for each of `replica_ids`. Call it in the order in which executions start, and enter every one."""
        peers: Peers = Rendezvous() if self._job is None else self._job.start(module)
        environments = [ReplicaEnvironment(self, peers, device, each, seed, cancellation) for each in self.replica_ids]
        if len(environments) > 1:
            gathering = Gathering(len(environments))
            for environment in environments:
                environment.gathering = gathering
        return environments

    def check_can_run_in_background(self, module: HloModule) -> None:
        """Raises if the program cannot run on a thread of its own while its caller goes on."""
        if self._job is not None:
            self._job.check_can_run_in_background(module)

    def new_channel_id(self) -> int:
        return next(self._channel_ids)

    def to_infeed(self, device: int, replica_id: int, value: Any, cancellation: Cancellation | None = None) -> None:
        """Queues arrays in native byte order, or tuples of them, that nothing else will change."""
        self._check_replica(replica_id)
        self.infeeds.get(device, replica_id).put(Item(Shape.of(value).row_major(), value, device), cancellation)

    def from_outfeed(
        self,
        device: int,
        replica_id: int,
        shape: Shape,
        timeout: float | None = None,
        cancellation: Cancellation | None = None,
    ) -> Any:
        """The oldest value, row-major. Asking with a wrong shape leaves it queued."""

        def check(item: Item) -> None:
            if item.shape != shape.row_major():
                raise InvalidArgumentError(f"the next value in the outfeed is {item.shape}; {shape} was asked for")

        self._check_replica(replica_id)
        return self.outfeeds.get(device, replica_id).take(cancellation, timeout, check).value

    def reset(self, device: int) -> None:
        """Empties a device's feeds, and takes back what it sent. Stop its executions first."""
        for feeds in (self.infeeds, self.outfeeds):
            feeds.close(CancelledError("the device was reset"), device)
        self.channels.discard(device)

    def close(self) -> None:
        for queues in (self.infeeds, self.outfeeds, self.channels):
            queues.close(FailedPreconditionError("the client was destroyed"))

    def _check_replica(self, replica_id: int) -> None:
        if replica_id not in self.replica_ids:
            raise InvalidArgumentError(f"replica_id must be one of {list(self.replica_ids)}; got {replica_id!r}")


class ReplicaEnvironment(RunEnvironment):
    """One replica of one execution."""

    def __init__(
        self, links: Links, peers: Peers, device: int, replica_id: int, seed: int, cancellation: Cancellation
    ) -> None:
        super().__init__(seed)
        self.platform = links.platform
        self.replica_id = replica_id
        self.replica_count = links.replica_count
        self._links = links
        self._peers = peers
        self._device = device
        self._cancellation = cancellation

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._peers.leave(self.replica_id, error)

    def poll(self) -> None:
        self._cancellation.check()

    def infeed(self, shape: Shape) -> Any:
        return self._take("infeed", self._links.infeeds, self._device, shape)

    def outfeed(self, shape: Shape, value: Any) -> None:
        self._put(self._links.outfeeds, self._device, shape, value)

    def send(self, channel_id: int, shape: Shape, value: Any) -> None:
        self._put(self._links.channels, channel_id, shape, value)

    def recv(self, channel_id: int, shape: Shape) -> Any:
        return self._take("recv", self._links.channels, channel_id, shape)

    def collective(self, collective: Collective) -> Any:
        self._cancellation.check()
        return self._peers.meet(self.replica_id, collective, self.destinations, self._cancellation)

    def _put(self, queues: Queues, number: int, shape: Shape, value: Any) -> None:
        self._cancellation.check()
        copies = map(_copy, leaves_of(value), shape.leaves())
        item = Item(shape, from_leaves(shape, copies), self._device)
        queues.get(number, self.replica_id).put(item, self._cancellation)

    def _take(self, opcode: str, queues: Queues, number: int, shape: Shape) -> Any:
        self._cancellation.check()
        queue = queues.get(number, self.replica_id)
        item = queue.take(self._cancellation)
        if item.shape != shape:
            raise InvalidArgumentError(f"{opcode}: the program expects {shape}, but {queue.name} gave {item.shape}")
        return item.value


def _copy(array: Array, shape: Shape) -> Array:
    """In the allocator's memory, so that what is queued counts against its limit."""
    copy = array_type(shape).empty()
    copy[...] = array
    return copy
