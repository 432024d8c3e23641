"""Short dots, which add their products in index order, as elementwise ops and reductions.

Such a dot often applies a small matrix to some dimensions of a large array, as a gate to a quantum state. The program
then moves dimensions to and fro around each. So the result is computed in the layout in which the large operand lies,
with the new dimensions in the places of the summed ones. The transposes between two such dots then cancel.
"""

from __future__ import annotations

import itertools
import math

from xlacore.element_type import F32, F64
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.contraction import accumulator_type, terms_of
from xlacore.hlo.ops.rules import other_dimensions, pick, ranking

_SIDES = ("lhs", "rhs")
_UNROLLED_TERMS = 4  # More are compiled faster as a loop, which then costs little.
_SMALL_ELEMENTS = 256  # A gate on four qubits.
_MOST_SEARCHED = 8  # Instructions, back from an operand, that may tell its layout.


def expand_tiny_products(dot: Instruction, has_fma: bool) -> Instruction | None:
    """For many real products so small that a register tile would be mostly empty, as in a batch of rotations."""
    if dot.opcode != "dot" or dot.shape.element_type not in (F32, F64) or dot.shape.size <= _SMALL_ELEMENTS:
        return None
    lhs, batch = dot.operands[0].shape, dot["lhs_batch_dims"]
    if lhs.element_type is not dot.shape.element_type or lhs.rank - 1 in batch:  # Then the batch fills the lanes.
        return None
    terms = terms_of(dot)
    is_tiny = terms <= _UNROLLED_TERMS and math.prod(dot.shape.dimensions[len(batch) :]) <= _UNROLLED_TERMS**2
    return expand_short_dot(dot, has_fma) if is_tiny else None


def expand_short_dot(dot: Instruction, is_fused: bool = False) -> Instruction:
    shape, lhs = dot.shape, dot.operands[0].shape
    summed = pick(lhs.dimensions, dot["lhs_contracting_dims"])
    accumulator = accumulator_type(lhs.element_type, shape.element_type)
    places = _result_dimensions(dot)
    layout = _layout(dot, places)
    sizes = pick(shape.dimensions, layout)

    def factor(side: int, term: tuple[int, ...] | None) -> Instruction:
        """For one term; or for all, along further dimensions at the front."""
        x, own = compose.convert(dot.operands[side], accumulator), dot[f"{_SIDES[side]}_contracting_dims"]
        order = _stored_order(dot.operands[side])
        x, front = compose.transpose(x, order), () if term is not None else summed
        for d, index in zip(own, term or (), strict=False):
            x = compose.slice_in_dim(x, index, index + 1, order.index(d))
        if term is not None:
            order = [d for d in order if d not in own]
            x = compose.reshape(x, pick(dot.operands[side].shape.dimensions, order))
        dimensions = [own.index(d) if d in own else len(front) + layout.index(places[side][d]) for d in order]
        return compose.broadcast_in_dim(x, front + sizes, dimensions)

    total = compose.scalar(0, accumulator)
    if math.prod(summed) <= _UNROLLED_TERMS:
        total = compose.broadcast_to(total, sizes)
        for term in itertools.product(*map(range, summed)):
            pair = factor(0, term), factor(1, term)
            total = make("fma", *pair, total) if is_fused else make("add", total, make("multiply", *pair))
    else:
        products, adder = (
            make("multiply", factor(0, None), factor(1, None)),
            compose.binary_computation("add", accumulator),
        )
        total = make("reduce", products, total, dimensions=range(len(summed)), to_apply=adder)
    return compose.convert(compose.transpose(total, map(layout.index, range(shape.rank))), shape.element_type)


def _result_dimensions(dot: Instruction) -> list[dict[int, int]]:
    """For each operand, the result's dimension for each of its own that is not summed."""
    places, numbers = [], itertools.count(len(dot["lhs_batch_dims"]))
    for side, operand in zip(_SIDES, dot.operands, strict=True):
        batch = dot[f"{side}_batch_dims"]
        free = other_dimensions(operand.shape.rank, batch, dot[f"{side}_contracting_dims"])
        places.append({d: k for k, d in enumerate(batch)} | {d: next(numbers) for d in free})
    return places


def _layout(dot: Instruction, places: list[dict[int, int]]) -> list[int]:
    """The result's dimensions in the order in which it is computed."""
    small, large = sorted((0, 1), key=lambda side: dot.operands[side].shape.size)
    summed = dot[f"{_SIDES[large]}_contracting_dims"]
    new = [d for d in places[small].values() if d not in places[large].values()]
    if len(new) != len(summed) or not dot.operands[small].shape.size <= _SMALL_ELEMENTS < dot.shape.size:
        return list(range(dot.shape.rank))
    replaced = places[large] | dict(zip(summed, new, strict=True))
    return [replaced[d] for d in _stored_order(dot.operands[large])]


def _stored_order(x: Instruction) -> list[int]:
    """Its dimensions in the order in which they lie, before the transposes that lead to it."""
    places = list(range(x.shape.rank))
    for _ in range(_MOST_SEARCHED):
        if x.opcode == "transpose":
            places = list(pick(x["dimensions"], places))
        elif not x.definition.elementwise:
            break
        x = next((operand for operand in x.operands if operand.opcode != "broadcast"), x.operands[0])
    return ranking(places)
