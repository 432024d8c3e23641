"""Emits the transforms of a `dft`. An inverse is the same with the real and imaginary parts exchanged."""

from __future__ import annotations

import numpy as np

from xlacore.backends.cpu.fourier.butterflies import call_step, call_transpose
from xlacore.backends.cpu.fourier.scheduler import DftSchedule
from xlacore.backends.cpu.kernel import Kernel, piece_start, pieces
from xlacore.backends.cpu.strips import nested
from xlacore.codegen import values
from xlacore.codegen.addressing import advance, bound, counted
from xlacore.codegen.memory import Pointer
from xlacore.element_type import S32, S64
from xlacore.hlo.fourier import roots_of_unity
from xlacore.hlo.index import Index, Point, lane_index, unflatten, within
from xlacore.integer_math import ceil_div, round_up


def emit_dft(kernel: Kernel, schedule: DftSchedule) -> None:
    _Transforms(kernel, schedule).emit()


class _Transforms:
    def __init__(self, kernel: Kernel, schedule: DftSchedule) -> None:
        self.kernel, self.hero, self.schedule = kernel, kernel.hero, schedule
        self.type, self.lanes, self.width = self.hero.shape.element_type, schedule.lanes, schedule.width
        outer, self.length, *inner = self.hero.operands[0].shape.dimensions
        self.lines = inner[-1] if inner else outer
        self.slots = (1, 0) if self.hero["inverse"] else (0, 1)  # Of the real and the imaginary part.

    def emit(self) -> None:
        kernel, schedule = self.kernel, self.schedule
        read = self._read_rows if schedule.transposes_in else self._read_columns
        write = self._write_rows if schedule.transposes_out else self._write_columns
        with kernel.tasks(schedule.sections[0]) as task:
            *others, strip = unflatten(task, schedule.counts)
            first = piece_start(kernel.function, strip, self.width, self.lines)
            buffer = kernel.function.stack(self.type, 2 * self.lanes * round_up(self.length, self.lanes))
            read(buffer, others, first)
            self._transform(buffer)
            write(buffer, others, first)

    def _slot(self, buffer: Pointer, element: Index, part: int) -> Pointer:
        return advance(buffer, (element * 2 + self.slots[part]) * self.lanes)

    def _column(self, others: list[Index], first: Index, element: Index) -> Point:
        return (others[0], element, *others[1:], first + lane_index(self.width))

    def _read_columns(self, buffer: Pointer, others: list[Index], first: Index) -> None:
        elements, filled = self.kernel.elements(), [min(lane, self.width - 1) for lane in range(self.lanes)]
        with counted(self.kernel.function, self.length) as element:
            for part, operand in enumerate(self.hero.operands):
                vector = elements.at(operand, self._column(others, first, element))
                self._slot(buffer, element, part).store(vector.shuffle(filled))

    def _read_rows(self, buffer: Pointer, _: list[Index], first: Index) -> None:
        """Each line goes to its row of a series of register tiles, which are then transposed."""
        function, elements, lanes = self.kernel.function, self.kernel.elements(), self.lanes
        tiles = ceil_div(self.length, lanes)
        with function.loop(0, lanes) as lane, counted(function, tiles) as tile:
            line, row = bound(values.minimum(lane, self.width - 1), 0, self.width - 1), bound(lane, 0, lanes - 1)
            along = tile * lanes + lane_index(lanes)
            for part, operand in enumerate(self.hero.operands):
                vector = elements.at(operand, (first + line, along), within(along, 0, self.length - 1))
                self._slot(buffer, tile * lanes + row, part).store(vector.spread(lanes))
        with counted(function, tiles) as tile, counted(function, 2) as half:
            call_transpose(advance(buffer, (tile * (2 * lanes) + half) * lanes), 2 * lanes)

    def _transform(self, buffer: Pointer) -> None:
        roots = roots_of_unity(np.arange(self.length), self.length).view(np.float64)
        table = self.kernel.function.table(f".roots.{self.length}.{self.type}", roots, self.type)
        steps, whole = self.schedule.steps, self.schedule.whole_steps
        for step in steps[:whole]:
            call_step(buffer, table, step, self.length, self.length)
        span = steps[whole].span
        with nested(self.kernel.function, [self.length // span]) as (part,):
            for step in steps[whole:]:
                call_step(advance(buffer, part * (span * 2 * self.lanes)), table, step, span, self.length)

    def _result(self, buffer: Pointer, frequency: Index) -> list[values.Value]:
        places = np.arange(self.length).reshape([step.radix for step in self.schedule.steps]).T.ravel()
        table = self.kernel.function.table(f".digit_reversal.{self.length}", places, S32)
        element = bound(advance(table, frequency).load().cast(S64), 0, self.length - 1)
        parts = [self._slot(buffer, element, part).load(self.lanes) for part in range(2)]
        return parts if self.hero["scale"] == 1 else [part * self.hero["scale"] for part in parts]

    def _write_columns(self, buffer: Pointer, others: list[Index], first: Index) -> None:
        with counted(self.kernel.function, self.length) as frequency:
            real, imag = self._result(buffer, frequency)
            pairs = real.shuffle([k // 2 + k % 2 * self.lanes for k in range(2 * self.width)], imag)
            self.kernel.result().pointer_to((others[0], frequency, *others[1:], first, Index.of(0))).store(pairs)

    def _write_rows(self, buffer: Pointer, others: list[Index], first: Index) -> None:
        """A register tile of real and imaginary parts in turn, transposed, has the pairs as they lie in memory."""
        function, lanes = self.kernel.function, self.lanes
        count, tile = min(lanes // 2, self.length), function.stack(self.type, lanes * lanes)
        with pieces(function, count, self.length) as start:
            for number in range(count):
                for part, vector in enumerate(self._result(buffer, start + number)):
                    (tile + (2 * number + part) * lanes).store(vector)
            call_transpose(tile, lanes)
            corner = self.kernel.result().pointer_to((*others, first, start, Index.of(0)))
            for line in range(self.width):
                (corner + line * 2 * self.length + 4 * lanes).prefetch()  # Too many streams for the hardware.
                (corner + line * 2 * self.length).store((tile + line * lanes).load(2 * count))
