"""Sorts and top-k over integer keys: find the order once, then gather whatever is wanted in it."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from xlacore.element_type import PRED, U8
from xlacore.hlo import compose
from xlacore.hlo.compose import pad_in_dim, variadic
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import other_dimensions
from xlacore.hlo.reducers import identity
from xlacore.hlo.term import Term
from xlacore.passes.algorithms.comparators import sort_keys
from xlacore.passes.algorithms.scalars import over_arrays

_SHORTEST_GROUP = 16


def rewrite_sort(sort: Instruction, used: Collection[int], read: range, selects_directly: bool) -> Instruction | None:
    """Only the `used` results matter, and of those only the positions that are `read`."""
    dimension, inputs = sort["dimension"], list(sort.operands)
    length = inputs[0].shape.dimensions[dimension]
    if length == 1:
        return variadic(inputs)
    keys = sort_keys(sort["to_apply"])
    if keys is None:
        return None
    # The end of an order is the start of the opposite order of the reversed inputs.
    from_end = length - read.start < read.stop
    count = length - read.start if from_end else read.stop

    def flipped(x: Instruction) -> Instruction:
        return make("reverse", x, dimensions=[dimension]) if from_end else x

    arrays = over_arrays([key.expression for key in keys], [x for x in inputs for _ in range(2)])
    descending = [key.descending != from_end for key in keys]
    if len(keys) == 1 and all(inputs[n] is arrays[0] for n in used) and not _is_selection(length, count):
        attributes = {"descending": descending[0], "canonical": keys[0].canonical}
        values = make("sort-values", flipped(arrays[0]), dimension=dimension, count=count, **attributes)
        firsts = dict.fromkeys(used, flipped(values))
    else:
        integers = [_integer_key(x, d, key.canonical) for x, d, key in zip(arrays, descending, keys, strict=True)]
        positions = _order([flipped(key) for key in integers], dimension, count, selects_directly)
        if from_end:
            positions = (length - 1 - Term(flipped(positions))).instruction
        firsts = {number: _take(inputs[number], positions, dimension) for number in used}
    rest = (length - count, 0) if from_end else (0, length - count)
    for number, first in firsts.items():
        inputs[number] = pad_in_dim(first, compose.scalar(0, first.shape.element_type), dimension, *rest)
    return variadic(inputs)


def rewrite_topk(topk: Instruction, used: Collection[int], selects_directly: bool) -> Instruction:
    x, count = topk.operands[0], topk["k"]
    dimension = x.shape.rank - 1
    positions = _order([_integer_key(x, topk["largest"], False)], dimension, count, selects_directly)
    if 1 in used or _is_selection(x.shape.dimensions[-1], count):
        return make("tuple", _take(x, positions, dimension), positions)
    values = make("sort-values", x, dimension=dimension, count=count, descending=topk["largest"])
    return make("tuple", values, positions)


def values_by_order(instruction: Instruction) -> Instruction | None:
    """A sort-values as an order and a gather, for a backend that sorts only keys."""
    if instruction.opcode != "sort-values":
        return None
    x, dimension = instruction.operands[0], instruction["dimension"]
    key = _integer_key(x, instruction["descending"], instruction["canonical"])
    return _take(x, make("order", key, dimension=dimension, count=instruction["count"]), dimension)


def _integer_key(array: Instruction, descending: bool, canonical: bool) -> Instruction:
    """Unsigned integers that ascend in the wanted order."""
    x, own = Term(array), array.shape.element_type
    sign = -1 << own.bits - 1
    if own.is_float:
        bits = ((x != x).select(math.nan, (x == 0.0).select(0.0, x)) if canonical else x).bitcast(own.signed)
        x = bits ^ (bits >> own.bits - 1 | sign)
    elif own.is_signed:
        x ^= sign
    if own.kind != "u":
        x = x.astype(U8) if own is PRED else x.bitcast(own.unsigned)
    return (~x if descending else x).instruction


def _take(x: Instruction, positions: Instruction, dimension: int, size: int = 1) -> Instruction:
    """NumPy's `take_along_axis`. With a size, a new dimension after it holds that many elements from each position."""
    if size == 1 and _is_iota(x, dimension):
        return compose.convert(positions, x.shape.element_type)
    rank, others = x.shape.rank, other_dimensions(x.shape.rank, [dimension])
    return make(
        "gather",
        x,
        positions,
        offset_dims=[dimension + 1] if size > 1 else [],
        collapsed_slice_dims=[] if size > 1 else [dimension],
        start_index_map=[dimension],
        index_vector_dim=rank,
        slice_sizes=[size if d == dimension else 1 for d in range(rank)],
        operand_batching_dims=others,
        start_indices_batching_dims=others,
    )


def _is_iota(x: Instruction, dimension: int) -> bool:
    if x.opcode == "broadcast" and x["dimensions"] == (dimension,):
        x, dimension = x.operands[0], 0
    return x.opcode == "iota" and x["dimension"] == dimension


def _group_size(length: int, count: int) -> int:
    """The size of the groups that selection compares, or 0 if it would not discard most of the elements."""
    size = min(max(1 << (length // count).bit_length() // 2, _SHORTEST_GROUP), 1024)
    return size if length >= 512 and 4 * (count + 1) * size <= length else 0


def is_short_selection(length: int, count: int) -> bool:
    """Whether the wanted keys fit a few vector registers, and the row is one thread's work."""
    return count <= 64 and max(8 * count, 9) <= length <= 1 << 19


def _is_selection(length: int, count: int) -> bool:
    return is_short_selection(length, count) or _group_size(length, count) > 0


def _order(keys: Sequence[Instruction], dimension: int, count: int, selects_directly: bool) -> Instruction:
    """The `order` op. For a small count, the least keys lie in the `count` groups of neighbours with the least
    minima, so one streaming pass discards nearly everything, whatever the data.
    """
    key, sizes = keys[0], keys[0].shape.dimensions
    length, key_type = sizes[dimension], key.shape.element_type
    size = 0 if selects_directly and is_short_selection(length, count) else _group_size(length, count)
    if len(keys) > 1 or length > 1 << 31 or not size:
        return make("order", *keys, dimension=dimension, count=count)

    def along(*middle: int) -> tuple[int, ...]:
        return (*sizes[:dimension], *middle, *sizes[dimension + 1 :])

    groups, chosen = length // size, count * size
    minima = make(
        "reduce",
        compose.reshape(compose.slice_in_dim(key, 0, groups * size, dimension), along(groups, size)),
        compose.scalar(identity("minimum", key_type), key_type),
        dimensions=[dimension + 1],
        to_apply=compose.binary_computation("minimum", key_type),
    )
    best = _order([minima], dimension, count, selects_directly)
    if count > 1:  # In their first order, so that ties among the candidates fall as they would have.
        best = make("sort-values", best, dimension=dimension, count=count)
    starts = (Term(best) * size).instruction
    candidates = compose.reshape(_take(key, starts, dimension, size), along(chosen))
    if length % size:
        rest = compose.slice_in_dim(key, groups * size, length, dimension)
        candidates = make("concatenate", candidates, rest, dimension=dimension)
    local = Term(make("order", candidates, dimension=dimension, count=count))
    positions = Term(_take(starts, (local >> size.bit_length() - 1).instruction, dimension)) + (local & size - 1)
    if length % size:
        positions = (local < chosen).select(positions, local + (groups * size - chosen))
    return positions.instruction
