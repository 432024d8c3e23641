"""Identities of elementwise ops. Each holds for every value, signed zeros and NaN included."""

from __future__ import annotations

import math

from xlacore.element_type import F32, F64
from xlacore.hlo import compose
from xlacore.hlo.index import flatten
from xlacore.hlo.indexing import free_point
from xlacore.hlo.ir import Instruction
from xlacore.hlo.known_integers import known_integer
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import other_dimensions
from xlacore.hlo.reducers import MONOIDS, identity
from xlacore.passes.rewrite import Rule
from xlacore.passes.simplify.folding import splat_value
from xlacore.passes.simplify.updates import choice_of_updates


def _holds(instruction: Instruction, number: float) -> bool:
    value = splat_value(instruction)
    if value is None or instruction.shape.element_type.is_complex:
        return False
    return bool(value.item() == number and math.copysign(1, value.item()) == math.copysign(1, number))


def _commutative(instruction: Instruction) -> Instruction | None:
    if instruction.shape.element_type.is_complex:
        return None
    if instruction.opcode in ("and", "or") and instruction.operands[0] is instruction.operands[1]:
        return instruction.operands[0]
    for x, y in (instruction.operands, instruction.operands[::-1]):
        if y.opcode in ("broadcast", "constant") and _holds(y, identity(instruction.opcode, y.shape.element_type)):
            return x
    return None


def _flat_position(add: Instruction) -> Instruction | None:
    """`iota(0) * columns + iota(1)`, as a random key's counters are, is one iota. A kernel then has one long loop."""
    shape = add.shape
    if (
        shape.rank < 2
        or not shape.element_type.is_integer
        or not any(x.opcode in ("iota", "broadcast") for x in add.operands)
    ):
        return None
    point = free_point(shape.dimensions)
    if known_integer(add, point) != flatten(point, shape.dimensions):
        return None
    return compose.reshape(compose.iota(shape.element_type, [shape.size]), shape.dimensions)


def _right_zero(instruction: Instruction) -> Instruction | None:
    return instruction.operands[0] if _holds(instruction.operands[1], 0) else None


def _divide(instruction: Instruction) -> Instruction | None:
    x, y = instruction.operands
    if _holds(y, 1):
        return x
    if x.shape.element_type in (F32, F64) and (divisor := splat_value(y)) is not None:
        mantissa, exponent = math.frexp(divisor)
        if abs(mantissa) == 0.5 and abs(exponent) < 100:  # Only a power of two has an exact reciprocal.
            return make("multiply", x, compose.full(1 / float(divisor), x.shape))
    return None


def _select(instruction: Instruction) -> Instruction | None:
    condition, on_true, on_false = instruction.operands
    if (known := splat_value(condition)) is not None:
        return on_true if known else on_false
    return on_true if on_true is on_false else choice_of_updates(instruction)


def _convert(instruction: Instruction) -> Instruction | None:
    return instruction.operands[0] if instruction.operands[0].shape == instruction.shape else None


def under_broadcast(instruction: Instruction) -> Instruction | None:
    """Computes before broadcasting, where all the operands are broadcast alike or from scalars."""
    widest = instruction.operands[0]
    for operand in instruction.operands:
        if operand.opcode != "broadcast":
            return None
        if operand["dimensions"] and operand["dimensions"] != widest["dimensions"]:
            if widest["dimensions"]:
                return None
            widest = operand
    sizes = widest.operands[0].shape.dimensions
    inner = [compose.broadcast_to(operand.operands[0], sizes) for operand in instruction.operands]
    return make("broadcast", make(instruction.opcode, *inner, **instruction.attributes), **widest.attributes)


def under_transpose(instruction: Instruction) -> Instruction | None:
    """Computes before transposing, where the operands are transposed alike or uniform. It may then cancel."""
    moved = [x for x in instruction.operands if x.opcode != "broadcast" or x["dimensions"]]
    if not moved or any(x.opcode != "transpose" or x["dimensions"] != moved[0]["dimensions"] for x in moved):
        return None
    sizes = moved[0].operands[0].shape.dimensions
    inner = [compose.broadcast_to(operand.operands[0], sizes) for operand in instruction.operands]
    return make("transpose", make(instruction.opcode, *inner, **instruction.attributes), **moved[0].attributes)


def _dot(instruction: Instruction) -> Instruction | None:
    """A sum of one term is a product, which fuses with anything. Adding it to zero keeps the sign of a zero."""
    (lhs, rhs), shape = instruction.operands, instruction.shape
    is_plain = shape.element_type is lhs.shape.element_type and shape.element_type in (F32, F64)
    if not is_plain or any(lhs.shape.dimensions[d] != 1 for d in instruction["lhs_contracting_dims"]):
        return None
    batch, factors = len(instruction["lhs_batch_dims"]), []
    first = batch
    for side, operand in (("lhs", lhs), ("rhs", rhs)):
        paired, summed = instruction[f"{side}_batch_dims"], instruction[f"{side}_contracting_dims"]
        free = other_dimensions(operand.shape.rank, paired, summed)
        kept = compose.transpose(operand, paired + free + summed)
        kept = compose.reshape(kept, kept.shape.dimensions[: batch + len(free)])
        places = [*range(batch), *range(first, first + len(free))]
        factors.append(compose.broadcast_in_dim(kept, shape.dimensions, places))
        first += len(free)
    return make("add", make("multiply", *factors), compose.full(0, shape))


def _transposed_matrix(dot: Instruction) -> Instruction | None:
    """A product with a vector reads its matrix once, in either direction. A loop would store the transpose first."""
    for number, side in enumerate(("lhs", "rhs")):
        matrix, vector = dot.operands[number], dot.operands[1 - number]
        if matrix.opcode == "transpose" and matrix.shape.rank == 2 and len(dot[f"{side}_contracting_dims"]) == 1:
            (summed,) = dot[f"{side}_contracting_dims"]
            if vector.shape.size == matrix.shape.dimensions[summed] and not dot["lhs_batch_dims"]:
                operands = [matrix.operands[0] if k == number else vector for k in range(2)]
                return make("dot", *operands, **{**dot.attributes, f"{side}_contracting_dims": [1 - summed]})
    return None


RULES: dict[str, Rule] = {
    **dict.fromkeys(MONOIDS, _commutative),
    **dict.fromkeys(("subtract", "shift-left", "shift-right-logical", "shift-right-arithmetic"), _right_zero),
    "add": lambda add: _commutative(add) or _flat_position(add),
    "divide": _divide,
    "dot": lambda dot: _dot(dot) or _transposed_matrix(dot),
    "select": _select,
    "convert": _convert,
    "bitcast-convert": _convert,
}
