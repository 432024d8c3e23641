"""A program's signature as callers see it, without tokens, and the config that their choices make of it."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xlacore.errors import InvalidArgumentError
from xlacore.hlo.config import DebugOptions, HloModuleConfig
from xlacore.hlo.ir import HloComputation
from xlacore.shape import ProgramShape, Shape, as_shape


def without_tokens(shape: Shape) -> Shape:
    if shape.is_array:
        return shape
    return Shape.tuple(*(without_tokens(element) for element in shape.elements if not element.is_token))


def public_signature(signature: ProgramShape) -> ProgramShape:
    numbers = _public_numbers(signature)
    return ProgramShape(
        tuple(without_tokens(signature.parameters[number]) for number in numbers),
        tuple(signature.parameter_names[number] for number in numbers),
        without_tokens(signature.result),
    )


def public_donations(signature: ProgramShape, config: HloModuleConfig) -> frozenset[int]:
    return frozenset(index for index, number in enumerate(_public_numbers(signature)) if number in config.donate)


def check_layout(what: str, layout: Shape | str, shape: Shape) -> Shape:
    """`layout`, which may differ from the shape in its layouts only."""
    layout = as_shape(layout)
    if layout.row_major() != shape.row_major():
        raise InvalidArgumentError(f"{what} must be {shape.row_major()} in some layout; got {layout}")
    return layout


def make_config(
    entry: HloComputation,
    *,
    argument_layouts: Sequence[Shape | str | None] | None = None,
    result_layout: Shape | str | None = None,
    donate: Iterable[int] | None = (),
    debug_options: DebugOptions | None = None,
    **choices: Any,
) -> HloModuleConfig:
    """Checks a caller's choices. With `donate` None, the parameters that the program marks are donated."""
    declared = entry.program_shape
    numbers = _public_numbers(declared)
    parameters = list(declared.parameters)
    if argument_layouts is not None:
        if not isinstance(argument_layouts, list | tuple) or len(argument_layouts) != len(numbers):
            raise InvalidArgumentError(
                f"{entry.name}: argument_layouts is a list of {len(numbers)} shapes; got {argument_layouts!r}"
            )
        for index, (number, layout) in enumerate(zip(numbers, argument_layouts, strict=True)):
            what = f"the layout of parameter {index} ({declared.parameter_names[number]})"
            parameters[number] = _laid_out(what, parameters[number], layout)
    if donate is None:
        donated = {number for number in numbers if entry.parameters[number]["donated"]}
    else:
        donated = {numbers[index] for index in _parameter_indices(entry.name, donate, len(numbers))}
    if not isinstance(debug_options, DebugOptions | None):
        raise InvalidArgumentError(f"debug_options is a DebugOptions; got {debug_options!r}")
    return HloModuleConfig(
        argument_layouts=tuple(parameters),
        result_layout=_laid_out("the result's layout", declared.result, result_layout),
        donate=tuple(sorted(donated)),
        debug_options=debug_options or DebugOptions(),
        **choices,
    )


def _public_numbers(signature: ProgramShape) -> list[int]:
    return [number for number, shape in enumerate(signature.parameters) if not shape.is_token]


def _parameter_indices(name: str, donate: Iterable[int], count: int) -> list[int]:
    try:
        indices = list(map(operator.index, donate))
    except TypeError:
        raise InvalidArgumentError(f"{name}: donate is a list of parameter numbers; got {donate!r}") from None
    if not all(0 <= index < count for index in indices):
        raise InvalidArgumentError(f"{name} has {count} parameters, so it cannot donate {indices}")
    return indices


def _laid_out(what: str, shape: Shape, layout: Shape | str | None) -> Shape:
    if layout is None:
        return shape
    return with_leaves(shape, check_layout(what, layout, without_tokens(shape)).leaves())


def with_leaves(shape: Shape, leaves: Iterator[Shape]) -> Shape:
    """The shape with its arrays replaced in order."""
    if shape.is_tuple:
        return Shape.tuple(*(with_leaves(element, leaves) for element in shape.elements))
    return next(leaves) if shape.is_array else shape
