"""Arrays whose neighbouring elements move in one access."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlacore.backends.cuda.kernels.threads import value_of
from xlacore.backends.cuda.plan import VECTOR_BYTES
from xlacore.codegen.memory import Pointer
from xlacore.codegen.registers import REGISTER_ELEMENTS
from xlacore.codegen.values import Value, minimum, pack
from xlacore.element_type import PRED, S64, U8
from xlacore.hlo.index import ZERO, Guard, Index, Point, flatten


class DeviceArray:
    """Row-major elements. `origin` is the flat position of the first of the `size` that are held.

    An element that provably lies at a fixed place in an aligned group of up to `width` is read by loading the group.
    Loads through a read-only pointer are shared, so a thread that reads the whole group loads it once.
    """

    def __init__(
        self, pointer: Pointer, dimensions: Sequence[int], width: int = 1, origin: Index = ZERO, size: int = 0
    ) -> None:
        self.pointer = pointer
        self.dimensions = tuple(dimensions)
        self.origin = origin
        self.size = size or math.prod(dimensions)
        # What fits registers may have been spilled anywhere.
        self.width = min(width, VECTOR_BYTES // pointer.type.itemsize) if self.size > REGISTER_ELEMENTS else 1

    def read_only(self) -> DeviceArray:
        return DeviceArray(self.pointer.read_only(), self.dimensions, self.width, self.origin, self.size)

    def position(self, point: Point) -> Index:
        return flatten(point, self.dimensions) - self.origin

    def _address(self, position: Index) -> Pointer:
        moving = position - position.offset
        return self.pointer + value_of(self.pointer.function, moving) + position.offset

    def _group(self, position: Index) -> int:
        return math.gcd(self.width, *position.terms.values())

    def load(self, point: Point, guard: Guard = ()) -> Value:
        """The element. Where the guard fails, no memory is at risk and the value is arbitrary."""
        return self.load_at(self.position(point), bool(guard))

    def load_at(self, position: Index, may_be_outside: bool = False) -> Value:
        width = self._group(position) if self.pointer.is_read_only else 1
        lane = position.offset % width
        if may_be_outside and (position.low < 0 or position.high >= self.size):
            start = value_of(self.pointer.function, position - lane)
            start = start if self.size < 2**31 else start.cast(S64)
            pointer = self.pointer + minimum(start.bitcast(start.type.unsigned), (self.size - 1) // width * width)
        else:
            pointer = self._address(position - lane)
        stored = U8 if pointer.type is PRED else pointer.type
        value = pointer.to(stored).load(width, alignment=width * stored.itemsize).lane(lane)
        return value != 0 if pointer.type is PRED else value

    def store(self, points: Sequence[Point], values: Sequence[Value]) -> None:
        """Writes an element at each point, a whole group at a time where they make one."""
        positions = [self.position(point) for point in points]
        values = [value.cast(U8) if value.type is PRED else value for value in values]
        done = 0
        while done < len(positions):
            first = positions[done]
            width = math.gcd(self._group(first), first.offset)
            while positions[done : done + width] != [first + k for k in range(width)]:
                width //= 2
            group = pack(values[done : done + width]) if width > 1 else values[done]
            self._address(first).to(group.type).store(group, alignment=width * group.type.itemsize)
            done += width
