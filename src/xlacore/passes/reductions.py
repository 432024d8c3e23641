"""Cuts long reductions into blocks, and adds f16 and bf16 in f32.

Blocks bound a sum's error, read memory in long runs, and give threads independent work. They depend on the
shape alone, so the result does not depend on the thread count.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xlacore.element_type import F32
from xlacore.hlo import compose
from xlacore.hlo.extremes import finds_extreme
from xlacore.hlo.indexing import reduced_sizes
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.rules import other_dimensions, pick
from xlacore.hlo.reducers import identity, is_order_free, monoids
from xlacore.integer_math import ceil_div

# The most terms that one accumulator takes in turn.
SEQUENTIAL_TERMS = 128
_STREAMS = _STRETCHES = 32
_ROW_TERMS = 4096
_CACHED_BYTES = 256 * 1024
_PAGE_BYTES = 4096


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
