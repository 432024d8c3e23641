"""The scheduler and the emitter of each kind of fusion.

A scheduler takes a fusion and a machine, emits nothing, and yields schedules: first the one that it expects to be
fastest, then any that are worth timing beside it. All of them give the same bits. An emitter takes a kernel and one
of those schedules, and decides nothing.
"""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Iterator
from typing import Any

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import Schedule
from xlacore.errors import UnimplementedError
from xlacore.hlo.ir import Instruction

# Functions in this package, each imported when a program first needs it.
_KINDS = {
    "loops": ("loops.scheduler.schedule_loops", "loops.emitter.emit_loops"),
    "dynamic-update-slice": ("loops.scheduler.schedule_update", "loops.emitter.emit_update"),
    "dot": ("dense.scheduler.schedule_dense", "dense.emitter.emit_dense"),
    "convolution": ("dense.scheduler.schedule_dense", "dense.emitter.emit_dense"),
    "dft": ("fourier.scheduler.schedule_dft", "fourier.emitter.emit_dft"),
    "linalg": ("linalg.scheduler.schedule_linalg", "linalg.emitter.emit_linalg"),
    "lapack": ("lapack.schedule_lapack", "lapack.emit_lapack"),
    "scatter": ("scatter.scheduler.schedule_scatter", "scatter.emitter.emit_scatter"),
    "reduce-window": ("windows.scheduler.schedule_reduce_window", "windows.reduce_window.emit_reduce_window"),
    "select-and-scatter": (
        "windows.scheduler.schedule_select_and_scatter",
        "windows.select_and_scatter.emit_select_and_scatter",
    ),
    "scan": ("scan.scheduler.schedule_scan", "scan.emitter.emit_scan"),
    "segment-sums": ("segment_sums.schedule_segment_sums", "segment_sums.emit_segment_sums"),
    "sort": ("sorting.merge.schedule_sort", "sorting.merge.emit_sort"),
    "order": ("sorting.scheduler.schedule_keyed_sort", "sorting.keyed.emit_keyed_sort"),
    "sort-values": ("sorting.scheduler.schedule_keyed_sort", "sorting.keyed.emit_keyed_sort"),
}


def _functions(fusion: Instruction) -> tuple[str, str]:
    if fusion["kind"] not in _KINDS:
        raise UnimplementedError(f"the CPU backend cannot generate code for {fusion['kind']}")
    return _KINDS[fusion["kind"]]


def _imported(name: str) -> Any:
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)


def schedules(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    """The default, and then each different alternative."""
    scheduler, _ = _functions(fusion)
    found = _imported(scheduler)(fusion, machine)
    yield (default := next(found))
    yield from list(dict.fromkeys([default, *found]))[1:]


def chosen_schedule(fusion: Instruction, machine: Machine) -> Schedule:
    """The one that the fusion's `backend_config` counts to."""
    return next(itertools.islice(schedules(fusion, machine), fusion["backend_config"], None))


def emit_kernel(kernel: Kernel, machine: Machine) -> None:
    kernel.function.module.far_bytes = machine.far_bytes
    _, emitter = _functions(kernel.fusion)
    _imported(emitter)(kernel, chosen_schedule(kernel.fusion, machine))
    kernel.finish()
