"""The kernels of `order` and `sort-values`: encode elements as words, sort the words, and decode them.

Short rows go through a network, one row to a lane. Rows that fit the stack are each quicksorted by one thread.
Longer ones are first partitioned into ranges, level by level, which threads then sort.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xlacore.backends.cpu.kernel import Kernel, piece_start, pieces
from xlacore.backends.cpu.movement.masks import lowest_bit, mask_bits
from xlacore.backends.cpu.movement.networks import comparisons
from xlacore.backends.cpu.movement.quicksort import Quicksort, Range
from xlacore.backends.cpu.movement.selection import emit_selection
from xlacore.backends.cpu.movement.strips import VectorTiling, parallel_nest
from xlacore.backends.cpu.movement.words import Coding, Positions, Values
from xlacore.backends.cpu.schedule import Section
from xlacore.codegen.addressing import advance, bound, counted, evaluate
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function
from xlacore.codegen.memory import Pointer
from xlacore.codegen.rows import Rows
from xlacore.codegen.values import Value, concatenate, maximum, minimum, select
from xlacore.element_type import PRED, S64, U8
from xlacore.hlo.index import ZERO, Index, flatten, lane_index
from xlacore.integer_math import ceil_div, floor_power_of_two, round_up
from xlacore.passes.algorithms.sorts import is_short_selection

_UNROLLED_LENGTH = 8
_NETWORK_LENGTH = 256
_STACK_BYTES = 256 * 1024
_BATCH_WORDS = 512
_SHORTEST_RANGE = 4096
_ENOUGH_RANGES = 32
_RESTORING_CYCLES = 8  # For each element: up to four scalar passes.


def emit_sort_values(kernel: Kernel) -> None:
    _emit(Values(kernel))


def emit_order(kernel: Kernel) -> None:
    rows, hero = Rows(kernel.hero), kernel.hero
    if len(hero.operands) == 1 and is_short_selection(rows.length, hero["count"]) and not _suits_network(rows):
        emit_selection(kernel)
    else:
        _emit(Positions(kernel, not _suits_network(rows)))


def _suits_network(rows: Rows) -> bool:
    return rows.length <= _UNROLLED_LENGTH or (rows.length <= _NETWORK_LENGTH and rows.stride >= 4)


def _emit(coding: Coding) -> None:
    rows = coding.rows
    ranges = min(_ENOUGH_RANGES // rows.count, rows.length // _SHORTEST_RANGE)
    if _suits_network(rows) and coding.levels * rows.length * 64 <= _STACK_BYTES:
        _emit_across_lanes(coding)
    elif (ranges < 4 or rows.count > 3) and rows.length * coding.word.itemsize <= _STACK_BYTES:
        _RowSort(coding).emit_on_stack()
    else:
        _RowSort(coding).emit_in_ranges(max(ranges, 1).bit_length() - 1)


def _cleared_flag(coding: Coding) -> Pointer | None:
    if not coding.may_lose:
        return None
    function = coding.kernel.function
    flag = function.stack(PRED, 1)
    flag.store(function.constant(False, PRED))
    return flag


def _steps(function: Function, count: int, unrolled: bool) -> Iterator[Index]:
    if unrolled:
        yield from map(Index.of, range(count))
    else:
        with counted(function, count) as step:
            yield step


def _emit_across_lanes(coding: Coding) -> None:
    kernel, rows, count = coding.kernel, coding.rows, coding.hero["count"]
    network, unrolled = comparisons(rows.length, count), rows.length <= _UNROLLED_LENGTH
    sizes = (rows.count // rows.stride, rows.stride)
    tiling = VectorTiling(sizes, kernel.target.lanes(coding.word))
    lanes, cycles = tiling.lanes, rows.count * (3 * len(network) + 12 * rows.length) // tiling.lanes
    with parallel_nest(kernel, tiling.counts, cycles) as tile:
        function, elements, lost = kernel.function, kernel.elements(), _cleared_flag(coding)
        start = tiling.start(function, tile)
        row = flatten(tiling.point(tile, start), sizes)
        first_row = flatten((*tile[:-1], start, ZERO)[:2], sizes)
        buffers = [function.stack(coding.word, rows.length * lanes) for _ in range(coding.levels)]
        for position in _steps(function, rows.length, unrolled):
            for level, buffer in enumerate(buffers):
                word = coding.encode(elements, rows.point(row, position), level, lost).spread(lanes)
                is_last = level == coding.levels - 1  # Positions settle only what all the digits leave equal.
                advance(buffer, position * lanes).store(word if is_last else word >> coding.position_bits)
        if unrolled:
            for pair in network:
                _exchange(buffers, pair, lanes)
        else:
            table = function.table(f".network.{rows.length}.{count}", [p for pair in network for p in pair], U8)
            with function.loop(0, 2 * len(network), 2) as entry:
                _exchange(buffers, [(table + entry + side).load().cast(S64) for side in range(2)], lanes)
        if unrolled and tiling.dimension == 0:  # The vector's rows fill a stretch of the result.
            columns = concatenate([(buffers[-1] + position * lanes).load(lanes) for position in range(count)])
            groups = [range(first, first + rows.stride) for first in range(0, lanes, rows.stride)]
            woven = columns.shuffle([p * lanes + lane for group in groups for p in range(count) for lane in group])
            advance(kernel.result().pointer, first_row * count).store(coding.decode(woven))
        else:
            for position in _steps(function, count, unrolled):
                word = advance(buffers[-1], position * lanes).load(lanes)
                kernel.result().store(rows.point(row, position), coding.decode(word))
        if lost:
            with function.when(lost.load(), unlikely=True), counted(function, lanes) as lane:
                coding.restore(first_row + lane)


def _exchange(buffers: Sequence[Pointer], positions: Sequence[Value | int], lanes: int) -> None:
    """Orders the elements at two positions. Each has a word in every buffer."""
    lower, upper = ([buffer + position * lanes for buffer in buffers] for position in positions)
    pairs = [(first.load(lanes), second.load(lanes)) for first, second in zip(lower, upper, strict=True)]
    swap = pairs[-1][1] < pairs[-1][0]
    for a, b in reversed(pairs[:-1]):
        swap = select(a == b, swap, b < a)
    for first, second, (a, b) in zip(lower, upper, pairs, strict=True):
        first.store(minimum(a, b) if len(pairs) == 1 else select(swap, b, a))
        second.store(maximum(a, b) if len(pairs) == 1 else select(swap, a, b))


class _RowSort:
    def __init__(self, coding: Coding) -> None:
        self.coding, self.kernel, self.rows, self.count = coding, coding.kernel, coding.rows, coding.hero["count"]
        self.sorter = Quicksort(self.kernel.target, coding.word, self.rows.length)
        self.lanes = self.kernel.target.lanes(coding.word)
        self.step = min(self.lanes, floor_power_of_two(self.rows.length))
        self.strips = ceil_div(self.rows.length, self.step)
        self.cycles = self.rows.count * (self.rows.length * (8 + 8 * self.count.bit_length()) // self.lanes + 50)

    def _encode(self, words: Pointer, row: Index, strip: Index, lost: Pointer | None) -> None:
        start = piece_start(self.kernel.function, strip, self.step, self.rows.length)
        point = self.rows.point(row, start + lane_index(self.step))
        advance(words, start).store(self.coding.encode(self.kernel.elements(), point, 0, lost).spread(self.step))

    def _decode(self, words: Pointer, row: Index, start: Index, lanes: int) -> None:
        value = self.coding.decode(advance(words, start).load(lanes))
        self.kernel.result().store(self.rows.point(row, start + lane_index(lanes)), value)

    def emit_on_stack(self) -> None:
        """Short rows go through each phase in batches, so that no load waits for a store of another width."""
        kernel, rows = self.kernel, self.rows
        pitch = round_up(rows.length, self.lanes)
        batch = max(min(_BATCH_WORDS // pitch, rows.count // 4), 1)
        with kernel.tasks(Section(ceil_div(rows.count, batch), self.cycles)) as item:
            function, lost = kernel.function, _cleared_flag(self.coding)
            buffer = function.stack(self.coding.word, batch * pitch + self.lanes)
            first = piece_start(function, item, batch, rows.count)
            with counted(function, batch) as member, counted(function, self.strips) as strip:
                self._encode(advance(buffer, member * pitch), first + member, strip, lost)
            with counted(function, batch) as member:
                whole = Range.of(advance(buffer, member * pitch), function.constant(rows.length, S64))
                self._sort(whole, first + member, function.constant(self.count, S64))
            lanes = min(self.lanes, floor_power_of_two(self.count))
            with counted(function, batch) as member, pieces(function, lanes, self.count) as start:
                self._decode(advance(buffer, member * pitch), first + member, start, lanes)
            if lost:
                with function.when(lost.load(), unlikely=True), counted(function, batch) as member:
                    self.coding.restore(first + member)

    def emit_in_ranges(self, levels: int) -> None:
        kernel, coding, rows, ranges = self.kernel, self.coding, self.rows, 1 << levels
        # Breaking ties reads a vector past the words, so it needs a buffer of its own.
        is_in_result = coding.levels == rows.stride == 1 and self.count == rows.length
        if is_in_result and coding.word.bits == coding.hero.shape.element_type.bits:
            buffer = kernel.result().pointer.to(coding.word)
        else:
            buffer = kernel.temporary(coding.word, rows.count * rows.length + self.lanes)
        table, flags = kernel.temporary(S64, rows.count * ranges * 4), kernel.temporary(PRED, rows.count)

        def words_of(row: Index) -> Pointer:
            return advance(kernel.here(buffer), row * rows.length)

        def save(number: Index, start: Value, part: Range) -> None:
            for field, value in enumerate((start, part.size, part.low, part.high)):
                advance(kernel.here(table), number * 4 + field).store(value.cast(S64))

        def load(number: Index) -> tuple[Value, Range]:
            start, count, low, high = (advance(kernel.here(table), number * 4 + field).load() for field in range(4))
            return start, Range(
                words_of(number // ranges) + start, count, low.cast(coding.word), high.cast(coding.word)
            )

        function = kernel.function
        with counted(function, rows.count) as row:
            advance(flags, row).store(function.constant(False, PRED))
            save(row * ranges, function.constant(0, S64), Range.of(buffer, function.constant(rows.length, S64)))
        with parallel_nest(kernel, (rows.count, self.strips), 4 * rows.count * self.strips) as (row, strip):
            self._encode(words_of(row), row, strip, advance(kernel.here(flags), row) if coding.may_lose else None)
        if levels:
            with function.loop(0, levels) as level:
                half = function.constant(ranges // 2, S64) >> level
                with kernel.tasks(Section(rows.count * ranges, self.cycles)) as number:
                    distance = kernel.here(half)
                    with kernel.function.when(evaluate(kernel.function, number) & distance * 2 - 1 == 0):
                        start, whole = load(number)
                        lows, highs = self._split(whole, self.count - start)
                        save(number, start, lows)
                        save(number + bound(distance, 1, ranges), start + lows.size, highs)
        with kernel.tasks(Section(rows.count * ranges, self.cycles)) as number:
            (start, part), row = load(number), number // ranges
            wanted = minimum(self.count - start, part.size)
            with kernel.function.when(wanted > 0):
                self._sort(part, row, wanted)
                middle, end = start + (wanted & -self.lanes), start + wanted
                for first, last, lanes in ((start, middle, self.lanes), (middle, end, 1)):
                    if lanes <= self.count:
                        with kernel.function.loop(first, last, lanes) as position:
                            self._decode(words_of(row), row, bound(position, 0, self.count - lanes), lanes)
        if coding.may_lose:
            with (
                function.polling(_RESTORING_CYCLES * rows.count * rows.length),
                counted(function, rows.count) as row,
                function.when(advance(flags, row).load(), unlikely=True),
            ):
                coding.restore(row)

    def _split(self, whole: Range, wanted: Value) -> tuple[Range, Range]:
        """Two ranges that can be sorted apart. The second is empty where there is nothing to gain."""
        function = self.kernel.function
        count, high = Variable(whole.size), Variable(whole.high)
        with function.when((whole.size > self.sorter.leaf) & (whole.low < whole.high) & (wanted > 0)):
            limit, split = self.sorter.split(
                whole, (1 << self.coding.position_bits) - 1 if self.coding.levels > 1 else 0
            )
            count.set(split)
            high.set(limit)
        split, limit = count.get(), high.get()
        lows = Range(whole.words, split, whole.low, limit)
        return lows, Range(whole.words + split, whole.size - split, limit + 1, whole.high)

    def _sort(self, part: Range, row: Index, wanted: Value) -> None:
        function, count = self.kernel.function, part.size
        if self.coding.levels == 1 or self.count == self.rows.length or self.rows.length <= self.sorter.leaf:
            self.sorter.sort(function, part, wanted)
        else:
            # Words beyond the wanted ones that tie with the last of those are brought next to it.
            ordered = select(count - wanted > self.sorter.leaf, wanted, count)
            self.sorter.sort(function, part, ordered)
            kept = Variable(count)
            with function.when(ordered < count):
                limit = (part.words + (ordered - 1)).load() | (1 << self.coding.position_bits) - 1
                kept.set(ordered + self.sorter.partition(part.words + ordered, count - ordered, limit))
            count = kept.get()
        if self.coding.levels > 1:
            self._break_ties(part.words, count, row, wanted, 1)

    def _break_ties(self, words: Pointer, count: Value, row: Index, wanted: Value, level: int) -> None:
        """Finds each run of equal digits that starts among the wanted words, and sorts it by the next digit."""
        function, coding, lanes = self.kernel.function, self.coding, self.lanes

        def ties(first: Value, second: Value) -> Value:
            return (first ^ second).bitcast(coding.word.unsigned) < 1 << coding.position_bits

        cursor, stop = Variable(count.like(0)), minimum(wanted, count - 1)
        with function.forever() as done:
            start = cursor.get()
            done.when(start >= stop)
            found = mask_bits(ties((words + start).load(lanes), (words + start + 1).load(lanes)))
            cursor.set(start + lanes)
            with function.when(found != 0):
                begin = start + lowest_bit(found)
                done.when(begin >= stop)
                digit = (words + begin).load()
                cursor.set(begin)
                with function.forever() as ended:
                    place = cursor.get()
                    ended.when(place == count)
                    word = (words + place).load()
                    ended.when(~ties(word, digit))
                    position = bound(coding.decode(word).cast(S64), 0, self.rows.length - 1)
                    (words + place).store(coding.encode(self.kernel.elements(), self.rows.point(row, position), level))
                    cursor.set(place + 1)
                length = cursor.get() - begin
                self.sorter.sort(function, Range.of(words + begin, length), length)
                if level + 1 < coding.levels:
                    self._break_ties(words + begin, length, row, length, level + 1)
