"""How many tasks a kernel's work is dealt into, and which way of dealing it ends first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import PARALLEL_CYCLES, Schedule, Section
from xlacore.integer_math import ceil_div

AnySchedule = TypeVar("AnySchedule", bound=Schedule)

# With this many equal tasks for each core, the cores that finish first wait for an eighth of the time at most.
_TASKS_FOR_EACH_CORE = 8
# Even two cores get this many, so that a client with more threads than were expected can use them.
_LEAST_TASKS = 64
_COSTLY_TASKS_FOR_EACH_CORE = 4
_LEAST_GAIN = 1.15  # Sharing that adds work must promise this much, since the other cores may be busy.
_FORK_CYCLES = PARALLEL_CYCLES // 2  # The least section that is shared just earns it back on two cores.


def enough_tasks(machine: Machine) -> int:
    """More equal tasks than this balance the cores no better."""
    return max(_TASKS_FOR_EACH_CORE * machine.cores, _LEAST_TASKS)


def costly_tasks(machine: Machine) -> int:
    """Enough tasks, where each adds some work of its own."""
    return _COSTLY_TASKS_FOR_EACH_CORE * machine.cores if machine.cores > 1 else 1


def by_expected_time(
    schedules: Iterable[AnySchedule], machine: Machine, extra_work: Callable[[AnySchedule], int]
) -> list[AnySchedule]:
    """The one that is expected to end first on all cores, then the others. Equal ones keep their order.

    `extra_work` counts the kinds of work that a schedule adds in order to share the rest.
    """

    def elapsed(section: Section) -> float:
        if not section.is_parallel:
            return section.cycles
        return section.cycles / section.tasks * ceil_div(section.tasks, machine.cores) + _FORK_CYCLES

    return sorted(schedules, key=lambda s: sum(map(elapsed, s.sections)) * _LEAST_GAIN ** extra_work(s))


def outer_loops(counts: Sequence[int], cycles: float, machine: Machine) -> Section:
    """The section of a loop nest. Outer loops join it, at the price of a division each, until it has enough tasks."""
    tasks = 1
    for count in counts:
        if tasks < enough_tasks(machine):
            tasks *= count
    return Section(tasks, cycles)
