"""What JAX's compile options ask for."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from xlacore.errors import InvalidArgumentError
from xlacore.formats.protobuf import load_messages

messages = load_messages(Path(__file__).with_name("xla.proto"))

_FAST_MATH = "xla_cpu_enable_fast_math"
# These tune XLA's own compiler, and a program that sets them should still run.
_IGNORED_PREFIXES = ("xla_", "exec_time_optimization_effort", "memory_fitting_", "optimization_level")
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


class Options:
    def __init__(self, serialized: bytes, placed_as: bytes | None = None) -> None:
        """`placed_as` are other options, which may move a saved program to as many other devices."""
        message = messages.CompileOptions.FromString(serialized)
        build = message.build
        other = messages.CompileOptions.FromString(placed_as or b"").build.device_assignment
        if (other.replica_count, other.partition_count) == (build.replica_count, build.partition_count):
            build.device_assignment.CopyFrom(other)
        self.serialized: bytes = message.SerializeToString() if placed_as else serialized
        self.replica_count: int = build.replica_count or 1
        self.partition_count: int = build.partition_count or 1
        self.uses_shardy: bool = build.uses_shardy
        self.fast_math: bool = build.debug.fast_math
        for name, value in message.overrides.items():
            if name == _FAST_MATH:
                self.fast_math = _truth(name, value)
            elif not name.startswith(_IGNORED_PREFIXES):
                raise InvalidArgumentError(f"No such compile option: '{name}'")
        assignment = build.device_assignment
        if not assignment.partitions:
            assignment.replica_count, assignment.partition_count = self.replica_count, self.partition_count
            count = self.replica_count * self.partition_count
            for partition in range(self.partition_count):
                assignment.partitions.add(device_ids=range(partition, count, self.partition_count))
        self.device_assignment: bytes = assignment.SerializeToString()
        # By replica, and then by partition.
        self.device_ids: list[int] = [
            partition.device_ids[replica]
            for replica in range(self.replica_count)
            for partition in assignment.partitions
        ]


def _truth(name: str, value: Any) -> bool:
    text = str(getattr(value, value.WhichOneof("value")))
    if text.lower() not in _TRUTHS:
        raise InvalidArgumentError(f"While setting option {name}, '{text}' is not a valid bool value.")
    return _TRUTHS[text.lower()]
