"""Gathers and scatters whose indices advance by equal steps, as plain movement.

For example:

    x[:, arange(n - 1) + 1]              slice(x)
    x[arange(n)[::-1]]                   reverse(x)
    x[arange(m)[:, None] + arange(n)]    a gather of m whole windows
    x.at[:].set(u)                       u
    x.at[arange(2, 9)].add(u)            dynamic-update-slice(x, slice(x) + u)
    x.at[1::2].set(u)                    a choice between x and u with interior padding
"""

from __future__ import annotations

import collections
import math
from typing import NamedTuple

from xlacore.element_type import PRED, S64
from xlacore.hlo import compose
from xlacore.hlo.index import ZERO, Index, Point
from xlacore.hlo.indexing import free_point, operand_reads
from xlacore.hlo.ir import Instruction
from xlacore.hlo.known_integers import known_integer
from xlacore.hlo.ops import make
from xlacore.hlo.ops.gather_scatter import GATHER_NUMBERS, SCATTER_NUMBERS
from xlacore.hlo.ops.rules import other_dimensions, pick
from xlacore.hlo.reducers import results_of
from xlacore.hlo.scalar_functions import is_elementwise
from xlacore.hlo.term import Term
from xlacore.passes.algorithms.scalars import over_arrays
from xlacore.shape import Dimensions

# A strided update rewrites the elements between its own too. With more than this for each, a scatter is faster.
_MOST_SPREAD = 4


class _Position(NamedTuple):
    """Along one dimension of a gather's operand: the least that it reads, and each of its own dimensions' step."""

    start: int
    steps: dict[int, int]


class _Slice(NamedTuple):
    """What a gather reads of each dimension of its operand, and how its own dimensions run over that."""

    starts: list[int]
    strides: list[int]
    counts: list[int]
    order: list[int]  # The gather's dimensions, as they lie in the slice. The others only repeat it.
    backwards: list[int]  # Those of them that run against the operand.

    @property
    def spans(self) -> list[int]:
        return [(count - 1) * stride + 1 for count, stride in zip(self.counts, self.strides, strict=True)]

    def of(self, x: Instruction, strides: list[int]) -> Instruction:
        limits = [start + span for start, span in zip(self.starts, self.spans, strict=True)]
        return make("slice", x, starts=self.starts, limits=limits, strides=strides)


def gather_as_movement(gather: Instruction) -> Instruction | None:
    if (positions := _positions(gather)) is None:
        return None
    if (part := _slice_of(positions, gather.shape.dimensions)) is None:
        return _with_whole_windows(gather, positions)
    sizes = gather.shape.dimensions
    elements = compose.reshape(part.of(gather.operands[0], part.strides), pick(sizes, part.order))
    return make("reverse", compose.broadcast_in_dim(elements, sizes, part.order), dimensions=sorted(part.backwards))


def scatter_as_update(scatter: Instruction) -> Instruction | None:
    """If each element takes at most one update, and no window is out of range."""
    count = len(scatter.operands) // 2
    inputs, updates = scatter.operands[:count], scatter.operands[count + 1 :]
    if not is_elementwise(scatter["to_apply"]) or (gather := _inverse(scatter)) is None:
        return None
    positions = _positions(gather)
    part = None if positions is None else _slice_of(positions, gather.shape.dimensions)
    if part is None or math.prod(part.counts) < gather.shape.size:
        return None
    if math.prod(part.spans) > _MOST_SPREAD * math.prod(part.counts):
        return None

    def spread(update: Instruction) -> Instruction:
        """With room between its elements for those that it leaves alone."""
        zero, edges = compose.scalar(0, update.shape.element_type), [0] * len(part.strides)
        return make("pad", update, zero, low=edges, high=edges, interior=[stride - 1 for stride in part.strides])

    def arranged(update: Instruction) -> Instruction:
        forwards = make("reverse", update, dimensions=sorted(part.backwards))
        order = [*part.order, *other_dimensions(update.shape.rank, part.order)]
        return compose.reshape(compose.transpose(forwards, order), part.counts)

    olds = [part.of(x, [1] * x.shape.rank) for x in inputs]
    news = over_arrays(results_of(scatter["to_apply"]), [*olds, *(spread(arranged(update)) for update in updates)])
    if max(part.strides, default=1) > 1:
        is_updated = spread(compose.broadcast_to(compose.scalar(True, PRED), tuple(part.counts)))
        news = [make("select", is_updated, new, old) for new, old in zip(news, olds, strict=True)]
    starts = [compose.scalar(start, S64) for start in part.starts]
    return compose.variadic(
        [make("dynamic-update-slice", x, new, *starts) for x, new in zip(inputs, news, strict=True)]
    )


def _inverse(scatter: Instruction) -> Instruction | None:
    """The gather of what a scatter updates, unless an index that the gather would ignore may drop a window."""
    count, vector = len(scatter.operands) // 2, scatter["index_vector_dim"]
    x, indices, updates = scatter.operands[0], scatter.operands[count], scatter.operands[-1]
    kept = other_dimensions(x.shape.rank, scatter["inserted_window_dims"], scatter["input_batching_dims"])
    extents = dict(zip(kept, pick(updates.shape.dimensions, scatter["update_window_dims"]), strict=True))
    window, anywhere = [extents.get(d, 1) for d in range(x.shape.rank)], free_point(indices.shape.dimensions)
    for component, d in enumerate(scatter["scatter_dims_to_operand_dims"]):
        point = tuple([Index.of(component) if k == vector else index for k, index in enumerate(anywhere)])
        start = known_integer(indices, point)
        if start is None or start.low < 0 or start.high > x.shape.dimensions[d] - window[d]:
            return None
    numbers = {name: scatter[own] for name, own in zip(GATHER_NUMBERS, SCATTER_NUMBERS, strict=True)}
    return make("gather", x, indices, index_vector_dim=vector, slice_sizes=window, **numbers)


def _positions(gather: Instruction) -> list[_Position] | None:
    """None unless they are affine, and no start is clamped."""
    sizes, starts_in_range = gather.shape.dimensions, []

    def fetch(indices: Instruction, at: Point, high: int) -> Index:
        start = known_integer(indices, at)
        starts_in_range.append(start is not None and start.low >= 0 and start.high <= high)
        return ZERO if start is None else start

    point = free_point(sizes)
    (read,) = operand_reads(gather, point, fetch)
    dimension_of = {symbol: d for d, index in enumerate(point) for symbol in index.terms}
    if not all(starts_in_range) or any(atom not in dimension_of for index in read.point for atom in index.terms):
        return None
    return [
        _Position(Index(index.terms, index.offset).low, {dimension_of[atom]: n for atom, n in index.terms.items()})
        for index in read.point
    ]


def _slice_of(positions: list[_Position], sizes: Dimensions) -> _Slice | None:
    part = _Slice([], [], [], [], [])
    for start, steps in positions:
        # Several dimensions may run along one, as digits do, if they leave no gaps and do not overlap.
        digits = sorted((abs(step), d, step < 0) for d, step in steps.items())
        stride, count = digits[0][0] if digits else 1, 1
        for step, d, _ in digits:
            if step != stride * count or d in part.order:
                return None
            count *= sizes[d]
        part.starts.append(start)
        part.strides.append(stride)
        part.counts.append(count)
        part.order.extend(d for _, d, _ in reversed(digits))
        part.backwards.extend(d for _, d, is_backwards in digits if is_backwards)
    return part


def _with_whole_windows(gather: Instruction, positions: list[_Position]) -> Instruction | None:
    """A gather that takes neighbours one by one along its last dimension, as one that takes them as a window."""
    sizes = gather.shape.dimensions
    moved = collections.Counter(d for _, steps in positions for d in steps)
    along = [  # The dimension of the result that a window runs along, for each of the operand's.
        max((d for d, step in steps.items() if abs(step) == moved[d] == 1), default=None) for _, steps in positions
    ]
    if max(moved) not in along or max(moved) in gather["offset_dims"]:
        return None
    spanned = [d for d in along if d is not None]
    batch = other_dimensions(len(sizes), spanned)
    batch_sizes = (*pick(sizes, batch), 1)

    def first(position: _Position) -> Term:
        total = Term(compose.broadcast_to(compose.scalar(position.start, S64), batch_sizes))
        for d, step in position.steps.items():
            if d in batch:
                count = Term(compose.iota(S64, batch_sizes, batch.index(d)))
                total += (count if step > 0 else sizes[d] - 1 - count) * abs(step)
        return total

    windows = make(
        "gather",
        gather.operands[0],
        make("concatenate", *(first(position).instruction for position in positions), dimension=len(batch)),
        offset_dims=range(len(batch), len(sizes)),
        collapsed_slice_dims=[number for number, d in enumerate(along) if d is None],
        start_index_map=range(len(positions)),
        index_vector_dim=len(batch),
        slice_sizes=[1 if d is None else sizes[d] for d in along],
    )
    backwards = [d for _, steps in positions for d, step in steps.items() if d in spanned and step < 0]
    return make("reverse", compose.broadcast_in_dim(windows, sizes, [*batch, *spanned]), dimensions=sorted(backwards))
