"""The devices, replicas and threads that a client's options come to."""

from __future__ import annotations

from xlacore.backends.platform import Platform
from xlacore.errors import FailedPreconditionError, InvalidArgumentError, ResourceExhaustedError
from xlacore.host import default_threads, usable_cores
from xlacore.service.handles import DeviceHandle
from xlacore.service.links import Links
from xlacore.service.options import LocalClientOptions


class Topology:
    def __init__(self, platform: Platform, options: LocalClientOptions, links: Links) -> None:
        self._communicator = options.communicator
        self.replica_count = links.replica_count
        if options.chosen_replicas not in (None, 1, links.replica_count):
            raise InvalidArgumentError(
                f"each of the communicator's {links.replica_count} ranks is one replica; "
                f"got number_of_replicas={options.chosen_replicas}"
            )
        self._default_threads = default_threads(links.processes_on_host)
        self.threads = self._threads_for(options)
        replicas, present = len(links.replica_ids), platform.device_count()
        self._device_count = options.device_count or present or max(usable_cores(), replicas)
        if present is not None and self._device_count > present:
            raise ResourceExhaustedError(
                f"the {platform} platform has {present} devices; got device_count={self._device_count}"
            )
        self.ordinals = tuple(sorted(options.allowed_devices or range(self._device_count)))
        if self.ordinals[0] < 0 or self.ordinals[-1] >= self._device_count:
            raise InvalidArgumentError(
                f"allowed_devices must be from 0 to {self._device_count - 1}; got {list(self.ordinals)}"
            )
        if len(self.ordinals) < replicas:
            raise InvalidArgumentError(
                f"{replicas} replicas need as many devices; the options give {len(self.ordinals)}"
            )
        self.groups = tuple(
            DeviceHandle(index, self.ordinals[index * replicas : (index + 1) * replicas])
            for index in range(len(self.ordinals) // replicas)
        )

    def check_agrees(self, options: LocalClientOptions) -> None:
        """Raises if an option that was set asks for something else."""
        options.check()
        allowed = options.allowed_devices
        for name, asked, actual in (
            ("number_of_replicas", options.chosen_replicas, self.replica_count),
            ("intra_op_parallelism_threads", options.chosen_threads and self._threads_for(options), self.threads),
            ("allowed_devices", allowed and sorted(allowed), list(self.ordinals)),
            ("device_count", options.device_count, self._device_count),
            ("communicator", options.communicator, self._communicator),
        ):
            if asked is not None and asked != actual:
                raise FailedPreconditionError(
                    f"the live client has {name}={actual}, not {asked}; call destroy_local_instances() first"
                )

    def _threads_for(self, options: LocalClientOptions) -> int:
        chosen = options.intra_op_parallelism_threads
        return self._default_threads if chosen == -1 else int(chosen)
