"""Restates a product with a vector as a sum of products, where that lets what computes its operands fuse into it.

A dot's kernel reads each operand many times, so only movement fuses into it. These read each element once:

    dot(where(mask, a[i], 0), b[j])     one pass, with no slice or mask stored
    (alpha * A + beta * B) @ x          the sum of the matrices is never stored

Reductions can also share a kernel, so several products of one large matrix with vectors make one pass over it.
"""

from __future__ import annotations

import math

from xlacore.element_type import F32, F64
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.contraction import terms_of
from xlacore.hlo.ops.rules import other_dimensions, pick
from xlacore.passes.fusion.rules import is_long_reduce, is_pointwise

SIDES = ("lhs", "rhs")


def thin_dots_as_reductions(computation: HloComputation, large_bytes: int) -> HloComputation:
    if not any(map(vector_side, computation.instructions)):
        return computation
    users = computation.users()

    def is_computed_for_one_user(matrix: Instruction) -> bool:
        # The dot's kernel converts as it reads, and is faster at that.
        while matrix.opcode in ("reshape", "transpose", "convert") and len(users[matrix]) == 1:
            matrix = matrix.operands[0]
        return is_pointwise(matrix) and len(users[matrix]) == 1

    def shares_a_pass(matrix: Instruction) -> bool:
        is_large = matrix.shape.nbytes >= large_bytes
        return is_large and sum(bool(vector_side(user)) or is_long_reduce(user) for user in users[matrix]) > 1

    def restate(dot: Instruction, rebuilt: Instruction) -> Instruction | None:
        if (side := vector_side(dot)) is None:
            return None
        other = 1 - SIDES.index(side)
        is_inner_product, matrix = _free_size(dot, SIDES[other]) == 1, dot.operands[other]
        gains = is_inner_product or is_computed_for_one_user(matrix) or shares_a_pass(matrix)
        return _as_reduction(rebuilt, other) if gains else None

    return computation.rewritten(restate)


def _free_size(dot: Instruction, side: str) -> int:
    sizes = dot.operands[SIDES.index(side)].shape.dimensions
    paired = dot[f"{side}_batch_dims"] + dot[f"{side}_contracting_dims"]
    return math.prod(pick(sizes, other_dimensions(len(sizes), paired)))


def vector_side(dot: Instruction) -> str | None:
    """The operand that has one vector for each item of the batch, if the dot's rounding allows a reduction."""
    if dot.opcode != "dot" or dot.shape.element_type not in (F32, F64):
        return None
    lhs = dot.operands[0].shape
    terms = terms_of(dot)
    if lhs.element_type is not dot.shape.element_type or terms <= MAX_ORDERED_TERMS:
        return None
    return next((side for side in SIDES if _free_size(dot, side) == 1), None)


def _as_reduction(dot: Instruction, matrix_number: int) -> Instruction:
    """The products are taken in the order in which the matrix lies."""
    matrix, vector = dot.operands[matrix_number], dot.operands[1 - matrix_number]
    own, other = SIDES[matrix_number], SIDES[1 - matrix_number]
    batch, summed = dot[f"{own}_batch_dims"], dot[f"{own}_contracting_dims"]
    places = dict(zip(dot[f"{other}_batch_dims"] + dot[f"{other}_contracting_dims"], batch + summed, strict=True))
    paired = sorted(places)
    vector = compose.reshape(vector, pick(vector.shape.dimensions, paired))
    spread = compose.broadcast_in_dim(vector, matrix.shape.dimensions, map(places.__getitem__, paired))
    element_type = dot.shape.element_type
    zero, add = compose.scalar(0, element_type), compose.binary_computation("add", element_type)
    sums = make("reduce", make("multiply", matrix, spread), zero, dimensions=sorted(summed), to_apply=add)
    kept = other_dimensions(matrix.shape.rank, summed)
    order = [kept.index(d) for d in (*batch, *other_dimensions(matrix.shape.rank, batch, summed))]
    return compose.reshape(compose.transpose(sums, order), dot.shape.dimensions)
