"""Stable sorts: a bitonic network over tiles in shared memory, and then merges of the tiles.

Each item ends with its first position, which breaks ties. A merge relies on a consistent order, so under a
comparator that is not known to be one, the network goes on through memory: whatever it is told, it only swaps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xlacore.backends.cuda.kernels.kernel import Kernel
from xlacore.backends.cuda.kernels.threads import State, below, holding, inside, select_state, value_of
from xlacore.codegen.addressing import counted, evaluate
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.memory import Pointer
from xlacore.codegen.rows import Rows
from xlacore.codegen.values import Value, maximum, minimum, select
from xlacore.element_type import S32, S64, ElementType
from xlacore.hlo.index import Index
from xlacore.integer_math import ceil_div, ceil_power_of_two, floor_power_of_two

TILE_ITEMS, _TILE_BYTES = 2048, 32 * 1024
_MERGED = 8  # The items that a thread merges.


def keys_precede(first: State, second: State) -> Value:
    """The lexicographic order."""
    result = first[-1] < second[-1]
    for a, b in zip(first[-2::-1], second[-2::-1], strict=True):
        result = (a < b) | (a == b) & result
    return result


def emit_order(kernel: Kernel) -> None:
    hero, rows = kernel.hero, Rows(kernel.hero)

    def write(row: Index, position: Index, item: State) -> None:
        kernel.result().store([rows.point(row, position)], [item[-1].cast(hero.shape.element_type)])

    _sorter(kernel, keys_precede).sort(write, hero["count"])


def emit_sort(kernel: Kernel) -> None:
    rows = Rows(kernel.hero)

    def is_less(first: State, second: State) -> Value:
        pairs = zip(first[:-1], second[:-1], strict=True)
        return apply_computation(kernel.hero["to_apply"], [value for pair in pairs for value in pair])[0]

    def precedes(first: State, second: State) -> Value:
        """As a stable merge decides: the later of the two goes first only if it is less."""
        is_earlier = first[-1] < second[-1]
        earlier, later = select_state(is_earlier, first, second), select_state(is_earlier, second, first)
        return is_less(later, earlier) ^ is_earlier

    def write(row: Index, position: Index, item: State) -> None:
        for number, value in enumerate(item[:-1]):
            kernel.result(number).store([rows.point(row, position)], [value])

    _sorter(kernel, precedes).sort(write, rows.length, is_consistent=False)


def _sorter(kernel: Kernel, precedes: Callable[[State, State], Value]) -> Sorter:
    operands, rows = kernel.hero.operands, Rows(kernel.hero)

    def read(row: Index, position: Index) -> State:
        elements = kernel.elements()
        return [elements.at(operand, rows.point(row, position)) for operand in operands]

    types = [operand.shape.element_type for operand in operands]
    return Sorter(kernel, rows.count, rows.length, types, read, precedes)


def _load(tables: Sequence[Pointer], position: Value) -> State:
    return [(table + position).load() for table in tables]


def _store(tables: Sequence[Pointer], position: Value, item: State) -> None:
    for table, value in zip(tables, item, strict=True):
        (table + position).store(value)


def _pair(number: Value, distance: Value, mask: Value) -> tuple[Value, Value]:
    """The positions that a comparator of the network joins. All put the lesser item at the lower one."""
    low = (number & -distance) * 2 | number & distance - 1
    return low, low ^ mask


class Sorter:
    """Sorts rows of items, which `read` gives by row and position."""

    def __init__(
        self,
        kernel: Kernel,
        rows: int,
        length: int,
        types: Sequence[ElementType],
        read: Callable[[Index, Index], State],
        precedes: Callable[[State, State], Value],
    ) -> None:
        self._kernel, self._rows, self.length, self._read, self._precedes = kernel, rows, length, read, precedes
        self.position_type = S32 if length < 2**30 else S64
        self._types = [*types, self.position_type]
        room = floor_power_of_two(max(_TILE_BYTES // sum(t.itemsize for t in self._types), 1))
        self._span = max(min(ceil_power_of_two(length), TILE_ITEMS, room), 2)  # Of one row, in a tile.
        self._tile = max(self._span, min(2 * kernel.threads, room))

    def sort(self, write: Callable[[Index, Index, State], None], count: int, is_consistent: bool = True) -> None:
        """Passes each of a row's first `count` items to `write`."""
        kernel, length = self._kernel, self.length
        if length <= self._span:
            self._sort_tiles(write, count)
            return
        size = self._rows * length
        self._tables = [kernel.temporary(t, size * (1 + is_consistent)) for t in self._types]

        def keep(row: Index, position: Index, item: State) -> None:
            _store(self._row(row), value_of(kernel.function, position), item)

        self._sort_tiles(keep, length)
        widths = [self._span << level for level in range(((length - 1) // self._span).bit_length())]
        if is_consistent:
            self._merge([(width, size * (k % 2), size * (1 - k % 2)) for k, width in enumerate(widths)])
        else:
            self._finish_network(widths)
        with kernel.items(self._rows * count) as item:
            row, position = divmod(item, count)
            start = size if is_consistent and len(widths) % 2 else 0
            write(row, position, _load(self._row(row), value_of(kernel.function, position + start)))

    def _row(self, row: Index) -> list[Pointer]:
        start = value_of(self._kernel.function, row * self.length)
        return [self._kernel.memory(table) + start for table in self._tables]

    def _order(self, tables: Sequence[Pointer], low: Value, high: Value) -> None:
        first, second = _load(tables, low), _load(tables, high)
        with self._kernel.function.when(self._precedes(second, first)):
            _store(tables, low, second)
            _store(tables, high, first)

    def _sort_tiles(self, write: Callable[[Index, Index, State], None], count: int) -> None:
        """Comparators that reach past a row's end are left out, as if the greatest items lay there."""
        kernel, span, tile = self._kernel, self._span, self._tile
        together, chunks = tile // span, ceil_div(self.length, span)
        with kernel.phase(ceil_div(self._rows, together) * chunks) as block:
            function, (band, chunk) = kernel.function, divmod(block, chunks)
            tables = [function.shared(element_type, tile) for element_type in self._types]

            def each_item(limit: int, visit: Callable[[Index, Index, Value], None]) -> None:
                with counted(function, ceil_div(tile, kernel.threads)) as step:
                    slot = step * kernel.threads + function.thread
                    with (
                        inside(function, band * together + slot // span, self._rows, below(slot, tile)) as row,
                        inside(function, chunk * span + slot % span, limit) as position,
                    ):
                        visit(row, position, value_of(function, slot))

            def fetch(row: Index, position: Index, slot: Value) -> None:
                _store(tables, slot, [*self._read(row, position), evaluate(function, position, self.position_type)])

            each_item(self.length, fetch)
            function.barrier()
            rows_left = minimum(evaluate(function, self._rows - band * together), together).cast(S32)
            items_left = minimum(evaluate(function, self.length - chunk * span), span).cast(S32)
            with function.loop(0, span.bit_length() - 1) as level, function.loop(0, level + 1) as done:
                distance = function.constant(1, S32) << (level - done).cast(S32)
                mask = select(done == 0, distance * 2 - 1, distance)
                with counted(function, ceil_div(tile, 2 * kernel.threads)) as step:
                    low, high = _pair(value_of(function, step * kernel.threads + function.thread), distance, mask)
                    with function.when((high < rows_left * span) & (high & span - 1 < items_left)):
                        self._order(tables, low, high)
                function.barrier()
            each_item(count, lambda row, position, slot: write(row, position, _load(tables, slot)))

    def _finish_network(self, widths: Sequence[int]) -> None:
        kernel, pairs = self._kernel, ceil_power_of_two(self.length) // 2
        launches = [
            (width >> done, width >> done if done else 2 * width - 1)
            for width in widths
            for done in range(width.bit_length())
        ]
        with kernel.items(self._rows * pairs, launches) as item:
            row, number = divmod(item, pairs)
            low, high = _pair(evaluate(kernel.function, number), *kernel.scalars)
            with kernel.function.when(high < self.length):
                self._order(self._row(row), low, high)

    def _merge(self, launches: Sequence[tuple[int, int, int]]) -> None:
        """Each thread finds by bisection where its part of the output starts in the two runs, and merges from there."""
        kernel, share = self._kernel, min(_MERGED, self._span)
        parts = ceil_div(self.length, share)
        with kernel.items(self._rows * parts, launches) as item:
            function, (row, part) = kernel.function, divmod(item, parts)
            width, start = (
                kernel.scalars[0].cast(self.position_type),
                evaluate(function, part * share, self.position_type),
            )
            sources, targets = ([table + offset for table in self._row(row)] for offset in kernel.scalars[1:])
            begin = start & -(width * 2)
            middle, end = minimum(begin + width, self.length), minimum(begin + width * 2, self.length)
            # If the first run is at `left`, the second is at `total - left`.
            total = start + middle
            low, high = Variable(maximum(begin, total - end)), Variable(minimum(start, middle))
            with function.forever() as leave:
                least, most = low.get(), high.get()
                leave.when(least >= most)
                left = least + (most - least >> 1)
                is_taken = self._precedes(_load(sources, left), _load(sources, total - left - 1))
                low.set(select(is_taken, left + 1, least))
                high.set(select(is_taken, most, left))
            with counted(function, share) as step, holding(function, below(part * share + step, self.length)):
                left, moved = low.get(), evaluate(function, step, self.position_type)
                right = total + moved - left
                first, second = _load(sources, minimum(left, end - 1)), _load(sources, minimum(right, end - 1))
                is_taken = (left < middle) & ((right >= end) | self._precedes(first, second))
                _store(targets, start + moved, select_state(is_taken, first, second))
                low.set(left + is_taken.cast(self.position_type))
