"""The choices that a local service is made with."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, Self

from xlacore.backends.platform import Platform
from xlacore.errors import InvalidArgumentError
from xlacore.host import MAX_THREADS

MAX_DEVICES = 4096


class LocalClientOptions:
    """How to make a client. Only the options that were set are compared with those of a live one.

    `intra_op_parallelism_threads` caps the compute pool; -1 means the cores that the process may use.
    `device_count` is the number of CPU devices: by default one per core, and at least one per replica.
    With an mpi4py `communicator`, each rank is one replica.
    """

    def __init__(
        self,
        platform: Platform | str | None = None,
        number_of_replicas: int | None = None,
        intra_op_parallelism_threads: int | None = None,
        allowed_devices: Iterable[int] | None = None,
        device_count: int | None = None,
        communicator: Any = None,
    ) -> None:
        self.platform = platform
        self.device_count = device_count
        self.communicator = communicator
        self.allowed_devices: frozenset[int] | None = None
        self.chosen_replicas = number_of_replicas
        self.chosen_threads = intra_op_parallelism_threads
        self.set_allowed_devices(allowed_devices)

    @property
    def number_of_replicas(self) -> int:
        return 1 if self.chosen_replicas is None else self.chosen_replicas

    @number_of_replicas.setter
    def number_of_replicas(self, count: int) -> None:
        self.chosen_replicas = count

    @property
    def intra_op_parallelism_threads(self) -> int:
        return -1 if self.chosen_threads is None else self.chosen_threads

    @intra_op_parallelism_threads.setter
    def intra_op_parallelism_threads(self, count: int) -> None:
        self.chosen_threads = count

    def set_platform(self, platform: Platform | str | None) -> Self:
        self.platform = platform
        return self

    def set_number_of_replicas(self, count: int) -> Self:
        self.chosen_replicas = count
        return self

    def set_intra_op_parallelism_threads(self, count: int) -> Self:
        self.chosen_threads = count
        return self

    def set_allowed_devices(self, ordinals: Iterable[int] | None) -> Self:
        try:
            self.allowed_devices = None if ordinals is None else frozenset(map(operator.index, ordinals))
        except TypeError:
            raise InvalidArgumentError(f"allowed_devices is a collection of device numbers; got {ordinals!r}") from None
        return self

    def check(self) -> None:
        """Raises for a value that no client could have."""
        _check_count("number_of_replicas", self.number_of_replicas, MAX_DEVICES)
        if self.intra_op_parallelism_threads != -1:
            _check_count("intra_op_parallelism_threads, unless -1,", self.intra_op_parallelism_threads, MAX_THREADS)
        if self.device_count is not None:
            _check_count("device_count", self.device_count, MAX_DEVICES)
        if self.allowed_devices is not None and not self.allowed_devices:
            raise InvalidArgumentError("allowed_devices cannot be empty")

    def __repr__(self) -> str:
        names = ("platform", "number_of_replicas", "intra_op_parallelism_threads", "allowed_devices", "device_count")
        return f"LocalClientOptions({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


def _check_count(name: str, value: Any, most: int) -> None:
    if not hasattr(value, "__index__") or not 1 <= value <= most:
        raise InvalidArgumentError(f"{name} must be an integer from 1 to {most}; got {value!r}")
