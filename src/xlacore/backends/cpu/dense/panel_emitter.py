"""Packs a block of an operand into its panel, or reads it in the same way to search it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from xlacore.backends.cpu.dense.contraction import AxisMap, Contraction, Position
from xlacore.backends.cpu.dense.panels import Panel
from xlacore.backends.cpu.dense.weight_check import WeightCheck
from xlacore.backends.cpu.kernel import Kernel, pieces
from xlacore.codegen.addressing import advance
from xlacore.codegen.elements import Elements
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.transposing import store_transposed
from xlacore.codegen.values import Value, maximum
from xlacore.element_type import U8
from xlacore.hlo.index import ZERO, Index, lane_index, unflatten


def pack(
    elements: Elements,
    operand: AxisMap,
    origin: Position,
    panel: Panel,
    memory: Pointer | None,
    watch: Callable[[Value], None],
) -> None:
    """Copies the block that begins at `origin`. `watch` is shown each vector. Without memory, that is all."""
    function, loops, lanes = elements.function, panel.loops, panel.lanes

    def vector_at(indices: Sequence[Index]) -> Value:
        position = {axis: origin[axis] for axis in operand.strides}
        for loop, index in zip(loops, indices, strict=True):
            for axis, step in zip(loop.axes, unflatten(index, loop.extents), strict=True):
                position[axis] += step
        vector = elements.at(*operand.read(position)).spread(lanes)
        watch(vector)
        return vector

    with ExitStack() as opened:
        starts: list[Index] = []
        for number, loop in reversed(list(enumerate(loops))):
            by_vectors = number == 0 or (number == 1 and panel.transposes)
            starts.insert(0, opened.enter_context(pieces(function, lanes if by_vectors else 1, loop.extent)))
            memory = None if memory is None else advance(memory, starts[0] * loop.stride)
        first = starts[0] + lane_index(lanes)
        if panel.transposes:
            rows = [vector_at([first, starts[1] + row, *starts[2:]]) for row in range(lanes)]
        else:
            rows = [vector_at([first, *starts[1:]])]
        if memory is not None and panel.transposes:
            store_transposed(rows, memory, loops[0].stride)
        elif memory is not None:
            memory.store(rows[0])


def check_weights(kernel: Kernel, contraction: Contraction, check: WeightCheck) -> Pointer:
    """A byte that says whether any weight is not finite."""
    weights = contraction.operands[1]
    (flag := kernel.temporary(U8, 1)).store(kernel.function.constant(0, U8))
    with kernel.tasks(check.section) as task:
        origin = dict.fromkeys(weights.strides, ZERO)
        origin.update(zip(check.outer, unflatten(task, [axis.size for axis in check.outer]), strict=True))
        # Without its sign, a number that is not finite has larger bits than any that is.
        bits = contraction.type.unsigned
        most = Variable(kernel.function.constant(0, bits, check.panel.lanes))

        def watch(vector: Value) -> None:
            most.set(maximum(most.get(), abs(vector).bitcast(bits)))

        pack(kernel.elements(), weights, origin, check.panel, None, watch)
        with kernel.function.when((~(most.get().bitcast(contraction.type) < math.inf)).any()):
            kernel.here(flag).store(kernel.function.constant(1, U8))
    return flag
