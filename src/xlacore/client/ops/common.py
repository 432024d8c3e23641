"""From the arguments that users pass to the operands and attributes of `make`."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from xlacore.client.builder import ComputationBuilder, Op, builder_of
from xlacore.client.computation import Computation
from xlacore.errors import InvalidArgumentError
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import require
from xlacore.shape import Shape

Ints: TypeAlias = Sequence[int]
Padding: TypeAlias = Literal["SAME", "VALID"] | Sequence[tuple[int, int]]


def apply(opcode: str, /, *operands: Any, builder: ComputationBuilder | None = None, **attributes: Any) -> Op:
    """Adds one instruction. Operands that are not ops become constants."""
    builder = builder or builder_of(opcode, operands)
    instructions = [builder.unwrap(x) if isinstance(x, Op) else compose.lift(x, None, opcode) for x in operands]
    return builder.add(make(opcode, *instructions, **attributes))


def checked(opcode: str, op: Op) -> Op:
    if not isinstance(op, Op):
        raise InvalidArgumentError(f"{opcode}: expected an op; got {op!r:.80}")
    return op


def checked_builder(opcode: str, builder: ComputationBuilder) -> ComputationBuilder:
    require(isinstance(builder, ComputationBuilder), "{}: takes the builder first; got {!r:.80}", opcode, builder)
    return builder


def like(opcode: str, value: Any, model: Op | Shape) -> Any:
    """An op as it is, or a Python scalar in the model's element type."""
    return value if isinstance(value, Op) else compose.lift(value, model.element_type, opcode)


def several(value: Any) -> list[Any]:
    """A variadic op takes one operand, or a sequence of them."""
    return list(value) if isinstance(value, (list, tuple)) else [value]


def split_builder(arguments: Sequence[Any]) -> tuple[ComputationBuilder | None, Sequence[Any]]:
    """An op that may have no operands then takes the builder first."""
    if arguments and isinstance(arguments[0], ComputationBuilder):
        return arguments[0], arguments[1:]
    return None, arguments


def callee(opcode: str, computation: Computation) -> HloComputation:
    require(isinstance(computation, Computation), "{}: expected a built Computation; got {!r:.80}", opcode, computation)
    return computation.hlo


def columns(opcode: str, rows: Any, width: int, role: str) -> list[Ints]:
    """Turns a tuple for each dimension into a sequence for each field."""
    try:
        return [column[1:] for column in zip(range(width), *rows, strict=True)]
    except (TypeError, ValueError):
        raise InvalidArgumentError(
            f"{opcode}: {role} needs {width} integers for each dimension; got {rows!r}"
        ) from None


def integers(opcode: str, role: str, values: Any) -> tuple[int, ...]:
    """For an argument that is computed with before `make` can check it."""
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise InvalidArgumentError(f"{opcode}: {role} must be a list of integers; got {values!r:.80}") from None


def axis(opcode: str, dimension: Any, shape: Shape) -> int:
    """A dimension's number. Negative ones count from the end."""
    valid = isinstance(dimension, numbers.Integral) and -shape.rank <= int(dimension) < shape.rank
    require(valid, "{}: {} has no dimension {!r:.80}", opcode, shape, dimension)
    return int(dimension) % shape.rank


def or_ones(opcode: str, values: Ints | None, rank: int) -> Ints:
    return (values is not None and integers(opcode, "strides and dilations each", values)) or (1,) * rank


def edge_padding(
    opcode: str, padding: Padding, base: Ints, window: Ints, strides: Ints, base_dilations: Ints, dilations: Ints
) -> dict[str, Ints]:
    """`padding_low` and `padding_high`. "SAME" gives a window for each stride, with any odd element at the end."""
    if isinstance(padding, str):
        require(padding in ("SAME", "VALID"), '{}: padding is "SAME", "VALID" or pairs; got {!r}', opcode, padding)
        totals, window = [0] * len(base), integers(opcode, "window_dimensions", window)
        # Lists of the wrong length, and strides below 1, are left for the shape rule to report.
        for d, row in enumerate(zip(base, window, strides, base_dilations, dilations, strict=False)):
            extent, size, stride, base_dilation, dilation = row
            if padding == "SAME" and stride > 0 and extent:
                totals[d] = max((size - 1) * dilation - (extent - 1) * base_dilation % stride, 0)
        padding = [(total // 2, total - total // 2) for total in totals]
    low, high = columns(opcode, padding, 2, "padding")
    return {"padding_low": low, "padding_high": high}
