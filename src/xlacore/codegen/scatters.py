"""Where a scatter's updates land, for every backend's kernel."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.codegen.elements import Elements
from xlacore.codegen.values import Value
from xlacore.element_type import PRED, S32, S64
from xlacore.hlo.index import ZERO, Index, Point
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.rules import other_dimensions


class ScatterGeometry:
    """`shape` is the result's. `sizes` are the updates', each dimension `spanned` by the window or `scattered`."""

    def __init__(self, hero: Instruction) -> None:
        self.hero, count = hero, len(hero.operands) // 2
        self.indices, self.updates = hero.operands[count], hero.operands[count + 1 :]
        self.shape, self.sizes = hero.operands[0].shape, self.updates[0].shape.dimensions
        self.spanned: tuple[int, ...] = hero["update_window_dims"]
        self.scattered = other_dimensions(len(self.sizes), self.spanned)
        kept = other_dimensions(self.shape.rank, hero["inserted_window_dims"], hero["input_batching_dims"])
        # The dimension of the result that a dimension of the updates runs along.
        self.runs_along = dict(zip(self.spanned, kept, strict=True))
        extents = {d: self.sizes[u] for u, d in self.runs_along.items()}
        for d, paired in zip(hero["input_batching_dims"], hero["scatter_indices_batching_dims"], strict=True):
            self.runs_along[self.scattered[paired - (paired > hero["index_vector_dim"])]] = d
        # The window's length along each dimension that an index moves it in.
        self.indexed: dict[int, int] = {d: extents.get(d, 1) for d in hero["scatter_dims_to_operand_dims"]}
        self.offset_type = S32 if self.shape.size < 2**31 else S64

    def displacement(self, point: Point, group: Sequence[int]) -> Index:
        """How far some of the dimensions of a point of the updates move it in the flat result."""
        return sum((point[u] * self.shape.strides[self.runs_along[u]] for u in group if u in self.runs_along), ZERO)

    def locate(self, elements: Elements, point: Point, offset: Value) -> tuple[Value, Value]:
        """The flat offset once the indices of a point's window have moved it, and whether all of that lies inside."""
        batch, vector = [point[u] for u in self.scattered], self.hero["index_vector_dim"]
        is_inside = elements.function.constant(True, PRED)
        for component, (d, extent) in enumerate(self.indexed.items()):
            where = [Index.of(component)] if vector < self.indices.shape.rank else []
            start = elements.at(self.indices, (*batch[:vector], *where, *batch[vector:]))
            start = start.cast(S64 if start.type.bits == 64 else self.offset_type)
            is_inside &= start.bitcast(start.type.unsigned) <= self.shape.dimensions[d] - extent
            offset += start.cast(self.offset_type) * self.shape.strides[d]
        return offset, is_inside
