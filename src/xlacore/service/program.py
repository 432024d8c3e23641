"""A compiled program, with what a service needs to call it."""

from __future__ import annotations

import functools
from typing import Any

from xlacore._ext.call import Route
from xlacore.backends.executable import Executable
from xlacore.hlo.ir import HloModule
from xlacore.hlo.outline import outline_of
from xlacore.shape import ProgramShape

# What a program holds besides its code and constants: two modules, and a few pages and mappings.
_BYTES_PER_INSTRUCTION = 512
_BYTES_PER_PROGRAM = 64 << 10


class Program:
    """`code` is the executable as `packing` has it, or None on a platform that has no `Loader`."""

    def __init__(self, module: HloModule, executable: Executable, code: bytes | None) -> None:
        self.module, self.executable, self.code = module, executable, code
        self.compile_time_ms = 0.0
        self.saved: list[Any] | None = None  # Once it has been saved, since a pool pickles it for each of its tasks.
        compiled, names = executable.program_shape, module.entry.program_shape.parameter_names
        self.signature = ProgramShape(compiled.parameters, names, compiled.result)
        self.donate = frozenset(module.config.donate)
        self.result_leaves = tuple(self.signature.result.leaves())
        self.routes: dict[int, Route] = {}  # By device.
        besides = _BYTES_PER_INSTRUCTION * outline_of(module.entry).instruction_count + _BYTES_PER_PROGRAM
        self.weight = executable.size_in_bytes + len(code or b"") + besides

    @functools.cached_property
    def flop_count(self) -> int:
        from xlacore.hlo.cost import computation_cost

        return computation_cost(self.module.entry).flops
