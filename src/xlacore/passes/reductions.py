"""Cuts long reductions into blocks, and adds f16 and bf16 in f32.

Blocks bound a sum's error, read memory in long runs, and give threads independent work. They depend on the
shape alone, so the result does not depend on the thread count.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xlacore.element_type import F32, S32, ElementType
from xlacore.hlo import compose
from xlacore.hlo.extremes import finds_extreme, prefers_greater
from xlacore.hlo.indexing import reduced_sizes
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.rules import other_dimensions, pick
from xlacore.hlo.reducers import identity, is_order_free, monoids, results_of
from xlacore.hlo.term import Term
from xlacore.integer_math import ceil_div, round_up
from xlacore.passes.algorithms.scalars import over_arrays

# The most terms that one accumulator takes in turn.
SEQUENTIAL_TERMS = 128
_STREAMS = _STRETCHES = 32
_CROWDED_STREAMS = 16  # Rows a whole number of pages apart all fall in one set of the first-level cache.
_ROW_TERMS = 4096
_CACHED_BYTES = 256 * 1024
_PAGE_BYTES = 4096
# An argmax has up to this many parts in all: four for each of 128 cores. The winners are compared one at a time.
_MOST_PARTS = 512
_LEAST_PART_ELEMENTS = 8192  # Merging its lanes then takes a few hundredths of a part's time.
_VECTOR_COLUMNS = 64  # Neighbouring results that one task takes side by side.


def _reduce(x: Instruction, initial: Instruction, dimensions: Sequence[int], opcode: str) -> Instruction:
    reducer = compose.binary_computation(opcode, x.shape.element_type)
    return make("reduce", x, initial, dimensions=dimensions, to_apply=reducer)


def split_reduction(
    reduce: Instruction, block_terms: Callable[[Instruction, Sequence[int], str], int | None]
) -> Instruction | None:
    if reduce.opcode != "reduce" or (terms := math.prod(reduced_sizes(reduce))) == 1:
        return None
    reducer: HloComputation = reduce["to_apply"]
    opcodes = monoids(reducer)
    if opcodes is None:
        return None
    results = []
    for number, opcode in enumerate(opcodes):
        x, initial = reduce.operands[number :: len(opcodes)]
        own_type = x.shape.element_type
        may_widen = terms > MAX_ORDERED_TERMS or is_order_free(compose.binary_computation(opcode, own_type))
        if own_type.is_half and may_widen:
            x, initial = compose.convert(x, F32), compose.convert(initial, F32)
        dimensions = list(reduce["dimensions"])
        while (block := block_terms(x, dimensions, opcode)) is not None:
            x, dimensions = _reduce_blocks(x, dimensions, opcode, block)
        results.append(compose.convert(_reduce(x, initial, dimensions, opcode), own_type))
    return compose.variadic(results)


def regroup_in_order(reduce: Instruction) -> Instruction | None:
    """Folds stretches of a long reduction side by side, and then their totals.

    That is exact only if the reducer is associative and the initial value its identity, as StableHLO assumes.
    """
    if reduce.opcode != "reduce" or monoids(reduce["to_apply"]) or finds_extreme(reduce):
        return None
    count, dimensions, terms = len(reduce.operands) // 2, reduce["dimensions"], math.prod(reduced_sizes(reduce))
    inputs, initials = reduce.operands[:count], reduce.operands[count:]
    kept = other_dimensions(inputs[0].shape.rank, dimensions)
    sizes, length = pick(inputs[0].shape.dimensions, kept), ceil_div(terms, _STRETCHES)
    if length < SEQUENTIAL_TERMS or math.prod(sizes) >= _STRETCHES:
        return None
    stretches = []
    for x, initial in zip(inputs, initials, strict=True):
        rows = compose.reshape(compose.transpose(x, kept + dimensions), [*sizes, terms])
        padded = compose.pad_in_dim(rows, initial, len(kept), 0, length * _STRETCHES - terms)
        stretches.append(compose.reshape(padded, [*sizes, _STRETCHES, length]))
    totals = make("reduce", *stretches, *initials, dimensions=[len(kept) + 1], to_apply=reduce["to_apply"])
    return make("reduce", *compose.arrays_of(totals), *initials, dimensions=[len(kept)], to_apply=reduce["to_apply"])


def split_extreme(
    reduce: Instruction, part_terms: Callable[[Instruction, Sequence[int]], int | None]
) -> Instruction | None:
    """A long argmax or argmin, as that of each part and then that of the winners, in order.

    Positions within a part have 32 bits where the values do, which halves their registers. That pays for one part too.
    """
    if reduce.opcode != "reduce" or monoids(reducer := reduce["to_apply"]) or len(reduce.operands) != 4:
        return None
    (x, positions, *initials), terms = reduce.operands, math.prod(reduced_sizes(reduce))
    length, position_type = part_terms(x, reduce["dimensions"]) or terms, positions.shape.element_type
    narrows = x.shape.element_type.bits <= S32.bits < position_type.bits and SEQUENTIAL_TERMS < length < 2**31
    if not (length < terms or narrows) or not finds_extreme(reduce):
        return None
    (axis,) = reduce["dimensions"]
    values, within = _extremes_of_parts(x, axis, length, reducer, S32 if narrows else position_type)
    starts = Term(compose.iota(position_type, values.shape.dimensions, axis)) * length
    winners = [values, (starts + Term(within).astype(position_type)).instruction]
    if length < terms:
        return reduce.with_operands([*winners, *initials])
    sizes = reduce.shape.elements[0].dimensions
    arguments = [*(compose.broadcast_to(k, sizes) for k in initials), *(compose.reshape(k, sizes) for k in winners)]
    return compose.variadic(over_arrays(results_of(reducer), arguments))


def _extremes_of_parts(
    x: Instruction, axis: int, length: int, reducer: HloComputation, position_type: ElementType
) -> Sequence[Instruction]:
    value_type, terms = x.shape.element_type, x.shape.dimensions[axis]
    worst = compose.scalar(identity("maximum" if prefers_greater(reducer) else "minimum", value_type), value_type)
    latest = compose.scalar(identity("minimum", position_type), position_type)
    parameters = [compose.parameter(number, k.shape) for number, k in enumerate([worst, latest] * 2)]
    retyped = HloComputation.reaching(
        reducer.name, parameters, make("tuple", *over_arrays(results_of(reducer), parameters))
    )
    sizes = (*x.shape.dimensions[:axis], ceil_div(terms, length), length, *x.shape.dimensions[axis + 1 :])
    parts = compose.reshape(compose.pad_in_dim(x, worst, axis, 0, -terms % length), sizes)
    positions = compose.iota(position_type, sizes, axis + 1)
    return compose.arrays_of(make("reduce", parts, positions, worst, latest, dimensions=[axis + 1], to_apply=retyped))


def cpu_extreme_terms(x: Instruction, dimensions: Sequence[int]) -> int | None:
    """The terms of each part of an argmax, or None if its results alone are enough tasks, or it is short."""
    if len(dimensions) != 1:
        return None
    terms, *inner = x.shape.dimensions[dimensions[0] :]
    columns = min(math.prod(inner), _VECTOR_COLUMNS)
    tasks = x.shape.size // (terms * columns)
    parts = min(_MOST_PARTS // tasks, terms * columns // _LEAST_PART_ELEMENTS)
    return round_up(ceil_div(terms, parts), SEQUENTIAL_TERMS) if parts >= 4 else None


def cpu_block_terms(x: Instruction, dimensions: Sequence[int], opcode: str) -> int | None:
    """How many terms to reduce first, or None if they can all go at once."""
    shape, sizes = x.shape, x.shape.dimensions
    terms = math.prod(sizes[d] for d in dimensions)
    if terms <= SEQUENTIAL_TERMS:
        return None
    last = max(d for d in dimensions if sizes[d] > 1)
    column = math.prod(sizes[last + 1 :])
    if column >= 8:
        # Each term of a wide column lies on another page, and the prefetcher follows only so many.
        scattered = shape.nbytes > _CACHED_BYTES and column * shape.element_type.itemsize >= _PAGE_BYTES
        block = _STREAMS if scattered else SEQUENTIAL_TERMS // 2
        if scattered and column * shape.element_type.itemsize % _PAGE_BYTES == 0:
            block = _CROWDED_STREAMS
    elif is_order_free(compose.binary_computation(opcode, shape.element_type)) and shape.size >= 16 * terms * column:
        return None
    else:
        first = max((d + 1 for d in range(last) if d not in dimensions and sizes[d] > 1), default=0)
        run = math.prod(sizes[first : last + 1])  # The terms that lie side by side.
        block = min(_ROW_TERMS, run * SEQUENTIAL_TERMS // 2)
    return block if terms > 2 * block else None


def _reduce_blocks(x: Instruction, dimensions: list[int], opcode: str, block: int) -> tuple[Instruction, list[int]]:
    """Reduces the innermost terms, about a block of them; returns that with the dimensions still to reduce."""
    sizes = list(x.shape.dimensions)
    neutral = compose.scalar(identity(opcode, x.shape.element_type), x.shape.element_type)
    position, inner = len(dimensions) - 1, 1
    while inner * sizes[dimensions[position]] <= block:
        inner *= sizes[dimensions[position]]
        position -= 1
    cut, wanted = dimensions[position], block // inner
    if wanted == 1:
        return _reduce(x, neutral, dimensions[position + 1 :], opcode), dimensions[: position + 1]
    divisors = [
        n for n in range(max(wanted // 2, 2), 2 * wanted + 1) if sizes[cut] % n == 0 and (n % 16 == 0 or n < 64)
    ]
    length = min(divisors, key=lambda n: abs(n - wanted), default=wanted)
    missing = -sizes[cut] % length
    x = compose.pad_in_dim(x, neutral, cut, 0, missing)
    sizes[cut : cut + 1] = [(sizes[cut] + missing) // length, length]
    blocks = _reduce(compose.reshape(x, sizes), neutral, [d + 1 for d in dimensions[position:]], opcode)
    return blocks, dimensions[: position + 1]
