"""A vectorised quicksort of signed words, in place, as functions that all the kernels of a module share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xlacore.backends.cpu.movement.networks import bitonic_sort, greatest, leaf_size, movable_lanes
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer, Variable
from xlacore.codegen.values import Value, intrinsic, mangled, maximum, minimum, select
from xlacore.element_type import S32, S64, U8, U16, ElementType

_HELD_VECTORS = 8  # Read at a time by a partition, which makes room by setting this many aside from each end.
_SAMPLED_LEAVES = 32  # Above this size, the pivot is the median of a large sample.


class Range(NamedTuple):
    """Words that all lie within `low..high`."""

    words: Pointer
    count: Value
    low: Value
    high: Value

    @staticmethod
    def of(words: Pointer, count: Value) -> Range:
        most = words.function.constant(greatest(words.type), words.type)
        return Range(words, count, most.like(~most.constant), most)


def mask_bits(mask: Value) -> Value:
    """A mask of at most 16 lanes as an s64 with a bit for each."""
    width = 16 if mask.lanes > 8 else 8
    if mask.lanes < width:
        mask = mask.shuffle([min(lane, mask.lanes) for lane in range(width)], mask.like(False).spread(mask.lanes))
    return mask.bitcast(U16 if width == 16 else U8).cast(S64)


class Quicksort:
    """Sorts up to `most` words. Only the functions that so many need are emitted."""

    def __init__(self, module: Module, word: ElementType, most: int) -> None:
        self.module, self.word, self.most = module, word, most
        self.leaf = leaf_size(module.target, word)
        self.lanes = movable_lanes(module.target, word)

    def sort(self, part: Range, wanted: Value) -> None:
        """Puts the `wanted` least words first, in order, and the others after them."""
        function = part.words.function
        if self.most <= self.leaf:
            self._sort_leaf(part.words, part.count)
        else:
            signature = [PointerTo(self.word), S64, self.word, self.word, S64, S64]
            sorter = self._shared("quicksort", signature, None, self._emit_sort)
            function.call(sorter, *part, wanted, wanted.like(2 * self.most.bit_length()))

    def pivot(self, part: Range) -> Value:
        """A word near the median of more than a leaf of them, and below `high`, which must be above `low`."""
        chooser = self._shared("pivot", [PointerTo(self.word), S64], self.word, self._emit_pivot)
        return minimum(part.words.function.call_for(chooser, self.word, part.words, part.count), part.high - 1)

    def partition(self, words: Pointer, count: Value, limit: Value) -> Value:
        """Moves the words up to the limit to the front of more than a leaf of them; returns how many those are."""
        mover = self._shared("partition", [PointerTo(self.word), S64, self.word], S64, self._emit_partition)
        return words.function.call_for(mover, S64, words, count, limit)

    def _shared(
        self,
        role: str,
        parameters: Sequence[ElementType | PointerTo],
        result: ElementType | None,
        emit: Callable[[Function], None],
    ) -> str:
        name = f".{role}.{self.word}"
        if name not in self.module.functions:
            emit(self.module.function(name, parameters, result, prefix="private"))
        return name

    def _sort_leaf(self, words: Pointer, count: Value) -> None:
        words.function.call(bitonic_sort(self.module, self.word, self.most).name, words, count)

    def _emit_sort(self, function: Function) -> None:
        """Knowing a range's bounds ends runs of equal words at once. Past its budget of levels it halves the bounds
        instead of sampling, so no input takes more levels than the budget and the bits of a word.
        """
        words, count, low, high, wanted, budget = function.parameters
        with function.when((count > 1) & (wanted > 0) & (low < high)):
            with function.when(count <= self.leaf):
                self._sort_leaf(words, count)
                function.return_()
            middle = (low & high) + ((low ^ high) >> 1)
            limit = select(budget > 0, self.pivot(Range(words, count, low, high)), middle)
            split = self.partition(words, count, limit)
            function.call(function.name, words, split, low, limit, wanted, budget - 1)
            function.call(function.name, words + split, count - split, limit + 1, high, wanted - split, budget - 1)

    def _emit_pivot(self, function: Function) -> None:
        words, count = function.parameters
        with function.when(count > _SAMPLED_LEAVES * self.leaf):
            size = self.leaf // 2
            sample, step = function.stack(self.word, size), (count // size - 1) | 1
            with function.loop(0, size) as number:
                (sample + number).store((words + number * step).load())
            self._sort_leaf(sample, count.like(size))
            function.return_((sample + size // 2).load())
        nine = [(words + (count - 1 >> 3) * number).load() for number in range(9)]
        function.return_(_median(*(_median(*nine[first::3]) for first in range(3))))

    def _emit_partition(self, function: Function) -> None:
        """Each vector is rearranged and written at both ends of the free space, where each end keeps its share."""
        words, count, limit = function.parameters
        lanes, block = self.lanes, self.lanes * _HELD_VECTORS
        front, back = Variable(count.like(0)), Variable(count)

        def distribute(vectors: Sequence[Value], present: Value | None = None) -> None:
            left, right = front.get(), back.get()
            for vector in vectors:
                is_high = vector > limit
                if present is not None:
                    is_high &= function.lane_numbers(lanes, self.word) < present.cast(self.word)
                arranged, highs = _lows_first(vector, is_high)
                (words + left).store(arranged)
                (words + right + -lanes).store(arranged)
                left, right = left + ((lanes if present is None else present) - highs), right - highs
            front.set(left)
            back.set(right)

        held, spare = function.stack(self.word, 3 * block), count & block - 1
        with function.loop(0, block, lanes) as position:
            for number, start in enumerate((count - block, count.like(0), count.like(block))):
                (held + position + number * block).store((words + start + position).load(lanes))
        unread, unread_end = Variable(spare + block), Variable(count - block)
        with function.forever() as done:
            begin, end = unread.get(), unread_end.get()
            done.when(begin == end)
            front_is_tighter = begin - front.get() <= back.get() - end
            source = words + select(front_is_tighter, begin, end - block)
            unread.set(select(front_is_tighter, begin + block, begin))
            unread_end.set(select(front_is_tighter, end, end - block))
            distribute([(source + offset).load(lanes) for offset in range(0, block, lanes)])
        whole = (spare & -lanes) + 2 * block
        if lanes > 1:  # The partial vector goes first, which leaves a whole number of vectors free.
            distribute([(held + whole).load(lanes)], spare & lanes - 1)
        with function.loop(0, whole, lanes, at_least_once=True) as position:
            distribute([(held + position).load(lanes)])
        function.return_(front.get())


def _median(a: Value, b: Value, c: Value) -> Value:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


def _lows_first(vector: Value, is_high: Value) -> tuple[Value, Value]:
    """The lanes that are not high, in order, followed by those that are; and how many are."""
    function, word, lanes = vector.function, vector.type, vector.lanes
    if lanes == 1:
        return vector, is_high.cast(S64)
    bits = mask_bits(is_high)
    if function.target.has_avx512:
        compress = f"llvm.experimental.vector.compress.{mangled(word, lanes)}"
        highs = function.intrinsic(compress, word, lanes, vector, is_high, vector).shuffle(range(lanes - 1, -1, -1))
        arranged = function.intrinsic(compress, word, lanes, vector, ~is_high, highs)
    else:
        # An entry names the eight 32-bit parts to take, a nibble each.
        parts, entries = 8 // lanes, []
        for pattern in range(1 << lanes):
            order = sorted(range(8), key=lambda part: pattern >> part // parts & 1)  # noqa: B023
            entries.append(sum(part << 4 * place for place, part in enumerate(order)))
        entry = (function.table(f".lows_first.{word}", entries, S32) + bits).load()
        order_of_parts = entry >> function.constants(range(0, 32, 4), S32)
        arranged = function.intrinsic("llvm.x86.avx2.permd", S32, 8, vector.bitcast(S32), order_of_parts).bitcast(word)
    return arranged, intrinsic("ctpop", bits)
