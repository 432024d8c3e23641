"""What autotuning is on every platform: a kernel alone in a program, and the choice among its times."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from xlacore.hlo.config import HloModuleConfig
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.ops import make
from xlacore.passes.rewrite import alone

_CLEAR_GAIN = 0.97  # Anything less is noise, and the default stays.


def trial_module(fusion: Instruction, config: HloModuleConfig) -> HloModule:
    """The kernel over parameters, as if the passes had made it. Only the options that change its code are kept."""
    lone = alone("trial", fusion)
    root = lone.root if lone.root.shape.is_tuple else make("tuple", lone.root)
    options = dataclasses.replace(config.debug_options, dump_to=None, autotune=False)
    entry = HloComputation.reaching("trial", lone.parameters, root)
    return HloModule("trial", entry, HloModuleConfig(fast_math=config.fast_math, debug_options=options))


def fastest(seconds: Sequence[float]) -> int:
    """The number of the schedule to keep, given the default's time first."""
    handicapped = [seconds[0] * _CLEAR_GAIN, *seconds[1:]]
    return handicapped.index(min(handicapped))
