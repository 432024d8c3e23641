"""Runs computations by each op's NumPy meaning: the interpreter, the constant folder and the tests' oracle."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlacore.hlo.calls import Activation, run_calls
from xlacore.hlo.environment import RunEnvironment
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.scalar_functions import IDENTITIES_ON_SCALARS, is_elementwise

if TYPE_CHECKING:
    from xlacore.hlo.ops.arithmetic import Array

# Each instruction, with the values that nothing needs after it.
_Schedule = list[tuple[Instruction, list[Instruction]]]

_POLL_INTERVAL = 16


class Evaluator:
    """Arrays are ndarrays (rank 0 too), tuples are tuples and a token is None.

    Arguments are never changed, but a result may be a view of one or of a constant, and may be read-only.
    """

    def __init__(self, environment: RunEnvironment | None = None) -> None:
        self.environment: RunEnvironment = environment or RunEnvironment()
        self._schedules: dict[HloComputation, _Schedule] = {}

    def run(self, computation: HloComputation, arguments: Sequence[Any]) -> Any:
        """The computation's value for these arguments."""
        return self._run(computation, arguments, lifted=False)

    def map(self, computation: HloComputation, arrays: Sequence[Array]) -> list[Array]:
        """Applies a computation over scalars at each position of the arrays. Gives an array for each result."""
        sizes = np.broadcast_shapes(*(array.shape for array in arrays))
        self.environment.poll()
        if is_elementwise(computation):
            values = _as_list(self._run(computation, arrays, lifted=True))
            return [value if value.shape == sizes else np.broadcast_to(value, sizes) for value in values]
        results = [np.empty(sizes, shape.dtype) for shape in computation.root.shape.leaves()]
        arrays = np.broadcast_arrays(*arrays)
        for index in np.ndindex(*sizes):
            self.environment.poll()
            values = _as_list(self.run(computation, [array[(*index, ...)] for array in arrays]))
            for result, value in zip(results, values, strict=True):
                result[index] = value
        return results

    def _run(self, computation: HloComputation, arguments: Sequence[Any], *, lifted: bool) -> Any:
        """When `lifted`, each scalar of the computation stands for a whole array."""
        return run_calls(lambda callee, values: self._steps(callee, values, lifted), computation, arguments)

    def _steps(self, computation: HloComputation, arguments: Sequence[Any], lifted: bool) -> Activation:
        values: dict[Instruction, Any] = {}
        for step, (instruction, dead) in enumerate(self._schedule(computation), 1):
            opcode = instruction.opcode
            operands = arguments if opcode == "parameter" else [values[operand] for operand in instruction.operands]
            if opcode == "call":
                self.environment.poll()
                value = yield instruction["to_apply"], operands
            elif lifted and opcode in IDENTITIES_ON_SCALARS:
                value = operands[0]
            else:
                value = instruction.definition.evaluate(self, instruction, operands)
            values[instruction] = np.asarray(value) if instruction.shape.is_array else value
            for finished in dead:
                del values[finished]
            if step % _POLL_INTERVAL == 0:
                self.environment.poll()
        return values[computation.root]

    def _schedule(self, computation: HloComputation) -> _Schedule:
        if computation not in self._schedules:
            last_user = {used: user for user in computation.instructions for used in (user, *user.operands)}
            dead: dict[Instruction, list[Instruction]] = {instruction: [] for instruction in computation.instructions}
            for used, user in last_user.items():
                if used is not computation.root:
                    dead[user].append(used)
            self._schedules[computation] = list(dead.items())
        return self._schedules[computation]


def _as_list(value: Any) -> list[Array]:
    return list(value) if isinstance(value, tuple) else [value]
