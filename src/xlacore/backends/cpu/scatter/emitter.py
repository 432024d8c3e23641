"""Emits a scatter's sections, for each way of sharing its work."""

from __future__ import annotations

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.scatter.groups import ScatterGroups
from xlacore.backends.cpu.scatter.rows import Row, column_types, combine_into
from xlacore.backends.cpu.scatter.scheduler import ScatterSchedule, Sharing
from xlacore.backends.cpu.strips import nested
from xlacore.codegen.addressing import LINE_BYTES, advance, bound, counted, evaluate
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function
from xlacore.codegen.values import Value, maximum, minimum
from xlacore.element_type import S32, S64
from xlacore.hlo.index import Index
from xlacore.hlo.reducers import identity, monoids
from xlacore.integer_math import ceil_div, round_up

_COPY_ALIGNMENT = 2 * LINE_BYTES  # In elements of any type. It keeps threads off one another's cache lines.


def emit_scatter(kernel: Kernel, schedule: ScatterSchedule) -> None:
    groups, section = ScatterGroups(kernel.hero), schedule.sections[0]
    if schedule.sharing is Sharing.COPIES:
        _with_copies(kernel, groups, schedule)
    elif schedule.sharing is Sharing.OWNERS:
        _with_owners(kernel, groups, schedule)
    elif schedule.sharing is Sharing.BUCKETS:
        _with_buckets(kernel, groups, schedule)
    else:
        with kernel.tasks(section) as task:
            row, part = divmod(task, section.tasks // groups.row_count)
            is_unique = schedule.sharing is Sharing.UNIQUE
            first, last = _part(kernel.function, part, schedule.share, groups.count) if is_unique else (0, groups.count)
            Row(kernel, groups, schedule, row, band=part if schedule.sharing is Sharing.BANDS else None).update(
                first, last
            )


def _part(function: Function, number: Index, share: int, extent: int) -> tuple[Value, Value]:
    """Where one of the equal parts of an extent begins and ends."""
    first = evaluate(function, number * share)
    return first, minimum(first + share, extent)


def _with_copies(kernel: Kernel, groups: ScatterGroups, schedule: ScatterSchedule) -> None:
    """Each part of the batch goes into a blank copy of the result, and the copies are combined."""
    (applying, combining), lanes, reducer = schedule.sections, schedule.window_lanes, kernel.hero["to_apply"]
    size, stride = groups.shape.size, round_up(groups.shape.size, _COPY_ALIGNMENT)
    tables = [kernel.temporary(element_type, applying.tasks * stride) for element_type in groups.types]
    with kernel.tasks(applying) as part:
        function, own = kernel.function, [advance(kernel.here(table), part * stride) for table in tables]
        with function.loop(0, stride, lanes) as position:
            for table, opcode in zip(own, monoids(reducer) or (), strict=True):
                (table + position).store(function.constant(identity(opcode, table.type), table.type, lanes))
        with nested(function, [groups.row_count]) as (row,):
            Row(kernel, groups, schedule, row, own).update(*_part(function, part, schedule.share, groups.count))
    with kernel.tasks(combining) as part:
        function = kernel.function
        first, last = _part(function, part, round_up(ceil_div(size, combining.tasks), lanes), size)
        middle = maximum(last & -lanes, first)
        with function.loop(0, applying.tasks * stride, stride) as copy:
            for begin, end, width in ((first, middle, lanes), (middle, last, 1)):
                with function.loop(begin, end, width) as position:
                    terms = [(kernel.here(table) + copy + position).load(width) for table in tables]
                    combine_into(reducer, [kernel.result(n).pointer + position for n in range(len(tables))], terms)


def _with_owners(kernel: Kernel, groups: ScatterGroups, schedule: ScatterSchedule) -> None:
    """A thread that gets neighbouring owners of a row serves them all in one pass."""
    (section,), share = schedule.sections, schedule.share
    owners = section.tasks // groups.row_count
    with kernel.task_ranges(section) as (begin, end):
        function = kernel.function
        first_row, end_row = (0, 1) if groups.row_count == 1 else (begin // owners, (end - 1) // owners + 1)
        with function.loop(first_row, end_row, at_least_once=True) as row:
            low, high = (minimum(maximum(task - row * owners, 0) * share, groups.offset_limit) for task in (begin, end))
            Row(kernel, groups, schedule, bound(row, 0, groups.row_count - 1)).update(0, groups.count, (low, high))


def _with_buckets(kernel: Kernel, groups: ScatterGroups, schedule: ScatterSchedule) -> None:
    """Each block's list goes to scratch, stably sorted by owner. Each owner then visits the blocks in order."""
    (sorting, applying), block = schedule.sections, schedule.block
    owners, shift = applying.tasks, schedule.share.bit_length() - 1
    lists = [kernel.temporary(t, sorting.tasks * block + schedule.prefetch_distance) for t in column_types(groups)]
    edges = kernel.temporary(S32, sorting.tasks * (owners + 1))  # Where each bucket begins in its block's list.
    with kernel.tasks(sorting) as number:
        function, row = kernel.function, Row(kernel, groups, schedule)
        (begin, end), columns = _part(function, number, block, groups.count), row.new_list()
        length = row.fill_list(columns, begin, end - begin)
        cursors, own_edges = function.stack(S32, owners), advance(kernel.here(edges), number * (owners + 1))

        def next_place(slot: Value) -> Value:
            """Advances the cursor of an entry's bucket."""
            cursor = cursors + ((columns[0] + slot).load() >> shift)
            cursor.store((place := cursor.load()) + 1)
            return place

        with function.loop(0, owners) as owner:
            (cursors + owner).store(function.constant(0, S32))
        with function.loop(0, length) as slot:
            next_place(slot)
        total = Variable(function.constant(0, S32))
        with function.loop(0, owners) as owner:
            count, start = (cursors + owner).load(), total.get()
            (cursors + owner).store(start)
            (own_edges + owner).store(start)
            total.set(start + count)
        (own_edges + owners).store(total.get())
        with function.loop(0, length) as slot:
            place = next_place(slot)
            for column, sorted_column in zip(columns, lists, strict=True):
                (kernel.here(sorted_column) + begin + place).store((column + slot).load())
    with kernel.tasks(applying) as bucket, counted(kernel.function, sorting.tasks) as number:
        begin, edge = (
            evaluate(kernel.function, number * block),
            advance(kernel.here(edges), number * (owners + 1) + bucket),
        )
        start, stop = edge.load().cast(S64), (edge + 1).load().cast(S64)
        Row(kernel, groups, schedule).apply_list([kernel.here(x) + begin + start for x in lists], begin, stop - start)
