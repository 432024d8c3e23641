"""Operations that apply a computation over scalars: map, reductions and sorts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xlacore.client.builder import Op, Operand
from xlacore.client.computation import Computation
from xlacore.client.ops.common import (
    Ints,
    Padding,
    apply,
    axis,
    callee,
    checked,
    edge_padding,
    integers,
    like,
    or_ones,
    several,
)
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import require, scalar_of
from xlacore.hlo.term import Term

__all__ = [
    "map", "reduce", "reduce_all", "reduce_window", "reduce_window_with_general_padding", "select_and_scatter",
    "select_and_scatter_with_general_padding", "sort", "top_k",
]  # fmt: skip


def _inputs(opcode: str, operands: Op | Sequence[Op]) -> list[Op]:
    inputs = [checked(opcode, operand) for operand in several(operands)]
    require(inputs, "{}: needs at least one operand", opcode)
    return inputs


def _with_initials(opcode: str, operands: Op | Sequence[Op], init_values: Any) -> list[Any]:
    inputs, initials = _inputs(opcode, operands), several(init_values)
    require(len(inputs) == len(initials), "{}: needs {} initial values; got {}", opcode, len(inputs), len(initials))
    return inputs + [like(opcode, initial, x) for x, initial in zip(inputs, initials, strict=True)]


def map(operands: Op | Sequence[Op], computation: Computation, dimensions: Ints | None = None) -> Op:
    """Applies a computation over scalars at every position. `dimensions`, if given, lists them all."""
    inputs = _inputs("map", operands)
    every = dimensions is None or integers("map", "dimensions", dimensions) == tuple(range(inputs[0].shape.rank))
    require(every, "map: dimensions must list all of {} in order; got {}", inputs[0].shape, dimensions)
    return apply("map", *inputs, to_apply=callee("map", computation))


def reduce(
    operands: Op | Sequence[Op],
    init_values: Operand | Sequence[Operand],
    computation: Computation,
    dimensions_to_reduce: Ints,
) -> Op:
    """Folds those dimensions away. The computation takes the totals and then the elements; several give a tuple."""
    return apply(
        "reduce",
        *_with_initials("reduce", operands, init_values),
        dimensions=sorted(integers("reduce", "dimensions_to_reduce", dimensions_to_reduce)),
        to_apply=callee("reduce", computation),
    )


def reduce_all(operand: Op, init_value: Operand, computation: Computation) -> Op:
    """Folds the whole array into a scalar."""
    return reduce(operand, init_value, computation, range(checked("reduce", operand).shape.rank))


def reduce_window(
    operands: Op | Sequence[Op],
    init_values: Operand | Sequence[Operand],
    computation: Computation,
    window_dimensions: Ints,
    window_strides: Ints | None = None,
    padding: Padding = "VALID",
) -> Op:
    """Folds each place of a sliding window. Padding holds the initial value."""
    return reduce_window_with_general_padding(
        operands, init_values, computation, window_dimensions, window_strides, None, None, padding
    )


def reduce_window_with_general_padding(
    operands: Op | Sequence[Op],
    init_values: Operand | Sequence[Operand],
    computation: Computation,
    window_dimensions: Ints,
    window_strides: Ints | None,
    base_dilations: Ints | None,
    window_dilations: Ints | None,
    padding: Padding,
) -> Op:
    """`reduce_window` with gaps between the elements of the operand or of the window."""
    values = _with_initials("reduce-window", operands, init_values)
    base = values[0].shape.dimensions
    strides, base_gaps, gaps = (
        or_ones("reduce-window", x, len(base)) for x in (window_strides, base_dilations, window_dilations)
    )
    return apply(
        "reduce-window",
        *values,
        builder=None,
        to_apply=callee("reduce-window", computation),
        window_dimensions=window_dimensions,
        window_strides=strides,
        base_dilations=base_gaps,
        window_dilations=gaps,
        **edge_padding("reduce-window", padding, base, window_dimensions, strides, base_gaps, gaps),
    )


def select_and_scatter(
    operand: Op,
    select: Computation,
    window_dimensions: Ints,
    window_strides: Ints | None,
    padding: Padding,
    source: Op,
    init_value: Operand,
    scatter: Computation,
) -> Op:
    """Sends each element of `source` to the position that `select` prefers in its window: pooling's gradient."""
    opcode = "select-and-scatter"
    base = checked(opcode, operand).shape.dimensions
    strides, ones = or_ones(opcode, window_strides, len(base)), (1,) * len(base)
    return apply(
        opcode,
        *(operand, source, like(opcode, init_value, operand)),
        builder=None,
        select=callee(opcode, select),
        scatter=callee(opcode, scatter),
        window_dimensions=window_dimensions,
        window_strides=strides,
        **edge_padding(opcode, padding, base, window_dimensions, strides, ones, ones),
    )


select_and_scatter_with_general_padding = select_and_scatter


def sort(
    operands: Op | Sequence[Op], comparator: Computation | None = None, dimension: int = -1, is_stable: bool = False
) -> Op:
    """Sorts arrays together. The comparator takes two scalars of each in turn, and says whether the first go before.

    Without one, the first operand is sorted upward, with every NaN last. Several operands give a tuple.
    """
    inputs = _inputs("sort", operands)
    return apply(
        "sort",
        *inputs,
        dimension=axis("sort", dimension, inputs[0].shape),
        to_apply=_ascending(inputs) if comparator is None else callee("sort", comparator),
        is_stable=is_stable,
    )


def _ascending(inputs: Sequence[Op]) -> HloComputation:
    parameters = [compose.parameter(number, scalar_of(inputs[number // 2].shape)) for number in range(2 * len(inputs))]
    first, second = Term(parameters[0]), Term(parameters[1])
    is_float = first.element_type.is_float
    if is_float:  # NumPy's order, in the form that `passes.algorithms.comparators` knows: the zeros are equal.
        first, second = ((x == 0.0).select(0.0, _with_positive_nans(x)) for x in (first, second))
    less = first.apply("compare", second, direction="LT", total_order=is_float)
    return HloComputation.reaching("ascending", parameters, less.instruction)


def _with_positive_nans(x: Term) -> Term:
    """The total order puts a NaN first or last by its sign, which for 0/0 depends on the processor."""
    return (x != x).select(math.nan, x)


def top_k(operand: Op, k: int, largest: bool = True) -> Op:
    """The `k` best along the last dimension, best first: a tuple of the values and their s32 positions.

    Every NaN ranks above infinity.
    """
    x = Term(checked("topk", operand).instruction)
    keys = _with_positive_nans(x) if x.element_type.is_float else x
    return operand.builder.add(make("topk", keys.instruction, k=k, largest=largest))
