"""The routines that every Fourier transform of one element type shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xlacore.backends.cpu.fourier.scheduler import Step
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.routines import require_routine
from xlacore.codegen.transposing import store_transposed
from xlacore.codegen.values import Operand, Value, multiply_add, select
from xlacore.element_type import S64
from xlacore.hlo.fourier import MAX_RADIX, roots_of_unity


class _Complex(NamedTuple):
    real: Value
    imag: Value

    @staticmethod
    def load(place: Pointer, lanes: int) -> _Complex:
        return _Complex(place.load(lanes), (place + lanes).load(lanes))

    def store(self, place: Pointer) -> None:
        place.store(self.real)
        (place + self.real.lanes).store(self.imag)

    def plus(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imag - other.imag)

    def over_i(self) -> _Complex:
        return _Complex(self.imag, -self.real)

    def times(self, real: Operand, imag: Operand) -> _Complex:
        return _Complex(
            multiply_add(self.real, real, -(self.imag * imag)), multiply_add(self.real, imag, self.imag * real)
        )

    def scaled(self, factor: Operand, addend: _Complex | None) -> _Complex:
        if addend is None:
            return _Complex(self.real * factor, self.imag * factor)
        return _Complex(multiply_add(self.real, factor, addend.real), multiply_add(self.imag, factor, addend.imag))


def _butterfly(terms: Sequence[_Complex]) -> list[_Complex]:
    """The transform of a few numbers."""
    count, half = len(terms), len(terms) // 2
    if count % 2:
        return _odd_butterfly(terms)
    even, odd = _butterfly(terms[0::2]), _butterfly(terms[1::2])
    for k, root in enumerate(roots_of_unity(np.arange(half), count)):
        odd[k] = odd[k] if k == 0 else odd[k].over_i() if 2 * k == half else odd[k].times(root.real, root.imag)
    return [*map(_Complex.plus, even, odd), *map(_Complex.minus, even, odd)]


def _odd_butterfly(terms: Sequence[_Complex]) -> list[_Complex]:
    """Terms at opposite places meet the same cosine and opposite sines, and so do results."""
    count, pairs = len(terms), range(1, len(terms) // 2 + 1)
    sums, differences = [terms[j].plus(terms[-j]) for j in pairs], [terms[j].minus(terms[-j]) for j in pairs]
    results = [terms[0]] * count
    for k in pairs:
        results[0] = results[0].plus(sums[k - 1])
        cosines, sines = terms[0], None
        for total, difference, root in zip(sums, differences, roots_of_unity(np.array(pairs) * k, count), strict=True):
            cosines, sines = total.scaled(root.real, cosines), difference.scaled(-root.imag, sines)
        assert sines is not None
        results[k], results[-k] = cosines.plus(sines.over_i()), cosines.minus(sines.over_i())
    return results


def _looped_butterfly(
    term: Callable[[Value], _Complex],
    finish: Callable[[Value, _Complex], None],
    count: Value,
    roots: Pointer,
    spacing: Value,
) -> None:
    """`_odd_butterfly` as loops. The roots of this order lie `spacing` apart."""
    function, first, end = count.function, term(count.like(0)), (count >> 1) + 1
    lanes = first.real.lanes
    folded, zero = function.stack(roots.type, 2 * lanes * (MAX_RADIX + 1)), function.constant(0, roots.type, lanes)
    with function.loop(1, end, at_least_once=True) as j:
        term(j).plus(term(count - j)).store(folded + j * (4 * lanes))
        term(j).minus(term(count - j)).store(folded + j * (4 * lanes) + 2 * lanes)
    with function.loop(0, end, at_least_once=True) as k:
        totals, power = [Variable(start) for start in (*first, zero, zero)], Variable(k)
        with function.loop(1, end, at_least_once=True) as j:
            cosine, sine = _Complex.load(roots + power.get() * spacing, 1)
            for part, (total, factor) in enumerate(zip(totals, (cosine, cosine, -sine, -sine), strict=True)):
                total.set(multiply_add((folded + j * (4 * lanes) + part * lanes).load(lanes), factor, total.get()))
            power.set(power.get() + select(power.get() + k < count, k, k - count))
        cosines, sines = (_Complex(totals[part].get(), totals[part + 1].get()) for part in (0, 2))
        finish(k, cosines.plus(sines.over_i()))
        with function.when(k > 0):
            finish(count - k, cosines.minus(sines.over_i()))


def call_step(buffer: Pointer, roots: Pointer, step: Step, elements: int, order: int) -> None:
    """Takes a step on that many of a buffer's elements, with a table of the roots of that order."""
    caller, element_type, (radix, span, is_unrolled) = buffer.function, buffer.type, step
    form = (radix, span > radix) if is_unrolled else (None, True)
    name = f"xlacore.fft.{element_type}.{form[0]}.{form[1]}".lower()

    def define(module: Module, linkage: str) -> None:
        _define_step(module.function(name, [PointerTo(element_type)] * 2 + [S64] * 4, prefix=linkage), *form)

    require_routine(caller.module, name, define)
    counts = radix, elements // span, span // radix, 2 * order // span
    caller.call(name, buffer, roots, *(caller.constant(count, S64) for count in counts))


def _define_step(function: Function, unrolled_radix: int | None, has_twiddles: bool) -> None:
    buffer, roots, radix, transforms, distance, spacing = function.parameters
    lanes = function.target.lanes(buffer.type)
    with (
        function.loop(0, distance, at_least_once=True) as position,
        function.loop(0, transforms, at_least_once=True) as transform,
    ):
        pitch = distance * (2 * lanes)
        first = buffer + position * (2 * lanes) + transform * (pitch * radix)

        def term(k: Value) -> _Complex:
            return _Complex.load(first + pitch * k, lanes)

        def finish(k: Value, result: _Complex) -> None:
            if has_twiddles and k.constant != 0:
                result = result.times(*_Complex.load(roots + position * spacing * k, 1))
            result.store(first + pitch * k)

        if unrolled_radix is None:
            _looped_butterfly(term, finish, radix, roots, spacing * distance)
            return
        places = [radix.like(k) for k in range(unrolled_radix)]
        for k, result in zip(places, _butterfly([term(k) for k in places]), strict=True):
            finish(k, result)


def call_transpose(tile: Pointer, pitch: int) -> None:
    """Transposes in place a register tile of as many vectors as lanes."""
    caller, element_type = tile.function, tile.type
    name, lanes = f"xlacore.transpose.{element_type}.{pitch}", caller.target.lanes(element_type)

    def define(module: Module, linkage: str) -> None:
        (corner,) = module.function(name, [PointerTo(element_type)], prefix=linkage).parameters
        store_transposed([(corner + row * pitch).load(lanes) for row in range(lanes)], corner, pitch)

    require_routine(caller.module, name, define)
    caller.call(name, tile)
