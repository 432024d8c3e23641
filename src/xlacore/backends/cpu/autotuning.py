"""Times each kernel's schedules on this machine, and gives the fusion the fastest as its `backend_config`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from xlacore import disk_cache, log
from xlacore._ext.native import Cancellation
from xlacore._ext.pool import ThreadPool
from xlacore.backends.cpu.kinds import schedules
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import PARALLEL_CYCLES
from xlacore.backends.devices import HostDevices
from xlacore.backends.executable import Executable, Run
from xlacore.backends.trials import fastest, trial_module
from xlacore.cancelling import check_cancelled
from xlacore.hlo.environment import RunEnvironment
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.hlo.structure import fingerprint
from xlacore.host import default_threads
from xlacore.literal import Array, copy_as
from xlacore.shape import Shape

_LEAST_CYCLES = PARALLEL_CYCLES  # A shorter kernel's differences are lost in the cost of a call from Python.
# Their time depends on their indices, which no made-up operand would resemble.
_UNTIMED_KINDS = ("scatter", "segment-sums")
# The schedules take turns, so that a noisy moment slows them alike, and each keeps its least time.
_LEAST_TURNS, _SECONDS_FOR_EACH = 5, 0.02
_SAMPLE_SIZE = 65_537  # A prime, so that repeating the sample makes no two rows of an operand equal.

_choices: dict[bytes, int] = {}


def autotune(module: HloModule, machine: Machine, load: Callable[[HloModule], Executable]) -> HloModule:
    """`load` makes an executable of an optimised module. A choice is kept in memory and on disk, by the kernel."""

    def tuned(fusion: Instruction) -> Instruction:
        if fusion.opcode != "fusion" or fusion["kind"] in _UNTIMED_KINDS:
            return fusion
        plain = fusion.with_attributes(reasons="")
        key = ascii(("schedule", fingerprint(plain), module.config.fast_math, machine.identity)).encode()
        if key not in _choices:
            stored = disk_cache.get(key)
            _choices[key] = _fastest_schedule(plain, module, machine, load, key) if stored is None else int(stored)
        return fusion.with_attributes(backend_config=_choices[key])

    return module.rewritten(tuned)


def _fastest_schedule(
    fusion: Instruction, module: HloModule, machine: Machine, load: Callable[[HloModule], Executable], key: bytes
) -> int:
    default, *others = schedules(fusion, machine)
    if not others or default.cycles < _LEAST_CYCLES:
        return 0
    trials = [trial_module(fusion.with_attributes(backend_config=k), module.config) for k in range(1 + len(others))]
    seconds = _least_seconds(list(map(load, trials)), [operand.shape for operand in fusion.operands])
    number = fastest(seconds)
    outcome = f"schedule {number} of {len(trials)}, {seconds[0] / seconds[number]:.2f} times as fast as the default"
    log.info("%s: the kernel %s takes %s", module.name, fusion["computation"].name, outcome)
    disk_cache.put(key, str(number).encode())
    return number


def _least_seconds(executables: Sequence[Executable], shapes: Sequence[Shape]) -> list[float]:
    pool = ThreadPool(default_threads())
    arguments = [copy_as(_made_up(shape), shape, pool) for shape in shapes]
    run = Run(HostDevices(pool), 0, RunEnvironment(), Cancellation(), (), lambda: None, wait=True)
    least, turns = [math.inf] * len(executables), 0
    deadline = time.perf_counter() + _SECONDS_FOR_EACH * len(executables)
    while turns < _LEAST_TURNS or time.perf_counter() < deadline:
        for number, executable in enumerate(executables):
            check_cancelled()
            began = time.perf_counter()
            executable.execute(arguments, run)
            least[number] = min(least[number], time.perf_counter() - began)
        turns += 1
    return least


def _made_up(shape: Shape) -> Array:
    """Ordinary numbers, which take no slow path of a math function, and in no order, for a sort."""
    uniform = np.random.default_rng(0).random(min(shape.size, _SAMPLE_SIZE))
    if shape.element_type.is_float:
        sample = uniform + 0.5
    else:
        sample = np.floor(uniform * (min(shape.element_type.bounds[1], _SAMPLE_SIZE) + 1))
    return np.resize(sample.astype(shape.dtype), shape.dimensions)
