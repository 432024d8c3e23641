"""Chooses the axis that a nest's vectors run along, and how wide they are.

`Axes` splits and merges the dimensions until each read has a constant stride along as many axes as it can. Each axis
is then priced, in instructions for one point, as the vectors' axis, and the cheapest wins. A read costs one
instruction where it is contiguous, a few shuffles at a short stride, and two for each lane where it must be gathered.

For `x.T + y` on f32[512,512] with 16 lanes, the results are contiguous along the second axis, and `x` along the first:

    along the first axis:   x is 1 load, y is gathered (32), the store is scattered (24), 1 add: 58 / 16 = 3.6
    along the second axis:  x is transposed in register tiles (6), y is 1 load, 1 store, 1 add:   9 / 16 = 0.56

A reduction's lanes hold either several results, each of which takes its terms in order, or the terms of one result.
The second reorders them, so it is a candidate only where the reducer allows that.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from xlacore.backends.cpu.loops.interior import interior_guard
from xlacore.backends.cpu.loops.live_points import live_terms
from xlacore.backends.cpu.loops.nest import (
    TRANSPOSED_STEPS,
    Nest,
    Vectors,
    is_scattered,
    is_transposed,
    later_terms,
    shifted,
)
from xlacore.backends.cpu.machine import Machine
from xlacore.codegen.addressing import LINE_BYTES, MAX_SHUFFLED_VECTORS
from xlacore.codegen.axes import Axes
from xlacore.codegen.reducer import Reducer, Reordering
from xlacore.hlo.index import ZERO, Index, Point, flatten
from xlacore.hlo.indexing import Read, Trace, free_point, reduced_point, reduced_sizes
from xlacore.hlo.ir import Instruction
from xlacore.integer_math import ceil_div, ceil_power_of_two, round_up
from xlacore.passes.concatenation import UNROLLED_ELEMENTS
from xlacore.passes.fusion.rules import operation_cost
from xlacore.passes.reductions import SEQUENTIAL_TERMS
from xlacore.shape import Dimensions

# Prices, in instructions.
_BROADCAST = 0.5  # A read that is the same in every lane. About half of these leave the loop.
_GATHERED_LANE = 2  # An address and a load.
_SCATTERED_LANE = 1.5  # A store, and an extraction that half the lanes can fold into it.
_TRANSPOSED_VECTOR = 6  # A load, four levels of shuffles, and the way through the stack.
_SCALAR_TERM = 4  # The wait for the one accumulator.

# A register tile of more rows than this would not fit the registers of any machine.
_MAX_TRANSPOSED_LANES = 16
# From this many operations, a second copy of a loop's body costs more to compile than masks cost to run. Masks
# for strided reads need shuffles of their own, so there the body must be much longer.
_MASKED_OPERATIONS, _MASKED_STRIDED_OPERATIONS = 8, 64
# A spread reduction of fewer vectors than this is mostly tail, so it is always masked.
_LEAST_UNMASKED_VECTORS = 4
# LLVM's time grows with the operations in a nest's bodies. These bound what each kind of copying may make of them.
_UNROLLED_POINTWISE, _UNROLLED_TERMS, _CUT_AT_EDGES, _WIDENED_POINTWISE, _WIDENED_TERMS = 600, 256, 60, 1000, 64
# An axis this long may be divided among tasks, and then its loop cannot be cut at edges.
_DIVIDED_LENGTH = 4096
_INTERIOR_VECTORS = 8  # In a row of fewer, the two at its ends take most of the time either way.
# A chain of this many operations outruns the processor's reordering, so several registers go side by side,
# where there are enough elements to repay compiling them.
_LONG_CHAIN, _WIDENED_ELEMENTS = 20, 1 << 14
_REPEATED_OPERATIONS, _REPEATED_ELEMENTS = 128, 256  # In a loop fewer elements repay it, unless the body is long.
_REGISTERS_PER_CHAIN = 8  # What one copy of such a chain keeps live.
_MOST_CHAINS, _SPILLED_ELEMENTS = 4, 1 << 20  # With 16 registers four spill, and gain a tenth for longer compiles.
_ACCUMULATORS = 4  # They hide the latency of an addition.
_LIVE_ACCUMULATORS = 2  # Where whole vectors are skipped, shorter ones waste less.
_PEELED_TERMS = 1 << 16  # Fewer do not repay compiling a second body.
_COLUMN_BYTES = 4 * LINE_BYTES  # Read from each row before the next. Less leaves the prefetchers behind.
_WASTED_SHARE = 8  # Wider vectors may leave at most an eighth of the lanes idle.


class Box(NamedTuple):
    """The points that a nest covers. If `is_ragged`, the first size is only a bound."""

    origin: Point
    sizes: Dimensions
    is_ragged: bool = False
    # If it takes only so many indices of a reduction's first dimension.
    first_term: Index = ZERO
    terms: int = 0


class Preference(NamedTuple):
    """How an alternative departs from the estimates."""

    rank: int = 0  # Among the candidates, cheapest first.
    registers: int | None = None  # That one vector spans.
    is_repeated: bool = False  # Whether a loop runs the nest often enough to repay a longer body for few elements.


def pointwise_nest(
    machine: Machine,
    stages: Sequence[Instruction],
    sources: Container[Instruction],
    box: Box,
    preference: Preference,
    destination: Dimensions | None = None,
) -> Nest:
    """The stages are written to arrays of their own dimensions, unless a `destination` gives others."""

    def visit(trace: Trace, point: Point) -> list[Index]:
        point = shifted(box.origin, point)
        trace.follow(*(Read(stage, point) for stage in stages))
        return [flatten(point, destination or stages[0].shape.dimensions)]

    axes = Axes([box.sizes], visit, sources, box.is_ragged)
    vectors = _preferred(_pointwise_candidates(machine, axes, len(stages)), preference)
    is_contiguous = vectors.axis is not None and axes.writes[0].strides[vectors.axis] == 1
    if is_contiguous and vectors.transposed_axis is None:
        most = preference.registers or registers_side_by_side(
            machine, axes.operations, stages[0].shape.size, preference.is_repeated
        )
        vectors = _side_by_side(vectors, axes, min(most, _WIDENED_POINTWISE // max(axes.operations, 1)))
    bytes_per_point = axes.bytes_read() + sum(stage.shape.element_type.itemsize for stage in stages)
    nest = Nest(stages, axes, vectors, _cycles(machine, axes, vectors, bytes_per_point), bytes_per_point, False)
    if vectors.axis is None or vectors.transposed_axis is not None:
        return nest
    if _interior_pays(axes, vectors) and interior_guard(stages, sources, shifted(box.origin, free_point(box.sizes))):
        return nest._replace(has_interior_body=True, masks_every_vector=machine.target.has_masked_loads)
    copies = math.prod(axes.sizes[axis] for axis in vectors.unrolled_axes)
    return nest._replace(
        masks_every_vector=not vectors.unrolled_axes and _masks_pay(machine, axes, vectors.axis, axes.operations),
        edges=frozenset(axes.edges[vectors.axis] if axes.operations * copies <= _CUT_AT_EDGES else ()),
    )


def registers_side_by_side(machine: Machine, operations: int, elements: int, is_repeated: bool) -> int:
    """How many should go through a pointwise body of so many operations."""
    is_short_step = is_repeated and operations <= _REPEATED_OPERATIONS
    if operations < _LONG_CHAIN or elements < (_REPEATED_ELEMENTS if is_short_step else _WIDENED_ELEMENTS):
        return 1
    return _MOST_CHAINS if elements >= _SPILLED_ELEMENTS else machine.vector_registers // _REGISTERS_PER_CHAIN


def _side_by_side(vectors: Vectors, axes: Axes, most_registers: int) -> Vectors:
    """A row that fits is one vector, of any number of registers."""
    if vectors.axis is not None and (size := axes.sizes[vectors.axis]) <= most_registers * vectors.lanes:
        return vectors._replace(lanes=round_up(size, vectors.lanes))
    return _widened(vectors, axes, most_registers)


def _pointwise_candidates(machine: Machine, axes: Axes, stores: int) -> Iterator[Vectors]:
    yield Vectors(axes.operations + len(axes.reads) + stores)
    natural_lanes = axes.natural_lanes(machine.target)
    for axis in reversed(range(len(axes.sizes))):
        size = axes.sizes[axis]
        # Short axes inside this one are unrolled, and their results interleaved, so that whole vectors are stored.
        unrolled = tuple(range(axis + 1, len(axes.sizes)))
        copies = math.prod(axes.sizes[k] for k in unrolled)
        stores_vectors = axes.writes[0].strides[axis] == copies <= UNROLLED_ELEMENTS
        if not stores_vectors or (unrolled and copies * axes.operations > _UNROLLED_POINTWISE):
            stores_vectors, unrolled = False, ()
        across = _longest_transposable(axes, axis) if stores_vectors and copies <= max(TRANSPOSED_STEPS) else None
        if across is None:
            lanes = _lanes_for(size, natural_lanes)
        else:  # A register tile's rows are whole cache lines.
            lanes = _lanes_for(size, min(natural_lanes * LINE_BYTES // machine.vector_bytes, _MAX_TRANSPOSED_LANES))
        cost = axes.operations + stores * (copies if stores_vectors else _SCATTERED_LANE * lanes)
        cost += _read_cost(axes, axis, across, lanes)
        # A choice among parts along an unrolled axis is made when the code is generated.
        cost += sum(1 for test in axes.tests if not any(test.strides[k] != 0 for k in unrolled))
        yield Vectors(cost * ceil_div(size, lanes) / size, axis, lanes, across, unrolled)


def _interior_pays(axes: Axes, vectors: Vectors) -> bool:
    """Whether there are borders along the vectors' axis where the loop cannot be cut, which is faster still."""
    axis = vectors.axis
    if axis is None or vectors.unrolled_axes or axes.operations > _CUT_AT_EDGES:
        return False
    size = axes.sizes[axis]
    is_uncut = size >= _DIVIDED_LENGTH or not axes.edges[axis]
    return is_uncut and size >= _INTERIOR_VECTORS * vectors.lanes and any(test.strides[axis] for test in axes.tests)


def _longest_transposable(axes: Axes, axis: int) -> int | None:
    outer = [k for k in range(axis) if any(is_transposed(access, axis, k) for access in axes.reads)]
    return max(outer, key=axes.sizes.__getitem__, default=None)


def reduction_nest(
    machine: Machine, reduce: Instruction, sources: Container[Instruction], box: Box, preference: Preference
) -> Nest:
    reducer = Reducer(reduce)

    def visit(trace: Trace, point: Point) -> list[Index]:
        kept = shifted(box.origin, point)
        term = reduced_point(reduce, kept, later_terms(point[len(kept) :], box.first_term))
        trace.follow(*(Read(operand, term) for operand in reducer.inputs))
        return [flatten(kept, next(reduce.shape.leaves()).dimensions)]

    axes = Axes(
        [box.sizes, (box.terms, *reduced_sizes(reduce)[1:]) if box.terms else reduced_sizes(reduce)],
        visit,
        sources,
        box.is_ragged,
    )
    combining = sum(map(operation_cost, reducer.computation.instructions))
    operations = axes.operations + combining
    # Then no tile's size changes a sum of columns.
    in_order = bool(box.terms) and axes.first_group > 0 and reducer.terms <= SEQUENTIAL_TERMS
    vectors = _preferred(_reduction_candidates(machine, axes, reducer, combining, in_order), preference)
    live = live_terms(reduce) if not box.terms and len(axes.sizes) == 1 and vectors.axis is not None else None
    if len(axes.sizes) > axes.first_group and _has_interleaved_terms(axes, vectors, operations):
        vectors = vectors._replace(unrolled_axes=(len(axes.sizes) - 1,))
    elif vectors.transposed_axis is None:
        budget = _WIDENED_TERMS if reducer.monoids else _WIDENED_TERMS // 2  # An argmax keeps twice the registers.
        wanted = _ACCUMULATORS
        if vectors.axis is not None and any(is_scattered(access, vectors.axis) for access in axes.reads):
            wanted = 1  # Gathering a vector takes longer than adding one.
        elif live:
            wanted = _LIVE_ACCUMULATORS
        elif vectors.axis is not None and vectors.axis < axes.first_group and reducer.monoids:
            wanted = min(_COLUMN_BYTES // machine.vector_bytes, machine.vector_registers // 2)
        wide = _widened(vectors, axes, min(preference.registers or wanted, budget // max(operations, 1)))
        vectors, operations = wide, operations * wide.lanes // vectors.lanes
    # Around a loop over terms, a second body would copy that whole loop.
    masks = machine.target.has_avx512
    if vectors.axis is not None and vectors.axis >= axes.first_group:
        is_short = axes.sizes[vectors.axis] < _LEAST_UNMASKED_VECTORS * vectors.lanes
        # A masked term also needs a select, which doubles the price of masks.
        masks = (masks and is_short and not _gathers_regularly(axes, vectors.axis)) or _masks_pay(
            machine, axes, vectors.axis, operations // 2
        )
    bytes_per_point = axes.bytes_read()
    cycles = _cycles(machine, axes, vectors, bytes_per_point)
    # The last block of a long reduction is padded. That guard would make every block three times as slow on AVX2.
    padded = (k for k in axes.padded_at_last if k < axes.first_group and k != vectors.axis and axes.sizes[k] > 2)
    peeled = min(padded, default=None) if math.prod(axes.sizes) >= _PEELED_TERMS else None
    nest = Nest([reduce], axes, vectors, cycles, bytes_per_point, masks)
    return nest._replace(live=live, peeled_axis=peeled, is_resumed=bool(box.terms))


def _reduction_candidates(
    machine: Machine, axes: Axes, reducer: Reducer, combining: int, in_order: bool
) -> Iterator[Vectors]:
    kept, reduced = range(axes.first_group), range(axes.first_group, len(axes.sizes))
    is_long = reducer.terms > SEQUENTIAL_TERMS
    if in_order or reducer.reordering is Reordering.FORBIDDEN:
        allowed = [*kept]
    elif reducer.reordering is Reordering.ROUNDS and is_long:  # It stays accurate only by being spread over lanes.
        allowed = [*reduced]
    else:
        allowed = [*kept, *reduced]
    operations = axes.operations + combining
    if not (is_long and allowed):
        yield Vectors(_SCALAR_TERM + operations + len(axes.reads))
    natural_lanes = axes.natural_lanes(machine.target)
    for axis in allowed:
        size, across = axes.sizes[axis], None
        if axis in kept and reduced and any(is_transposed(access, axis, reduced[-1]) for access in axes.reads):
            across = reduced[-1]
        lanes = _lanes_for(size, natural_lanes if across is None else min(natural_lanes, _MAX_TRANSPOSED_LANES))
        if axis in kept:
            per_result = 1 if axes.writes[0].strides[axis] == 1 else 2  # Its store.
        else:
            per_result = 2 * (1 + combining) * lanes.bit_length()  # Halving the lanes, each step waiting on the last.
        per_vector = operations + _read_cost(axes, axis, across, lanes)
        yield Vectors(per_vector * ceil_div(size, lanes) / size + per_result / reducer.terms, axis, lanes, across)


def _has_interleaved_terms(axes: Axes, vectors: Vectors, operations: int) -> bool:
    """Whether each result's few terms lie side by side, like x, y and z. Unrolled, they share their loads."""
    axis, terms = vectors.axis, axes.sizes[-1]
    if axis is None or axis >= axes.first_group or vectors.transposed_axis is not None:
        return False
    if terms > MAX_SHUFFLED_VECTORS or terms * operations > _UNROLLED_TERMS:
        return False
    return any((access.strides[axis], access.strides[-1]) == (terms, 1) for access in axes.reads)


def _preferred(candidates: Iterator[Vectors], preference: Preference) -> Vectors:
    ranked = sorted(candidates, key=lambda vectors: vectors.instructions)
    return ranked[min(preference.rank, len(ranked) - 1)]


def _lanes_for(size: int, most: int) -> int:
    return min(most, ceil_power_of_two(size))


def _read_cost(axes: Axes, axis: int, across: int | None, lanes: int) -> float:
    """The instructions that load everything for one vector along the axis."""
    cost = 0.0
    for access in axes.reads:
        if across is not None and is_transposed(access, axis, across):
            cost += _TRANSPOSED_VECTOR * lanes / min(lanes, axes.sizes[across])
        elif is_scattered(access, axis):
            cost += _GATHERED_LANE * lanes
        elif stride := access.strides[axis]:
            cost += 2 * abs(stride) - 1  # A load for each vector that it spans, and a shuffle for each but the first.
        else:
            cost += _BROADCAST
    return cost


def _widened(vectors: Vectors, axes: Axes, most_registers: int) -> Vectors:
    """With vectors that span more registers, as long as few of the last one's lanes are idle."""
    size = 0 if vectors.axis is None else axes.sizes[vectors.axis]
    lanes = vectors.lanes
    while 2 * lanes <= min(size, most_registers * vectors.lanes) and -size % (2 * lanes) <= size // _WASTED_SHARE:
        lanes *= 2
    return vectors._replace(lanes=lanes)


def _masks_pay(machine: Machine, axes: Axes, axis: int, operations: int) -> bool:
    """Whether one masked body is better than two. Only AVX-512 has masks that cost next to nothing."""
    is_strided = any(access.strides[axis] not in (0, 1, None) for access in axes.reads)
    least = _MASKED_STRIDED_OPERATIONS if is_strided else _MASKED_OPERATIONS
    return machine.target.has_avx512 and operations >= least and not _gathers_regularly(axes, axis)


def _gathers_regularly(axes: Axes, axis: int) -> bool:
    """Without a mask, such a read is scalar loads at fixed distances, which take half as long as a gather."""
    return any(access.strides[axis] is not None and is_scattered(access, axis) for access in axes.reads)


def _cycles(machine: Machine, axes: Axes, vectors: Vectors, bytes_per_point: float) -> float:
    """Arithmetic and memory overlap, so the slower one counts."""
    arithmetic = vectors.instructions / machine.throughput.instructions
    return math.prod(axes.sizes) * max(arithmetic, bytes_per_point / machine.throughput.streamed_bytes)
