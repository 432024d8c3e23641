"""The interpreter platform: each op's NumPy meaning, with no passes. It is the reference for the others."""

from __future__ import annotations

from xlacore._ext.pool import DefaultFloatMode
from xlacore.backends.compiler import Compiler
from xlacore.backends.devices import Buffer
from xlacore.backends.executable import Executable, Run
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloModule
from xlacore.hlo.values import from_leaves, leaves_of


class InterpreterExecutable(Executable):
    def __init__(self, module: HloModule) -> None:
        super().__init__(module)
        self.size_in_bytes = sum(i.shape.nbytes if i.opcode == "constant" else 1 for i in module.instructions())

    def execute(self, arguments: list[Buffer], run: Run) -> list[Buffer]:
        leaves = iter(arguments)
        values = [from_leaves(shape, leaves) for shape in self.program_shape.parameters]
        with DefaultFloatMode():
            result = Evaluator(run.environment).run(self.module.entry, values)
        shapes = self.program_shape.result.leaves()
        return [
            run.devices.put(leaf, shape, run.ordinal) for leaf, shape in zip(leaves_of(result), shapes, strict=True)
        ]


class InterpreterCompiler(Compiler):
    platform_id = "interpreter"

    def run_hlo_passes(self, module: HloModule) -> HloModule:
        return module

    def run_backend(self, module: HloModule) -> Executable:
        return InterpreterExecutable(module)
