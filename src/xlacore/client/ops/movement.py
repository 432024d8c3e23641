"""Operations that rearrange elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from xlacore.client.builder import ComputationBuilder, Op, Operand
from xlacore.client.computation import Computation
from xlacore.client.ops.common import (
    Ints,
    apply,
    axis,
    callee,
    checked,
    checked_builder,
    columns,
    integers,
    like,
    or_ones,
    several,
)
from xlacore.element_type import S32, S64
from xlacore.hlo import compose
from xlacore.hlo.ops.rules import require
from xlacore.shape import Shape

__all__ = [
    "GatherDimensionNumbers", "ScatterDimensionNumbers", "broadcast", "broadcast_in_dim", "collapse", "concat_in_dim",
    "concatenate", "dynamic_slice", "dynamic_update_slice", "gather", "iota", "pad", "reshape", "rev", "reverse",
    "scatter", "slice", "slice_in_dim", "transpose",
]  # fmt: skip


class GatherDimensionNumbers(NamedTuple):
    """How a gather reads its indices and lays out its windows. By default, index vectors are the last dimension."""

    offset_dims: Ints
    collapsed_slice_dims: Ints
    start_index_map: Ints
    index_vector_dim: int | None = None
    operand_batching_dims: Ints = ()
    start_indices_batching_dims: Ints = ()


class ScatterDimensionNumbers(NamedTuple):
    """How a scatter reads its indices and its updates. By default, index vectors lie along the last dimension."""

    update_window_dims: Ints
    inserted_window_dims: Ints
    scatter_dims_to_operand_dims: Ints
    index_vector_dim: int | None = None
    input_batching_dims: Ints = ()
    scatter_indices_batching_dims: Ints = ()


def iota(builder: ComputationBuilder, shape: Shape | str, iota_dimension: int = 0) -> Op:
    """An array that counts 0, 1, 2, ... along one dimension."""
    return apply("iota", builder=checked_builder("iota", builder), shape=shape, dimension=iota_dimension)


def broadcast(operand: Op, broadcast_sizes: Ints) -> Op:
    """Repeats the operand along new leading dimensions."""
    leading = integers("broadcast", "broadcast_sizes", broadcast_sizes)
    return checked("broadcast", operand).broadcast_to((*leading, *operand.shape.dimensions))


def broadcast_in_dim(operand: Op, out_dim_size: Ints, broadcast_dimensions: Ints) -> Op:
    """Repeats the operand to those sizes. Its dimension i becomes `broadcast_dimensions[i]`; a size of 1 stretches."""
    instruction = checked("broadcast", operand).instruction
    sizes = integers("broadcast", "out_dim_size", out_dim_size)
    places = integers("broadcast", "broadcast_dimensions", broadcast_dimensions)
    return operand.builder.add(compose.broadcast_in_dim(instruction, sizes, places))


def reshape(operand: Op, new_sizes: Ints) -> Op:
    """The same elements, in row-major order, with other dimensions."""
    return apply("reshape", operand, sizes=new_sizes)


def collapse(operand: Op, dimensions: Ints) -> Op:
    """Merges a run of consecutive dimensions into one."""
    shape, run = checked("collapse", operand).shape, list(integers("collapse", "dimensions", dimensions))
    first, stop = (run[0], run[0] + len(run)) if run else (0, 0)
    valid = run == list(range(first, stop)) and first >= 0 and stop <= shape.rank
    require(valid, "collapse: needs consecutive, increasing dimensions of {}; got {}", shape, dimensions)
    sizes = shape.dimensions
    return reshape(operand, (*sizes[:first], math.prod(sizes[first:stop]), *sizes[stop:]) if run else sizes)


def transpose(operand: Op, permutation: Ints) -> Op:
    """Dimension i of the result is dimension `permutation[i]` of the operand."""
    return apply("transpose", operand, dimensions=permutation)


def rev(operand: Op, dimensions: Ints) -> Op:
    """Reverses the order of the elements along those dimensions."""
    return apply("reverse", operand, dimensions=dimensions)


reverse = rev


def slice(operand: Op, start_indices: Ints, limit_indices: Ints, strides: Ints | None = None) -> Op:
    """The elements from each start to just before each limit."""
    strides = or_ones("slice", strides, checked("slice", operand).shape.rank)
    return apply("slice", operand, starts=start_indices, limits=limit_indices, strides=strides)


def slice_in_dim(operand: Op, start_index: int, limit_index: int, stride: int = 1, dimno: int = 0) -> Op:
    """Slices one dimension, and keeps the others whole."""
    dimno = axis("slice_in_dim", dimno, checked("slice_in_dim", operand).shape)
    return operand.builder.add(compose.slice_in_dim(operand.instruction, start_index, limit_index, dimno, stride))


def _starts(opcode: str, operand: Op, start_indices: Op | Sequence[Operand]) -> list[Any]:
    starts = [checked(opcode, operand).builder.unwrap(start) for start in several(start_indices)]
    if isinstance(start_indices, Op) and start_indices.shape.rank == 1:
        return [compose.basic_slice(starts[0], d) for d in range(start_indices.shape.size)]
    if starts and all(type(start) is int for start in starts):
        return [compose.scalar(start, S32 if max(map(abs, starts)) < 1 << 31 else S64) for start in starts]
    return compose.lift_together(starts, opcode) if starts else []


def dynamic_slice(operand: Op, start_indices: Op | Sequence[Operand], slice_sizes: Ints) -> Op:
    """A window at run-time starts (a scalar for each dimension, or one vector), clamped so that it lies inside."""
    return apply("dynamic-slice", operand, *_starts("dynamic-slice", operand, start_indices), sizes=slice_sizes)


def dynamic_update_slice(operand: Op, update: Operand, start_indices: Op | Sequence[Operand]) -> Op:
    """The operand with one window replaced. The starts are as for `dynamic_slice`."""
    return apply("dynamic-update-slice", operand, update, *_starts("dynamic-update-slice", operand, start_indices))


def pad(operand: Op, padding_value: Operand, padding_config: Sequence[tuple[int, int, int]]) -> Op:
    """Pads each dimension by (low, high, interior): before, after and between its elements. Negative edges crop."""
    low, high, interior = columns("pad", padding_config, 3, "padding_config")
    value = like("pad", padding_value, checked("pad", operand))
    return apply("pad", operand, value, low=low, high=high, interior=interior)


def concat_in_dim(operands: Sequence[Operand], dimension: int) -> Op:
    """Joins arrays along one dimension."""
    return apply("concatenate", *several(operands), dimension=dimension)


concatenate = concat_in_dim


def _numbers(opcode: str, numbers: Any, kind: type, indices: Op) -> dict[str, Any]:
    require(isinstance(numbers, kind), "{}: expected {}; got {!r:.80}", opcode, kind.__name__, numbers)
    fields: dict[str, Any] = numbers._asdict()
    if fields["index_vector_dim"] is None:
        fields["index_vector_dim"] = max(checked(opcode, indices).shape.rank - 1, 0)
    return fields


def gather(
    operand: Op,
    start_indices: Op,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Ints,
    indices_are_sorted: bool = False,
) -> Op:
    """A window of the operand for each index vector, clamped so that it lies inside."""
    numbers = _numbers("gather", dimension_numbers, GatherDimensionNumbers, start_indices)
    return apply(
        "gather", operand, start_indices, slice_sizes=slice_sizes, indices_are_sorted=indices_are_sorted, **numbers
    )


def scatter(
    inputs: Op | Sequence[Op],
    scatter_indices: Op,
    updates: Op | Sequence[Op],
    update_computation: Computation,
    dimension_numbers: ScatterDimensionNumbers,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
) -> Op:
    """Combines each window of updates into the inputs, in index order. A window that sticks out is dropped."""
    return apply(
        "scatter",
        *(*several(inputs), scatter_indices, *several(updates)),
        to_apply=callee("scatter", update_computation),
        indices_are_sorted=indices_are_sorted,
        unique_indices=unique_indices,
        **_numbers("scatter", dimension_numbers, ScatterDimensionNumbers, scatter_indices),
    )
