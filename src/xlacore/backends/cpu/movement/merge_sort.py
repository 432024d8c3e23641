"""The sort for any comparator: a stable merge sort, whose reads and writes stay in bounds whatever that answers."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.movement.strips import work
from xlacore.backends.cpu.polling import PollingFunction
from xlacore.backends.cpu.schedule import Section
from xlacore.codegen.addressing import advance, bound, evaluate
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.rows import Rows
from xlacore.codegen.values import Value, minimum, select
from xlacore.element_type import S64
from xlacore.hlo.index import Index
from xlacore.integer_math import ceil_div

_PIECE = 4096  # The elements that one item sorts by itself.


def emit_sort(kernel: Kernel) -> None:
    """Runs of doubling width pass back and forth between the results and a copy of the same layout."""
    hero = kernel.hero
    rows, size = Rows(hero), hero.operands[0].shape.size
    copies = [kernel.temporary(x.shape.element_type, size) for x in hero.operands]
    cycles = size * (8 + work(kernel))
    merge, passes = _merge_function(kernel, rows.stride, cycles / rows.count), (rows.length - 1).bit_length()

    def sides(row: Index) -> list[list[Pointer]]:
        """A row in the memory that even passes read, and in that which they write. The last writes the results."""
        both = [[kernel.here(copy) for copy in copies], [kernel.result(n).pointer for n in range(len(copies))]]
        return [[advance(pointer, rows.start(row)) for pointer in side] for side in both[:: 1 if passes % 2 else -1]]

    def run_pass(row: Index, number: Value, begin: Value, span: Value | int) -> None:
        first, second = sides(row)
        for is_odd in kernel.function.cases(number & 1, 2):
            pointers = second + first if is_odd else first + second
            end = minimum(begin + span, rows.length)
            kernel.function.call(merge.name, *pointers, begin, end, number.like(1) << number, kernel.context())
        if merge.may_leave:
            kernel.function.leave_if_cancelled()

    pieces, local = ceil_div(rows.length, _PIECE), min(passes, _PIECE.bit_length() - 1)
    with kernel.tasks(Section(rows.count * pieces, cycles * local)) as item:
        function, elements, (row, piece) = kernel.function, kernel.elements(), divmod(item, pieces)
        begin = evaluate(function, piece * _PIECE)
        with function.loop(begin, minimum(begin + _PIECE, rows.length), at_least_once=True) as step:
            position = bound(step, 0, rows.length - 1)
            for x, source in zip(hero.operands, sides(row)[0], strict=True):
                advance(source, position * rows.stride).store(elements.at(x, rows.point(row, position)))
        with function.loop(0, local) as number:
            run_pass(row, number, begin, _PIECE)
    if passes > local:
        with kernel.function.loop(local, passes) as level, kernel.tasks(Section(rows.count * pieces, cycles)) as item:
            function, (row, piece), number = kernel.function, divmod(item, pieces), kernel.here(level)
            begin, span = evaluate(function, piece * _PIECE), number.like(2) << number
            with function.when(begin & span - 1 == 0):
                run_pass(row, number, begin, span)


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
