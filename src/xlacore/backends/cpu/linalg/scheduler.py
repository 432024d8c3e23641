"""Schedules a `linalg` op: its register tile, its blocks and its tasks.

A small matrix is one block and one task. A large one is factored in steps, each of which factors one block and updates
the rest in tasks. Blocks decide the order of sums, so they depend on the shape and the caches alone, and there is no
alternative.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from xlacore.backends.cpu.linalg import block_reflection, two_sided
from xlacore.backends.cpu.linalg.routines import Form
from xlacore.backends.cpu.machine import Machine
from xlacore.backends.cpu.schedule import PARALLEL_CYCLES, STACK_BYTES, Schedule, Section
from xlacore.codegen.addressing import LINE_BYTES
from xlacore.element_type import ElementType
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.lowered import hero_of
from xlacore.integer_math import ceil_div, floor_power_of_two, round_up

# By the vector registers and the parts of a number. The sums, one row of vectors and a multiplier fill the registers.
_TILES = {(32, 1): (8, 3), (32, 2): (4, 2), (16, 1): (4, 3), (16, 2): (4, 1), (8, 1): (4, 1), (8, 2): (2, 1)}
_REFLECTED_COLUMNS = 4  # With as many sums, a pass is bound by its stores and not by the latency of its additions.
_COLUMNS_IN_CACHE = 16  # Such passes keep up with products while the first-level cache holds so many columns.
_LONG_VECTORS = 32  # A column of so many is hardly longer for being padded to several more.
_CROWDED_BYTES = 1024  # Rows that lie a multiple of this apart share few of the first-level cache's sets.
_STEP_CYCLES = 100  # The chain from one pivot or reflector to the next: a search or a root, and a division.
_PIVOT_PRODUCTS = 16  # To search a column for its pivot and to divide it takes as long as so many products with it.
_MOST_WORK_BYTES = STACK_BYTES // 2  # A kernel and its task may both have a work matrix.
_LEAST_SHARED_CYCLES = (
    120_000  # A shorter factorisation would spend what threads save on passing its blocks among them.
)
_LEAST_STEPS = 8  # The first block is factored by one thread, and so should be a small part.
_AMPLE_BATCH = 8  # So many matrices are tasks enough, if each fits in the cache.
_TASKS_FOR_EACH_CORE = 4
_IDENTITY_COLUMNS = 16  # A few tiles, which share each block of reflectors.
_SWEEP_REGISTERS = 8  # For each column: three multipliers, a sum and the column itself, and its part of what all share.
_SHARE_COLUMNS = 96  # One thread adds up a row for each share, which should be little beside a share's own columns.


@dataclass(frozen=True, eq=False, repr=False)
class LinalgSchedule(Schedule):
    """Each section after the first runs once in each step, and has the cycles of an average one."""

    algorithm: str
    form: Form
    block: int = 1  # The pivots or reflectors of one step.
    steps: int = 0
    width: int = 0  # The columns of a task that solves or reflects.
    cached_rows: int = 0  # Of a block of multipliers, which stay in the second-level cache.
    shares: int = 1  # Of a sweep.
    work_pitch: int = 0  # Of LU's transposed panel, a reduction's vectors, or the products with reflectors.
    work_is_on_stack: bool = True
    product_form: Form | None = None  # If groups of reflectors are applied as products.

    @property
    def cycles(self) -> float:
        return self.sections[0].cycles + self.steps * sum(section.cycles for section in self.sections[1:])

    def describe(self) -> Iterator[str]:
        form = self.form
        yield f"{self.algorithm} in blocks of {self.block}" + f", with {self.steps} steps of tasks" * bool(self.steps)
        if self.product_form:
            yield f"applies {self.work_pitch} reflectors at a time, as products"
        if self.width:
            yield f"{self.width} columns in each task"
        yield f"register tiles of {form.tile_rows} rows by {form.tile_vectors} vectors of {form.lanes} lanes"


def padded_length(length: int, element_type: ElementType, machine: Machine, algorithm: str) -> int:
    """The pitch for rows of so many elements."""
    vectors = _vectors_at_once(length, element_type, machine) if algorithm in ("qr", "reflect") else 1
    vector = vectors * machine.lanes(element_type)
    pitch = round_up(length, vector)
    is_crowded = pitch * element_type.itemsize % _CROWDED_BYTES == 0
    return pitch + is_crowded * max(LINE_BYTES // element_type.itemsize, vector)


def _vectors_at_once(length: int, element_type: ElementType, machine: Machine) -> int:
    return 1 if length < _LONG_VECTORS * machine.lanes(element_type) else 2


def schedule_linalg(fusion: Instruction, machine: Machine) -> Iterator[Schedule]:
    scheduler = _Scheduler(hero_of(fusion), machine)
    yield getattr(scheduler, scheduler.algorithm)()


class _Scheduler:
    """It has a method for each algorithm."""

    def __init__(self, hero: Instruction, machine: Machine) -> None:
        self.hero, self.machine, self.algorithm = hero, machine, hero["algorithm"]
        self.type, (self.batch, self.rows, _) = hero.operands[0].shape.element_type, hero.operands[0].shape.dimensions
        self.parts: int = hero["parts"]
        self.columns: int = hero["columns"]
        self.lanes, self.element_bytes = machine.lanes(self.type), self.type.itemsize * self.parts

    def _cycles(self, products: float, chained_steps: int) -> float:
        """For the whole batch, from the counts for one matrix."""
        rate = self.lanes * self.machine.throughput.multiply_adds
        return self.batch * (products * self.parts**2 / rate + chained_steps * _STEP_CYCLES)

    def _elimination_form(self, conjugates: bool = False) -> Form:
        tile = _TILES[self.machine.vector_registers, self.parts]
        return Form(self.type, self.parts, self.lanes, *tile, conjugates and self.parts == 2)

    def _most_terms(self, form: Form) -> int:
        """A strip of so many rows fills half of the first-level cache. They are whole strips, as columns."""
        return max(self.machine.caches.first // 2 // (form.strip * self.element_bytes) // form.strip, 1) * form.strip

    def _cached_rows(self, form: Form, terms: int) -> int:
        return round_up(ceil_div(self.machine.far_bytes, terms * self.element_bytes), form.tile_rows)

    def _is_one_task(self, cycles: float) -> bool:
        is_cached = self.rows * self.columns * self.element_bytes <= self.machine.caches.second // 2
        return cycles < _LEAST_SHARED_CYCLES * self.batch or (self.batch >= _AMPLE_BATCH and is_cached)

    def _elimination_block(self, form: Form, cycles: float) -> int:
        if self._is_one_task(cycles):
            return self.columns
        return min(round_up(ceil_div(self.columns, _LEAST_STEPS), form.strip), self._most_terms(form))

    def _task_width(self, columns: int, unit: int, most: int) -> int:
        """Columns are independent, so the cores may decide how many go together."""
        tasks = ceil_div(_TASKS_FOR_EACH_CORE * self.machine.cores, self.batch)
        return min(round_up(ceil_div(columns, tasks), unit), most)

    def solve(self) -> LinalgSchedule:
        form = self._elimination_form(self.hero["conjugates"])
        most = self._most_terms(form)
        block, width = self.rows if self.rows < 2 * most else most, self._task_width(self.columns, form.strip, most)
        cycles = self._cycles(self.rows**2 * round_up(self.columns, self.lanes) / 2, self.rows // 4)
        section = Section(self.batch * ceil_div(self.columns, width), cycles)
        return LinalgSchedule((section,), "solve", form, block, width=width, cached_rows=self._cached_rows(form, block))

    def cholesky(self) -> LinalgSchedule:
        form, size = self._elimination_form(conjugates=True), self.rows
        cycles = self._cycles(size**3 / 6, size)
        block = min(self._elimination_block(form, cycles), size)
        first, steps = Section(self.batch, self._cycles(block**3 / 6, block)), ceil_div(size, block) - 1
        if not steps:
            return LinalgSchedule((first,), "cholesky", form, block)
        solving = Section(self.batch * ceil_div(size - block, form.strip), self._cycles(block**2 * size / 4, 0))
        updating = Section(self.batch * steps**2, max((cycles - first.cycles) / steps - solving.cycles, solving.cycles))
        return LinalgSchedule((first, solving, updating), "cholesky", form, block, steps)

    def _by_column_blocks(self, form: Form, cycles: float, block: int, columns: int, diagonal: int) -> LinalgSchedule:
        if columns <= block:
            return LinalgSchedule((Section(self.batch, cycles),), self.algorithm, form, block)
        blocks, steps = ceil_div(columns, block), ceil_div(diagonal, block)
        sections = Section(self.batch, cycles / blocks / steps), Section(self.batch * (blocks - 1), cycles / steps)
        return LinalgSchedule(sections, self.algorithm, form, block, steps)

    def lu(self) -> LinalgSchedule:
        form, (shorter, longer) = self._elimination_form(), sorted((self.rows, self.columns))
        cycles = self._cycles(shorter**2 * (longer - shorter / 3) / 2, 2 * shorter)
        block, pitch = self._elimination_block(form, cycles), padded_length(self.rows, self.type, self.machine, "lu")
        return replace(
            self._by_column_blocks(form, cycles, block, self.columns, shorter),
            cached_rows=self._cached_rows(form, block),
            work_pitch=pitch,
            work_is_on_stack=self.lanes * pitch * self.element_bytes <= _MOST_WORK_BYTES,
        )

    def thin_lu(self) -> LinalgSchedule:
        section = Section(self.batch, self._cycles(self.rows * self.columns * (self.rows + _PIVOT_PRODUCTS), self.rows))
        return LinalgSchedule((section,), "thin_lu", self._elimination_form(), self.rows)

    def _reflection_form(self, conjugates: bool) -> Form:
        columns = _REFLECTED_COLUMNS // (self.parts if self.machine.vector_registers < 32 else 1)
        vectors = _vectors_at_once(self.columns, self.type, self.machine)
        return Form(self.type, self.parts, self.lanes, columns, vectors, conjugates)

    def _cached_columns(self, form: Form) -> int:
        """So many columns, and as many reflectors, stay in the second-level cache."""
        return round_up(ceil_div(self.machine.far_bytes, self.columns * self.element_bytes), form.tile_rows)

    def _reflection_cycles(self, passes: float, form: Form) -> float:
        """A pass takes two products for each element of a column, and then waits for their sum."""
        return self._cycles(2 * passes * self.columns, int(passes) // form.tile_rows // 2)

    def _takes_products(self, reflectors: int) -> bool:
        is_long = self.columns * self.element_bytes * _COLUMNS_IN_CACHE > self.machine.caches.first
        return is_long and min(reflectors, self.rows) >= 2 * block_reflection.BLOCK

    def _with_products(self, schedule: LinalgSchedule) -> LinalgSchedule:
        form = self._elimination_form()._replace(conjugates=schedule.form.conjugates)
        return replace(schedule, product_form=form, work_pitch=block_reflection.group_size(form))

    def qr(self) -> LinalgSchedule:
        form, reflectors = self._reflection_form(conjugates=True), min(self.rows, self.columns)
        cycles = self._reflection_cycles(reflectors * (self.rows - reflectors / 2 + _REFLECTED_COLUMNS), form)
        if self._takes_products(reflectors):
            return self._with_products(
                self._by_column_blocks(form, cycles, block_reflection.BLOCK, self.rows, reflectors)
            )
        block = min(round_up(ceil_div(self.rows, _LEAST_STEPS), form.tile_rows), self._cached_columns(form))
        block = self.rows if self._is_one_task(cycles) else block
        return self._by_column_blocks(form, cycles, block, self.rows, reflectors)

    def reflect(self) -> LinalgSchedule:
        form, reflectors = self._reflection_form(self.hero["conjugates"]), self.hero.operands[-1].shape.dimensions[-1]
        block, cycles = self._cached_columns(form), self._reflection_cycles(reflectors * self.rows, form)
        width = self._task_width(self.rows, form.tile_rows, block)
        if takes_products := self._takes_products(reflectors):
            block = width = block_reflection.BLOCK
        elif self.hero["starts_as_identity"]:  # A task skips reflectors past its columns, which shows if one is NaN.
            width = min(_IDENTITY_COLUMNS, block)
        section = Section(self.batch * ceil_div(self.rows, width), cycles)
        schedule = LinalgSchedule((section,), "reflect", form, block, width=width)
        return self._with_products(schedule) if takes_products else schedule

    def _sweeps(self, products: float, sweeps: int = 1) -> LinalgSchedule:
        """For so many products for each element in each step."""
        count, pitch = self.rows, self.hero.operands[0].shape.dimensions[-1]
        columns = min(max(self.machine.vector_registers // _SWEEP_REGISTERS // self.parts, 1), self.lanes)
        form = Form(self.type, self.parts, self.lanes, columns, 1, is_hermitian=self.algorithm == "tridiagonal")
        cycles = self._cycles(products * count**2 * self.columns, 4 * sweeps * count)
        shares = 1 if self._is_one_task(cycles) else floor_power_of_two(ceil_div(count, _SHARE_COLUMNS))
        alone = LinalgSchedule((Section(self.batch, cycles),), self.algorithm, form, work_pitch=pitch)
        if shares == 1 or cycles / count / sweeps < PARALLEL_CYCLES:
            return replace(alone, work_is_on_stack=(two_sided.Y + 1) * pitch * self.element_bytes <= _MOST_WORK_BYTES)
        serial = Section(self.batch, self._cycles(0, 4), is_serial=True)
        sections = serial, Section(self.batch * shares, cycles / count / sweeps)
        return replace(alone, sections=sections, steps=sweeps * count, shares=shares, work_is_on_stack=False)

    # A live element takes four products. On average half are live, or a third, or a triangle of that third.

    def hessenberg(self) -> LinalgSchedule:
        return self._sweeps(4 / 2)

    def bidiagonal(self) -> LinalgSchedule:
        return self._sweeps(4 / 3, sweeps=2)

    def tridiagonal(self) -> LinalgSchedule:
        return self._sweeps(4 / 6)
