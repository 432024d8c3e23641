"""Checks what callers choose about a program's signature, and makes the module to compile."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from xlacore.errors import InvalidArgumentError
from xlacore.hlo.config import DebugOptions, HloModuleConfig
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.tokens import without_tokens
from xlacore.shape import Shape, as_shape


def make_module(
    name: str,
    entry: HloComputation,
    *,
    argument_layouts: Sequence[Shape | str | None] | None = None,
    result_layout: Shape | str | None = None,
    donate: Iterable[int] | None = (),
    debug_options: DebugOptions | None = None,
    **choices: Any,
) -> HloModule:
    """The module, with no token in its signature. With `donate` None, the parameters that it marks are donated."""
    entry = without_tokens(entry)
    signature = entry.program_shape
    parameters = signature.parameters
    if argument_layouts is not None:
        if not isinstance(argument_layouts, list | tuple) or len(argument_layouts) != len(parameters):
            raise InvalidArgumentError(
                f"{name}: argument_layouts is a list of {len(parameters)} shapes; got {argument_layouts!r}"
            )
        parameters = tuple(
            check_layout(f"the layout of parameter {number} ({signature.parameter_names[number]})", layout, shape)
            for number, (layout, shape) in enumerate(zip(argument_layouts, parameters, strict=True))
        )
    if donate is None:
        donate = entry.donated
    if not isinstance(debug_options, DebugOptions | None):
        raise InvalidArgumentError(f"debug_options is a DebugOptions; got {debug_options!r}")
    config = HloModuleConfig(
        argument_layouts=parameters,
        result_layout=check_layout("the result's layout", result_layout, signature.result),
        donate=_parameter_numbers(name, donate, len(parameters)),
        debug_options=debug_options or DebugOptions(),
        **choices,
    )
    return HloModule(name, entry, config)


def check_layout(what: str, layout: Shape | str | None, shape: Shape) -> Shape:
    """`layout`, which may differ from the shape in its layouts only; or for None, the shape."""
    if layout is None:
        return shape
    layout = as_shape(layout)
    if layout.row_major() != shape.row_major():
        raise InvalidArgumentError(f"{what} must be {shape.row_major()} in some layout; got {layout}")
    return layout


def _parameter_numbers(name: str, donate: Iterable[int], count: int) -> tuple[int, ...]:
    try:
        numbers = sorted(set(map(operator.index, donate)))
    except TypeError:
        raise InvalidArgumentError(f"{name}: donate is a list of parameter numbers; got {donate!r}") from None
    if not all(0 <= number < count for number in numbers):
        raise InvalidArgumentError(f"{name} has {count} parameters, so it cannot donate {numbers}")
    return tuple(numbers)
