"""Runs independent kernels at the same time, as the tasks of one job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xlacore.backends.cpu.abi import parallel_for, slot
from xlacore.backends.cpu.kernel import KernelCall
from xlacore.backends.cpu.schedule import PARALLEL_CYCLES, Section
from xlacore.codegen.function import PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.element_type import S64

LEAST_CONCURRENT_CYCLES = PARALLEL_CYCLES // 4  # What one thread needs to be worth having.
# A kernel that moves to another core finds its operands in the wrong cache, which makes this harder to repay than
# sharing one kernel is.
LEAST_SAVED_CYCLES = 2 * PARALLEL_CYCLES


class Call(NamedTuple):
    kernel: KernelCall
    arguments: Sequence[Pointer]  # All but the context.


def call_concurrently(context: Pointer, calls: Sequence[Call]) -> None:
    task = context.function.module.function("concurrent_calls", [PointerTo(), S64, S64])
    closure, begin, end = task.parameters
    captured = [context]
    with task.loop(begin, end, at_least_once=True) as number:
        for case in task.cases(number, len(calls)):
            kernel, arguments = calls[case]
            places = [*range(len(captured), len(captured) + len(arguments)), 0]
            task.call(kernel.name, *(slot(closure, place).load_pointer() for place in places))
            captured += arguments
    section = Section(len(calls), sum(call.kernel.cycles for call in calls))
    parallel_for(context, task, captured, section.tasks, section.threads)
