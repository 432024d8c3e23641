"""Emits the steps and tasks of a `linalg` op, which call the routines on blocks of its matrices."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xlacore.backends.cpu.kernel import Kernel
from xlacore.backends.cpu.linalg import bidiagonal, block_reflection, two_sided
from xlacore.backends.cpu.linalg.elimination import Mode, eliminate, factor_cholesky, factor_lu, factor_panel, swap_rows
from xlacore.backends.cpu.linalg.numbers import Count, Matrix
from xlacore.backends.cpu.linalg.reflection import factor_qr, reflect_columns
from xlacore.backends.cpu.linalg.routines import as_value, least
from xlacore.backends.cpu.linalg.scheduler import LinalgSchedule
from xlacore.backends.cpu.schedule import STRETCH_CYCLES, Section
from xlacore.codegen.addressing import LINE_BYTES, evaluate
from xlacore.codegen.function import Function
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, minimum, select
from xlacore.element_type import S64
from xlacore.integer_math import ceil_div

# A part of a reduction's step. It takes the matrix's number, its work matrix, the step and the share.
_Phase = Callable[[Value, Matrix, Count, Count], None]


def emit_linalg(kernel: Kernel, schedule: LinalgSchedule) -> None:
    getattr(_Emitter(kernel, schedule), kernel.hero["algorithm"])()
    kernel.cycles = schedule.cycles


class _Emitter:
    """It has a method for each algorithm."""

    def __init__(self, kernel: Kernel, schedule: LinalgSchedule) -> None:
        self.kernel, self.hero, self.schedule = kernel, kernel.hero, schedule
        self.form, self.block = schedule.form, schedule.block
        self.batch, self.rows, _ = self.hero.operands[0].shape.dimensions
        self.columns: int = self.hero["columns"]

    @property
    def function(self) -> Function:
        return self.kernel.function

    def _pointer(self, number: int, matrix: Value) -> Pointer:
        operand, is_updated = self.hero.operands[number], number < self.hero["updated"]
        array = self.kernel.result(number) if is_updated else self.kernel.operand(operand)
        return array.pointer + matrix * (operand.shape.size // self.batch)

    def _matrix(self, number: int, matrix: Value) -> Matrix:
        """One matrix of an array, of which a complex one is two operands."""
        parts = range(number * self.form.parts, (number + 1) * self.form.parts)
        pitch = self.hero.operands[parts[0]].shape.dimensions[-1]
        return Matrix(tuple(self._pointer(part, matrix) for part in parts), pitch)

    def _matrices(self, matrix: Value) -> list[Matrix]:
        return [self._matrix(number, matrix) for number in range(len(self.hero.operands) // self.form.parts)]

    def _work(self, rows: int) -> Callable[[Value], Matrix]:
        """Sets aside a work matrix for each of the batch. Gives a function that finds one, inside a section or not."""
        kernel, form, pitch = self.kernel, self.form, self.schedule.work_pitch
        size = form.parts * rows * pitch
        shared = None if self.schedule.work_is_on_stack else kernel.temporary(form.element_type, self.batch * size)

        def find(matrix: Value) -> Matrix:
            own = kernel.here(shared) + matrix * size if shared else self.function.stack(form.element_type, size)
            return Matrix(tuple(own + part * rows * pitch for part in range(form.parts)), pitch)

        return find

    @contextmanager
    def _blocks(self, start: Count, stop: Count, size: int) -> Iterator[tuple[Value, Count]]:
        """A loop over the start and the size of each block."""
        with self.function.loop(start, stop, size) as first:
            self._poll()
            yield first, least(stop - first, size)

    def _poll(self) -> None:
        if self.schedule.cycles > STRETCH_CYCLES:
            self.kernel.function.leave_if_cancelled()

    @contextmanager
    def _tasks(self, section: Section) -> Iterator[tuple[Value, Value]]:
        """The number of each task's matrix, and its own among that matrix's tasks."""
        with self.kernel.tasks(section) as index:
            task, each = evaluate(self.function, index, S64), section.tasks // self.batch
            yield task // each, task % each

    @contextmanager
    def _queue(self, section: Section, each: Count) -> Iterator[tuple[Value, Value]]:
        """As `_tasks`, for unequal items. Threads take them one by one and in order, so the first is early."""
        count = as_value(self.function, each * self.batch)
        taken = self.function.stack(S64, 2 * LINE_BYTES // S64.itemsize)  # It has its cache line to itself.
        taken.store(self.function.constant(0, S64))
        with self.kernel.task_ranges(section), self.function.forever() as leave:
            item = self.function.ordered(f"atomicrmw add {self.kernel.here(taken).typed}, i64 1 monotonic", S64)
            leave.when(item >= self.kernel.here(count))
            self._poll()
            yield item % self.batch, item // self.batch

    def _subtract(self, c: Matrix, a: Matrix, b: Matrix, rows: Count, columns: Count, terms: Count) -> None:
        with self._blocks(0, rows, self.schedule.cached_rows) as (row, count):
            eliminate(self.function, self.form, c.at(row), a.at(row), b, count, columns, terms, Mode.SUBTRACT)

    def solve(self) -> None:
        """Each task solves for some columns. An upper triangle is a lower one from its far corner."""
        (section,), size, width = self.schedule.sections, self.rows, self.schedule.width
        mode = Mode.SOLVE_WITH_ONES if self.hero["unit_diagonal"] else Mode.SOLVE
        with self._tasks(section) as (matrix, task):
            x, a = self._matrix(0, matrix).at(0, task * width), self._matrix(1, matrix)
            a = a.transposed() if self.hero["transposes"] else a.strided()
            columns = least(self.columns - task * width, width)
            if not self.hero["lower"]:
                x, a = x.at(size - 1).backwards(), a.at(size - 1, size - 1).backwards()
            with self._blocks(0, size, self.block) as (start, count):
                solved, end = x.at(start), start + count
                eliminate(self.function, self.form, solved, a.at(start, start), solved, count, columns, 0, mode)
                if size > self.block:
                    self._subtract(x.at(end), a.at(end, start), solved, size - end, columns, count)

    def cholesky(self) -> None:
        """Each step solves for a block's rows, updates the square blocks below, and factors the first of those."""
        (first, *later), size, block, form = self.schedule.sections, self.rows, self.block, self.form
        with self._tasks(first) as (matrix, _):
            factor_cholesky(self.function, form, self._matrix(0, matrix), min(block, size))
        if not later:
            return
        with self._blocks(block, size, block) as (outer, _):
            with self._queue(later[0], _ceil_div(size - outer, form.strip)) as (matrix, item):
                end = self.kernel.here(outer)
                rows, column = self._matrix(0, matrix).at(end - block), end + item * form.strip
                x, triangle = rows.at(0, column), rows.at(0, end - block).transposed()
                eliminate(self.function, form, x, triangle, x, block, minimum(size - column, form.strip), 0, Mode.SOLVE)
            side = _ceil_div(size - outer, block)
            with self._queue(later[1], side * side) as (matrix, item):
                end, a = self.kernel.here(outer), self._matrix(0, matrix)
                top, left = (end + x * block for x in (item // self.kernel.here(side), item % self.kernel.here(side)))
                rows, right = a.at(end - block), minimum(left + block, size)
                with self.function.when(left >= top), self.function.loop(left, right, form.strip) as column:
                    width = minimum(right - column, form.strip)
                    factors = rows.at(0, top).transposed(), rows.at(0, column)
                    height = minimum(column + width - top, block)
                    eliminate(self.function, form, a.at(top, column), *factors, height, width, block, Mode.SUBTRACT)
                with self.function.when(item == 0):
                    factor_cholesky(self.function, form, a.at(end, end), right - end)

    def lu(self) -> None:
        """Each step applies one block of columns to all the others. The next goes first, and is then factored."""
        (first, *later), block, form = self.schedule.sections, self.block, self.form
        steps, panel = min(self.rows, self.columns), self._work(form.lanes)

        def factor(matrix: Value, start: Count, columns: Count) -> None:
            a, pivots = self._matrix(0, matrix).at(0, start), self._pointer(form.parts, matrix)
            factor_lu(self.function, form, a, start, self.rows, columns, pivots, panel(matrix))

        with self._tasks(first) as (matrix, _):
            factor(matrix, 0, min(block, self.columns))
        if not later:
            return
        blocks = ceil_div(self.columns, block)
        with self._blocks(0, steps, block) as (outer, _), self._queue(later[0], blocks - 1) as (matrix, item):
            start, a = self.kernel.here(outer), self._matrix(0, matrix)
            end, column = minimum(start + block, steps), (start + (item + 1) * block) % (blocks * block)
            own, columns = a.at(0, column), minimum(self.columns - column, block)
            swap_rows(self.function, form, own, self._pointer(form.parts, matrix), start, end, columns)
            with self.function.when(column > start):
                solved, lower = own.at(start), a.at(start, start).strided()
                eliminate(self.function, form, solved, lower, solved, end - start, columns, 0, Mode.SOLVE_WITH_ONES)
                self._subtract(own.at(end), lower.at(block), solved, self.rows - end, columns, block)
                with self.function.when((item == 0) & (column < steps)):
                    factor(matrix, column, columns)

    def thin_lu(self) -> None:
        with self._tasks(self.schedule.sections[0]) as (matrix, _):
            panel, pivots = self._matrix(0, matrix), self._pointer(self.form.parts, matrix)
            factor_panel(self.function, self.form, panel, 0, self.columns, self.rows, pivots)

    def _reflect(self, matrix: Value, x: Matrix, columns: Value, first: Value, count: Value) -> None:
        """Applies a block of reflectors, which are the last two arrays. Any that fill no group go one by one."""
        function, product_form, length = self.function, self.schedule.product_form, self.columns
        *_, vectors, taus = self._matrices(matrix)
        if product_form is None:
            reflect_columns(function, self.form, x, columns, length, vectors, taus, first, count)
            return
        size, work = self.schedule.work_pitch, self._work(block_reflection.work_rows(product_form))(matrix)
        grouped = count - count % size

        def in_groups() -> None:
            with function.loop(0, grouped, size) as done:
                start = first + (done if self.form.conjugates else grouped - size - done)
                block_reflection.reflect_group(function, product_form, x, columns, length, vectors, taus, start, work)

        if self.form.conjugates:
            in_groups()
        reflect_columns(function, self.form, x, columns, length, vectors, taus, first + grouped, count - grouped)
        if not self.form.conjugates:
            in_groups()

    def qr(self) -> None:
        """Its steps are those of `lu`. Here a row of the operand is a column of the matrix."""
        (first, *later), block, form = self.schedule.sections, self.block, self.form
        count, length = self.rows, self.columns
        with self._tasks(first) as (matrix, _):
            a, taus = self._matrices(matrix)
            factor_qr(self.function, form, a, 0, min(block, count), length, taus)
        if not later:
            return
        with (
            self._blocks(0, min(count - block, length), block) as (outer, _),
            self._queue(later[0], _ceil_div(count - block - outer, block)) as (matrix, item),
        ):
            start, a, taus = self.kernel.here(outer), self._matrix(0, matrix), self._matrix(1, matrix)
            column = start + (item + 1) * block
            end, reflectors = minimum(column + block, count), minimum(length - start, block)
            self._reflect(matrix, a.at(column), end - column, start, reflectors)
            with self.function.when(item == 0):
                factor_qr(self.function, form, a, column, end, length, taus)

    def reflect(self) -> None:
        """Each task takes some columns through every block of reflectors."""
        (section,), block, width = self.schedule.sections, self.block, self.schedule.width
        reflectors = self.hero.operands[-1].shape.dimensions[-1]
        with self._tasks(section) as (matrix, task):
            last = section.tasks // self.batch - 1
            # The columns of the identity take work in proportion to their number, so long tasks alternate with short.
            first = select(task % 2 == 0, last - task // 2, task // 2) * width
            end = minimum(first + width, self.rows)
            wanted = least(end, reflectors) if self.hero["starts_as_identity"] else reflectors
            with self._blocks(0, wanted, block) as (done, _):
                start = done if self.form.conjugates else (wanted - 1) // block * block - done
                self._reflect(
                    matrix, self._matrix(0, matrix).at(first), end - first, start, minimum(wanted - start, block)
                )

    def _sweeps(self, steps: int, begin: _Phase, *phases: tuple[_Phase, _Phase]) -> None:
        """Each step takes turns at a sweep, in shares, and at the serial work that follows it."""
        first, *later = self.schedule.sections
        work = self._work(two_sided.Y + self.schedule.shares)
        with self._tasks(first) as (matrix, _):
            two_sided.clear(self.function, self.form, own := work(matrix), self.columns)
            begin(matrix, own, 0, 0)
            if not later:
                with self._blocks(0, steps, 1) as (step, _):
                    for phase in itertools.chain(*phases):
                        phase(matrix, own, step, 0)
        if later:
            with self._blocks(0, steps, 1) as (step, _):
                for phase, section in zip(itertools.chain(*phases), itertools.cycle([*later, first])):
                    with self._tasks(section) as (matrix, share):
                        phase(matrix, work(matrix), self.kernel.here(step), share)

    def hessenberg(self) -> None:
        form, size, shares = self.form, self.rows, self.schedule.shares

        def begin(matrix: Value, work: Matrix, step: Count, _: Count) -> None:
            a, taus = self._matrices(matrix)
            two_sided.begin_step(self.function, form, a, step, step + 1, size, taus, work)

        def sweep(matrix: Value, work: Matrix, step: Count, share: Count) -> None:
            two_sided.sweep(self.function, form, self._matrix(0, matrix), step, size, work, share, shares)

        def end(matrix: Value, work: Matrix, step: Count, _: Count) -> None:
            two_sided.end_step(self.function, form, step, size, self._matrix(1, matrix), work, shares)
            begin(matrix, work, step + 1, 0)

        self._sweeps(size - 1, begin, (sweep, end))

    tridiagonal = hessenberg

    def bidiagonal(self) -> None:
        form, count, length, shares = self.form, self.rows, self.columns, self.schedule.shares

        def begin(matrix: Value, work: Matrix, step: Count, _: Count) -> None:
            a, taus, *_others = self._matrices(matrix)
            two_sided.begin_step(self.function, form, a, step, step, length, taus, work)

        def sweep(routine: Callable[..., None], matrix: Value, work: Matrix, step: Count, share: Count) -> None:
            routine(self.function, form, self._matrix(0, matrix), step, count, length, work, share, shares)

        def middle(matrix: Value, work: Matrix, step: Count, _: Count) -> None:
            a, *reflectors = self._matrices(matrix)
            bidiagonal.reflect_row(self.function, form, a, step, count, work, *reflectors)

        def end(matrix: Value, work: Matrix, step: Count, _: Count) -> None:
            right_taus = self._matrix(3, matrix)
            bidiagonal.end_bidiagonal_step(self.function, form, step, count, length, work, right_taus, shares)
            begin(matrix, work, step + 1, 0)

        left, right = (functools.partial(sweep, x) for x in (bidiagonal.sweep_from_left, bidiagonal.sweep_from_right))
        self._sweeps(count - 1, begin, (left, middle), (right, end))


def _ceil_div(count: Value, divisor: int) -> Value:
    return (count + (divisor - 1)) // divisor
