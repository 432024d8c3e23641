"""The sort for any comparator: a stable merge sort, whose reads and writes stay in bounds whatever that answers.

Each round merges neighbouring runs into ones twice as long, back and forth between the results and a copy of the same
layout. A task takes a piece of a row through all the rounds that stay inside it. Each later round is a section, whose
tasks each find by bisection the parts of two runs that merge into their own piece. A row of 20,000 is five tasks in
each of four sections.

An inconsistent comparator shows where the pieces are cut, so they depend on nothing, and there is no alternative.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlacore.backends.cpu.heroes import work
from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.polling import PollingFunction
from xlacore.backends.cpu.schedule import Schedule, Section
from xlacore.codegen.addressing import advance, bound, evaluate
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.rows import Rows
from xlacore.codegen.values import Value, maximum, minimum, select
from xlacore.element_type import S64, ElementType
from xlacore.hlo.index import Index
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.integer_math import ceil_div

_PIECE = 4096  # Both copies of it stay in the nearest caches, and it hides the bisection.
_MOVE_CYCLES = 8  # The chain from one comparison's answer to the next one's operands.


@dataclass(frozen=True, eq=False, repr=False)
class MergeSortSchedule(Schedule):
    """The first section sorts the pieces. Each of the others, which are all alike, is one round."""

    piece: int

    def describe(self) -> Iterator[str]:
        yield "merge sort, one element at a time: the comparator is not known to compare keys"
        yield f"pieces of up to {self.piece:,} elements, then {len(self.sections) - 1} rounds of merges"


def _rounds(length: int) -> int:
    return (length - 1).bit_length()


def schedule_sort(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    rows = Rows(hero_of(fusion))
    round_cycles = rows.count * rows.length * (_MOVE_CYCLES + work(fusion))
    tasks, local = rows.count * ceil_div(rows.length, _PIECE), _rounds(min(rows.length, _PIECE))
    later = [Section(tasks, round_cycles)] * (_rounds(rows.length) - local)
    yield MergeSortSchedule((Section(tasks, round_cycles * local), *later), _PIECE)


class _Merge(NamedTuple):
    """Positions in a row: of two runs, and of where their merger goes."""

    left: Value
    left_end: Value
    right: Value
    right_end: Value
    target: Value

    @staticmethod
    def of_neighbours(begin: Value, width: Value, end: Value | int) -> _Merge:
        middle = minimum(begin + width, end)
        return _Merge(begin, middle, middle, minimum(begin + width * 2, end), begin)


def emit_sort(kernel: Kernel, schedule: MergeSortSchedule) -> None:
    hero, piece, (first_section, *later_sections) = kernel.hero, schedule.piece, schedule.sections
    rows, size = Rows(hero), hero.operands[0].shape.size
    copies = [kernel.temporary(x.shape.element_type, size) for x in hero.operands]
    rounds, pieces = _rounds(rows.length), first_section.tasks // rows.count
    local_rounds = rounds - len(later_sections)
    merge = _merge_function(kernel, rows.stride, first_section.cycles / first_section.tasks / max(local_rounds, 1))

    def memory(row: Index, rounds_done: Value) -> list[Pointer]:
        """Where a row is after some rounds. After the last it is in the results."""
        is_in_copy = (rounds - rounds_done) & 1 != 0
        places = [kernel.result(n).pointer.unless(is_in_copy, kernel.here(copy)) for n, copy in enumerate(copies)]
        return [advance(place, rows.start(row)) for place in places]

    def call_merge(row: Index, number: Value, first: _Merge, end: Value) -> None:
        pointers = [*memory(row, number), *memory(row, number + 1)]
        kernel.function.call(merge.name, *pointers, *first, end, kernel.context())
        if merge.may_leave:
            kernel.function.leave_if_cancelled()

    with kernel.tasks(first_section) as task:
        function, elements, (row, number) = kernel.function, kernel.elements(), divmod(task, pieces)
        begin = evaluate(function, number * piece)
        end, unsorted = minimum(begin + piece, rows.length), memory(row, begin.like(0))
        with function.loop(begin, end, at_least_once=True) as step:
            position = bound(step, 0, rows.length - 1)
            for x, place in zip(hero.operands, unsorted, strict=True):
                advance(place, position * rows.stride).store(elements.at(x, rows.point(row, position)))
        with function.loop(0, local_rounds) as done:
            call_merge(row, done, _Merge.of_neighbours(begin, done.like(1) << done, end), end)
    if later_sections:
        with kernel.function.loop(local_rounds, rounds) as level, kernel.tasks(later_sections[0]) as task:
            (row, number), done = divmod(task, pieces), kernel.here(level)
            begin, width = evaluate(kernel.function, number * piece), done.like(1) << done
            whole = _Merge.of_neighbours(begin & width * -2, width, rows.length)
            overtakes = functools.partial(_overtakes, hero, memory(row, done), rows.stride)
            call_merge(row, done, _part_of(whole, width, begin, piece, overtakes), begin)


def _overtakes(hero: Instruction, sources: Sequence[Pointer], stride: int, right: Value, left: Value) -> Value:
    """Whether the element of the later run goes first."""
    arguments = [(source + position * stride).load() for source in sources for position in (right, left)]
    return apply_computation(hero["to_apply"], arguments)[0]


def _part_of(
    whole: _Merge, width: Value, begin: Value, piece: int, overtakes: Callable[[Value, Value], Value]
) -> _Merge:
    """The part of a merge that makes the piece at `begin`.

    It halves the merge again and again, and searches only within the half. Every task finds the same cuts that way, and
    they never cross, whatever the comparator answers.
    """
    function, half = begin.function, Variable(width)
    fields = [Variable(field) for field in whole]
    with function.forever() as done:
        part, size = _Merge(*(field.get() for field in fields)), half.get()
        done.when(size < piece)
        lefts, rights = part.left_end - part.left, part.right_end - part.right
        count = minimum(size, lefts + rights)
        # How many of the first `count` come from the left run.
        least, most = Variable(maximum(count - rights, 0)), Variable(minimum(count, lefts))
        with function.forever() as found:
            low, high = least.get(), most.get()
            found.when(low == high)
            guess = low + high >> 1
            is_too_many = overtakes(part.right + (count - guess - 1), part.left + guess)
            least.set(select(is_too_many, low, guess + 1))
            most.set(select(is_too_many, guess, high))
        left, right = part.left + least.get(), part.right + (count - least.get())
        earlier = part._replace(left_end=left, right_end=right)
        later = part._replace(left=left, right=right, target=part.target + size)
        for field, first, second in zip(fields, earlier, later, strict=True):
            field.set(select(begin < later.target, first, second))
        half.set(size >> 1)
    return _Merge(*(field.get() for field in fields))


def _merge_function(kernel: Kernel, stride: int, cycles: float) -> PollingFunction:
    """`(sources..., targets..., *merge, end, context)`: that merge, then those of equal runs up to the end."""
    types = [PointerTo(x.shape.element_type) for x in kernel.hero.operands]
    parameters: list[ElementType | PointerTo] = [*types, *types, *[S64] * len(_Merge._fields), S64, PointerTo()]
    function = PollingFunction(kernel.function.module, "merge", parameters)
    sources, targets = function.parameters[: len(types)], function.parameters[len(types) : 2 * len(types)]
    *given, end, context = function.parameters[2 * len(types) :]
    function.context = lambda: context

    def move(source: Value, target: Value) -> None:
        for before, after in zip(sources, targets, strict=True):
            (after + target * stride).store((before + source * stride).load())

    fields, width = [Variable(field) for field in given], given[1] - given[0]
    with function.polling(cycles), function.forever() as done:
        merge = _Merge(*(field.get() for field in fields))
        left, right, shift = Variable(merge.left), Variable(merge.right), merge.target - merge.left - merge.right
        with function.forever() as drained:
            i, j = left.get(), right.get()
            drained.when((i == merge.left_end) | (j == merge.right_end))
            taken = _overtakes(kernel.hero, sources, stride, j, i).cast(S64)
            move(i + (j - i) * taken, i + j + shift)  # LLVM would turn a select into a branch.
            left.set(i + 1 - taken)
            right.set(j + taken)
        i, j = left.get(), right.get()
        last = merge.left_end + merge.right_end + shift
        with function.loop(i + j + shift, last) as position:
            move(position - shift - select(i == merge.left_end, i, j), position)
        done.when(last >= end)
        for field, value in zip(fields, _Merge.of_neighbours(last, width, end), strict=True):
            field.set(value)
    return function
