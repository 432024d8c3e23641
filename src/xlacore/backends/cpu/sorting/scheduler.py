"""Schedules `order` and `sort-values`, which encode elements as signed words, sort the words, and decode them.

Every method gives the one stable order, so any that fits is an alternative. A network or a selection is taken where it
suits the rows, and otherwise the quicksort that is expected to end first:

    a network      [50000, 4]                 a row in each lane, through a fixed list of comparisons
    a selection    5 of [1024, 1000]          one pass over a row, and a short sorted list in registers
    rows           [3001, 100]                each task quicksorts whole rows on its stack
    halving        [2000003], on 2 cores      partitions in place cut a row into ranges, which tasks then quicksort
    sample sort    [2000003], on 16 cores     all cores partition pieces of the row at once, at the price of a copy
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xlacore.backends.cpu.balancing import by_expected_time, costly_tasks, outer_loops
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import Schedule, Section
from xlacore.backends.cpu.sorting.networks import comparisons, leaf_size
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
# For a vector of words. Each bit of the count costs a level, whether of partitions or of a leaf's network.
_LEVEL_CYCLES, _ENCODING_CYCLES, _COPYING_CYCLES = 8, 4, 8
_ROW_CYCLES = 50  # The calls, and their mispredicted ends.

_SHORTEST_RANGE = 4096  # Sorting fewer words takes less time than handing out a task.
_LEAST_RANGES = 32  # Of all rows. Medians of samples leave them unequal, so even two cores need many.
_RANGE_SAMPLES = 16  # The longest of a hundred ranges is then less than twice the mean.
_MOST_SAMPLES = 8192  # They are sorted on one thread's stack.
_DEVIATIONS = 4  # Chance puts more samples than that within the count once in 30,000 times.
_SAMPLE_CYCLES = 20  # A miss in the caches, and its share of that sort.
_BUCKET_CYCLES = 100  # The call that cuts it off, and the one that copies it.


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
    ranges: int  # Of each row: a power of two.
    is_in_result: bool

    def describe(self) -> Iterator[str]:
        yield from super().describe()
        yield f"{self.ranges} ranges of each row, sorted in {'the result' if self.is_in_result else 'scratch'}"


@dataclass(frozen=True, eq=False, repr=False)
class HalvingSchedule(RangesSchedule):
    """The first section encodes and the last sorts. Each of those between halves the ranges."""

    def describe(self) -> Iterator[str]:
        yield from super().describe()
        yield "the ranges come from halving in place"


@dataclass(frozen=True, eq=False, repr=False)
class SampleSortSchedule(RangesSchedule):
    """Its sections sample, partition the pieces, and sort."""

    pieces: int
    samples: int
    useful_samples: int  # The least of them, which the limits are taken from. The rest lie beyond the count.

    def describe(self) -> Iterator[str]:
        yield from super().describe()
        yield f"{self.pieces} pieces are partitioned in scratch"
        yield f"the limits come from the least {self.useful_samples} of {self.samples} samples"


KeyedSortSchedule = SelectionSchedule | NetworkSchedule | RowsSchedule | HalvingSchedule | SampleSortSchedule


def schedule_keyed_sort(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    hero = hero_of(fusion)
    rows = Rows(hero)
    suits_network = rows.length <= _MOST_UNROLLED_LENGTH or rows.stride >= _LEAST_NETWORK_STRIDE
    if suits_network:
        yield from _network(hero, rows, machine)
    if hero.opcode == "order" and len(hero.operands) == 1 and is_short_selection(rows.length, hero["count"]):
        yield _selection(hero, rows)
    words = _word_format(hero, rows, may_narrow=True)
    yield from _Quicksorts(hero, words, machine).best_first()
    if (wide := _word_format(hero, rows, may_narrow=False)) != words:  # For data whose keys are close together.
        yield _Quicksorts(hero, wide, machine).best_first()[0]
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


class _Quicksorts:
    def __init__(self, hero: Instruction, words: WordFormat, machine: Machine) -> None:
        self.rows, self.count, self.words, self.machine = Rows(hero), hero["count"], words, machine
        rows, self.lanes = self.rows, machine.lanes(words.word)
        self.strip = min(self.lanes, floor_power_of_two(rows.length))
        self.strips = ceil_div(rows.length, self.strip)
        self.vectors = rows.count * rows.length / self.lanes
        self.levels = self.count.bit_length() + 1
        # Breaking ties reads a vector past the words, so several digits need a buffer of their own.
        is_whole = rows.stride == 1 and self.count == rows.length
        self.is_in_result = is_whole and words.digits == 1 and words.word.bits == hero.shape.element_type.bits

    def best_first(self) -> list[QuicksortSchedule]:
        candidates = [*self._by_rows(), *self._by_halving(), *self._by_sample()]
        extra_work = {RowsSchedule: 0, HalvingSchedule: 1, SampleSortSchedule: 2}  # A pass over memory, and a copy.
        return by_expected_time(candidates, self.machine, lambda schedule: extra_work[type(schedule)])

    def _sorting(self, tasks: int, levels_done: int = 0, other_cycles: float = 0) -> Section:
        levels = max(self.levels - levels_done, 1)
        return Section(tasks, self.vectors * levels * _LEVEL_CYCLES + self.rows.count * _ROW_CYCLES + other_cycles)

    def _ranges(self, tasks: int) -> int:
        """Of each row, to make that many tasks."""
        most = floor_power_of_two(max(self.rows.length // _SHORTEST_RANGE, 1))
        return min(ceil_power_of_two(ceil_div(tasks, self.rows.count)), most)

    def _by_rows(self) -> Iterator[RowsSchedule]:
        rows = self.rows
        if rows.length * self.words.word.itemsize <= _MOST_BUFFER_BYTES:
            batch = max(min(_BATCH_WORDS // round_up(rows.length, self.lanes), rows.count // _LEAST_BATCHES), 1)
            section = self._sorting(ceil_div(rows.count, batch), 0, self.vectors * _ENCODING_CYCLES)
            yield RowsSchedule((section,), self.words, self.lanes, self.strip, batch)

    def _by_halving(self) -> Iterator[HalvingSchedule]:
        rows, ranges = self.rows, self._ranges(max(costly_tasks(self.machine), _LEAST_RANGES))
        if rows.length < 2 * _SHORTEST_RANGE:
            return
        encoding = outer_loops((rows.count, self.strips), self.vectors * _ENCODING_CYCLES, self.machine)
        levels = ranges.bit_length() - 1
        halvings = [Section(rows.count << level, self.vectors * _LEVEL_CYCLES) for level in range(levels)]
        sections = (encoding, *halvings, self._sorting(rows.count * ranges, levels))
        yield HalvingSchedule(sections, self.words, self.lanes, self.strip, ranges, self.is_in_result)

    def _by_sample(self) -> Iterator[SampleSortSchedule]:
        rows, machine = self.rows, self.machine
        ranges = min(self._ranges(costly_tasks(machine)), _MOST_SAMPLES // _RANGE_SAMPLES)
        if ranges == 1:
            return
        # Vectors partition only more than a leaf, so a piece has half a leaf for each range.
        shortest_piece = ranges * leaf_size(machine.target, self.words.word) // 2
        pieces = max(min(ranges, rows.length // shortest_piece), 1)
        levels, bucket_cycles = ranges.bit_length() - 1, rows.count * pieces * ranges * _BUCKET_CYCLES / 2
        samples = min(ranges * _RANGE_SAMPLES * rows.length // self.count, _MOST_SAMPLES, rows.length // _RANGE_SAMPLES)
        # The count should end before the last range, which has all the rest of the row.
        expected = samples * self.count // rows.length + 1
        useful = min((expected + _DEVIATIONS * math.isqrt(expected)) * ranges // (ranges - 1), samples)
        sections = (
            Section(rows.count, rows.count * samples * _SAMPLE_CYCLES),
            Section(rows.count * pieces, self.vectors * (_ENCODING_CYCLES + levels * _LEVEL_CYCLES) + bucket_cycles),
            self._sorting(rows.count * ranges, levels, self.vectors * _COPYING_CYCLES + bucket_cycles),
        )
        yield SampleSortSchedule(
            sections, self.words, self.lanes, self.strip, ranges, self.is_in_result, pieces, samples, useful
        )
