"""Turns a Python function that emits code into a routine, which takes its sizes as it runs and so serves any matrix."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, NamedTuple, ParamSpec

from xlacore.backends.cpu.linalg.numbers import Count, Matrix
from xlacore.codegen.function import Function, Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.routines import require_routine
from xlacore.codegen.values import Value, minimum
from xlacore.element_type import S64, ElementType

Arguments = ParamSpec("Arguments")


class Form(NamedTuple):
    """All that a routine's code depends on."""

    element_type: ElementType  # Of each part.
    parts: int
    lanes: int
    tile_rows: int  # They divide the lanes, or the lanes them.
    tile_vectors: int
    conjugates: bool = False  # Whether it takes the conjugate of the triangle, or of the reflectors' scales.
    is_hermitian: bool = False

    @property
    def strip(self) -> int:
        """The columns of a register tile."""
        return self.tile_vectors * self.lanes

    def for_one_column(self) -> Form:
        """A long column takes a whole strip at each step, so as not to wait for each addition."""
        return Form(self.element_type, self.parts, self.strip, 1, 1, self.conjugates)


def routine(
    body: Callable[Concatenate[Function, Form, Arguments], None],
) -> Callable[Concatenate[Function, Form, Arguments], None]:
    """After the function and the form come matrices, pointers and counts. In the body, each count is a value."""

    @functools.wraps(body)
    def call(caller: Function, form: Form, /, *arguments: Any) -> None:
        name = ".".join(map(str, ["xlacore", body.__name__, *form])).lower()
        passed = [as_value(caller, word) if isinstance(word, int) else word for x in arguments for word in _words(x)]
        types = [PointerTo(word.type) if isinstance(word, Pointer) else S64 for word in passed]

        def define(module: Module, linkage: str) -> None:
            function = module.function(name, types, prefix=linkage)
            parameters = iter(function.parameters)
            body(function, form, *(_rebuilt(x, parameters) for x in arguments))  # type: ignore[call-arg]

        require_routine(caller.module, name, define)
        caller.call(name, *passed)

    return call  # type: ignore[return-value]


def _words(argument: Matrix | Pointer | Count) -> list[Pointer | Count]:
    if not isinstance(argument, Matrix):
        return [argument]
    return [*argument.planes, argument.pitch, *([] if argument.step is None else [argument.step])]


def _rebuilt(argument: Matrix | Pointer | Count, parameters: Iterator[Any]) -> Any:
    if not isinstance(argument, Matrix):
        return next(parameters)
    planes = tuple(next(parameters) for _ in argument.planes)
    return Matrix(planes, next(parameters), None if argument.step is None else next(parameters))


def as_value(function: Function, count: Count) -> Value:
    return count if isinstance(count, Value) else function.constant(count, S64)


def least(first: Count, second: Count) -> Count:
    if isinstance(first, Value):
        return minimum(first, second)
    return minimum(second, first) if isinstance(second, Value) else min(first, second)


def lane_positions(function: Function, form: Form, start: Count = 0) -> Value:
    """The column of each lane, in integers as wide as the elements, so that their masks need no conversion."""
    integer = form.element_type.signed
    numbers = function.lane_numbers(form.lanes, integer)
    return numbers + (start.cast(integer) if isinstance(start, Value) else start)


def clear_row(function: Function, form: Form, row: Matrix, length: Count) -> None:
    with function.loop(0, length, form.lanes) as start:
        row.at(0, start).store(row.zero(form.lanes))
