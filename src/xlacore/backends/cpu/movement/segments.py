"""Sums of consecutive rows, as a sparse product needs them: each stays in registers, and adds its terms in order."""

from __future__ import annotations

import math
from collections.abc import Iterator

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.movement.strips import strips, work
from xlacore.backends.cpu.schedule import Section
from xlacore.codegen.addressing import bound
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function
from xlacore.element_type import S64
from xlacore.hlo.index import Index, lane_index
from xlacore.integer_math import ceil_div

_VECTORS = 8  # Side by side, so that they share the reading of a term's index, and hide an addition's latency.
_SEGMENT_CYCLES = 15  # Most of it is the mispredicted end of the loop.


def emit_segment_sums(kernel: Kernel) -> None:
    (terms, starts), shape = kernel.hero.operands, kernel.hero.shape
    segments, *width = shape.dimensions
    count, lanes = terms.shape.dimensions[0], kernel.target.vector_bytes // shape.element_type.itemsize
    cycles = segments * _SEGMENT_CYCLES + count * ceil_div(math.prod(width), lanes) * work(kernel) / 2
    with kernel.tasks(Section(segments, cycles)) as segment:
        function, elements = kernel.function, kernel.elements()
        begin, end = (elements.at(starts, (segment + k,)).cast(S64) for k in (0, 1))
        for vectors in _side_by_side(function, math.prod(width), lanes):
            columns = [(first + lane_index(own),)[: len(width)] for first, own in vectors]
            totals = [Variable(function.constant(0, shape.element_type, own)) for _, own in vectors]
            with function.loop(begin, end) as position:
                row = bound(position, 0, count - 1)
                for total, column in zip(totals, columns, strict=True):
                    total.set(total.get() + elements.at(terms, (row, *column)).spread(total.lanes))
            for total, column in zip(totals, columns, strict=True):
                kernel.result().store((segment, *column), total.get())


def _side_by_side(function: Function, size: int, lanes: int) -> Iterator[list[tuple[Index, int]]]:
    """`strips`, a few vectors at a time."""
    for first, width in strips(function, size, _VECTORS * lanes):
        yield [(first + offset, min(width, lanes)) for offset in range(0, width, lanes)]
