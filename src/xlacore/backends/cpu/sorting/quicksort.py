"""A vectorised quicksort of signed words, in place, as routines that all kernels share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xlacore.backends.cpu.abi import Status, poll
from xlacore.backends.cpu.masks import can_partition, mask_bits, partitioned
from xlacore.backends.cpu.polling import PollingFunction
from xlacore.backends.cpu.sorting.networks import bitonic_sort, greatest, leaf_size
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.routines import require_routine
from xlacore.codegen.target import Target
from xlacore.codegen.values import Value, intrinsic, maximum, minimum, select
from xlacore.element_type import S64, ElementType

_HELD_VECTORS = 8  # Read at a time by a partition, which makes room by setting this many aside from each end.
_SAMPLED_LEAVES = 32  # Above this size, the pivot is the median of a large sample.
_POLLED_WORDS = 1 << 19  # Sorting this many takes a few milliseconds, so a longer range looks for a cancel first.


class Range(NamedTuple):
    """Words that all lie within `low..high`."""

    words: Pointer
    size: Value
    low: Value
    high: Value

    @staticmethod
    def of(words: Pointer, count: Value) -> Range:
        most = words.function.constant(greatest(words.type), words.type)
        return Range(words, count, most.like(~most.constant), most)


class Quicksort:
    """Sorts up to `most` words."""

    def __init__(self, target: Target, word: ElementType, most: int) -> None:
        self.word, self.most = word, most
        self.leaf, self.lanes = leaf_size(target, word), target.lanes(word) if can_partition(target) else 1

    def sort(self, function: PollingFunction, part: Range, wanted: Value) -> None:
        """Puts the `wanted` least words first, in order, and the others after them."""
        if self.most <= self.leaf:
            bitonic_sort(part.words, part.size, self.most)
            return
        assert function.context is not None
        name, budget = self._required("sort", function), 2 * self.most.bit_length()
        function.call(name, *part, wanted, wanted.like(budget), function.context())
        if routine := function.module.functions.get(name):  # An object's own copy.
            routine.recursion_depth = max(routine.recursion_depth or 0, budget + self.word.bits + 1)
        if self.most > _POLLED_WORDS:
            with function.when(part.size > _POLLED_WORDS, unlikely=True):
                function.leave_if_cancelled()

    def split(self, part: Range, ties: int) -> tuple[Value, Value]:
        """Partitions more than a leaf of words near their median; gives the limit and how many are up to it.

        `low` must be below `high`. Words that differ only in the bits of `ties` stay together.
        """
        function = part.words.function
        pivot = function.call_for(self._required("pivot", function), self.word, part.words, part.size)
        limit = minimum(pivot, part.high - 1) | ties
        return limit, self.partition(part.words, part.size, limit)

    def partition(self, words: Pointer, count: Value, limit: Value) -> Value:
        """Moves the words up to the limit to the front of more than a leaf of them; returns how many those are."""
        return words.function.call_for(self._required("partition", words.function), S64, words, count, limit)

    def partition_any(self, words: Pointer, count: Value, limit: Value) -> Value:
        """The same for any count. A leaf or less goes one word at a time, without a branch."""
        function, lows = words.function, Variable(count.like(0))
        for is_long in function.cases(count > self.leaf, 2):
            if is_long:
                lows.set(self.partition(words, count, limit))
                continue
            with function.loop(0, count) as position:
                place, word = lows.get(), (words + position).load()
                (words + position).store((words + place).load())
                (words + place).store(word)
                lows.set(place + (word <= limit).cast(S64))
        return lows.get()

    def _name(self, role: str) -> str:
        return f"xlacore.quicksort.{role}.{self.word}"

    def _required(self, role: str, caller: Function) -> str:
        require_routine(caller.module, self._name("sort"), self._define)
        return self._name(role)

    def _define(self, module: Module, linkage: str) -> None:
        word, words = self.word, PointerTo(self.word)
        self._emit_pivot(module.function(self._name("pivot"), [words, S64], word, linkage))
        self._emit_partition(module.function(self._name("partition"), [words, S64, word], S64, linkage))
        parameters: list[ElementType | PointerTo] = [words, S64, word, word, S64, S64, PointerTo()]
        self._emit_sort(module.function(self._name("sort"), parameters, None, linkage))

    def _emit_sort(self, function: Function) -> None:
        """Knowing a range's bounds ends runs of equal words at once. Past its budget of levels it halves the bounds
        instead of sampling, so no input takes more levels than the budget and the bits of a word.
        """
        words, count, low, high, wanted, budget, context = function.parameters
        function.recursion_depth = 1  # Each caller raises it.
        with function.when((count > 1) & (wanted > 0) & (low < high)):
            with function.when(count <= self.leaf):
                bitonic_sort(words, count, self.leaf)
                function.return_()
            with function.when(count > _POLLED_WORDS, unlikely=True), function.when(poll(context) != Status.OK):
                function.return_()
            middle = (low & high) + ((low ^ high) >> 1)
            pivot = function.call_for(self._name("pivot"), self.word, words, count)
            limit = select(budget > 0, minimum(pivot, high - 1), middle)
            split = function.call_for(self._name("partition"), S64, words, count, limit)
            function.call(function.name, words, split, low, limit, wanted, budget - 1, context)
            function.call(
                function.name, words + split, count - split, limit + 1, high, wanted - split, budget - 1, context
            )

    def _emit_pivot(self, function: Function) -> None:
        words, count = function.parameters
        with function.when(count > _SAMPLED_LEAVES * self.leaf):
            size = self.leaf // 2
            sample, step = function.stack(self.word, size), (count // size - 1) | 1
            with function.loop(0, size) as number:
                (sample + number).store((words + number * step).load())
            bitonic_sort(sample, count.like(size), self.leaf)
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
    if vector.lanes == 1:
        return vector, is_high.cast(S64)
    return partitioned(vector, is_high), intrinsic("ctpop", mask_bits(is_high))
