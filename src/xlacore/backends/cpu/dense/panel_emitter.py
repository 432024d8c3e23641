"""Packs a block of an operand into its panel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from xlacore.backends.cpu.dense.contraction import AxisMap, Position
from xlacore.backends.cpu.dense.panels import Panel
from xlacore.backends.cpu.kernel import pieces
from xlacore.codegen.addressing import advance
from xlacore.codegen.elements import Elements
from xlacore.codegen.memory import Pointer
from xlacore.codegen.transposing import store_transposed
from xlacore.codegen.values import Value
from xlacore.hlo.index import Index, lane_index, unflatten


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
