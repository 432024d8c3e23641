"""The internal operations that passes make of windows and sorts whose meaning they can prove."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlacore.element_type import S32, S64
from xlacore.hlo.cost import computation_cost
from xlacore.hlo.definition import Attributes, Cost, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS, Array, total_order_key
from xlacore.hlo.ops.attributes import COMPUTATION, FLAG, INT
from xlacore.hlo.ops.reduction import checked_inputs, scan_in_order
from xlacore.hlo.ops.rules import bare_or_tuple, require, require_dimension, require_same_dimensions, variadic_value
from xlacore.shape import Shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator


def _infer_scan(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    inputs = checked_inputs(shapes, attributes)
    require_dimension(attributes["dimension"], inputs[0])
    require(not (attributes["reverse"] and attributes["in_order"]), "a scan in order goes forward")
    return bare_or_tuple(inputs)


def _evaluate_scan(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Array]) -> Any:
    count, dimension, reducer = len(operands) // 2, instruction["dimension"], instruction["to_apply"]
    inputs, initials, length = operands[:count], operands[count:], operands[0].shape[dimension]
    if instruction["in_order"] or (length <= MAX_ORDERED_TERMS and not instruction["reverse"]):
        return variadic_value(scan_in_order(evaluator, reducer, inputs, initials, dimension))
    runs = [np.moveaxis(x, dimension, 0).copy() for x in inputs]
    for level in range(max(length - 1, 0).bit_length()):
        early, late = np.s_[: -(1 << level)], np.s_[1 << level :]
        joined = evaluator.map(reducer, [run[part].copy() for part in (early, late) for run in runs])
        for run, values in zip(runs, joined, strict=True):
            run[early if instruction["reverse"] else late] = values
    totals = evaluator.map(reducer, [*runs, *initials] if instruction["reverse"] else [*initials, *runs])
    return variadic_value([np.moveaxis(total, 0, dimension) for total in totals])


def _first(shape: Shape, attributes: Attributes) -> Shape:
    """The shape of the first `count` elements along the dimension."""
    dimension, count, sizes = attributes["dimension"], attributes["count"], list(shape.dimensions)
    require_dimension(dimension, shape)
    require(0 <= count <= sizes[dimension], "count must be 0 to dimension {} of {}; got {}", dimension, shape, count)
    sizes[dimension] = count
    return shape.with_dimensions(sizes)


def _infer_order(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require(shapes and all(shape.element_type.kind == "u" for shape in shapes), "needs unsigned keys; got {}", shapes)
    require_same_dimensions(shapes)
    first = _first(shapes[0], attributes)
    return first.with_type(S32 if shapes[0].dimensions[attributes["dimension"]] <= 1 << 31 else S64)


def _stable_order(instruction: Instruction, keys: Sequence[Array]) -> Array:
    order = np.lexsort(keys[::-1], axis=instruction["dimension"])
    return np.take(order, np.arange(instruction["count"]), instruction["dimension"])


def _evaluate_sort_values(_: object, instruction: Instruction, operands: Sequence[Array]) -> Array:
    canonical = x = operands[0]
    if instruction["canonical"]:
        canonical = np.where(x != x, np.array(np.nan, x.dtype), np.where(x == 0, np.zeros((), x.dtype), x))
    key = total_order_key(canonical)
    order = _stable_order(instruction, [~key if instruction["descending"] else key])
    return np.take_along_axis(x, order, instruction["dimension"])


def _sorting_cost(instruction: Instruction) -> Cost:
    return Cost(flops=instruction.operands[0].shape.size * instruction["count"].bit_length())


DEFINITIONS = (
    # scan[*inputs, *inits]: element i combines the inits and elements 0..i, or, in reverse, elements i..last and the
    # inits. Terms keep their order but may be grouped in any way, and the inits may come in any number of times.
    # A forward scan of up to 16 elements takes them one at a time, as does any that is `in_order`.
    OpDefinition(
        "scan",
        _infer_scan,
        _evaluate_scan,
        {"dimension": INT, "reverse": FLAG, "in_order": FLAG, "to_apply": COMPUTATION},
        cost=lambda i: computation_cost(i["to_apply"], i.operands[0].shape.size),
        internal=True,
    ),
    # order[*keys]: the positions of the first `count` elements in the stable, ascending, lexicographic order of keys.
    OpDefinition(
        "order",
        _infer_order,
        lambda _, i, keys: _stable_order(i, keys).astype(i.shape.dtype),
        {"dimension": INT, "count": INT},
        cost=_sorting_cost,
        internal=True,
    ),
    # sort-values[x]: the first `count` elements in total order. With `canonical`, zeros of either sign are equal, all
    # NaNs are equal and above infinity, and equal elements keep their order.
    OpDefinition(
        "sort-values",
        lambda shapes, attributes: _first(shapes[0], attributes),
        _evaluate_sort_values,
        {"dimension": INT, "count": INT, "descending": FLAG, "canonical": FLAG},
        1,
        _sorting_cost,
        internal=True,
    ),
)
