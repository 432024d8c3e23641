"""Schedules a scatter.

Indices become flat offsets a block at a time, in vectors; the windows are then applied one after another. Tasks share
the work only in ways that keep the order of each element's updates, or where that order cannot matter: see `Sharing`.

`x.at[:, i].add(u)` on [300, 2003] is a task for each of the 300 rows. A histogram of integers gives each task a part of
the indices and a table of its own. A float `segment_sum` may do neither, so each task owns a range of the result.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from xlacore.backends.cpu.heroes import work
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import Schedule, Section
from xlacore.codegen.addressing import LINE_BYTES
from xlacore.codegen.scatters import ScatterGeometry
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.hlo.ops.rules import pick
from xlacore.hlo.reducers import is_order_free
from xlacore.integer_math import ceil_div, floor_power_of_two, round_up

_BLOCK = 384  # Its list stays in the first-level cache, and is long enough to hide the mispredicted end of its loop.
_UNROLLED = 4  # The update of one element is only a few instructions, so the loop's own would show.
_PREFETCH_DISTANCE = 12  # Windows: about the misses that a core can have under way.
_MOST_PREFETCHED_BYTES = 8 * LINE_BYTES  # Further into a window, the processor's own prefetcher takes over.
_WINDOW_CYCLES = 2  # To list a window and to find it again.
_LIGHT_WORK = 16  # Single elements have their indices and updates computed in vectors, about this many at a time.
_ENOUGH_ROWS = 4
_LEAST_SPLIT_CYCLES = 100_000  # Copies and owners add work, which only a long scatter earns back.
_MOST_PARTS = 16
_UPDATES_FOR_EACH_COPIED = 8  # A copy must be cleared and combined, which this many updates to an element hide.
_OWNER_WINDOW_BYTES = 2 * LINE_BYTES  # Each owner reads all the indices. An index costs what this much window does.
_LEAST_OWNED_BYTES = 1024  # Below this, neighbouring owners would fight over the cache lines between them.


class Sharing(enum.Enum):
    """What a task takes."""

    ROWS = "a row, which no index can leave"
    COPIES = "{:,} windows, and its own copy of the result, since the order of updates cannot matter"
    UNIQUE = "{:,} windows, since their indices are promised to be unique"
    OWNERS = "the windows that begin in its own {:,} elements of the result; it reads all the indices"


class ScatterGroups(ScatterGeometry):
    """The updates' dimensions fall into three groups: independent `rows`, the `batch` of windows, and the `window`."""

    def __init__(self, hero: Instruction) -> None:
        super().__init__(hero)
        first_indexed = min(self.indexed, default=0)
        self.rows = [u for u, d in sorted(self.runs_along.items()) if u not in self.spanned or d < first_indexed]
        self.batch = [u for u in self.scattered if u not in self.rows]
        self.window = [u for u in self.spanned if u not in self.rows and self.sizes[u] > 1]
        self.row_count, self.count, self.window_size = (
            math.prod(pick(self.sizes, group)) for group in (self.rows, self.batch, self.window)
        )
        self.itemsize = max(update.shape.element_type.itemsize for update in self.updates)


@dataclass(frozen=True, eq=False, repr=False)
class ScatterSchedule(Schedule):
    sharing: Sharing
    share: int  # Of each task, in the unit that the sharing names.
    block: int  # Windows whose offsets are worked out together.
    index_lanes: int
    window_lanes: int
    unrolled: int  # Windows that are applied in each turn of the loop.
    prefetched_bytes: int  # Of the result, from the start of a later window.
    prefetch_distance: int = _PREFETCH_DISTANCE

    def describe(self) -> Iterator[str]:
        yield f"each task takes {self.sharing.value.format(self.share)}"
        yield f"lists blocks of {self.block} windows, {self.index_lanes} at a time"
        yield f"applies {self.unrolled} in each turn, in vectors of up to {self.window_lanes} lanes"
        if self.prefetched_bytes:
            yield f"prefetches up to {self.prefetched_bytes} bytes of the window {self.prefetch_distance} ahead"


def schedule_scatter(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    groups = ScatterGroups(hero_of(fusion))
    # A list holds the offsets, and the updates too if they are single elements.
    listed_bytes = max(groups.offset_type.itemsize, 1 if groups.window else groups.itemsize)
    index_lanes = min(machine.vector_bytes // listed_bytes, floor_power_of_two(groups.count))
    window_vectors = ceil_div(groups.window_size * groups.itemsize, machine.vector_bytes)
    update_cycles = window_vectors * work(fusion) if groups.window else work(fusion) // _LIGHT_WORK
    cycles = groups.row_count * groups.count * (_WINDOW_CYCLES + update_cycles)
    # The updates stream through the same cache, so a row has half of it.
    is_far = groups.shape.size // groups.row_count * groups.itemsize > machine.caches.second // 2
    by_rows = ScatterSchedule(
        sections=(Section(groups.row_count, cycles),),
        sharing=Sharing.ROWS,
        share=1,
        block=_BLOCK,
        index_lanes=index_lanes,
        window_lanes=machine.vector_bytes // groups.itemsize,
        unrolled=_UNROLLED if not groups.window and groups.count > _BLOCK else 1,
        prefetched_bytes=_MOST_PREFETCHED_BYTES if groups.window and is_far else 0,
    )

    def shared(sharing: Sharing, tasks: int, share: int) -> ScatterSchedule:
        return replace(by_rows, sections=(Section(tasks, cycles),), sharing=sharing, share=share)

    if groups.row_count < _ENOUGH_ROWS:
        if cycles > _LEAST_SPLIT_CYCLES and (copies := _copies(groups)) > 1:
            yield shared(Sharing.COPIES, copies, ceil_div(groups.count, copies))
        if groups.hero["unique_indices"]:
            share = max(_BLOCK // window_vectors, index_lanes)
            yield shared(Sharing.UNIQUE, groups.row_count * ceil_div(groups.count, share), share)
        if cycles > _LEAST_SPLIT_CYCLES and (owners := _owners(groups, machine)) > 1:
            yield shared(Sharing.OWNERS, owners, round_up(ceil_div(groups.shape.size, owners), LINE_BYTES))
    yield by_rows
    if groups.window and groups.count > _PREFETCH_DISTANCE:
        yield replace(by_rows, prefetched_bytes=0 if is_far else _MOST_PREFETCHED_BYTES)


def _copies(groups: ScatterGroups) -> int:
    if not is_order_free(groups.hero["to_apply"]):
        return 1
    affordable = groups.updates[0].shape.size // (_UPDATES_FOR_EACH_COPIED * groups.shape.size)
    return min(affordable, groups.count // _BLOCK, _MOST_PARTS)


def _owners(groups: ScatterGroups, machine: Machine) -> int:
    """Windows that either coincide or are disjoint belong to whoever owns their first element."""
    if groups.row_count > 1 or any(extent > 1 for extent in groups.indexed.values()):
        return 1
    affordable = groups.window_size * groups.itemsize // _OWNER_WINDOW_BYTES
    if machine.target.has_avx512:  # One instruction lists a vector's own windows, so two owners always gain.
        affordable = max(affordable, 2)
    return min(affordable, groups.shape.size * groups.itemsize // _LEAST_OWNED_BYTES, _MOST_PARTS)
