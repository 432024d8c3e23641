"""Sums of consecutive rows, as a sparse product needs them.

Each segment is a task. Its sum stays in registers and takes its terms in order, a register tile of columns at a time:
with 16 lanes, rows of 200 are summed as a tile of 128 columns, one of 64 and one of 8.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from xlacore.backends.cpu.heroes import work
from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import Schedule, Section
from xlacore.backends.cpu.strips import strips
from xlacore.codegen.addressing import bound
from xlacore.codegen.flow import Variable
from xlacore.element_type import S64
from xlacore.hlo.index import lane_index
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.integer_math import ceil_div

_VECTORS = 8  # Side by side, so that they share the reading of a term's index, and hide an addition's latency.
_SEGMENT_CYCLES = 15  # Most of it is the mispredicted end of the loop.


@dataclass(frozen=True, eq=False, repr=False)
class SegmentSumsSchedule(Schedule):
    lanes: int
    vectors: int  # In a register tile.

    def describe(self) -> Iterator[str]:
        yield f"a task for each segment, summed in register tiles of up to {self.vectors} × {self.lanes} lanes"


def schedule_segment_sums(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    hero = hero_of(fusion)
    segments, *width = hero.shape.dimensions
    terms, lanes = hero.operands[0].shape.dimensions[0], machine.lanes(hero.shape.element_type)
    row_vectors = ceil_div(math.prod(width), lanes)
    cycles = segments * _SEGMENT_CYCLES + terms * row_vectors * work(fusion) / machine.throughput.instructions
    sections = (Section(segments, cycles),)
    yield SegmentSumsSchedule(sections, lanes, _VECTORS)
    for vectors in (_VECTORS // 2, _VECTORS * 2):
        if row_vectors >= max(vectors, _VECTORS) and vectors < machine.vector_registers:
            yield SegmentSumsSchedule(sections, lanes, vectors)


def emit_segment_sums(kernel: Kernel, schedule: SegmentSumsSchedule) -> None:
    (terms, starts), shape = kernel.hero.operands, kernel.hero.shape
    _, *width = shape.dimensions
    with kernel.tasks(schedule.sections[0]) as segment:
        function, elements = kernel.function, kernel.elements()
        begin, end = (elements.at(starts, (segment + k,)).cast(S64) for k in (0, 1))
        for first, tile_width in strips(function, math.prod(width), schedule.vectors * schedule.lanes):
            lanes = min(tile_width, schedule.lanes)
            columns = [(first + offset + lane_index(lanes),)[: len(width)] for offset in range(0, tile_width, lanes)]
            totals = [Variable(function.constant(0, shape.element_type, lanes)) for _ in columns]
            with function.loop(begin, end) as position:
                row = bound(position, 0, terms.shape.dimensions[0] - 1)
                for total, column in zip(totals, columns, strict=True):
                    total.set(total.get() + elements.at(terms, (row, *column)).spread(lanes))
            for total, column in zip(totals, columns, strict=True):
                kernel.result().store((segment, *column), total.get())
