"""Turns a tile of sums into results: through the epilogue, a pooling, and into its mirror image."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext

from xlacore.backends.cpu.dense.contraction import Axis, Position, locate, volume
from xlacore.backends.cpu.dense.products import add
from xlacore.backends.cpu.dense.scheduler import (
    DenseSchedule,
    sums_row_stride,
)
from xlacore.backends.cpu.kernel import Kernel, pieces
from xlacore.codegen.addressing import Array, advance, counted, mask_of, prefetch_lines
from xlacore.codegen.conversion import convert
from xlacore.codegen.elements import Elements, Known
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value
from xlacore.hlo.index import Guard, Index, flatten, lane_index, unflatten, within
from xlacore.hlo.indexing import Read
from xlacore.hlo.ir import operands_of, post_order
from xlacore.integer_math import ceil_power_of_two


class EpilogueEmitter:
    def __init__(self, kernel: Kernel, schedule: DenseSchedule, share_size: int) -> None:
        """The shares of a sum lie so many elements apart."""
        self.kernel, self.contraction, self.tiling = kernel, schedule.contraction, schedule.tiling
        self.root, self.shares, self.share_size = kernel.computation.root, schedule.blocking.shares, share_size
        self.member_size = self.tiling.register_tiles * self.tiling.rows * sums_row_stride(self.tiling)
        self.lanes = schedule.epilogue_lanes

    @contextmanager
    def each_member(self, sums: Pointer) -> Iterator[tuple[Pointer, dict[Axis, Index]]]:
        """Yields the sums and the position of each term of a pooled tile, in index order. Other tiles have one."""
        pooled = self.contraction.pooled
        with counted(self.kernel.function, volume(pooled)) as number:
            offsets = unflatten(number, [axis.size for axis in pooled])
            yield advance(sums, number * self.member_size), dict(zip(pooled, offsets, strict=True))

    def in_result(self, position: Position) -> Read:
        view, point, guard = self.contraction.result.read(position)
        read, _ = locate(view, point, [self.root], self.kernel.elements().index)
        return read._replace(guard=guard)

    def prefetch(self, corner: Position) -> None:
        """Asks for the lines that finishing a register tile will write and read, which arrive while it is summed."""
        kernel, tiling, point = self.kernel, self.tiling, self.in_result(corner).point
        factors = set(post_order(kernel.hero.operands, operands_of))
        alike = [x for x in kernel.computation.parameters if x.shape.dimensions == self.root.shape.dimensions]
        row_stride = self.contraction.result.strides.get(tiling.row_axis, 0)
        for array in [kernel.result(), *(kernel.operand(x) for x in alike if x not in factors)]:
            for row in range(tiling.rows):
                prefetch_lines(array.pointer_to(point) + row * row_stride, tiling.columns)

    def finish(self, sums: Pointer, corner: Position) -> None:
        """Applies the epilogue to a tile, and stores the result."""
        function, tiling, lanes = self.kernel.function, self.tiling, self.lanes
        with pieces(function, lanes, max(tiling.columns, lanes)) as column, ExitStack() as loops:
            rows = [loops.enter_context(counted(function, extent)) for extent in tiling.row_extents.values()]
            lane = lane_index(lanes)
            self._finish_vector(sums, corner, rows, column + lane, within(lane, 0, tiling.columns - 1))
        if self.contraction.mirrored:  # A column of the tile is part of a row of its image.
            with counted(function, tiling.columns) as column:
                lane = lane_index(ceil_power_of_two(tiling.rows))
                self._finish_vector(sums, corner, [lane], column, within(lane, 0, tiling.rows - 1), is_image=True)

    def _finish_vector(
        self, sums: Pointer, corner: Position, rows: Sequence[Index], column: Index, live: Guard, is_image: bool = False
    ) -> None:
        kernel, function, tiling = self.kernel, self.kernel.function, self.tiling
        place = flatten(rows, list(tiling.row_extents.values())) * sums_row_stride(tiling) + column
        position = {**corner, **{axis: corner[axis] + row for axis, row in zip(tiling.row_extents, rows, strict=True)}}
        position[tiling.column_axis] += column
        if is_image:
            position = {self.contraction.mirrored.get(axis, axis): index for axis, index in position.items()}
        _, point, guard = self.in_result(position)
        inside = mask_of(function, tuple(margin for margin in guard if margin.lanes == 1))
        guard = tuple(margin for margin in guard if margin.lanes > 1) + live
        with nullcontext() if inside is None else function.when(inside):
            if self.root.opcode != "reduce-window":
                kernel.result().store(point, self._epilogue(sums, place, live).at(self.root, point, guard), guard)
                return
            pooled = Variable(kernel.elements().at(self.root.operands[1], ()).spread(place.lanes))
            with self.each_member(sums) as (member, offsets):
                finished, at, _ = self.contraction.finished.read(position | offsets)
                term = self._epilogue(member, place, live).at(finished, at, guard)
                pooled.set(*apply_computation(self.root["to_apply"], [pooled.get(), term]))
            kernel.result().store(point, pooled.get(), guard)

    def _epilogue(self, sums: Pointer, place: Index, live: Guard) -> Elements:
        """An element emitter for which the hero is this vector of a tile's sums, with their other shares added."""

        def load(tile: Pointer) -> Value:
            return Array(tile, (self.member_size,)).load((place,), live)

        total, hero = load(sums), self.kernel.hero
        if self.shares > 1:
            running = Variable(total)
            with self.kernel.function.loop(1, self.shares) as share:
                running.set(add(running.get(), load(sums + share * self.share_size), self.contraction.product))
            total = running.get()
        return self.kernel.elements({hero: Known(convert(total, hero.shape.element_type))})
