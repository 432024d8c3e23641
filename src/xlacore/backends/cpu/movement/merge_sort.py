"""The sort for any comparator: a stable merge sort, whose reads and writes stay in bounds whatever that answers."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.movement.rows import Rows
from xlacore.backends.cpu.movement.strips import work
from xlacore.codegen.addressing import advance, bound, evaluate
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.function import Function, PointerTo
from xlacore.codegen.memory import Pointer, Variable
from xlacore.codegen.values import Value, minimum, select
from xlacore.element_type import S64

_PIECE = 4096  # The elements that one item sorts by itself: an even power of two, so they end where they began.


def emit_sort(kernel: Kernel) -> None:
    """Runs of doubling width pass back and forth between the results and a copy of the same layout."""
    hero = kernel.hero
    rows, size = Rows(hero), hero.operands[0].shape.size
    copies = [kernel.temporary(x.shape.element_type, size) for x in hero.operands]
    merge, passes = _merge_function(kernel, rows.stride), (rows.length - 1).bit_length()
    cycles = size * (8 + work(kernel))

    def buffers(row: int | Value, number: int) -> list[Pointer]:
        """The sources and then the targets of a pass. The last pass writes the results."""
        sides = [[kernel.here(copy) for copy in copies], [kernel.result(n).pointer for n in range(len(copies))]]
        return [pointer + row for side in sides[:: 1 if (passes - number) % 2 else -1] for pointer in side]

    pieces, local = -(-rows.length // _PIECE), min(passes, _PIECE.bit_length() - 1)
    with kernel.parallel(rows.count * pieces, cycles * local) as item:
        function, elements, (row, piece) = kernel.function, kernel.elements(), divmod(item, pieces)
        begin, start = evaluate(function, piece * _PIECE), evaluate(function, rows.start(row))
        end = minimum(begin + _PIECE, rows.length)
        with function.loop(begin, end, at_least_once=True) as step:
            position = bound(step, 0, rows.length - 1)
            for x, source in zip(hero.operands, buffers(start, 0), strict=False):
                advance(source, position * rows.stride).store(elements.at(x, rows.point(row, position)))
        for number in range(local):
            function.call(merge.name, *buffers(start, number), begin, end, begin.like(1 << number))
    for number in range(local, passes):
        pairs = -(-rows.length >> number + 1)
        with kernel.parallel(rows.count * pairs, cycles) as item:
            function, (row, pair) = kernel.function, divmod(item, pairs)
            begin, start = evaluate(function, pair * (2 << number)), evaluate(function, rows.start(row))
            end = minimum(begin + (2 << number), rows.length)
            function.call(merge.name, *buffers(start, number), begin, end, begin.like(1 << number))


def _merge_function(kernel: Kernel, stride: int) -> Function:
    """`(sources..., targets..., begin, end, width)`: merges each two neighbouring runs of that width."""
    types = [PointerTo(x.shape.element_type) for x in kernel.hero.operands]
    function = kernel.function.module.function("merge", [*types, *types, S64, S64, S64])
    *pointers, begin, end, width = function.parameters
    sources, targets = pointers[: len(types)], pointers[len(types) :]

    def read(position: Value) -> list[Value]:
        return [(source + position * stride).load() for source in sources]

    def write(position: Value, values: Sequence[Value]) -> None:
        for target, value in zip(targets, values, strict=True):
            (target + position * stride).store(value)

    start = Variable(begin)
    with function.forever() as done:
        first = start.get()
        done.when(first >= end)
        middle, last = minimum(first + width, end), minimum(first + width * 2, end)
        left, right = Variable(first), Variable(middle)
        with function.forever() as drained:
            i, j = left.get(), right.get()
            drained.when((i == middle) | (j == last))
            pairs = list(zip(read(j), read(i), strict=True))
            (overtakes,) = apply_computation(kernel.hero["to_apply"], [value for pair in pairs for value in pair])
            write(i + j - middle, read(select(overtakes, j, i)))
            left.set(i + 1 - overtakes.cast(S64))
            right.set(j + overtakes.cast(S64))
        i, j = left.get(), right.get()
        with function.loop(i + j - middle, last) as position:
            write(position, read(position + select(i == middle, 0, middle - last)))
        start.set(last)
    return function
