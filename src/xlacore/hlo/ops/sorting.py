"""Sort and top-k."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlacore.element_type import S32
from xlacore.hlo.cost import computation_cost
from xlacore.hlo.definition import Attribute, Attributes, Cost, Kind, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import Array, total_order_key
from xlacore.hlo.ops.attributes import COMPUTATION, FLAG, INT
from xlacore.hlo.ops.control import PREDICATE
from xlacore.hlo.ops.rules import (
    ORDERED,
    bare_or_tuple,
    require,
    require_array,
    require_dimension,
    require_same_dimensions,
    require_scalar_function,
    variadic_value,
)
from xlacore.shape import Shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator


def _infer_sort(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require(shapes, "needs at least one operand")
    require_same_dimensions(shapes)
    require_dimension(attributes["dimension"], shapes[0])
    pairs = [shape for shape in shapes for _ in range(2)]
    require_scalar_function(attributes["to_apply"], pairs, PREDICATE, "the comparator")
    return bare_or_tuple(shapes)


def _network(length: int) -> Iterator[tuple[Array, Array]]:
    """The rounds of a bitonic sorter: the lower and the upper position of each comparison."""
    positions = np.arange(length)
    for level in range(max(length - 1, 0).bit_length()):
        for mask in ((2 << level) - 1, *(1 << step for step in reversed(range(level)))):
            partners = positions ^ mask
            lower = positions[(positions < partners) & (partners < length)]
            yield lower, lower ^ mask


def _evaluate_sort(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Array]) -> Any:
    """A network compares whole arrays at a time, and gives a permutation whatever the comparator does."""
    dimension, comparator = instruction["dimension"], instruction["to_apply"]
    arrays = [np.moveaxis(x, dimension, 0).copy() for x in operands]
    arrays.append(
        np.broadcast_to(np.arange(len(arrays[0])).reshape(-1, *[1] * (arrays[0].ndim - 1)), arrays[0].shape).copy()
    )
    for lower, upper in _network(len(arrays[0])):
        pairs = [(array[lower], array[upper]) for array in arrays]
        (before,) = evaluator.map(comparator, [x for pair in pairs[:-1] for x in pair])
        (after,) = evaluator.map(comparator, [x for pair in pairs[:-1] for x in reversed(pair)])
        swap = np.where(before == after, pairs[-1][0] > pairs[-1][1], after)  # Ties keep their first order.
        for array, (first, second) in zip(arrays, pairs, strict=True):
            array[lower], array[upper] = np.where(swap, second, first), np.where(swap, first, second)
    return variadic_value([np.moveaxis(array, 0, dimension) for array in arrays[:-1]])


def _sort_cost(instruction: Instruction) -> Cost:
    shape = instruction.operands[0].shape
    levels = max(shape.dimensions[instruction["dimension"]] - 1, 0).bit_length()
    return computation_cost(instruction["to_apply"], shape.size * levels)


def _infer_topk(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    shape, k = require_array(shapes[0], ORDERED), attributes["k"]
    require(shape.rank and 0 <= k <= shape.dimensions[-1], "k must be 0 to the last dimension of {}; got {}", shape, k)
    require(shape.dimensions[-1] <= 1 << 31, "the positions in the last dimension of {} must fit in s32", shape)
    values = shape.with_dimensions((*shape.dimensions[:-1], k))
    return Shape.tuple(values, values.with_type(S32))


def _evaluate_topk(_: object, instruction: Instruction, operands: Sequence[Array]) -> tuple[Array, Array]:
    keys = total_order_key(operands[0])
    order = np.argsort(~keys if instruction["largest"] else keys, kind="stable")[..., : instruction["k"]]
    return np.take_along_axis(operands[0], order, -1), order.astype(np.int32)


DEFINITIONS = (
    OpDefinition(
        "sort",
        _infer_sort,
        _evaluate_sort,
        {"dimension": INT, "to_apply": COMPUTATION, "is_stable": FLAG},
        cost=_sort_cost,
    ),
    OpDefinition(
        "topk",
        _infer_topk,
        _evaluate_topk,
        {"k": INT, "largest": Attribute(Kind.BOOL, True)},
        1,
        lambda i: Cost(flops=i.operands[0].shape.size),
    ),
)
