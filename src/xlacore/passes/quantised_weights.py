"""Stores a quantised constant matrix as its product with a vector reads it best: decoding is bound by memory.

    x @ (convert(w) * scales)    w: s4[4096,1024]        a reduction along the rows of u8[1024,2048]

The terms of each sum come to lie side by side. Weights of four bits share bytes: the first half of a row has the low
bits, and the second half the high ones. The two halves are added first, so that each byte is loaded once.
A matrix that is merely converted is left to the dot's kernel, and to `pack-weights`.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence

from xlacore.element_type import U8
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, HloModule, Instruction
from xlacore.hlo.large_constants import Rearrangement, is_large, view_constant
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import other_dimensions
from xlacore.hlo.term import Term
from xlacore.passes.fusion.rules import is_dequantised, is_pointwise
from xlacore.passes.rewrite import in_every_region
from xlacore.passes.simplify.folding import splat_value
from xlacore.passes.thin_dots import SIDES, vector_side

_MOVES = ("reshape", "transpose")
_NIBBLE_BITS = 4


def store_quantised_by_rows(module: HloModule) -> HloModule:
    if not any(map(vector_side, module.instructions())):
        return module
    holders = collections.Counter(id(i["literal"]) for i in module.instructions() if i.opcode == "constant")

    def rewrite(region: HloComputation) -> HloComputation:
        users = region.users()

        def restate(dot: Instruction, rebuilt: Instruction) -> Instruction | None:
            if (side := vector_side(dot)) is None or dot["lhs_batch_dims"]:
                return None
            number = 1 - SIDES.index(side)
            old_path, path = (_path_to_constant(each.operands[number]) for each in (dot, rebuilt))
            if not (old_path and path):
                return None
            is_shared = holders[id(path[-1]["literal"])] > 1 or any(len(users[step]) > 1 for step in old_path)
            return None if is_shared else _as_row_sums(rebuilt, number, path)  # No weights are held twice.

        return region.rewritten(restate)

    entry = in_every_region(module.entry, rewrite)
    return module if entry is module.entry else HloModule(module.name, entry, module.config)


def _path_to_constant(matrix: Instruction) -> list[Instruction]:
    """The ops that make the matrix from its weights, last first. It is empty unless there is arithmetic among them."""
    if not is_dequantised(matrix):
        return []
    path = [matrix]
    while path[-1].opcode in _MOVES or is_pointwise(path[-1]):
        whole = [x for x in path[-1].operands if x.opcode in (*_MOVES, "constant") or is_pointwise(x)]
        whole = [x for x in whole if x.shape.size == matrix.shape.size]
        if len(whole) != 1:
            return []
        path += whole
    computes = any(step.opcode not in (*_MOVES, "convert", "constant") for step in path)
    return path if computes and path[-1].opcode == "constant" and is_large(path[-1].shape) else []


def _has_four_bits(path: Sequence[Instruction]) -> bool:
    """Whether the first op on the bytes masks off their high bits, as decoding `s4` and `u4` does."""
    first = next(step for step in reversed(path[:-1]) if step.opcode not in _MOVES)
    is_mask = first.opcode == "and" and first.shape.element_type is U8
    return is_mask and any((mask := splat_value(x)) is not None and mask >> _NIBBLE_BITS == 0 for x in first.operands)


def _as_row_sums(dot: Instruction, number: int, path: Sequence[Instruction]) -> Instruction:
    """The path makes the operand of that number."""
    matrix, vector = dot.operands[number], dot.operands[1 - number]
    own_summed, other_summed = (dot[f"{SIDES[k]}_contracting_dims"] for k in (number, 1 - number))
    kept = other_dimensions(matrix.shape.rank, own_summed)
    summed = [own for _, own in sorted(zip(other_summed, own_summed, strict=True))]  # In the vector's order.
    rows, terms = dot.shape.size, vector.shape.size
    halves = 2 if terms % 2 == 0 and _has_four_bits(path) else 1
    sizes = rows, halves, terms // halves
    moves = [Rearrangement(matrix.shape.dimensions, (*kept, *summed)), Rearrangement(sizes, (0, 1, 2))]
    products = Term(_moved(path, moves)) * Term(vector).reshape(sizes[1:])
    element_type = dot.shape.element_type
    zero, add = compose.scalar(0, element_type), compose.binary_computation("add", element_type)
    pairs = products.apply("reduce", zero, dimensions=[1], to_apply=add)
    return pairs.apply("reduce", zero, dimensions=[1], to_apply=add).reshape(dot.shape.dimensions).instruction


def _moved(path: Sequence[Instruction], moves: Sequence[Rearrangement]) -> Instruction:
    """The first value on the path after the moves, which end in rows, halves and terms. The constant takes them on."""
    step, *rest = path
    if step.opcode == "constant":
        return _stored(step, moves)
    if step.opcode in _MOVES:
        order = step["dimensions"] if step.opcode == "transpose" else range(step.operands[0].shape.rank)
        return _moved(rest, [Rearrangement(step.operands[0].shape.dimensions, tuple(order)), *moves])
    operands = [_moved(rest, moves) if x is rest[0] else _rearranged(x, moves) for x in step.operands]
    return make(step.opcode, *operands, **step.attributes)


def _rearranged(value: Instruction, moves: Sequence[Rearrangement]) -> Instruction:
    for sizes, order in moves:
        value = compose.transpose(compose.reshape(value, sizes), order)
    return value


def _stored(constant: Instruction, moves: Sequence[Rearrangement]) -> Instruction:
    for move in moves:
        constant = view_constant(constant, move)
    _, halves, _ = sizes = constant.shape.dimensions
    if halves == 1:
        return constant
    shared = Term(compose.broadcast_in_dim(view_constant(constant, "nibbles"), sizes, (0, 2)))
    return (shared >> Term(compose.iota(U8, sizes, 1)) * _NIBBLE_BITS).instruction
