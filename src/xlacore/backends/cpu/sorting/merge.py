"""The sort for any comparator: a stable merge sort, whose reads and writes stay in bounds whatever that answers.

Each round merges neighbouring runs into ones twice as long, back and forth between the results and a copy of the same
layout. A task takes a piece of a row through all the rounds that stay inside it, and each later round is a section:
a row of 20,000 is five pieces, and then three rounds of three merges, two and one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
from xlacore.codegen.values import Value, minimum, select
from xlacore.element_type import S64
from xlacore.hlo.index import Index
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.integer_math import ceil_div

_PIECE = 4096  # Both copies of it stay in the nearest caches. Any power of two makes the same comparisons.
_MOVE_CYCLES = 8  # The chain from one comparison's answer to the next one's operands.


@dataclass(frozen=True, eq=False, repr=False)
class MergeSortSchedule(Schedule):
    """The first section sorts the pieces. Each of the others, which are all alike, is one round."""

    piece: int
    round_cycles: float

    def describe(self) -> Iterator[str]:
        yield "merge sort, one element at a time: the comparator is not known to compare keys"
        yield f"pieces of up to {self.piece:,} elements, then {len(self.sections) - 1} rounds of merges"


def _rounds(length: int) -> int:
    return (length - 1).bit_length()


def schedule_sort(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    rows = Rows(hero_of(fusion))
    round_cycles = rows.count * rows.length * (_MOVE_CYCLES + work(fusion))
    for piece in (_PIECE, _PIECE // 4) if rows.length > _PIECE // 4 else (_PIECE,):
        tasks, local = rows.count * ceil_div(rows.length, piece), _rounds(min(rows.length, piece))
        later = [Section(tasks, round_cycles)] * (_rounds(rows.length) - local)
        yield MergeSortSchedule((Section(tasks, round_cycles * local), *later), piece, round_cycles)


def emit_sort(kernel: Kernel, schedule: MergeSortSchedule) -> None:
    hero, (first_section, *later_sections) = kernel.hero, schedule.sections
    rows, size = Rows(hero), hero.operands[0].shape.size
    copies = [kernel.temporary(x.shape.element_type, size) for x in hero.operands]
    merge, rounds = _merge_function(kernel, rows.stride, schedule.round_cycles / rows.count), _rounds(rows.length)

    def sides(row: Index) -> list[list[Pointer]]:
        """A row in the memory that even rounds read, and in that which they write. The last writes the results."""
        both = [[kernel.here(copy) for copy in copies], [kernel.result(n).pointer for n in range(len(copies))]]
        return [[advance(pointer, rows.start(row)) for pointer in side] for side in both[:: 1 if rounds % 2 else -1]]

    def run_round(row: Index, number: Value, begin: Value, span: Value | int) -> None:
        first, second = sides(row)
        for is_odd in kernel.function.cases(number & 1, 2):
            pointers = second + first if is_odd else first + second
            end = minimum(begin + span, rows.length)
            kernel.function.call(merge.name, *pointers, begin, end, number.like(1) << number, kernel.context())
        if merge.may_leave:
            kernel.function.leave_if_cancelled()

    pieces, local = first_section.tasks // rows.count, rounds - len(later_sections)
    with kernel.tasks(first_section) as task:
        function, elements, (row, piece) = kernel.function, kernel.elements(), divmod(task, pieces)
        begin = evaluate(function, piece * schedule.piece)
        with function.loop(begin, minimum(begin + schedule.piece, rows.length), at_least_once=True) as step:
            position = bound(step, 0, rows.length - 1)
            for x, source in zip(hero.operands, sides(row)[0], strict=True):
                advance(source, position * rows.stride).store(elements.at(x, rows.point(row, position)))
        with function.loop(0, local) as number:
            run_round(row, number, begin, schedule.piece)
    if later_sections:
        with kernel.function.loop(local, rounds) as level, kernel.tasks(later_sections[0]) as task:
            function, (row, piece), number = kernel.function, divmod(task, pieces), kernel.here(level)
            begin, span = evaluate(function, piece * schedule.piece), number.like(2) << number
            with function.when(begin & span - 1 == 0):
                run_round(row, number, begin, span)


def _merge_function(kernel: Kernel, stride: int, row_cycles: float) -> PollingFunction:
    """`(sources..., targets..., begin, end, width, context)`: merges each two neighbouring runs of that width."""
    types = [PointerTo(x.shape.element_type) for x in kernel.hero.operands]
    function = PollingFunction(kernel.function.module, "merge", [*types, *types, S64, S64, S64, PointerTo()])
    *pointers, begin, end, width, context = function.parameters
    function.context = lambda: context
    sources, targets = pointers[: len(types)], pointers[len(types) :]

    def read(position: Value) -> list[Value]:
        return [(source + position * stride).load() for source in sources]

    def write(position: Value, values: Sequence[Value]) -> None:
        for target, value in zip(targets, values, strict=True):
            (target + position * stride).store(value)

    start = Variable(begin)
    with function.polling(row_cycles), function.forever() as done:
        first = start.get()
        done.when(first >= end)
        middle, last = minimum(first + width, end), minimum(first + width * 2, end)
        left, right = Variable(first), Variable(middle)
        with function.forever() as drained:
            i, j = left.get(), right.get()
            drained.when((i == middle) | (j == last))
            pairs = list(zip(read(j), read(i), strict=True))
            (overtakes,) = apply_computation(kernel.hero["to_apply"], [value for pair in pairs for value in pair])
            taken = overtakes.cast(S64)
            write(i + j - middle, read(i + (j - i) * taken))  # LLVM would turn a select into a branch.
            left.set(i + 1 - taken)
            right.set(j + taken)
        i, j = left.get(), right.get()
        with function.loop(i + j - middle, last) as position:
            write(position, read(position + select(i == middle, 0, middle - last)))
        start.set(last)
    return function
