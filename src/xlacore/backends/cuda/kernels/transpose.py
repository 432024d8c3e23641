"""A loop that reads along one axis and writes along another, a tile at a time through shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlacore.backends.cuda.kernels.arrays import DeviceArray
from xlacore.backends.cuda.kernels.entry import WARP, Entry
from xlacore.backends.cuda.kernels.kernel import UNROLLED_OPERATIONS, Kernel
from xlacore.backends.cuda.kernels.threads import below, holding, value_of
from xlacore.codegen.addressing import bound
from xlacore.codegen.axes import Axes
from xlacore.codegen.elements import Elements
from xlacore.codegen.values import Value
from xlacore.hlo.index import Guard, Index, Point, Symbol, flatten, unflatten
from xlacore.hlo.indexing import Read, Trace
from xlacore.hlo.ir import Instruction
from xlacore.integer_math import ceil_div

_SIDE = WARP
_PITCH = _SIDE + 1  # Puts the elements of a column in different banks.
_SHORTEST_SIDE, _MOST_TILES = 8, 3


def emit_transposed(kernel: Kernel, results: Sequence[Instruction]) -> bool:
    """Emits the results of one loop if tiles pay; returns whether it did."""
    shape, rows = results[0].shape, kernel.threads // _SIDE
    if shape.size < _SIDE * _SIDE or not any(i.opcode == "transpose" for i in kernel.computation.instructions):
        return False

    def visit(trace: Trace, point: Point) -> list[Index]:
        trace.follow(*(Read(result, point) for result in results))
        return [flatten(point, shape.dimensions)]

    axes = Axes([shape.dimensions], visit, set(kernel.computation.parameters))
    sizes, last = axes.sizes, len(axes.sizes) - 1
    far = [access for access in axes.reads if abs(access.strides[last] or 0) >= _SHORTEST_SIDE]
    partner = max((k for k in range(last) if any(a.strides[k] == 1 for a in far)), key=sizes.__getitem__, default=None)
    if partner is None or min(sizes[partner], sizes[last]) < _SHORTEST_SIDE:
        return False
    if _SIDE // rows * kernel.operations > 2 * UNROLLED_OPERATIONS:
        return False

    counts = [ceil_div(size, _SIDE) if k in (partner, last) else size for k, size in enumerate(sizes)]
    with kernel.phase(math.prod(counts)) as block:
        function, indices = kernel.function, list(unflatten(block, counts))
        tiles = _Tiles(function, block)
        top, indices[last] = indices[partner] * _SIDE, indices[last] * _SIDE + tiles.x
        with function.block():
            for first in range(0, _SIDE, rows):
                row = tiles.y + first
                indices[partner] = top + row
                with holding(function, below(indices[partner], sizes[partner]) + below(indices[last], sizes[last])):
                    sources = {p: _ThroughTiles(tiles, array, row) for p, array in kernel.sources().items()}
                    elements, point = Elements(function, sources), axes.point(indices)
                    for number, value in enumerate([elements.at(result, point) for result in results]):
                        kernel.result(number).store([point], [value])
            with function.ahead_in(tiles.scope):
                function.barrier()
    return True


class _Tiles:
    """A block's tiles. Each is filled in `scope`, ahead of the code that turns out to want it."""

    def __init__(self, function: Entry, block: Index) -> None:
        self.function, self.scope, self._block = function, function.scope, block
        self._rows = function.threads // _SIDE
        self.y, self.x = (bound(value_of(function, i), 0, i.high) for i in divmod(function.thread, _SIDE))
        self._filled: dict[tuple[str, Index, int], DeviceArray] = {}

    def holding(self, array: DeviceArray, start: Index, stride: int) -> DeviceArray | None:
        """The tile whose element (i, j) is at `start + i * stride + j`, if the whole block agrees on the start."""
        if not all(atom in self._block.terms for atom in start.atoms() if isinstance(atom, Symbol)):
            return None
        key = (array.pointer.text, start, stride)
        if key not in self._filled and len(self._filled) < _MOST_TILES:
            with self.function.ahead_in(self.scope):
                tile = DeviceArray(self.function.shared(array.pointer.type, _SIDE * _PITCH), (_SIDE, _PITCH))
                source = array.read_only()
                lines = [self.y + first for first in range(0, _SIDE, self._rows)]
                values = [source.load_at(start + line * stride + self.x, may_be_outside=True) for line in lines]
                tile.store([(line, self.x) for line in lines], values)
            self._filled[key] = tile
        return self._filled.get(key)


class _ThroughTiles:
    """Serves the reads of an array that step by one with the row, and far with the column, from a tile."""

    def __init__(self, tiles: _Tiles, array: DeviceArray, row: Index) -> None:
        self._tiles, self._array, self._row = tiles, array, row

    def load(self, point: Point, guard: Guard = ()) -> Value:
        position, x = self._array.position(point), self._tiles.x
        stride = position.terms.get(next(iter(x.terms)), 0)
        tile = None
        if abs(stride) >= _SHORTEST_SIDE:
            tile = self._tiles.holding(self._array, position - self._row - x * stride, stride)
        return self._array.load(point, guard) if tile is None else tile.load((x, self._row))
