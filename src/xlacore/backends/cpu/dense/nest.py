"""The loops around the tile, and the epilogue that turns its sums into results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from xlacore.backends.cpu.dense.blocking import choose_blocking
from xlacore.backends.cpu.dense.contraction import Access, Axis, Contraction, Position, locate, volume
from xlacore.backends.cpu.dense.products import Product, add, has_tiny_half
from xlacore.backends.cpu.dense.staging import Stage
from xlacore.backends.cpu.dense.tile import Factor, Size, Tile, call_tile
from xlacore.backends.cpu.dense.tiling import CALL_CYCLES, MAX_ROWS, choose_tiling, gains_from_prefetching
from xlacore.backends.cpu.kernel import Kernel, piece_start, pieces
from xlacore.backends.cpu.schedule import Section
from xlacore.codegen.addressing import advance, bound, counted, evaluate, mask_of
from xlacore.codegen.conversion import convert
from xlacore.codegen.elements import Elements, Known
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, minimum
from xlacore.element_type import PRED, S64
from xlacore.hlo.index import ZERO, Index, Symbol, flatten, lane_index, unflatten, within
from xlacore.hlo.indexing import Read
from xlacore.integer_math import ceil_div

# A rough price of one instruction of the epilogue, for one vector.
_EPILOGUE_CYCLES = 2
_LONG_LOOP = 32
# The loops around the tile are cold if they take less than this share of the time.
_COLD_SHARE = 0.25


class Nest:
    """Emits a contraction.

    for each item (a block of the kept axes, and a share of the sum), in parallel:
        for each block of the summed axes in the share:
            stage the operands
            for each tile:
                for each chain of terms: call the tile
                after the last block, finish the tile
    """

    def __init__(self, kernel: Kernel, contraction: Contraction) -> None:
        self.kernel = kernel
        self.contraction = contraction
        self.hero = kernel.hero
        self.root = kernel.computation.root
        self.tiling = tiling = choose_tiling(contraction, kernel.target)
        self.cycles, self.staging_cycles, self.block, self.tile, self.order, self.splits = choose_blocking(
            contraction, tiling, kernel.target
        )
        self.kept = [axis for axis in self.tile if not axis.is_summed]
        self.summed = [axis for axis in self.tile if axis.is_summed]
        self.blocks = {axis: ceil_div(axis.size, self.block[axis]) for axis in self.tile}
        self.depth = math.prod(self.blocks[axis] for axis in self.summed)
        self.stages = [
            Stage(access, self.block, tiling.lane_axis, tiling.lanes) if is_staged else None
            for access, is_staged in zip(contraction.operands, tiling.staged, strict=True)
        ]
        self.is_one_chain = all(self.tile[axis] == axis.size for axis in self.summed)
        self.writes_result = self.is_one_chain and self._sums_are_the_result()
        self.row_stride = max(tiling.columns, tiling.sum_lanes)
        self.member_size = tiling.rows * self.row_stride
        self.tile_size = self.member_size * volume(contraction.pooled)  # A pooled tile has a member for each term.
        self.tiles = {axis: ceil_div(self.block[axis], self.tile[axis]) for axis in self.kept}  # In a block.
        self.block_size = self.tile_size * math.prod(self.tiles.values())
        self.items = math.prod(self.blocks[axis] for axis in self.kept)
        self._has_tiny: list[Variable] = []

    def _sums_are_the_result(self) -> bool:
        result, step = self.contraction.result, self.root
        while step.opcode in ("reshape", "transpose"):
            step = step.operands[0]
        anywhere = {axis: Index.of(Symbol(0, axis.size - 1)) for axis in self.kept}
        return (
            step is self.hero
            and result.conversions == (self.contraction.type,)
            and result.strides.get(self.tiling.column_axis, 1) == 1
            and not result.read(anywhere).guard
        )

    def emit(self) -> None:
        kernel, element_type = self.kernel, self.contraction.type
        vectors = self.hero.shape.size / self.tiling.sum_lanes
        operations = sum(instruction.definition.elementwise for instruction in kernel.computation.instructions)
        epilogue_cycles = vectors * _EPILOGUE_CYCLES * operations
        tiles = self.hero.shape.size / (self.tiling.rows * self.tiling.columns)
        around = epilogue_cycles + self.staging_cycles + tiles * CALL_CYCLES
        around += 0 if self.writes_result else tiles * self.tiling.registers * self.tiling.store_cycles
        is_cold = around < _COLD_SHARE * self.cycles
        if self.splits == 1:
            with kernel.task_ranges(Section(self.items, self.cycles + epilogue_cycles)) as (begin, end):
                kernel.function.is_cold = is_cold
                self._items(begin, end, None)
            return
        share_size = self.items * self.block_size
        shares = kernel.temporary(element_type, self.splits * share_size)
        with kernel.task_ranges(Section(self.items * self.splits, self.cycles)) as (begin, end):
            kernel.function.is_cold = is_cold
            self._items(begin, end, kernel.here(shares))
        with kernel.tasks(Section(self.items, self.splits * vectors * 3 + epilogue_cycles)) as item:
            numbers = self._block_numbers(item, self.order)
            origin = self._origin(numbers)
            with self._each_tile(numbers, origin) as (number, inside):
                sums = advance(kernel.here(shares), item * self.block_size + number * self.tile_size)
                self._finish(sums, {axis: origin[axis] + inside[axis] for axis in self.kept}, share_size)

    def _block_numbers(self, flat: Index, axes: Sequence[Axis]) -> dict[Axis, Index]:
        return dict(zip(axes, unflatten(flat, [self.blocks[axis] for axis in axes]), strict=True))

    def _origin(self, numbers: Position) -> dict[Axis, Index]:
        """Where a block begins. Every block is whole, so the last along an axis repeats part of the one before."""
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

    def _items(self, begin: Value, end: Value, shares: Pointer | None) -> None:
        function, element_type = self.kernel.function, self.contraction.type
        memories = [function.stack(element_type, stage.size) if stage else None for stage in self.stages]
        is_checked = self.contraction.product is Product.BF16_PAIRS
        self._has_tiny = [Variable(function.constant(False, PRED)) for _ in self.stages if is_checked]
        with function.loop(begin, end, at_least_once=True) as counter:
            item = bound(counter, 0, self.items * self.splits - 1)
            share, kept_item = divmod(item, self.items)
            if shares is not None:
                sums = advance(shares, item * self.block_size)
            else:
                sums = function.stack(element_type, self.block_size if self.depth > 1 else self.tile_size)
            numbers = self._block_numbers(kept_item, self.order)
            origin = self._origin(numbers)
            first, stop = (evaluate(function, (share + n) * self.depth // self.splits) for n in (0, 1))
            with function.loop(first, stop, at_least_once=True) as level:
                summed_numbers = self._block_numbers(bound(level, 0, self.depth - 1), self.summed)
                numbers |= summed_numbers
                origin |= self._origin(summed_numbers)
                for side, (stage, memory) in enumerate(zip(self.stages, memories, strict=True)):
                    if stage is not None and memory is not None:
                        with self._unless_staged(stage.access, counter, begin):
                            stage.fill(self.kernel.elements(), memory, origin, self._watcher(side))
                with self._each_tile(numbers, origin) as (number, inside):
                    corner = {axis: origin[axis] + inside[axis] for axis in self.kept}
                    if self.writes_result:
                        sums = self.kernel.result().pointer_to(self._in_result(corner).point)
                    elif self.depth > 1:
                        sums = advance(sums, number * self.tile_size)
                    with self._each_member(sums) as (member, offsets):
                        self._chains(memories, member, numbers, origin, inside | offsets, level > first)
                    if shares is None and not self.writes_result:
                        with function.when(level == self.depth - 1) if self.depth > 1 else function.block():
                            self._finish(sums, corner, 0)

    def _watcher(self, side: int) -> Callable[[Value], None]:
        """Notes whether a stage is given a number that the fast bf16 instruction could get wrong."""
        if not self._has_tiny:
            return lambda _: None
        found = self._has_tiny[side]
        found.set(self.kernel.function.constant(False, PRED))
        return lambda words: found.set(found.get() | has_tiny_half(words))

    @contextmanager
    def _unless_staged(self, access: Access, item: Value, begin: Value) -> Iterator[None]:
        """Runs its body unless the item before this one left the same block of the operand."""
        period = 1
        for axis in reversed(self.order):
            if self.depth > 1 or (axis in access.strides and self.blocks[axis] > 1):
                break
            period *= self.blocks[axis]
        function = self.kernel.function
        with function.when((item == begin) | (item % period == 0)) if period > 1 else function.block():
            yield

    @contextmanager
    def _each_tile(self, numbers: Position, origin: Position) -> Iterator[tuple[Index, dict[Axis, Index]]]:
        """Yields each tile's number and position in the block."""
        function = self.kernel.function
        inside, counters = {}, []
        with ExitStack() as loops:
            for axis in self.kept:
                count, extent = self.tiles[axis], self.tile[axis]
                first = self._repeated(axis, numbers, origin) // extent if count > 1 else 0
                counter = bound(loops.enter_context(function.loop(first, count, at_least_once=True)), 0, count - 1)
                inside[axis] = piece_start(function, counter, extent, self.block[axis])
                counters.append(counter)
            yield flatten(counters, list(self.tiles.values())), inside

    @contextmanager
    def _each_member(self, sums: Pointer) -> Iterator[tuple[Pointer, dict[Axis, Index]]]:
        """Yields the sums and the position of each term of a pooled tile, in index order. Other tiles have one."""
        pooled = self.contraction.pooled
        with counted(self.kernel.function, volume(pooled)) as number:
            offsets = unflatten(number, [axis.size for axis in pooled])
            yield advance(sums, number * self.member_size), dict(zip(pooled, offsets, strict=True))

    def _chains(
        self,
        memories: Sequence[Pointer | None],
        sums: Pointer,
        numbers: Position,
        origin: Position,
        inside: dict[Axis, Index],
        adds: Value,
    ) -> None:
        """Calls the tile for all the terms of a block."""
        function = self.kernel.function
        counts: dict[Axis, Size] = {}
        with ExitStack() as loops:
            for axis in self.summed:
                block, chain = self.block[axis], self.tile[axis]
                first = self._repeated(axis, numbers, origin)
                start = loops.enter_context(function.loop(first, block, chain, at_least_once=True))
                if chain < block:
                    adds |= start > first
                is_even = chain == 1 or (block % chain == 0 and axis.size % block % chain == 0)
                counts[axis] = chain if is_even else minimum(block - start, chain)
                inside[axis] = bound(start, 0, block - 1)
                if axis.limit is not None:
                    phase, end = axis.limit
                    taps = (end + phase.size - 1 - origin[phase] - inside[phase]) // phase.size
                    counts[axis] = minimum(evaluate(function, taps - origin[axis] - inside[axis]), counts[axis])
            pointers = []
            for access, stage, memory in zip(self.contraction.operands, self.stages, memories, strict=True):
                if stage is None or memory is None:
                    pointers.append(self._in_operand(access, {a: origin[a] + inside[a] for a in access.strides}))
                else:
                    pointers.append(advance(memory, sum((inside[a] * s for a, s in stage.strides.items()), ZERO)))
            tile = self._describe_tile(counts)
            if self._suits_general_tile(tile):
                tile = tile.map_sizes(self._passed)._replace(is_general=True)
            pointers.append(sums)
            if tile.is_general or not self.is_one_chain:
                null = function.null(sums.type)
                pointers.append(null if self.is_one_chain else null.unless(adds, sums))
            if not self._has_tiny:
                call_tile(tile, *pointers)
                return
            for is_tiny in function.cases(self._has_tiny[0].get() | self._has_tiny[1].get(), 2):
                call_tile(tile if is_tiny else tile._replace(product=Product.NORMAL_BF16_PAIRS), *pointers)

    def _suits_general_tile(self, tile: Tile) -> bool:
        """A long loop over whole vectors loses nothing by taking its sizes as arguments."""
        count = tile.counts[-1]
        return (
            not tile.sums_lanes
            and tile.rows <= MAX_ROWS
            and tile.columns % self.kernel.target.lanes(self.contraction.type) == 0
            and all(factor.column in (0, 1) for factor in tile.factors)
            and (self.tile[self.summed[-1]] if isinstance(count, Value) else count) >= _LONG_LOOP
        )

    def _passed(self, size: Size) -> Size:
        """A size as an argument of the tile, unless it is a stride that shapes the code."""
        return size if isinstance(size, Value) or size in (0, 1) else self.kernel.function.constant(size, S64)

    def _describe_tile(self, counts: dict[Axis, Size]) -> Tile:
        tiling, operands = self.tiling, self.contraction.operands
        strides = [(stage or access).strides for access, stage in zip(operands, self.stages, strict=True)]
        loops: list[tuple[Size, list[int]]] = []
        for axis, count in counts.items():
            steps = [each[axis] for each in strides]
            if isinstance(count, Value):
                loops.append((count, steps))
            elif loops and count > 1 and loops[-1][1] == [step * count for step in steps]:
                loops[-1] = (loops[-1][0] * count, steps)
            elif count > 1:
                loops.append((count, steps))
        loops = loops or [(1, [0, 0])]
        lhs, rhs = (
            Factor(
                (self.contraction.type,) if stage else access.conversions,
                strides[side].get(tiling.row_axis, 0),
                strides[side].get(tiling.column_axis, 0),
                tuple(steps[side] for _, steps in loops),
                stage is None and gains_from_prefetching(access, tiling, loops[-1][1][side]),
            )
            for side, (access, stage) in enumerate(zip(operands, self.stages, strict=True))
        )
        lane_axis, result = tiling.lane_axis, self.contraction.result
        return Tile(
            (lhs, rhs),
            tiling.rows,
            tiling.columns,
            tiling.lanes,
            lane_axis.is_summed,
            tuple(count for count, _ in loops),
            result.strides.get(tiling.row_axis, 0) if self.writes_result else self.row_stride,
            lane_axis.is_summed and lane_axis.size % tiling.lanes != 0,
            bool(self.contraction.phases),
            self.contraction.product,
        )

    def _in_operand(self, access: Access, position: Position) -> Pointer:
        elements, parameters = self.kernel.elements(), self.kernel.computation.parameters
        read, _ = locate(access.instruction, access.read(position).point, parameters, elements.index)
        return self.kernel.operand(read.operand).pointer_to(read.point)

    def _in_result(self, position: Position) -> Read:
        view, point, guard = self.contraction.result.read(position)
        read, _ = locate(view, point, [self.root], self.kernel.elements().index)
        return read._replace(guard=guard)

    def _finish(self, sums: Pointer, corner: Position, share_size: int) -> None:
        """Applies the epilogue to a tile, and stores the result."""
        kernel, function, tiling, lanes = self.kernel, self.kernel.function, self.tiling, self.tiling.sum_lanes
        lane = lane_index(lanes)
        with (
            pieces(function, lanes, max(tiling.columns, lanes)) as column,
            counted(function, tiling.rows) as row,
            ExitStack() as conditions,
        ):
            sums = advance(sums, row * self.row_stride + column)
            position = dict(corner)
            position[tiling.row_axis] += row
            position[tiling.column_axis] += column + lane
            _, point, guard = self._in_result(position)
            if (inside := mask_of(function, tuple(margin for margin in guard if margin.lanes == 1))) is not None:
                conditions.enter_context(function.when(inside))
            guard = tuple(margin for margin in guard if margin.lanes > 1) + within(lane, 0, tiling.columns - 1)
            if self.root.opcode != "reduce-window":
                kernel.result().store(point, self._epilogue(sums, share_size).at(self.root, point, guard), guard)
                return
            pooled = Variable(kernel.elements().at(self.root.operands[1], ()).spread(lanes))
            with self._each_member(sums) as (member, offsets):
                finished, at, _ = self.contraction.finished.read(position | offsets)
                term = self._epilogue(member, share_size).at(finished, at, guard)
                pooled.set(*apply_computation(self.root["to_apply"], [pooled.get(), term]))
            kernel.result().store(point, pooled.get(), guard)

    def _epilogue(self, sums: Pointer, share_size: int) -> Elements:
        """An element emitter for which the hero is this vector of sums, with their other shares added."""
        lanes = self.tiling.sum_lanes
        total = sums.load(lanes)
        if self.splits > 1:
            running = Variable(total)
            with self.kernel.function.loop(1, self.splits) as share:
                running.set(add(running.get(), (sums + share * share_size).load(lanes), self.contraction.product))
            total = running.get()
        return self.kernel.elements({self.hero: Known(convert(total, self.hero.shape.element_type))})
