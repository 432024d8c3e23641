"""What is decided about a kernel before any of it is emitted."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

# Below this many cycles, waking the pool costs more than it saves.
PARALLEL_CYCLES = 12_000
_THREAD_CYCLES = PARALLEL_CYCLES // 4  # With less, a further thread delays the others by more than it takes on.
STRETCH_CYCLES = 10_000_000  # The work that may go without a poll for a cancel: a few milliseconds.
# What a kernel may take from the stack, of the 512 KiB that the calling convention allows. An object's kernels
# take it from scratch where they can: see `frame_buffers`.
STACK_BYTES = 384 * 1024


class Section(NamedTuple):
    """A loop over tasks, which ends before the next section begins. `cycles` estimates all of it, on one core."""

    tasks: int
    cycles: float
    is_serial: bool = False  # Whether the tasks must run one after another, on the calling thread.

    @property
    def is_parallel(self) -> bool:
        return not self.is_serial and self.tasks > 1 and self.cycles >= PARALLEL_CYCLES

    @property
    def threads(self) -> int:
        """The most that it can feed."""
        return min(self.tasks, int(self.cycles // _THREAD_CYCLES)) if self.is_parallel else 1


@dataclass(frozen=True, eq=False, repr=False)
class Schedule(abc.ABC):
    """Every choice in one kernel. Each kind of kernel adds its own, and two schedules that read the same are equal."""

    sections: tuple[Section, ...]

    @property
    def cycles(self) -> float:
        return sum(section.cycles for section in self.sections)

    @abc.abstractmethod
    def describe(self) -> Iterator[str]:
        """A line for each choice, for someone who asks why the kernel is slow."""

    def __str__(self) -> str:
        tasks = [f"{section.tasks:,} tasks" if section.is_parallel else "one thread" for section in self.sections]
        return "\n".join([f"about {self.cycles:,.0f} cycles, as {', then '.join(tasks)}", *self.describe()])

    def __repr__(self) -> str:
        return f"<schedule: {'; '.join(line.strip() for line in str(self).splitlines())}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))
