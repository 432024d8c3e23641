"""Reductions. Several threads share one result's terms, and combine their totals through shuffles."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from xlacore.backends.cuda.kernels.arrays import DeviceArray
from xlacore.backends.cuda.kernels.entry import WARP
from xlacore.backends.cuda.kernels.kernel import UNROLLED_OPERATIONS, Kernel
from xlacore.backends.cuda.kernels.threads import State, below, clamped, holding, select_state
from xlacore.codegen.addressing import mask_of
from xlacore.codegen.elements import Elements
from xlacore.codegen.reducer import Reducer
from xlacore.codegen.values import Value
from xlacore.hlo.index import Guard, Index, Point, flatten, unflatten
from xlacore.hlo.indexing import Read, Trace, free_point, reduced_point, reduced_sizes
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.rules import other_dimensions
from xlacore.integer_math import ceil_div, ceil_power_of_two

_SECTOR_ELEMENTS = 8  # Beyond this stride, each element costs a whole sector of memory.
_STEPS_ALONG_ROW, _STEPS_DOWN_COLUMN = 8, 64


class Team(NamedTuple):
    """Threads of one block that work together: `size` of them, `stride` apart. It may write where the guard holds."""

    rank: Index
    size: int
    stride: int = 1
    guard: Guard = ()


def split_rank(rank: Index, size: int, middle: int, minor: int) -> tuple[Index, Index]:
    """Reads a thread's rank as (major, middle, minor); gives the middle, and the other two as one number."""
    upper, low = divmod(rank, minor)
    high, lane = divmod(upper, middle) if middle * minor < size else (Index.of(0), upper)
    return lane, high * minor + low


def costs_along(values: Sequence[Instruction], sources: Container[Instruction]) -> list[float]:
    """For each dimension of some arrays, what it costs to read them with neighbouring threads along it."""
    point = free_point(values[0].shape.dimensions)
    reads = Trace(sources).follow(*(Read(value, point) for value in values)).reads
    positions = [flatten(read.point, read.operand.shape.dimensions) for read in reads]
    costs = []
    for dimension, index in enumerate(point):
        strides = [position.stride(symbol) for symbol in index.terms for position in positions]  # type: ignore[arg-type]
        cost = sum(2 if stride is None else min(abs(stride), _SECTOR_ELEMENTS) for stride in strides)
        costs.append(cost - dimension / 1000 if index.terms else math.inf)  # The later of equals wins.
    return costs


def innermost(costs: Sequence[float], dimensions: Sequence[int]) -> float:
    """The cost along the last of some dimensions that has more than one element."""
    return next((costs[d] for d in reversed(dimensions) if costs[d] < math.inf), math.inf)


class Reduction:
    """The results that share their first `shared_rank` indices, by teams of `team_size`, `wanted` threads in all.

    `lanes` threads share each result. Along a row they are neighbours, and each takes neighbouring terms. Down a column
    they are `minor` apart, and those in between have the neighbouring results.
    """

    def __init__(
        self,
        kernel: Kernel,
        reduce: Instruction,
        sources: Container[Instruction],
        shared_rank: int,
        team_size: int,
        wanted: int,
    ) -> None:
        self._kernel, self._reduce = kernel, reduce
        self._reducer = reducer = Reducer(reduce)
        self._box = next(reduce.shape.leaves()).dimensions[shared_rank:]
        domain, results, terms = reducer.inputs[0].shape, math.prod(self._box), reducer.terms
        costs, kept = costs_along(reducer.inputs, sources), other_dimensions(domain.rank, reduce["dimensions"])
        is_row = innermost(costs, reduce["dimensions"]) < innermost(costs, kept[shared_rank:])
        width = kernel.width(domain.size)
        self._term_width = math.gcd(width, terms) if is_row else 1
        self._result_width = 1 if is_row else math.gcd(width, results)
        self.width = self._term_width * self._result_width
        self._groups, self._units = results // self._result_width, terms // self._term_width

        self._minor = 1 if is_row else min(ceil_power_of_two(self._groups), WARP, team_size)
        if is_row:
            lanes = max(ceil_div(self._units, _STEPS_ALONG_ROW), min(ceil_div(self._units, 2), _SECTOR_ELEMENTS))
        else:
            lanes = ceil_div(self._units, _STEPS_DOWN_COLUMN)
        lanes = ceil_power_of_two(lanes)
        while self._groups * lanes < wanted and 4 * lanes <= self._units:
            lanes *= 2
        self._lanes = min(lanes, team_size // min(self._minor, _SECTOR_ELEMENTS)) if reducer.may_reorder else 1
        self._minor = min(self._minor, team_size // self._lanes)
        self.steps = ceil_div(self._groups * self._lanes, team_size)
        self.terms_per_thread = ceil_div(self._units, self._lanes) * self.width  # In each step.

    def emit(self, elements: Elements, team: Team, corner: Point, step: Index, arrays: Sequence[DeviceArray]) -> None:
        """One of the `steps`. Every thread of the block must come here."""
        function, reducer, lanes, width = self._kernel.function, self._reducer, self._lanes, self._result_width
        lane, number = split_rank(team.rank, team.size, lanes, self._minor)
        group = step * (team.size // lanes) + number
        first = clamped(function, group, self._groups) * width
        points = [corner + unflatten(first + k, self._box) for k in range(width)]

        initials = [elements.at(initial, ()) for initial in reducer.initials]
        starts = reducer.identities(initials) if lanes > 1 else initials
        totals = self._accumulate(elements, points, lane, starts * width)
        for level in range(lanes.bit_length() - 1):
            others = function.exchange(totals, team.stride * self._minor << level)
            pairs = zip(self._each(totals), self._each(others), strict=True)
            totals = [x for own, other in pairs for x in reducer.merge(own, other)]

        with holding(function, team.guard + below(group, self._groups) + below(lane, 1)):
            results = self._each(totals)
            if lanes > 1:
                results = [reducer.finish(initials, result) for result in results]
            for array, values in zip(arrays, zip(*results, strict=True), strict=True):
                array.store(points, values)

    def _each(self, state: State) -> list[State]:
        """The state of each of a thread's results."""
        count = len(self._reducer.inputs)
        return [state[start : start + count] for start in range(0, len(state), count)]

    def _accumulate(self, elements: Elements, points: Sequence[Point], lane: Index, starts: State) -> State:
        function, width, sizes = self._kernel.function, self._term_width, reduced_sizes(self._reduce)

        def add(state: State, step: Index) -> State:
            unit = step * self._lanes + lane
            first, mask = clamped(function, unit, self._units) * width, mask_of(function, below(unit, self._units))
            after: list[Value] = []
            for point, total in zip(points, self._each(state), strict=True):
                for k in range(width):
                    term = reduced_point(self._reduce, point, unflatten(first + k, sizes))
                    total = self._reducer.combine(total, [elements.at(x, term) for x in self._reducer.inputs])
                after += total
            return after if mask is None else select_state(mask, after, state)

        steps = ceil_div(self._units, self._lanes)
        is_short = (
            steps <= MAX_ORDERED_TERMS and 4 * steps * self.width * self._kernel.operations <= UNROLLED_OPERATIONS
        )
        return self._kernel.fold(steps, starts, add, is_short)
