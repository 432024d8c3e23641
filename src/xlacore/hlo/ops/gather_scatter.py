"""Gather and scatter: windows of an array, at positions that another array holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xlacore.hlo.cost import computation_cost
from xlacore.hlo.definition import Attributes, OpDefinition
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.arithmetic import Array
from xlacore.hlo.ops.attributes import COMPUTATION, FLAG, INT, INTS, OPTIONAL_INTS
from xlacore.hlo.ops.movement import flatten_groups
from xlacore.hlo.ops.rules import (
    INTEGER,
    bare_or_tuple,
    other_dimensions,
    pick,
    require,
    require_array,
    require_dimensions,
    require_reducer,
    require_same_dimensions,
    require_same_type,
    variadic_value,
)
from xlacore.hlo.reducers import is_plain_sum
from xlacore.shape import Dimensions, Shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator


class _Names(NamedTuple):
    """The two ops have the same dimension numbers under different names."""

    window: str
    collapsed: str
    index_map: str
    operand_batching: str
    indices_batching: str


GATHER_NUMBERS = _Names(
    "offset_dims", "collapsed_slice_dims", "start_index_map", "operand_batching_dims", "start_indices_batching_dims"
)
SCATTER_NUMBERS = _Names(
    "update_window_dims",
    "inserted_window_dims",
    "scatter_dims_to_operand_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
)


def _check_numbers(
    names: _Names, attributes: Attributes, operand: Shape, indices: Shape
) -> tuple[Dimensions, Dimensions]:
    """Gives the sizes of the batch of windows, and the operand's dimensions that a window keeps."""
    window, collapsed, index_map, operand_batching, indices_batching = (attributes[name] for name in names)
    vector = attributes["index_vector_dim"]
    require_array(operand)
    require_array(indices, INTEGER, "the indices")
    require(0 <= vector <= indices.rank, "index_vector_dim must be 0 to the rank of {}; got {}", indices, vector)
    length = indices.dimensions[vector] if vector < indices.rank else 1
    require(
        len(index_map) == length, "{} must have {} entries for {}; got {}", names.index_map, length, indices, index_map
    )
    require_dimensions(collapsed, operand.rank, names.collapsed, increasing=True)
    require_dimensions(operand_batching, operand.rank, names.operand_batching, increasing=True)
    require_dimensions(collapsed + operand_batching, operand.rank, f"{names.collapsed} with {names.operand_batching}")
    require_dimensions(index_map + operand_batching, operand.rank, f"{names.index_map} with {names.operand_batching}")
    require_dimensions(indices_batching, indices.rank, names.indices_batching)
    require(vector not in indices_batching, "{} cannot hold index_vector_dim {}", names.indices_batching, vector)
    require(
        pick(operand.dimensions, operand_batching) == pick(indices.dimensions, indices_batching),
        "the batching dimensions {} of {} and {} of {} must have equal sizes",
        *(operand_batching, operand, indices_batching, indices),
    )
    batch = pick(indices.dimensions, other_dimensions(indices.rank, [vector]))
    kept = other_dimensions(operand.rank, collapsed, operand_batching)
    require(
        len(window) == len(kept),
        "{} needs an entry for each of the dimensions {} that a window keeps of {}; got {}",
        *(names.window, kept, operand, window),
    )
    require_dimensions(window, len(batch) + len(window), names.window, increasing=True)
    return batch, kept


def _starts(names: _Names, instruction: Instruction, rank: int, indices: Array) -> Array:
    """Where each window starts in the operand: s64[windows, rank]."""
    vector = instruction["index_vector_dim"]
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, 1 << 62)
    vectors = np.moveaxis(indices, vector, -1) if vector < indices.ndim else indices[..., None]
    starts = np.zeros((*vectors.shape[:-1], rank), np.int64)
    starts[..., list(instruction[names.index_map])] = vectors
    positions = np.indices(vectors.shape[:-1], sparse=True)
    for target, source in zip(instruction[names.operand_batching], instruction[names.indices_batching], strict=True):
        starts[..., target] = positions[source - (source > vector)]
    return flatten_groups(starts, range(starts.ndim - 1), [starts.ndim - 1])


def _flat_positions(operand: Shape, starts: Array, sizes: Sequence[int]) -> Array:
    """The row-major position in the operand of each element of each window: s64[windows, elements]."""
    within: Array = np.zeros(1, np.int64)
    for size, stride in zip(sizes, operand.strides, strict=True):
        within = np.add.outer(within, np.arange(size) * stride).ravel()
    return np.asarray(np.add.outer(starts @ np.array(operand.strides, np.int64), within))


def _infer_gather(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    operand, indices = shapes
    batch, kept = _check_numbers(GATHER_NUMBERS, attributes, operand, indices)
    sizes = attributes["slice_sizes"]
    fits = len(sizes) == operand.rank and all(0 <= s <= n for s, n in zip(sizes, operand.dimensions, strict=True))
    require(fits, "slice_sizes must fit inside {}; got {}", operand, sizes)
    dimensions = list(batch)
    for position, size in zip(attributes["offset_dims"], pick(sizes, kept), strict=True):
        dimensions.insert(position, size)
    result, dropped = operand.with_dimensions(dimensions), other_dimensions(operand.rank, kept)
    require(
        all(size == 1 or (size == 0 and result.size == 0) for size in pick(sizes, dropped)),
        "slice_sizes must be 1 at the collapsed and batching dimensions {}, or 0 for an empty result; got {}",
        *(dropped, sizes),
    )
    return result


def _evaluate_gather(_: object, instruction: Instruction, operands: Sequence[Array]) -> Array:
    (x, indices), shape, sizes = operands, instruction.shape, instruction["slice_sizes"]
    if not shape.size:
        return np.empty(shape.dimensions, shape.dtype)
    starts = np.clip(
        _starts(GATHER_NUMBERS, instruction, x.ndim, indices), 0, np.subtract(x.shape, sizes).astype(np.int64)
    )
    windows = x.ravel()[_flat_positions(instruction.operands[0].shape, starts, sizes)]
    order = other_dimensions(shape.rank, instruction["offset_dims"]) + instruction["offset_dims"]
    return windows.reshape(pick(shape.dimensions, order)).transpose(np.argsort(order))


def _infer_scatter(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    count = len(shapes) // 2
    require(
        count and len(shapes) % 2, "needs inputs, indices and an update for each input; got {} operands", len(shapes)
    )
    inputs, indices, updates = shapes[:count], shapes[count], shapes[count + 1 :]
    require_same_dimensions(inputs, "the inputs")
    require_same_dimensions(updates, "the updates")
    for pair in zip(inputs, updates, strict=True):
        require_same_type(*pair)
    batch, kept = _check_numbers(SCATTER_NUMBERS, attributes, inputs[0], indices)
    update, window = updates[0], attributes["update_window_dims"]
    require(
        update.rank == len(batch) + len(window)
        and pick(update.dimensions, other_dimensions(update.rank, window)) == batch,
        "the updates must have the indices' sizes {} outside their window dimensions {}; got {}",
        *(batch, window, update),
    )
    require(
        all(update.dimensions[w] <= inputs[0].dimensions[k] for w, k in zip(window, kept, strict=True)),
        "the window dimensions {} of {} must fit inside the dimensions {} of {}",
        *(window, update, kept, inputs[0]),
    )
    require_reducer(attributes["to_apply"], inputs)
    return bare_or_tuple(inputs)


def _evaluate_scatter(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Array]) -> Any:
    count = len(operands) // 2
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    shape, window = instruction.operands[0].shape, instruction["update_window_dims"]
    if not (shape.size and updates[0].size):
        return variadic_value(inputs)
    sizes = np.ones(shape.rank, np.int64)
    kept = other_dimensions(shape.rank, instruction["inserted_window_dims"], instruction["input_batching_dims"])
    sizes[list(kept)] = pick(updates[0].shape, window)
    starts = _starts(SCATTER_NUMBERS, instruction, shape.rank, indices)
    inside = ((starts >= 0) & (starts <= shape.dimensions - sizes)).all(axis=1)
    batch = other_dimensions(updates[0].ndim, window)
    values = [flatten_groups(update, batch, window)[inside].ravel() for update in updates]
    positions = _flat_positions(shape, starts[inside], sizes.tolist()).ravel()
    return variadic_value(combine_at(evaluator, instruction["to_apply"], inputs, positions, values))


def combine_at(
    evaluator: Evaluator,
    computation: HloComputation,
    inputs: Sequence[Array],
    positions: Array,
    updates: Sequence[Array],
) -> list[Array]:
    """Copies of the inputs, with each update combined, in order, into its row-major position."""
    results = [x.flatten() for x in inputs]
    if is_plain_sum(computation):
        with np.errstate(all="ignore"):
            np.add.at(results[0], positions, updates[0])
    else:
        # Round n takes the nth update of every position, so no round holds a position twice.
        order = np.argsort(positions, kind="stable")
        rounds = np.arange(order.size) - np.searchsorted(positions[order], positions[order])
        for chosen in np.split(order[np.argsort(rounds, kind="stable")], np.bincount(rounds).cumsum()[:-1]):
            targets = positions[chosen]
            combined = evaluator.map(computation, [*(r[targets] for r in results), *(u[chosen] for u in updates)])
            for result, values in zip(results, combined, strict=True):
                result[targets] = values
    return [result.reshape(inputs[0].shape) for result in results]


DEFINITIONS = (
    OpDefinition(
        "gather",
        _infer_gather,
        _evaluate_gather,
        {
            **dict.fromkeys(GATHER_NUMBERS[:3], INTS),
            "index_vector_dim": INT,
            "slice_sizes": INTS,
            **dict.fromkeys(GATHER_NUMBERS[3:], OPTIONAL_INTS),
            "indices_are_sorted": FLAG,
        },
        2,
    ),
    OpDefinition(
        "scatter",
        _infer_scatter,
        _evaluate_scatter,
        {
            "to_apply": COMPUTATION,
            **dict.fromkeys(SCATTER_NUMBERS[:3], INTS),
            "index_vector_dim": INT,
            **dict.fromkeys(SCATTER_NUMBERS[3:], OPTIONAL_INTS),
            "indices_are_sorted": FLAG,
            "unique_indices": FLAG,
        },
        cost=lambda i: computation_cost(i["to_apply"], i.operands[-1].shape.size),
    ),
)
