"""Sorting networks: the comparisons of short sorts, and a bitonic sort of words in vectors."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.routines import require_routine
from xlacore.codegen.target import Target
from xlacore.codegen.values import Value, concatenate, maximum, minimum, select
from xlacore.element_type import S64, ElementType
from xlacore.integer_math import ceil_power_of_two

Comparison = tuple[int, int]  # Two positions; the smaller element goes to the first.

_LEAF_VECTORS = 16


@functools.lru_cache(maxsize=64)
def comparisons(length: int, count: int) -> tuple[Comparison, ...]:
    """A short network that puts the `count` least of `length` elements first, in order."""
    bubbles = ((first, other) for first in range(count) for other in range(first + 1, length))
    return min(_pruned(_merge_exchange(length), count), tuple(bubbles), key=len)


def _merge_exchange(length: int) -> Iterator[Comparison]:
    """Batcher's odd-even merges, for any length (Knuth's algorithm 5.2.2M)."""
    levels = (length - 1).bit_length()
    for level in reversed(range(levels)):
        bit = 1 << level
        yield from ((i, i + bit) for i in range(length - bit) if not i & bit)
        for upper in reversed(range(level + 1, levels)):
            distance = (1 << upper) - bit
            yield from ((i, i + distance) for i in range(length - distance) if i & bit)


def _pruned(network: Iterable[Comparison], count: int) -> tuple[Comparison, ...]:
    needed, kept = set(range(count)), []
    for pair in reversed(list(network)):
        if not needed.isdisjoint(pair):
            needed.update(pair)
            kept.append(pair)
    return tuple(reversed(kept))


def greatest(word: ElementType) -> int:
    return int(np.iinfo(word.dtype).max)


def leaf_size(target: Target, word: ElementType) -> int:
    """The most words that the bitonic sort takes."""
    return _LEAF_VECTORS * target.lanes(word)


def _exchange_in_registers(unit: Value, masks: Iterable[int]) -> Value:
    """For each mask, orders every element with the one whose position differs by those bits.

    The lesser of each pair stay in one register and the greater in another, so a round costs no blend.
    """
    size = unit.lanes
    held = list(range(size))  # The position that each lane of the two registers stands for.
    low, high = unit.shuffle(held[: size // 2]), unit.shuffle(held[size // 2 :])
    for mask in masks:
        lesser = [position for position in range(size) if position < position ^ mask]
        greater = [position ^ mask for position in lesser]
        a, b = (low.shuffle([held.index(position) for position in side], high) for side in (lesser, greater))
        low, high, held = minimum(a, b), maximum(a, b), lesser + greater
    return low.shuffle([held.index(position) for position in range(size)], high)


def _halving(size: int) -> list[int]:
    """The rounds that sort a bitonic sequence."""
    return [1 << level for level in reversed(range(size.bit_length() - 1))]


def bitonic_sort(words: Pointer, count: Value, most: int) -> None:
    """Sorts 1 to `most` signed words, no more than a leaf, in units of two registers."""
    word, function = words.type, words.function
    unit = min(2 * function.target.lanes(word), max(ceil_power_of_two(most), 4))
    name = f"xlacore.bitonic.{word}.{unit if most <= unit else 'leaf'}"

    def define(module: Module, linkage: str) -> None:
        _emit_bitonic(module.function(name, [PointerTo(word), S64], prefix=linkage), unit, most <= unit)

    require_routine(function.module, name, define)
    function.call(name, words, count)


def _emit_bitonic(function: Function, unit: int, is_single: bool) -> None:
    words: Pointer = function.parameters[0]
    count: Value = function.parameters[1]
    module, word = function.module, words.type
    lanes = min(module.target.lanes(word), unit) if module.target.has_masked_loads else 1
    buffer = function.stack(word, leaf_size(module.target, word))

    def is_present(start: Value) -> Value:
        return function.lane_numbers(lanes, word) < (count - start).cast(word)

    with function.loop(0, unit if is_single else count, unit, at_least_once=True) as first:
        starts = [first + offset for offset in range(0, unit, lanes)]
        parts = [select(is_present(s), (words + s).load(lanes, is_present(s)), greatest(word)) for s in starts]
        rounds = [mask for run in _halving(unit)[::-1] for mask in (2 * run - 1, *_halving(run))]
        (buffer + first).store(_exchange_in_registers(concatenate(parts), rounds))
    if not is_single:
        _merge_units(function, buffer, count, unit)
    with function.loop(0, count, lanes, at_least_once=True) as start:
        (words + start).store((buffer + start).load(lanes), is_present(start) if lanes > 1 else None)


def _merge_units(function: Function, buffer: Pointer, count: Value, unit: int) -> None:
    """Merges sorted units. Those past the count would hold the greatest word, so their comparisons are skipped."""

    def exchange(gap: Value, is_mirrored: bool) -> None:
        upper = Variable(gap)
        with function.forever() as done:
            position = upper.get()
            first, second = buffer + (position ^ (gap * 2 - unit if is_mirrored else gap)), buffer + position
            a, b = first.load(unit), second.load(unit)
            b = b.shuffle(range(unit - 1, -1, -1)) if is_mirrored else b
            first.store(minimum(a, b))
            second.store(maximum(a, b))
            upper.set(following := (position + unit) | gap)
            done.when(following >= count)

    run = Variable(count.like(unit))
    with function.forever() as merged:
        length = run.get()
        merged.when(length >= count)
        exchange(length, True)
        gap = Variable(length >> 1)
        with function.forever() as halved:
            distance = gap.get()
            halved.when(distance < unit)
            exchange(distance, False)
            gap.set(distance >> 1)
        with function.loop(0, count, unit, at_least_once=True) as first:
            (buffer + first).store(_exchange_in_registers((buffer + first).load(unit), _halving(unit)))
        run.set(length * 2)
