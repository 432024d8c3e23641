"""This machine's caches, and how much of its cores and memory the process may use."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Iterator
from typing import NamedTuple

from xlacore.errors import InvalidArgumentError

MAX_THREADS = 4096
KIB, MIB = 1 << 10, 1 << 20


class Caches(NamedTuple):
    """The bytes of data that one core finds in each level. The defaults are those of a typical server."""

    first: int = 32 * KIB
    second: int = 512 * KIB
    last: int = 32 * MIB


@functools.cache
def caches(cpu_folder: str = "/sys/devices/system/cpu/cpu0") -> Caches | None:
    """As Linux reports them, if it does. They are the first core's, so that every process finds the same ones."""
    sizes = {}
    for number in itertools.count():
        folder = f"{cpu_folder}/cache/index{number}"
        if not (size := _read(f"{folder}/size").removesuffix("K")).isdigit():
            break
        if _read(f"{folder}/type") != "Instruction":
            sizes[_read(f"{folder}/level")] = int(size) * KIB
    if not (sizes.get("1") and sizes.get("2")):
        return None
    return Caches(sizes["1"], sizes["2"], max(sizes.values()))


def usable_cores() -> int:
    """The cores allowed by the affinity mask and the cgroup quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    version_1 = zip(_cgroup("cpu", "cpu.cfs_quota_us"), _cgroup("cpu", "cpu.cfs_period_us"), strict=False)
    for quota, period in [*map(str.split, _cgroup("", "cpu.max")), *version_1]:
        if quota.isdigit():
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


@functools.cache
def scheduled_cores() -> int:
    """The cores that code is scheduled for: those that were usable when this was first asked."""
    return usable_cores()


def default_threads(processes: int = 1) -> int:
    """The size of the compute pool unless a client's options give one, when some processes share the cores."""
    chosen = os.environ.get("XLACORE_NUM_THREADS", "").strip()
    if chosen in ("", "-1"):
        return max(usable_cores() // processes, 1)
    if not (chosen.isdecimal() and 1 <= int(chosen) <= MAX_THREADS):
        raise InvalidArgumentError(f"XLACORE_NUM_THREADS must be a number from 1 to {MAX_THREADS}; got {chosen!r}")
    return int(chosen)


def usable_memory() -> int:
    """The bytes of physical memory, or of the cgroup's limit."""
    limits = [*_cgroup("", "memory.max"), *_cgroup("memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, filter(str.isdigit, limits))])


def _cgroup(controller: str, setting: str) -> Iterator[str]:
    """A setting of this process's cgroup and of each above it. Version 2 has the one controller ""."""
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            parts = path.rstrip("/").split("/")
            for depth in range(len(parts)):
                if value := _read(f"/sys/fs/cgroup/{controller}{'/'.join(parts[: depth + 1])}/{setting}"):
                    yield value


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""
