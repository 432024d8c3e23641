"""Schedules `order` and `sort-values`, which encode elements as signed words, sort the words, and decode them.

Every method gives the one stable order, so any that fits is an alternative. The first that suits the rows is taken:

    a network      [50000, 4]             a row in each lane, through a fixed list of comparisons
    a selection    5 of [1024, 1000]      one pass over a row, and a short sorted list in registers
    rows           [3001, 100]            each task quicksorts whole rows on its stack
    ranges         [2000003]              partitions cut a row into ranges, which tasks then quicksort
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xlacore.backends.cpu.balancing import outer_loops
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import Schedule, Section
from xlacore.backends.cpu.sorting.networks import comparisons
from xlacore.backends.cpu.strips import VectorTiling
from xlacore.codegen.rows import Rows
from xlacore.element_type import S32, S64, ElementType
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.integer_math import ceil_div, ceil_power_of_two, floor_power_of_two, round_up
from xlacore.passes.algorithms.sorts import is_short_selection

# With more bits of position than this, so few of a 32-bit word are left for the key that ties would be common.
_MOST_NARROW_POSITION_BITS = 11
_MOST_BUFFER_BYTES = 256 * 1024  # Of `STACK_BYTES`; the rest is for the quicksort's recursion.

_MOST_UNROLLED_LENGTH = 8  # The network's words stay in registers, and its shuffles in and out are few.
_MOST_NETWORK_LENGTH = 256  # Its table has a byte for each position.
_LEAST_NETWORK_STRIDE = 4  # A longer network pays only if a vector's rows are neighbours in memory.
_COMPARISON_CYCLES, _NETWORK_CODING_CYCLES = 3, 12  # For a vector of words.

_SELECTION_TILE = 64  # The mask of its keys fits in an integer.
_LEAST_SLOTS = 4  # A shorter vector is no cheaper.
_SCANNED_KEYS_IN_A_CYCLE, _INSERTION_CYCLES = 4, 40

# Short rows go through each phase in batches of this many words, so that no load waits for a store of another width.
_BATCH_WORDS = 512
_LEAST_BATCHES = 4
_LEVEL_CYCLES, _ENCODING_CYCLES = 8, 4  # For a vector of words.
_ROW_CYCLES = 50  # The calls, and their mispredicted ends.

_SHORTEST_RANGE = 4096  # Sorting fewer words takes less time than handing out a task.
_ENOUGH_RANGES = 32
_LEAST_RANGES, _ENOUGH_ROWS = 4, 4  # Ranges need three more sections than rows do, so they must add many tasks.


class WordFormat(NamedTuple):
    """For `order`, the keys, end to end, are cut into digits, and a word is a digit above the element's position.

    For `sort-values`, a word is the element itself.
    """

    word: ElementType
    digits: int = 1
    position_bits: int = 0
    may_lose: bool = False  # Whether equal words can stand for different elements.

    def __str__(self) -> str:
        if not self.position_bits:
            return f"{self.word} words that are the elements"
        return f"{self.word} words with {self.position_bits} bits of position, and keys of {self.digits} digits"


@dataclass(frozen=True, eq=False, repr=False)
class SelectionSchedule(Schedule):
    word: ElementType
    tile: int
    classes: int
    slots: int

    def describe(self) -> Iterator[str]:
        yield f"selection in one pass over each row, in tiles of {self.tile} {self.word} keys"
        yield f"the minima of {self.classes} classes bound the answer; the sorted list has {self.slots} lanes"


@dataclass(frozen=True, eq=False, repr=False)
class NetworkSchedule(Schedule):
    words: WordFormat
    tiling: VectorTiling  # Of the rows, as [outer, inner].
    is_unrolled: bool
    stores_whole_rows: bool  # Whether a vector's rows fill a stretch of the result, and are shuffled into it at once.

    def describe(self) -> Iterator[str]:
        yield f"a sorting network, {'unrolled' if self.is_unrolled else 'from a table'}, on {self.words}"
        yield f"a row in each lane: {self.tiling}"
        yield f"stores {'whole rows' if self.stores_whole_rows else 'a position at a time'}"


@dataclass(frozen=True, eq=False, repr=False)
class QuicksortSchedule(Schedule):
    words: WordFormat
    lanes: int
    strip: int  # The elements that are encoded at a time.

    def describe(self) -> Iterator[str]:
        yield f"quicksort in vectors of {self.lanes} lanes, on {self.words}"


@dataclass(frozen=True, eq=False, repr=False)
class RowsSchedule(QuicksortSchedule):
    batch: int

    def describe(self) -> Iterator[str]:
        yield from super().describe()
        yield f"each task sorts {self.batch} whole rows on its stack"


@dataclass(frozen=True, eq=False, repr=False)
class RangesSchedule(QuicksortSchedule):
    """The first section encodes and the last sorts. Each of those between, which are all alike, halves the ranges."""

    is_in_result: bool

    def describe(self) -> Iterator[str]:
        yield from super().describe()
        yield f"{1 << len(self.sections) - 2} ranges of each row, in {'the result' if self.is_in_result else 'scratch'}"


def schedule_keyed_sort(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    hero = hero_of(fusion)
    rows = Rows(hero)
    suits_network = rows.length <= _MOST_UNROLLED_LENGTH or rows.stride >= _LEAST_NETWORK_STRIDE
    if suits_network:
        yield from _network(hero, rows, machine)
    if hero.opcode == "order" and len(hero.operands) == 1 and is_short_selection(rows.length, hero["count"]):
        yield _selection(hero, rows)
    words = _word_format(hero, rows, may_narrow=True)
    yield from _quicksorts(hero, rows, words, machine)
    if (wide := _word_format(hero, rows, may_narrow=False)) != words:  # For data whose keys are close together.
        yield next(_quicksorts(hero, rows, wide, machine))
    if not suits_network:
        yield from _network(hero, rows, machine)


def _word_format(hero: Instruction, rows: Rows, may_narrow: bool) -> WordFormat:
    """A quicksort sorts again only the runs that tie, so it `may_narrow` its words at the price of a second digit."""
    if hero.opcode == "sort-values":
        return WordFormat(S64 if hero.shape.element_type.bits == 64 else S32, may_lose=hero["canonical"])
    position_bits = max(rows.length - 1, 1).bit_length()
    key_bits = sum(key.shape.element_type.bits for key in hero.operands)
    nearly_fits = key_bits <= S32.bits and position_bits <= _MOST_NARROW_POSITION_BITS
    word = S32 if key_bits + position_bits <= S32.bits or (may_narrow and nearly_fits) else S64
    return WordFormat(word, ceil_div(key_bits, word.bits - position_bits), position_bits)


def _network(hero: Instruction, rows: Rows, machine: Machine) -> Iterator[NetworkSchedule]:
    """One, if the rows fit."""
    words = _word_format(hero, rows, may_narrow=False)
    if rows.length > _MOST_NETWORK_LENGTH or words.digits * rows.length * machine.vector_bytes > _MOST_BUFFER_BYTES:
        return
    tiling = VectorTiling.of((rows.count // rows.stride, rows.stride), machine.lanes(words.word))
    network = comparisons(rows.length, hero["count"])
    vector_cycles = _COMPARISON_CYCLES * len(network) + _NETWORK_CODING_CYCLES * rows.length
    section = outer_loops(tiling.counts, rows.count * vector_cycles // tiling.lanes, machine)
    is_unrolled = rows.length <= _MOST_UNROLLED_LENGTH
    yield NetworkSchedule((section,), words, tiling, is_unrolled, is_unrolled and tiling.dimension == 0)


def _selection(hero: Instruction, rows: Rows) -> SelectionSchedule:
    word = S64 if hero.operands[0].shape.element_type.bits == 64 else S32
    row_cycles = rows.length // _SCANNED_KEYS_IN_A_CYCLE + _INSERTION_CYCLES * hero["count"]
    section, classes = Section(rows.count, rows.count * row_cycles), ceil_power_of_two(hero["count"])
    tile = min(_SELECTION_TILE, floor_power_of_two(rows.length))
    return SelectionSchedule((section,), word, tile, classes, max(classes, _LEAST_SLOTS))


def _quicksorts(hero: Instruction, rows: Rows, words: WordFormat, machine: Machine) -> Iterator[QuicksortSchedule]:
    """By rows and by ranges, the better first."""
    lanes = machine.lanes(words.word)
    strip = min(lanes, floor_power_of_two(rows.length))
    levels = hero["count"].bit_length() + 1
    cycles = rows.count * (rows.length * levels * _LEVEL_CYCLES // lanes + _ROW_CYCLES)

    def by_ranges(ranges: int) -> RangesSchedule:
        strips = ceil_div(rows.length, strip)
        encoding = outer_loops((rows.count, strips), _ENCODING_CYCLES * rows.count * strips, machine)
        halvings_and_sort = [Section(rows.count * ranges, cycles)] * ranges.bit_length()
        return RangesSchedule((encoding, *halvings_and_sort), words, lanes, strip, _fits_in_result(hero, rows, words))

    ranges = floor_power_of_two(max(min(_ENOUGH_RANGES // rows.count, rows.length // _SHORTEST_RANGE), 1))
    fits_stack = rows.length * words.word.itemsize <= _MOST_BUFFER_BYTES
    prefers_ranges = not fits_stack or (ranges >= _LEAST_RANGES and rows.count < _ENOUGH_ROWS)
    if prefers_ranges:
        yield by_ranges(ranges)
    if fits_stack:
        batch = max(min(_BATCH_WORDS // round_up(rows.length, lanes), rows.count // _LEAST_BATCHES), 1)
        yield RowsSchedule((Section(ceil_div(rows.count, batch), cycles),), words, lanes, strip, batch)
    if ranges > 1:
        yield by_ranges(ranges // 2 if prefers_ranges else ranges)


def _fits_in_result(hero: Instruction, rows: Rows, words: WordFormat) -> bool:
    """Breaking ties reads a vector past the words, so several digits need a buffer of their own."""
    is_whole = rows.stride == 1 and hero["count"] == rows.length
    return is_whole and words.digits == 1 and words.word.bits == hero.shape.element_type.bits
