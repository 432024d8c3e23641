"""Rewrites of the ops that move elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from xlacore.element_type import PRED, S64, U64
from xlacore.hlo import compose
from xlacore.hlo.indexing import reduced_sizes
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.arithmetic import MAX_ORDERED_TERMS
from xlacore.hlo.ops.rules import other_dimensions, pick
from xlacore.hlo.reducers import monoids
from xlacore.hlo.term import Term
from xlacore.passes.algorithms.scalars import over_arrays
from xlacore.passes.algorithms.strided import gather_as_movement, scatter_as_update
from xlacore.passes.concatenation import UNROLLED_ELEMENTS, is_unrolled
from xlacore.passes.rewrite import Rule
from xlacore.passes.simplify.folding import splat_value
from xlacore.passes.simplify.updates import read_after_write
from xlacore.shape import Shape

# How far a slice looks along one concatenation, and down a chain of them, so that many slices take linear time.
_SEARCHED_PARTS = _SEARCHED_APPENDS = 64


def _wide(sizes: Sequence[int]) -> list[int]:
    return [dimension for dimension, size in enumerate(sizes) if size != 1]


def _of_uniform(instruction: Instruction) -> Instruction | None:
    """Any selection from a broadcast scalar is one too."""
    x = instruction.operands[0]
    if x.opcode == "broadcast" and not x["dimensions"]:
        return compose.broadcast_to(x.operands[0], instruction.shape.dimensions)
    return None


def _broadcast(instruction: Instruction) -> Instruction | None:
    x, sizes, dimensions = instruction.operands[0], instruction["sizes"], instruction["dimensions"]
    if x.shape == instruction.shape:
        return x
    if x.opcode == "broadcast":
        return make("broadcast", x.operands[0], sizes=sizes, dimensions=pick(dimensions, x["dimensions"]))
    if x.shape.rank and x.shape.size == instruction.shape.size:
        return compose.reshape(x, sizes)
    return None


def _reshape(instruction: Instruction) -> Instruction | None:
    x, sizes = instruction.operands[0], instruction.shape.dimensions
    if x.shape == instruction.shape:
        return x
    if x.opcode == "reshape":
        return compose.reshape(x.operands[0], sizes)
    if not x.shape.rank:
        return compose.broadcast_to(x, sizes)
    before, after = _wide(x.shape.dimensions), _wide(sizes)
    if x.opcode == "broadcast" and pick(x.shape.dimensions, before) == pick(sizes, after):
        kept = [new for old, new in zip(before, after, strict=True) if old in x["dimensions"]]
        return make("broadcast", compose.reshape(x.operands[0], pick(sizes, kept)), sizes=sizes, dimensions=kept)
    return _of_uniform(instruction)


def _transpose(instruction: Instruction) -> Instruction | None:
    x, order = instruction.operands[0], instruction["dimensions"]
    moved = [dimension for dimension in order if x.shape.dimensions[dimension] != 1]
    if moved == sorted(moved):
        return compose.reshape(x, instruction.shape.dimensions)
    if x.opcode == "transpose":
        return compose.transpose(x.operands[0], pick(x["dimensions"], order))
    if x.opcode == "concatenate" and len(x.operands) <= UNROLLED_ELEMENTS:
        parts = [compose.transpose(part, order) for part in x.operands]
        stacked = make("concatenate", *parts, dimension=order.index(x["dimension"]))
        return stacked if is_unrolled(stacked) else None
    if x.opcode == "broadcast":
        return compose.broadcast_in_dim(x.operands[0], instruction.shape.dimensions, map(order.index, x["dimensions"]))
    return None


def _reverse(instruction: Instruction) -> Instruction | None:
    x = instruction.operands[0]
    if x.opcode == "reverse" and set(x["dimensions"]) == set(instruction["dimensions"]):
        return x.operands[0]
    return _of_uniform(instruction) if set(instruction["dimensions"]) & set(_wide(x.shape.dimensions)) else x


def _part_holding(concatenate: Instruction, start: int, limit: int) -> tuple[Instruction, int] | None:
    """The operand that has all of a range along the joined dimension, and where that operand begins."""
    offset = 0
    for part in concatenate.operands[:_SEARCHED_PARTS]:
        size = part.shape.dimensions[concatenate["dimension"]]
        if offset <= start and limit <= offset + size:
            return part, offset
        offset += size
    return None


def _slice(instruction: Instruction) -> Instruction | None:
    x = instruction.operands[0]
    if x.shape == instruction.shape:
        return x
    starts, limits = list(instruction["starts"]), list(instruction["limits"])
    for _ in range(_SEARCHED_APPENDS):
        if x.opcode != "concatenate" or not (found := _part_holding(x, starts[d := x["dimension"]], limits[d])):
            break
        x, offset = found
        starts[d], limits[d] = starts[d] - offset, limits[d] - offset
    if x is instruction.operands[0]:
        return _of_uniform(instruction)
    return make("slice", x, starts=starts, limits=limits, strides=instruction["strides"])


def _pad(instruction: Instruction) -> Instruction | None:
    x, low, high = instruction.operands[0], instruction["low"], instruction["high"]
    if any(instruction["interior"]) or max(low + high, default=0) > 0:
        return _pad_whole_rows(instruction)
    limits = [size + cut for size, cut in zip(x.shape.dimensions, high, strict=True)]
    return make("slice", x, starts=[-cut for cut in low], limits=limits, strides=[1] * len(low))


def _pad_whole_rows(instruction: Instruction) -> Instruction | None:
    """Merges short, unpadded inner dimensions into the last padded one, so that vectors can run along it."""
    x, filler = instruction.operands
    low, high, interior = instruction["low"], instruction["high"], instruction["interior"]
    last = max(d for d in range(len(low)) if low[d] or high[d] or interior[d])
    row = math.prod(x.shape.dimensions[last + 1 :])
    if interior[last] or not 1 < row < 16:
        return None
    merged = compose.reshape(x, [*x.shape.dimensions[:last], x.shape.dimensions[last] * row])
    low, high = ([*edge[:last], edge[last] * row] for edge in (low, high))
    padded = make("pad", merged, filler, low=low, high=high, interior=interior[: last + 1])
    return compose.reshape(padded, instruction.shape.dimensions)


def _concatenate(instruction: Instruction) -> Instruction | None:
    return instruction.operands[0] if len(instruction.operands) == 1 else None


def _known_window(x: Instruction, starts: Sequence[Instruction], window: Shape) -> tuple[list[int], list[int]] | None:
    """Where a dynamic slice or update begins and ends, if that is constant."""
    origin = []
    for start, size, extent in zip(starts, x.shape.dimensions, window.dimensions, strict=True):
        value = 0 if size == extent else splat_value(start)
        if value is None:
            return None
        origin.append(min(max(int(value), 0), size - extent))
    return origin, [start + extent for start, extent in zip(origin, window.dimensions, strict=True)]


def _dynamic_slice(instruction: Instruction) -> Instruction | None:
    x, *starts = instruction.operands
    if (window := _known_window(x, starts, instruction.shape)) is None:
        return _of_uniform(instruction) or read_after_write(instruction)
    return make("slice", x, starts=window[0], limits=window[1], strides=[1] * len(starts))


def _dynamic_update_slice(instruction: Instruction) -> Instruction | None:
    """An update of nearly everything, such as a stencil's interior, is a choice at each element, which fuses."""
    x, update, *starts = instruction.operands
    if update.shape == x.shape:
        return update
    if 4 * update.shape.size < 3 * x.shape.size or (window := _known_window(x, starts, update.shape)) is None:
        return None
    high = [size - limit for size, limit in zip(x.shape.dimensions, window[1], strict=True)]
    inside, placed = (
        make(
            "pad", part, compose.scalar(0, part.shape.element_type), low=window[0], high=high, interior=[0] * len(high)
        )
        for part in (compose.full(True, update.shape.with_type(PRED)), update)
    )
    return make("select", inside, placed, x)


def _lone_starts(indices: Instruction, dimensions: Sequence[int], rank: int) -> list[Instruction] | None:
    """A start for each dimension, if the indices of a gather or scatter name just one window."""
    if indices.shape.size != len(dimensions) or not dimensions:
        return None
    vector = Term(indices).reshape([len(dimensions)])
    zero = compose.scalar(0, indices.shape.element_type)
    return [vector[dimensions.index(d)].instruction if d in dimensions else zero for d in range(rank)]


def _gather(instruction: Instruction) -> Instruction | None:
    x, indices = instruction.operands
    starts = _lone_starts(indices, instruction["start_index_map"], x.shape.rank)
    if starts is None:
        return _of_uniform(instruction) or gather_as_movement(instruction)
    window = make("dynamic-slice", x, *starts, sizes=[max(size, 1) for size in instruction["slice_sizes"]])
    return compose.reshape(window, instruction.shape.dimensions)


def _scatter(instruction: Instruction) -> Instruction | None:
    """A scatter of one window is a dynamic update, which keeps the old values if the window is out of range."""
    if len(instruction.operands) != 3:
        return None
    x, indices, updates = instruction.operands
    starts = _lone_starts(indices, instruction["scatter_dims_to_operand_dims"], x.shape.rank)
    combine: HloComputation = instruction["to_apply"]
    is_expression = all(i.definition.elementwise or i.opcode in ("parameter", "constant") for i in combine.instructions)
    if starts is None or not is_expression:
        return None
    spanned = other_dimensions(x.shape.rank, instruction["inserted_window_dims"], instruction["input_batching_dims"])
    extents = dict(zip(spanned, pick(updates.shape.dimensions, instruction["update_window_dims"]), strict=True))
    sizes = [extents.get(d, 1) for d in range(x.shape.rank)]
    old = make("dynamic-slice", x, *starts, sizes=sizes)
    (combined,) = over_arrays([combine.root], [old, compose.reshape(updates, sizes)])
    fits = [  # A negative start is huge as a u64.
        Term(starts[d]).astype(S64).astype(U64) <= x.shape.dimensions[d] - sizes[d]
        for d in instruction["scatter_dims_to_operand_dims"]
    ]
    new = functools.reduce(Term.__and__, fits).select(combined, old)
    return make("dynamic-update-slice", x, new.instruction, *starts)


def _reduce(instruction: Instruction) -> Instruction | None:
    """Reduces an array as it lies, and transposes the smaller result."""
    x = instruction.operands[0]
    if len(instruction.operands) != 2 or x.opcode != "transpose":
        return None
    reduced = pick(x["dimensions"], instruction["dimensions"])
    may_reorder = monoids(instruction["to_apply"]) and math.prod(reduced_sizes(instruction)) > MAX_ORDERED_TERMS
    if list(reduced) != sorted(reduced) and not may_reorder:
        return None
    kept = [d for d in x["dimensions"] if d not in reduced]
    result = make(
        "reduce", x.operands[0], instruction.operands[1], dimensions=sorted(reduced), to_apply=instruction["to_apply"]
    )
    return compose.transpose(result, map(sorted(kept).index, kept))


def _element(instruction: Instruction) -> Instruction | None:
    whole = instruction.operands[0]
    return whole.operands[int(instruction["index"])] if whole.opcode == "tuple" else None


RULES: dict[str, Rule] = {
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "reverse": _reverse,
    "slice": _slice,
    "pad": _pad,
    "concatenate": _concatenate,
    "dynamic-slice": _dynamic_slice,
    "dynamic-update-slice": _dynamic_update_slice,
    "gather": _gather,
    "scatter": lambda scatter: _scatter(scatter) or scatter_as_update(scatter),
    "reduce": _reduce,
    "get-tuple-element": _element,
}
