"""The one description of a machine, which every scheduler reads.

Emitters see only its `target`, so they cannot make a choice that depends on a cache or on the cores.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from xlacore import host
from xlacore.codegen.target import Architecture, Target
from xlacore.element_type import ElementType
from xlacore.host import KIB, MIB, Caches


class Throughput(NamedTuple):
    """What one core does in a cycle, on full vectors."""

    instructions: float = 2  # Of any mixture, sustained.
    multiply_adds: float = 2
    multiply_add_latency: float = 5  # In cycles, with one to spare for the loop around it.
    streamed_bytes: float = 16  # Read or written, by a loop that uses each once.
    fetched_bytes: float = 24  # Read from beyond the second-level cache, while the core has other work.


class Machine(NamedTuple):
    """`cores` may decide only how independent results are dealt into tasks, never the order of a sum."""

    target: Target
    caches: Caches = Caches()
    throughput: Throughput = Throughput()
    cores: int = 8  # For an object, whose host is not known: a laptop's, and a small server's.

    @property
    def vector_bytes(self) -> int:
        return self.target.vector_bytes

    @property
    def vector_registers(self) -> int:
        return self.target.vector_registers

    def lanes(self, element_type: ElementType) -> int:
        return self.target.lanes(element_type)

    @property
    def far_bytes(self) -> int:
        """A larger array shares the second-level cache with too much else to be found there."""
        return self.caches.second // 4

    @property
    def tile_buffer_bytes(self) -> int:
        """What a kernel's stages may hand each other for one tile. Twice as much must still fit on the stack."""
        return min(self.caches.second // 4, 128 * KIB)

    @property
    def can_stream(self) -> bool:
        """Whether there are stores that bypass the caches. ARM's cores notice such writing by themselves."""
        return self.target.is_x86

    def should_stream(self, bytes_moved: float) -> bool:
        """Whether a kernel pushes its own results out of every cache, so that its stores had better bypass them."""
        return self.can_stream and bytes_moved > self.caches.last

    @property
    def identity(self) -> str:
        """For keys on disk. Unlike the hash, it is the same in every process."""
        return f"{self.target.triple} {self.target.feature_string} {self}"

    def __str__(self) -> str:
        first, second, last = (f"{n // MIB} MiB" if n % MIB == 0 else f"{n // KIB} KiB" for n in self.caches)
        vectors = f"{self.vector_registers} registers of {self.vector_bytes} bytes"
        return f"{self.target.cpu}: {self.cores} cores, {vectors}, caches of {first}, {second} and {last}"


# By the start of LLVM's name, from the makers' manuals. A cache that cores share is one core's part of it, but for the
# last level, which is that of a common model. Each level of x86-64 has those of its most common processors.
_CACHES = {
    ("znver1", "znver2"): Caches(32 * KIB, 512 * KIB, 16 * MIB),
    ("znver3", "x86-64-v3"): Caches(32 * KIB, 512 * KIB, 32 * MIB),
    ("znver4", "skylake-avx512", "cascadelake", "cooperlake", "x86-64-v4"): Caches(32 * KIB, MIB, 32 * MIB),
    ("znver5",): Caches(48 * KIB, MIB, 32 * MIB),
    ("nehalem", "westmere", "sandybridge", "ivybridge", "haswell", "broadwell", "skylake"): Caches(
        32 * KIB, 256 * KIB, 8 * MIB
    ),
    ("icelake-client", "rocketlake"): Caches(48 * KIB, 512 * KIB, 8 * MIB),
    ("icelake-server", "tigerlake", "alderlake", "raptorlake"): Caches(48 * KIB, 1280 * KIB, 24 * MIB),
    ("sapphirerapids", "emeraldrapids", "graniterapids"): Caches(48 * KIB, 2 * MIB, 96 * MIB),
    ("neoverse",): Caches(64 * KIB, MIB, 32 * MIB),
    ("apple-m",): Caches(128 * KIB, 3 * MIB, 12 * MIB),
    ("cortex-a53", "cortex-a55"): Caches(32 * KIB, 128 * KIB, 512 * KIB),
    ("cortex-a72",): Caches(32 * KIB, 256 * KIB, MIB),
    ("cortex-m",): Caches(16 * KIB, 64 * KIB, 256 * KIB),  # Most have none: small blocks keep the scratch small.
    ("cortex-a76", "cortex-a77", "cortex-a78"): Caches(64 * KIB, 512 * KIB, 2 * MIB),
}
_THROUGHPUTS = {
    ("znver1", "znver4"): Throughput(multiply_adds=1),  # Their widest vectors pass through the units in halves.
    ("cortex-m",): Throughput(0.25, 0.125, 12, streamed_bytes=2, fetched_bytes=2),  # A lane at a time.
    ("neoverse-v", "apple-m"): Throughput(instructions=4, multiply_adds=4),
    ("cortex-a53", "cortex-a55", "cortex-a72"): Throughput(1, 1, 8, streamed_bytes=4, fetched_bytes=6),
}


def named_machine(target: Target) -> Machine:
    """What the processor's name says of it. One that is not listed is taken to be typical."""
    caches = next((found for names, found in _CACHES.items() if target.cpu.startswith(names)), Caches())
    throughput = next((found for names, found in _THROUGHPUTS.items() if target.cpu.startswith(names)), Throughput())
    machine = Machine(target, caches, throughput)
    return machine._replace(cores=1) if target.architecture is Architecture.CORTEX_M else machine


@functools.cache
def this_machine(target: Target) -> Machine:
    """The host's caches and cores, running code for the target."""
    named = named_machine(target)
    return named._replace(caches=host.caches() or named.caches, cores=host.scheduled_cores())
