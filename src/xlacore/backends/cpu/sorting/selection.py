"""`order` for a small count: one streaming pass over a row, then a look at the few tiles that can matter.

The pass takes each tile's least key. It also splits the row into at least `count` classes and takes the least key
of each: the greatest of those bounds the keys that are wanted, however the row is arranged. Elements within the
bound are inserted, in index order, into a sorted list in registers, which tightens the bound as it fills.
"""

from __future__ import annotations

from collections.abc import Callable

from xlacore.backends.cpu.kernel import Kernel, piece_start
from xlacore.backends.cpu.masks import each_bit, mask_bits
from xlacore.backends.cpu.sorting.networks import greatest
from xlacore.backends.cpu.sorting.scheduler import SelectionSchedule
from xlacore.codegen.addressing import advance, counted, evaluate
from xlacore.codegen.flow import Variable
from xlacore.codegen.rows import Rows
from xlacore.codegen.values import Value, maximum, minimum, select
from xlacore.element_type import PRED, S32
from xlacore.hlo.index import Index, lane_index
from xlacore.integer_math import ceil_div


def _folded(vector: Value, lanes: int, combine: Callable[[Value, Value], Value]) -> Value:
    while (half := vector.lanes // 2) >= lanes:
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def emit_selection(kernel: Kernel, schedule: SelectionSchedule) -> None:
    hero, word, size, classes, slots = kernel.hero, schedule.word, schedule.tile, schedule.classes, schedule.slots
    rows, count, key = Rows(hero), hero["count"], hero.operands[0]
    tiles, most = ceil_div(rows.length, size), greatest(word)
    with kernel.tasks(schedule.sections[0]) as row:
        function, elements = kernel.function, kernel.elements()

        def keys_of(tile: Index) -> tuple[Value, Value]:
            """A tile's keys as signed words, and its start."""
            start = piece_start(function, tile, size, rows.length)
            keys = elements.at(key, rows.point(row, start + lane_index(size))).spread(size).cast(word)
            return keys ^ ~most, evaluate(function, start)

        minima, least = function.stack(word, tiles), Variable(function.constant(most, word, classes))
        with counted(function, tiles) as tile:
            keys, start = keys_of(tile)
            by_class, before = _folded(keys, classes, minimum), least.get()
            advance(minima, tile).store(_folded(by_class, 1, minimum))
            # A tile that overlaps the one before would put an element in two classes.
            least.set(select(start & size - 1 == 0, minimum(before, by_class), before))
        limit = Variable(_folded(least.get(), 1, maximum))
        best, places = Variable(function.constant(most, word, slots)), Variable(function.constant(-1, S32, slots))
        held = function.stack(word, size)
        with counted(function, tiles) as tile, function.when(advance(minima, tile).load() <= limit.get()):
            keys, start = keys_of(tile)
            held.store(keys)
            unseen = start.like(-1) << evaluate(function, tile) * size - start
            with each_bit(mask_bits(keys <= limit.get()) & unseen) as lane:
                new = (held + lane).load()
                is_later = (best.get() > new) | (places.get() < 0)
                moves = is_later.shuffle([slots, *range(slots - 1)], function.constant(False, PRED, slots))
                for entries, entry in ((best, new), (places, (start + lane).cast(S32))):
                    old = entries.get()
                    entries.set(select(moves, old.shuffle([0, *range(slots - 1)]), select(is_later, entry, old)))
            # Once the list is full, a later element must be strictly less than its last.
            worst, bound = best.get().lane(count - 1), limit.get()
            limit.set(select(places.get().lane(count - 1) < 0, bound, minimum(bound, maximum(worst, -most) - 1)))
        kernel.result().store(rows.point(row, lane_index(count)), places.get().shuffle(range(count)))
