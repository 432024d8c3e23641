"""A compiled program, with what a service needs to call it."""

from __future__ import annotations

import functools
import time

from xlacore._ext.call import Route
from xlacore._ext.pool import DefaultFloatMode
from xlacore.backends.compiler import Compiler
from xlacore.forking import no_fork
from xlacore.hlo.custom_calls import check_custom_calls
from xlacore.hlo.ir import HloModule
from xlacore.shape import ProgramShape

# What a program holds besides its code and constants: two modules, and a few pages and mappings.
_BYTES_PER_INSTRUCTION = 512
_BYTES_PER_PROGRAM = 64 << 10


class Program:
    def __init__(self, compiler: Compiler, module: HloModule) -> None:
        start = time.perf_counter_ns()
        with no_fork(), DefaultFloatMode():  # Constants are folded on this thread.
            check_custom_calls(module, str(compiler.platform_id))
            self.executable = compiler.compile(module)
        self.compile_time_ms = (time.perf_counter_ns() - start) / 1e6
        self.module = module
        compiled, names = self.executable.program_shape, module.entry.program_shape.parameter_names
        self.signature = ProgramShape(compiled.parameters, names, compiled.result)
        self.donate = frozenset(module.config.donate)
        self.result_leaves = tuple(self.signature.result.leaves())
        self.routes: dict[int, Route] = {}  # By device.
        instructions = sum(len(computation.instructions) for computation in module.computations)
        self.weight = self.executable.size_in_bytes + _BYTES_PER_INSTRUCTION * instructions + _BYTES_PER_PROGRAM

    @functools.cached_property
    def flop_count(self) -> int:
        from xlacore.hlo.cost import computation_cost

        return computation_cost(self.module.entry).flops
