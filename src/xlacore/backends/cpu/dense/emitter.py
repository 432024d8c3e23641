"""Emits the loops around the microkernel.

for each task (a block of the kept axes, and a share of the sum), in parallel:
    for each block of the summed axes in the share:
        pack the operands
        for each register tile:
            for each chain of terms: call the microkernel
            after the last block, finish the tile

Every block, tile and vector is whole: the last along an axis moves back, and repeats part of the one before.
Blocks, tiles and taps outside the contraction's spans are passed over.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from xlacore.backends.cpu.dense.contraction import Axis, AxisMap, Position, locate, volume
from xlacore.backends.cpu.dense.epilogue_emitter import EpilogueEmitter
from xlacore.backends.cpu.dense.microkernel import Size
from xlacore.backends.cpu.dense.microkernel_emitter import call_microkernel
from xlacore.backends.cpu.dense.panel_emitter import check_weights, pack
from xlacore.backends.cpu.dense.panels import Extents
from xlacore.backends.cpu.dense.prefetching import NextBlock
from xlacore.backends.cpu.dense.products import Product, has_tiny_half
from xlacore.backends.cpu.dense.scheduler import (
    DenseSchedule,
    VaryingCount,
    WrappedRow,
    has_short_chains,
    is_one_chain,
    sums_row_stride,
)
from xlacore.backends.cpu.kernel import Kernel, clamped, piece_start
from xlacore.codegen.addressing import advance, bound, counted, evaluate, mask_of
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, maximum, minimum, select
from xlacore.element_type import PRED, S64, U8
from xlacore.hlo.index import ZERO, Index, flatten, unflatten
from xlacore.integer_math import ceil_div


def emit_dense(kernel: Kernel, schedule: DenseSchedule) -> None:
    _Emitter(kernel, schedule).emit()


class _Emitter:
    def __init__(self, kernel: Kernel, schedule: DenseSchedule) -> None:
        self.kernel, self.schedule = kernel, schedule
        self.contraction, self.tiling = schedule.contraction, schedule.tiling
        _, _, self.block, self.tile, self.order, self.shares = schedule.blocking
        self.kept = [axis for axis in self.tile if not axis.is_summed]
        self.summed = [axis for axis in self.tile if axis.is_summed]
        self.blocks = {axis: ceil_div(axis.size, self.block[axis]) for axis in self.tile}
        self.kept_blocks = math.prod(self.blocks[axis] for axis in self.kept)
        self.summed_blocks = math.prod(self.blocks[axis] for axis in self.summed)
        self.tiles = {axis: ceil_div(self.block[axis], self.tile[axis]) for axis in self.kept}  # In a block.
        # The sums on the stack and in shares. A pooled tile has a member for each term of the pooling.
        self.register_tile_size = self.tiling.rows * sums_row_stride(self.tiling)
        self.tile_size = self.register_tile_size * self.tiling.register_tiles * volume(self.contraction.pooled)
        self.block_size = self.tile_size * math.prod(self.tiles.values())
        self.share_size = self.kept_blocks * self.block_size
        self.epilogue = EpilogueEmitter(kernel, schedule, self.share_size)
        self._has_tiny: list[Variable] = []
        self._has_non_finite: Value | None = None
        self._to_next_block: Value | int = 0

    def emit(self) -> None:
        kernel, check = self.kernel, self.schedule.weight_check
        summing, *adding = self.schedule.sections[1 if check else 0 :]
        has_non_finite = check_weights(kernel, self.contraction, check) if check else None
        shares = kernel.temporary(self.contraction.type, self.shares * self.share_size) if adding else None
        with kernel.task_ranges(summing) as (begin, end):
            kernel.function.is_cold = self.schedule.is_cold
            self._has_non_finite = None if has_non_finite is None else kernel.here(has_non_finite).load() != 0
            self._tasks(begin, end, None if shares is None else kernel.here(shares))
        if shares is not None:
            with kernel.tasks(*adding) as task:
                numbers = self._block_numbers(task, self.order)
                origin = self._origin(numbers)
                with self._each_tile(numbers, origin) as (number, _, corner):
                    sums = advance(kernel.here(shares), task * self.block_size + number * self.tile_size)
                    self.epilogue.finish(sums, corner)

    def _block_numbers(self, flat: Index, axes: Sequence[Axis]) -> dict[Axis, Index]:
        return dict(zip(axes, unflatten(flat, [self.blocks[axis] for axis in axes]), strict=True))

    def _origin(self, numbers: Position) -> dict[Axis, Index]:
        """Where a block begins."""
        function = self.kernel.function
        origin = {}
        for axis, number in numbers.items():
            if number.terms:  # A plain symbol keeps the quotients out of every index that is built on it.
                number = bound(evaluate(function, number), 0, self.blocks[axis] - 1)
            origin[axis] = piece_start(function, number, self.block[axis], axis.size)
        return origin

    def _repeated(self, axis: Axis, numbers: Position, origin: Position) -> Value | int:
        """How much at the start of a block belongs to the one before."""
        if axis.size % self.block[axis] == 0:
            return 0
        return evaluate(self.kernel.function, numbers[axis] * self.block[axis] - origin[axis])

    def _tasks(self, begin: Value, end: Value, shares: Pointer | None) -> None:
        function, element_type, panels = self.kernel.function, self.contraction.type, self.schedule.panels
        memories = [function.stack(element_type, panel.size) if panel else None for panel in panels]
        is_checked = self.contraction.product is Product.BF16_PAIRS
        self._has_tiny = [Variable(function.constant(False, PRED)) for _ in panels if is_checked]
        held = [Variable(function.constant(-1, S64)) for _ in panels]
        depth = self.summed_blocks
        with function.loop(begin, end, at_least_once=True) as counter:
            task = bound(counter, 0, self.kept_blocks * self.shares - 1)
            share, kept_block = divmod(task, self.kept_blocks)
            if shares is not None:
                sums = advance(shares, task * self.block_size)
            else:
                sums = function.stack(element_type, self.block_size if depth > 1 else self.tile_size)
            numbers = self._block_numbers(kept_block, self.order)
            origin = self._origin(numbers)
            first, stop = (evaluate(function, (share + n) * depth // self.shares) for n in (0, 1))
            with self._if_needed(origin, self.block), function.loop(first, stop, at_least_once=True) as level:
                summed_numbers = self._block_numbers(bound(level, 0, depth - 1), self.summed)
                numbers |= summed_numbers
                origin |= self._origin(summed_numbers)
                self._to_next_block = self._distance_to_next_block(task, level, stop, origin)
                with self._if_any_tap(origin):
                    self._pack(memories, origin, counter, held)
                with self._each_tile(numbers, origin) as (number, inside, corner):
                    if self.schedule.writes_result:
                        sums = self.kernel.result().pointer_to(self.epilogue.in_result(corner).point)
                    elif depth > 1:
                        sums = advance(sums, number * self.tile_size)
                    with self._each_register_tile(sums, inside) as (own_sums, rows):
                        if self.schedule.prefetches_epilogue:
                            with function.when(level == depth - 1) if depth > 1 else function.block():
                                self.epilogue.prefetch({axis: origin[axis] + rows[0][axis] for axis in self.kept})
                        with self.epilogue.each_member(own_sums) as (member, offsets):
                            self._chains(
                                memories, member, numbers, origin, [row | offsets for row in rows], level > first
                            )
                    if shares is None and not self.schedule.writes_result:
                        with function.when(level == depth - 1) if depth > 1 else function.block():
                            self.epilogue.finish(sums, corner)

    def _distance_to_next_block(self, task: Index, level: Value, stop: Value, origin: Position) -> Value | int:
        """In the operand that is prefetched: to the task's next block, or else to the next task's other one."""
        if self.schedule.next_block is None:
            return 0
        if self.schedule.next_block.distance is not None:
            return self.schedule.next_block.distance
        function, operand, depth = self.kernel.function, self.schedule.next_block.operand, self.summed_blocks
        period, tasks = self._period(operand), self.kept_blocks * self.shares
        later = minimum(evaluate(function, (task // period + 1) * period), tasks - 1)
        goes_on = level + 1 < stop
        next_task = select(goes_on, evaluate(function, task), later)
        next_level = select(goes_on, level + 1, later // self.kept_blocks * depth // self.shares)
        numbers = self._block_numbers(bound(next_task, 0, tasks - 1) % self.kept_blocks, self.order)
        following = self._origin(numbers | self._block_numbers(bound(next_level, 0, depth - 1), self.summed))
        return evaluate(function, sum([(following[a] - origin[a]) * s for a, s in operand.strides.items()], ZERO))

    def _if_needed(self, corner: Position, extents: Extents) -> AbstractContextManager[object]:
        """Runs its body if a block or a tile has any work."""
        function = self.kernel.function
        margins = [Index.of(each) for span in self.contraction.tile_spans for each in span.slack(corner, extents)]
        is_needed = mask_of(function, tuple(margins))
        return nullcontext() if is_needed is None else function.when(is_needed)

    def _if_any_tap(self, origin: Position) -> AbstractContextManager[object]:
        """Runs its body unless all of a block's taps are passed over."""
        function, tests = self.kernel.function, []
        for axis, (start, end) in self._taps(origin, self.block).items():
            if self.blocks[axis] > 1:
                first = evaluate(function, origin[axis])
                tests += [start < first + self.block[axis], end > first]
        return function.when(functools.reduce(operator.and_, tests)) if tests else nullcontext()

    def _pack(self, memories: Sequence[Pointer | None], origin: Position, task: Value, held: list[Variable]) -> None:
        for side, (operand, panel) in enumerate(zip(self.contraction.operands, self.schedule.panels, strict=True)):
            if panel is not None and (memory := memories[side]) is not None:
                with self._unless_packed(operand, task, held[side]):
                    pack(self.kernel.elements(), operand, origin, panel, memory, self._watcher(side))

    def _watcher(self, side: int) -> Callable[[Value], None]:
        """Notes whether a panel is given a number that the fast bf16 instruction could get wrong."""
        if not self._has_tiny:
            return lambda _: None
        found = self._has_tiny[side]
        found.set(self.kernel.function.constant(False, PRED))
        return lambda words: found.set(found.get() | has_tiny_half(words))

    def _period(self, operand: AxisMap) -> int:
        """How many tasks in a row use the same block of the operand."""
        period = 1
        for axis in reversed(self.order):
            if self.summed_blocks > 1 or (axis in operand.strides and self.blocks[axis] > 1):
                break
            period *= self.blocks[axis]
        return period

    @contextmanager
    def _unless_packed(self, operand: AxisMap, task: Value, held: Variable) -> Iterator[None]:
        """Runs its body unless an earlier task left the same block of the operand. `held` numbers that block."""
        period = self._period(operand)
        function = self.kernel.function
        with function.when(task // period != held.get()) if period > 1 else function.block():
            held.set(task // period)
            yield

    @contextmanager
    def _each_tile(self, numbers: Position, origin: Position) -> Iterator[tuple[Index, dict[Axis, Index], Position]]:
        """Yields each tile that has work: its number, its position in the block, and that in the whole."""
        function = self.kernel.function
        inside, counters = {}, []
        with ExitStack() as loops:
            for axis in self.kept:
                count, extent = self.tiles[axis], self.tile[axis]
                first = self._repeated(axis, numbers, origin) // extent if count > 1 else 0
                counter = bound(loops.enter_context(function.loop(first, count, at_least_once=True)), 0, count - 1)
                inside[axis] = piece_start(function, counter, extent, self.block[axis])
                counters.append(counter)
            corner = {axis: origin[axis] + inside[axis] for axis in self.kept}
            with self._if_needed(corner, self.tile):
                yield flatten(counters, list(self.tiles.values())), inside, corner

    @contextmanager
    def _each_register_tile(
        self, sums: Pointer, inside: dict[Axis, Index]
    ) -> Iterator[tuple[Pointer, list[dict[Axis, Index]]]]:
        """Yields its sums, and the position in the block of its first row, or of each if they wrap.

        The last tile repeats its last row, into sums that nothing reads.
        """
        function, tiling = self.kernel.function, self.tiling
        if tiling.wrap is None:
            yield sums, [inside]
            return
        axes, extents = zip(*tiling.row_extents.items(), strict=True)
        with counted(function, tiling.wrap.tiles) as number:
            rows = []
            for row in range(tiling.rows):
                steps = unflatten(clamped(function, number * tiling.rows + row, math.prod(extents) - 1), extents)
                own = [bound(evaluate(function, step), 0, n - 1) for step, n in zip(steps, extents, strict=True)]
                rows.append(inside | {axis: inside[axis] + step for axis, step in zip(axes, own, strict=True)})
            yield advance(sums, number * self.register_tile_size), rows

    def _chains(
        self,
        memories: Sequence[Pointer | None],
        sums: Pointer,
        numbers: Position,
        origin: Position,
        rows: Sequence[Position],
        adds: Value,
    ) -> None:
        """Calls the microkernel for all the terms of a block. `adds` says whether the sums hold earlier ones."""
        function, inside, taps = self.kernel.function, dict(rows[0]), self._taps_of_rows(origin, rows)
        lengths: dict[Axis, Value | int] = {}
        with ExitStack() as loops:
            for axis in self.summed:
                block, chain = self.block[axis], self.tile[axis]
                first = self._repeated(axis, numbers, origin)
                start = loops.enter_context(function.loop(first, block, chain, at_least_once=True))
                if chain < block:
                    adds |= start > first
                lengths[axis] = (
                    minimum(block - start, chain) if has_short_chains(self.schedule.blocking, axis) else chain
                )
                inside[axis] = bound(start, 0, block - 1)
                if axis.limit is not None:
                    phase, end = axis.limit
                    count = (end + phase.size - 1 - origin[phase] - inside[phase]) // phase.size
                    lengths[axis] = minimum(evaluate(function, count - origin[axis] - inside[axis]), lengths[axis])
                if axis in taps:
                    low, high = (each - evaluate(function, origin[axis]) for each in taps[axis])
                    low = maximum(low, start)
                    lengths[axis] = minimum(high, start + lengths[axis]) - low
                    inside[axis] = bound(minimum(low, block - 1), 0, block - 1)
            if taps and not is_one_chain(self.schedule.blocking):  # Only the first call has to clear the sums.
                has_terms = functools.reduce(operator.and_, [lengths[axis] > 0 for axis in taps])
                loops.enter_context(function.when(has_terms | ~adds))
            pointers = []
            for operand, panel, memory in zip(self.contraction.operands, self.schedule.panels, memories, strict=True):
                if panel is None or memory is None:
                    pointers.append(self._in_operand(operand, {a: origin[a] + inside[a] for a in operand.strides}))
                else:
                    pointers.append(advance(memory, sum((inside[a] * s for a, s in panel.strides.items()), ZERO)))
            if self.schedule.next_block:
                pointers.append(self._ahead(self.schedule.next_block, origin, inside))
            self._call(pointers, sums, lengths, rows, adds)

    def _ahead(self, next_block: NextBlock, origin: Position, inside: Position) -> Pointer:
        operand, sharing, turns, turn_bytes, steps, _ = next_block
        position, turn, tiles = {axis: origin[axis] + inside[axis] for axis in sharing}, ZERO, 1
        if self.tiling.wrap:  # Its rows count as one axis.
            extents = {axis: axis.size for axis in self.tiling.row_extents}
            row = flatten([position.pop(axis, ZERO) for axis in extents], list(extents.values()))
            turn, tiles = row // self.tiling.rows, ceil_div(volume(extents), self.tiling.rows)
        for axis, index in reversed(position.items()):
            turn += (index + self.tile[axis] - 1) // self.tile[axis] * tiles
            tiles *= ceil_div(axis.size, self.tile[axis])
        block = self._in_operand(operand, {axis: origin[axis] for axis in steps}) + self._to_next_block
        within_block = sum([inside[axis] * step for axis, step in steps.items()], ZERO)
        return advance(block.to(U8), within_block + turn % turns * turn_bytes)

    def _taps_of_rows(self, origin: Position, rows: Sequence[Position]) -> dict[Axis, list[Value]]:
        """For a register tile. If its rows wrap, it needs the taps of the first and the last, and all between."""
        extents = {axis: 1 if axis.is_pooled else self.tile[axis] for axis in self.kept}
        first, last = ({axis: origin[axis] + row[axis] for axis in self.kept} for row in (rows[0], rows[-1]))
        if (wrap := self.tiling.wrap) is None:
            return self._taps(first, extents)
        early, late = (
            self._taps(each | {self.tiling.row_axis: ZERO}, extents | {wrap.axis: 1}) for each in (first, last)
        )
        return {
            axis: [minimum(early[axis][0], late[axis][0]), maximum(early[axis][1], late[axis][1])] for axis in early
        }

    def _taps(self, corner: Position, extents: Extents) -> dict[Axis, list[Value]]:
        """For each clipped axis, the start and the end of the terms that a block or a tile needs."""
        function, taps = self.kernel.function, {}
        for span in self.tiling.clipped:
            assert span.tap is not None
            ends = [evaluate(function, Index.of(each)) for each in span.taps(corner, extents)]
            if self._has_non_finite is not None:
                whole = [function.constant(each, S64) for each in (0, span.tap.size)]
                ends = [select(self._has_non_finite, *pair) for pair in zip(whole, ends, strict=True)]
            taps[span.tap] = ends
        return taps

    def _call(
        self,
        factors: Sequence[Pointer],
        sums: Pointer,
        lengths: dict[Axis, Value | int],
        rows: Sequence[Position],
        adds: Value,
    ) -> None:
        function, is_general = self.kernel.function, self.schedule.microkernel.is_general

        def argument(size: Size) -> Size:
            if isinstance(size, VaryingCount):
                return lengths[size.axis] * size.times
            if isinstance(size, WrappedRow):
                steps = [
                    (rows[size.number][axis] - rows[0][axis]) * size.strides[axis] for axis in self.tiling.row_extents
                ]
                return evaluate(function, sum(steps, ZERO))
            # The strides 0 and 1 shape the code, so not even a general microkernel takes them.
            return function.constant(size, S64) if is_general and size not in (0, 1) else size

        microkernel, pointers = self.schedule.microkernel.map_sizes(argument), [*factors, sums]
        if not is_one_chain(self.schedule.blocking):
            pointers.append(function.null(sums.type).unless(adds, sums))
        elif is_general:
            pointers.append(function.null(sums.type))
        if not self._has_tiny:
            call_microkernel(microkernel, *pointers)
            return
        for is_tiny in function.cases(self._has_tiny[0].get() | self._has_tiny[1].get(), 2):
            product = microkernel.product if is_tiny else Product.NORMAL_BF16_PAIRS
            call_microkernel(microkernel._replace(product=product), *pointers)

    def _in_operand(self, operand: AxisMap, position: Position) -> Pointer:
        elements, parameters = self.kernel.elements(), self.kernel.computation.parameters
        read, _ = locate(operand.instruction, operand.read(position).point, parameters, elements.index)
        return self.kernel.operand(read.operand).pointer_to(read.point)
