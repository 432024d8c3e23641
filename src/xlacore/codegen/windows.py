"""What the taps of a window do, in every backend's kernels."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.codegen.addressing import evaluate, mask_of
from xlacore.codegen.elements import Elements
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.values import Value, select
from xlacore.element_type import S32, S64, ElementType
from xlacore.hlo.index import Guard, Index, Point, flatten, never_holds, within
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.windows import Window


def under(window: Window, point: Point, tap: Point) -> Point:
    """Where a tap of the window at a point falls, in the padded operand."""
    steps = zip(point, window.strides, tap, window.dilations, strict=True)
    return tuple([place * stride + offset * dilation for place, stride, offset, dilation in steps])


def inside_array(point: Point, sizes: Sequence[int]) -> Guard:
    return tuple([margin for index, size in zip(point, sizes, strict=True) for margin in within(index, 0, size - 1)])


def position_type(hero: Instruction) -> ElementType:
    """For flat positions in the result of a select-and-scatter."""
    return S32 if hero.shape.size < 2**31 else S64


class Selection:
    """How the window of a select-and-scatter at a point chooses, tap by tap.

    The state is the best element and its flat position, which is -1 while there has been only padding.
    """

    def __init__(self, hero: Instruction, elements: Elements, point: Point, lanes: int = 1) -> None:
        self._hero, self._elements, self._point, self._lanes = hero, elements, point, lanes
        self._window = Window.of(hero.attributes)

    def start(self) -> list[Value]:
        constant, hero = self._elements.function.constant, self._hero
        return [
            constant(0, hero.operands[0].shape.element_type, self._lanes),
            constant(-1, position_type(hero), self._lanes),
        ]

    def step(self, state: Sequence[Value], tap: Point) -> Sequence[Value]:
        (best, chosen), function, sizes = state, self._elements.function, self._hero.shape.dimensions
        place = tuple(map(Index.__sub__, under(self._window, self._point, tap), self._window.low))
        if never_holds(guard := inside_array(place, sizes)):
            return state
        value = self._elements.at(self._hero.operands[0], place, guard).spread(self._lanes)
        replaces = (chosen < 0) | ~apply_computation(self._hero["select"], [best, value])[0]
        if (mask := mask_of(function, guard)) is not None:
            replaces &= mask
        position = evaluate(function, flatten(place, sizes), chosen.type)
        return [select(replaces, value, best), select(replaces, position, chosen)]
