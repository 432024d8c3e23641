"""Schedules a scatter.

Indices become flat offsets a block at a time, in vectors, and go into a list; its windows are then applied one after
another. Tasks share the work only in ways that keep the order of each element's updates, or where that order cannot
matter. Each way of `Sharing` that the scatter allows gets an estimate, and the one that ends first is the default:

    x.at[:, i].add(u), on [300, 2003]                 rows
    a float segment_sum of [100, 100000]              bands of its wide windows
    a histogram of integers                           copies
    a float segment_sum of [200000, 64], on 2 cores   owners, which all read every index
    the same on 64 cores                              buckets, so that each index is read once
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace

from xlacore.backends.cpu.balancing import by_expected_time, costly_tasks
from xlacore.backends.cpu.heroes import work
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.masks import can_compress
from xlacore.backends.cpu.scatter.groups import ScatterGroups
from xlacore.backends.cpu.schedule import Schedule, Section
from xlacore.codegen.addressing import LINE_BYTES, PAGE_BYTES
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.hlo.reducers import is_order_free, monoids
from xlacore.integer_math import ceil_div, ceil_power_of_two, floor_power_of_two, round_up

_BLOCK = 384  # Its list stays in the first-level cache, and is long enough to hide the mispredicted end of its loop.
_MOST_UNLISTED = 32  # So few windows in a row do not earn back the start of a list.
_MOST_UNLISTED_WORK = 16  # Without a list, indices and single updates are computed in scalars.
_UNROLLED = 4  # The update of one element or vector is only a few instructions, so the loop's own would show.
_PREFETCH_DISTANCE = 12  # Windows: about the misses that a core can have under way.
_MOST_PREFETCHED_BYTES = 8 * LINE_BYTES  # Further into a window, the processor's own prefetcher takes over.
# Of n terms in random order, about log n are the greatest so far. From here on, a branch on that is well predicted.
_UPDATES_FOR_FEW_RECORDS = 128

_MOST_HELD_BYTES = LINE_BYTES  # A wider window has enough other work to hide the way through memory.

_LISTING_CYCLES = 1  # For a vector of windows, beyond computing their indices.
# To drop others' windows from a vector: by an instruction for it, by a table of permutations, or else for each window.
_COMPRESSING_CYCLES, _PERMUTING_CYCLES, _COMPACTING_CYCLES = 2, 5, 3
_BUCKETING_CYCLES = 5  # For each window, to count it and to move it to its bucket.
_WINDOW_CYCLES = 1.3  # To read a window's offset, and to update its first element.
_VISIT_CYCLES = 40  # For an owner to find a bucket that another core wrote.

_LEAST_OWNED_BYTES = 4 * LINE_BYTES  # Below this, neighbouring owners would fight over the cache lines between them.
_LEAST_SKIPPED_BYTES = 4 * LINE_BYTES  # The prefetchers bring an owner the others' updates too, if those are shorter.
_UPDATES_FOR_EACH_COPIED = 8  # A copy must be cleared and combined, which this many updates to an element hide.
_BUCKET_WINDOWS = 64  # In the average bucket, so that a visit costs less than they do.
_MOST_LIST_BYTES = 192 * 1024  # Of `STACK_BYTES`.


class Sharing(enum.Enum):
    """What a task takes."""

    ROWS = "a row, which no index can leave"
    BANDS = "{:,} neighbouring elements of every window of a row"
    COPIES = "{:,} windows, and its own copy of the result, since the order of updates cannot matter"
    UNIQUE = "{:,} windows, since their indices are promised to be unique"
    OWNERS = "the windows that begin in its own {:,} elements of a row; it reads all the indices"
    BUCKETS = "a block to sort into buckets; then the buckets of its own {:,} elements of the result, in order"


@dataclass(frozen=True, eq=False, repr=False)
class ScatterSchedule(Schedule):
    sharing: Sharing
    share: int  # Of each task, in the unit that the sharing names.
    block: int  # Windows that are listed together; with 0, there is no list.
    index_lanes: int
    window_lanes: int
    unrolled: int  # Windows that are applied in each turn of the loop.
    unrolls_run: bool  # Whether a window's contiguous elements are updated without a loop.
    holds_repeats: bool  # Whether a block that begins with equal indices keeps each window in registers.
    skips_unchanged: bool  # Whether an element is stored only if it changes.
    prefetched_bytes: int  # Of the result, from the start of a later window.
    prefetch_distance: int = _PREFETCH_DISTANCE

    def describe(self) -> Iterator[str]:
        yield f"each task takes {self.sharing.value.format(self.share)}"
        yield f"lists blocks of {self.block:,} windows, {self.index_lanes} at a time" if self.block else "no lists"
        yield f"applies {self.unrolled} in each turn, in vectors of up to {self.window_lanes} lanes"
        if self.holds_repeats:
            yield "a window stays in registers while its index repeats"
        if self.skips_unchanged:
            yield "stores an element only if it changes"
        if self.prefetched_bytes:
            yield f"prefetches up to {self.prefetched_bytes} bytes of the window {self.prefetch_distance} ahead"


def schedule_scatter(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    scheduler = _Scheduler(fusion, machine)
    adding_work = (Sharing.COPIES, Sharing.OWNERS, Sharing.BUCKETS)
    default, *others = by_expected_time(scheduler.candidates(), machine, lambda s: s.sharing in adding_work)
    yield default
    yield from others
    if default.sharing is Sharing.ROWS:
        yield scheduler.by_rows(is_listed=not default.block)
    if default.block and scheduler.groups.window:
        yield replace(default, prefetched_bytes=0 if default.prefetched_bytes else _MOST_PREFETCHED_BYTES)


class _Scheduler:
    def __init__(self, fusion: Instruction, machine: Machine) -> None:
        groups = self.groups = ScatterGroups(hero_of(fusion))
        self.machine, self.work = machine, work(fusion)
        # A list holds the offsets, and the updates too if they are single elements.
        widest = max(groups.offset_type.itemsize, 1 if groups.window else groups.itemsize)
        self.index_lanes = min(machine.vector_bytes // widest, floor_power_of_two(groups.count))
        self.window_vectors = ceil_div(groups.window_size * groups.itemsize, machine.vector_bytes)
        vector_cycles = self.work / machine.throughput.instructions
        streaming_cycles = groups.window_size * groups.itemsize / machine.throughput.streamed_bytes
        window_cycles = max(self.window_vectors * vector_cycles, streaming_cycles) if groups.window else 0
        # Of the whole scatter.
        self.windows = groups.row_count * groups.count
        self.streamed_bytes = sum(
            x.shape.nbytes for x in fusion.operands if x.shape.size == groups.updates[0].shape.size
        )
        self.listing_cycles = self.windows * (_LISTING_CYCLES + vector_cycles) / self.index_lanes
        self.applying_cycles = self.windows * (_WINDOW_CYCLES + window_cycles)

    def candidates(self) -> Iterator[ScatterSchedule]:
        groups = self.groups
        yield self.by_rows(is_listed=groups.count > _MOST_UNLISTED or self.work > _MOST_UNLISTED_WORK)
        tasks = ceil_div(costly_tasks(self.machine), groups.row_count)  # Wanted of each row.
        if tasks == 1:
            return
        if groups.run_is_fixed:
            yield from self._by_bands(tasks)
        if is_order_free(groups.hero["to_apply"]):
            yield from self._by_copies()
        if groups.hero["unique_indices"]:
            share = max(_BLOCK // self.window_vectors, self.index_lanes)
            yield self._listed(Sharing.UNIQUE, share, self._section(ceil_div(groups.count, share)))
        if groups.windows_are_aligned:  # So each belongs to whoever owns its first element.
            yield from self._by_owners()
            yield from self._by_buckets()

    def by_rows(self, is_listed: bool) -> ScatterSchedule:
        listed = self._listed(Sharing.ROWS, 1, self._section(1))
        return listed if is_listed else replace(listed, block=0, unrolled=1, holds_repeats=False, prefetched_bytes=0)

    def _section(self, row_tasks: int, listings: int = 1) -> Section:
        return Section(self.groups.row_count * row_tasks, listings * self.listing_cycles + self.applying_cycles)

    def _listed(self, sharing: Sharing, share: int, *sections: Section) -> ScatterSchedule:
        groups, machine = self.groups, self.machine
        has_many_elements = not groups.window and groups.count > _BLOCK
        # The updates stream through the same cache, so a row has half of it.
        is_far = groups.shape.size * groups.itemsize // groups.row_count > machine.caches.second // 2
        return ScatterSchedule(
            sections=sections,
            sharing=sharing,
            share=share,
            block=_BLOCK,
            index_lanes=self.index_lanes,
            window_lanes=machine.vector_bytes // groups.itemsize,
            unrolled=_UNROLLED if has_many_elements else 1,
            unrolls_run=groups.run * groups.itemsize <= _UNROLLED * machine.vector_bytes,
            # Through memory, a float takes three times as long from one update to the next. Sorted indices show it.
            holds_repeats=groups.types[0].is_float and self._may_repeat(),
            skips_unchanged=self._seldom_changes(share if sharing is Sharing.COPIES else groups.count),
            prefetched_bytes=_MOST_PREFETCHED_BYTES if groups.window and is_far else 0,
        )

    def _may_repeat(self) -> bool:
        """Whether there are more windows than places for them, and one is a few neighbours that registers can hold."""
        groups = self.groups
        is_held = groups.run == groups.window_size and groups.run * groups.itemsize <= _MOST_HELD_BYTES
        return is_held and groups.count > max(_BLOCK, groups.offset_limit // groups.run)

    def _seldom_changes(self, windows: int) -> bool:
        groups = self.groups
        is_extreme = monoids(groups.hero["to_apply"]) in (("maximum",), ("minimum",)) and groups.types[0].is_integer
        return is_extreme and not groups.window and windows >= _UPDATES_FOR_FEW_RECORDS * groups.offset_limit

    def _by_bands(self, wanted: int) -> Iterator[ScatterSchedule]:
        """A band is whole pages of each window, since the prefetchers fetch beyond any less."""
        page = PAGE_BYTES // self.groups.itemsize
        share = round_up(ceil_div(self.groups.run, wanted), page)
        if (bands := ceil_div(self.groups.run, share)) > 1:
            yield self._listed(Sharing.BANDS, share, self._section(bands, listings=bands))

    def _by_copies(self) -> Iterator[ScatterSchedule]:
        groups, machine = self.groups, self.machine
        affordable = groups.updates[0].shape.size // (_UPDATES_FOR_EACH_COPIED * groups.shape.size)
        copies = min(affordable, groups.count // _BLOCK, costly_tasks(machine))
        if copies > 1:
            result_bytes = groups.shape.size * groups.itemsize
            copying_cycles = copies * result_bytes / machine.throughput.streamed_bytes
            applying = Section(copies, self.listing_cycles + self.applying_cycles + copying_cycles)
            combining = Section(ceil_div(result_bytes, _LEAST_OWNED_BYTES), copying_cycles)
            yield self._listed(Sharing.COPIES, ceil_div(groups.count, copies), applying, combining)

    def _owned(self, owners: int) -> int:
        """The elements of each of about that many owners."""
        groups = self.groups
        return max(ceil_div(groups.offset_limit, owners), _LEAST_OWNED_BYTES // groups.itemsize, groups.run)

    def _by_owners(self) -> Iterator[ScatterSchedule]:
        """Each owner adds a pass over the indices, so there are no more of them than cores."""
        groups, machine = self.groups, self.machine
        share = round_up(self._owned(ceil_div(machine.cores, groups.row_count)), LINE_BYTES // groups.itemsize)
        if (owners := ceil_div(groups.offset_limit, share)) > 1:
            if can_compress(machine.target, self.index_lanes):
                dropping = (_COMPRESSING_CYCLES if machine.target.has_avx512 else _PERMUTING_CYCLES) / self.index_lanes
            else:
                dropping = _COMPACTING_CYCLES
            cycles = owners * (self.listing_cycles + self.windows * dropping) + self.applying_cycles
            if groups.window_size * groups.itemsize < _LEAST_SKIPPED_BYTES and not groups.hero["indices_are_sorted"]:
                cycles += (owners - 1) * self.streamed_bytes / machine.throughput.streamed_bytes
            section = Section(groups.row_count * owners, cycles)
            yield self._listed(Sharing.OWNERS, share, section)

    def _by_buckets(self) -> Iterator[ScatterSchedule]:
        """A counting sort of each block by owner. A share is a power of two, so that a shift finds the owner."""
        groups = self.groups
        entry_bytes = groups.offset_type.itemsize + (4 if groups.window else sum(t.itemsize for t in groups.types))
        most_owners = _MOST_LIST_BYTES // (entry_bytes * _BUCKET_WINDOWS)
        share = ceil_power_of_two(self._owned(max(min(costly_tasks(self.machine), most_owners), 1)))
        owners = ceil_div(groups.offset_limit, share)
        block = max(_BUCKET_WINDOWS * owners, _BLOCK)
        blocks = ceil_div(groups.count, block)
        if groups.row_count == 1 and owners > 1 and blocks > 1:
            sorting = Section(blocks, self.listing_cycles + groups.count * _BUCKETING_CYCLES)
            applying = Section(owners, self.applying_cycles + owners * blocks * _VISIT_CYCLES)
            yield replace(self._listed(Sharing.BUCKETS, share, sorting, applying), block=block)
