"""Reduce-window and select-and-scatter. `passes.algorithms` has taken the long windows apart."""

from __future__ import annotations

import math

from xlacore.backends.cuda.kernels.arrays import DeviceArray
from xlacore.backends.cuda.kernels.kernel import UNROLLED_OPERATIONS, Kernel
from xlacore.backends.cuda.kernels.threads import State
from xlacore.codegen.addressing import evaluate, mask_of
from xlacore.codegen.elements import Elements, Known
from xlacore.codegen.elementwise import apply_computation
from xlacore.codegen.values import select
from xlacore.codegen.windows import Selection, inside_array, position_type, under
from xlacore.hlo.index import Index, Point, never_holds, unflatten
from xlacore.hlo.ops.windows import Window
from xlacore.hlo.reducers import results_of
from xlacore.integer_math import ceil_div
from xlacore.passes.algorithms.windows import window_base


def _is_short(kernel: Kernel, taps: int) -> bool:
    return 8 * taps * kernel.operations <= UNROLLED_OPERATIONS


def emit_reduce_window(kernel: Kernel) -> None:
    hero = kernel.hero
    count, window = len(hero.operands) // 2, Window.of(hero.attributes)
    inputs, initials = hero.operands[:count], hero.operands[count:]
    bases = [window_base(window, x, initial) for x, initial in zip(inputs, initials, strict=True)]
    shape, taps = next(hero.shape.leaves()), math.prod(window.sizes)
    width = math.gcd(kernel.width(shape.size), *shape.dimensions[-1:]) if _is_short(kernel, taps) else 1

    def results_at(elements: Elements, point: Point) -> State:
        def combine(totals: State, tap: Index) -> State:
            terms = [elements.at(base, under(window, point, unflatten(tap, window.sizes))) for base in bases]
            return apply_computation(hero["to_apply"], [*totals, *terms])

        totals = kernel.fold(taps, [elements.at(x, ()) for x in initials], combine, _is_short(kernel, taps))
        if kernel.computation.root is hero:
            return totals
        epilogue = Elements(kernel.function, {**elements.sources, hero: Known(totals[0])})
        return [epilogue.at(result, point) for result in results_of(kernel.computation)]

    def write(points: list[Point]) -> None:
        elements = kernel.elements(width)
        for number, values in enumerate(zip(*[results_at(elements, point) for point in points], strict=True)):
            kernel.result(number).store(points, values)

    kernel.each_point(shape.dimensions, width, write, taps if width == 1 else 1)  # Wide ones are short.


def emit_select_and_scatter(kernel: Kernel) -> None:
    """Each window notes the position that it selects. Each element then takes, in order, from those that chose it."""
    hero = kernel.hero
    (_, source, initial), window, sizes = hero.operands, Window.of(hero.attributes), hero.shape.dimensions
    counts, taps = source.shape.dimensions, math.prod(window.sizes)
    choices = kernel.temporary(position_type(hero), source.shape.size)

    with kernel.items(source.shape.size, steps=taps) as item:
        selection = Selection(hero, kernel.elements(), unflatten(item, counts))

        def compare(state: State, tap: Index) -> State:
            return selection.step(state, unflatten(tap, window.sizes))

        _, chosen = kernel.fold(taps, selection.start(), compare, _is_short(kernel, taps))
        DeviceArray(kernel.memory(choices), [source.shape.size]).store([(item,)], [chosen])

    reach = [ceil_div(size, stride) for size, stride in zip(window.sizes, window.strides, strict=True)]
    steps = math.prod(reach)
    with kernel.items(hero.shape.size, steps=steps) as item:
        function, elements, point = kernel.function, kernel.elements(), unflatten(item, sizes)
        noted = DeviceArray(kernel.memory(choices), counts).read_only()

        def take(state: State, step: Index) -> State:
            geometry = zip(point, window.low, window.strides, reach, unflatten(step, reach), strict=True)
            owner = tuple([(index + low) // stride - (most - 1) + k for index, low, stride, most, k in geometry])
            if never_holds(guard := inside_array(owner, counts)):
                return state
            is_chosen = noted.load(owner, guard) == evaluate(function, item, choices.element_type)
            mask = mask_of(function, guard)
            (total,) = apply_computation(hero["scatter"], [*state, elements.at(source, owner, guard)])
            return [select(is_chosen if mask is None else is_chosen & mask, total, state[0])]

        kernel.result().store([point], kernel.fold(steps, [elements.at(initial, ())], take, _is_short(kernel, steps)))
