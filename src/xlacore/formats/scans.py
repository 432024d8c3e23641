"""XLA's `scan`, as both importers spell it."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.element_type import S64
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import require, require_array, require_dimension
from xlacore.hlo.reducers import MONOIDS, identity
from xlacore.hlo.term import Term


def scan(
    inputs: Sequence[Instruction],
    initials: Sequence[Instruction],
    body: HloComputation,
    dimension: int,
    *,
    is_reverse: bool,
    is_associative: bool,
    captured: Sequence[Instruction] = (),
    length: int | None = None,
) -> tuple[list[Instruction], Instruction]:
    """The stacked outputs and then the last carries; and the instruction that has the body's effects, if it has any.

    The body takes a slice of each input, the carries and what it has captured, and gives outputs and the next carries.
    """
    for x in inputs:
        require_dimension(dimension, require_array(x.shape))
    lengths = {x.shape.dimensions[dimension] for x in inputs} | ({length} if length is not None else set())
    require(len(lengths) == 1, "the inputs must give dimension {} one size; got {}", dimension, sorted(lengths))
    results = compose.arrays_of(body.root)
    count, steps = len(results) - len(initials), lengths.pop()
    require(count >= 0, "the body must give each of the {} carries; got {}", len(initials), body.root.shape)
    if is_associative and steps and len(inputs) == len(initials) == count == 1 and _applies_monoid(body):
        totals = _cumulative(Term(inputs[0]), Term(initials[0]), results[0].opcode, dimension, is_reverse)
        return [
            totals.instruction,
            totals[(slice(None),) * dimension + (is_reverse - 1,)].instruction,
        ], totals.instruction

    def stacked(slice_: Instruction, size: int) -> list[int]:
        sizes = require_array(slice_.shape).dimensions
        require(0 <= dimension <= len(sizes), "the output {} cannot be stacked along {}", slice_.shape, dimension)
        return [*sizes[:dimension], size, *sizes[dimension:]]

    outputs = [compose.full(0, y.shape.with_dimensions(stacked(y, steps))) for y in results[:count]]
    if not steps:
        return [*outputs, *initials], make("tuple")
    start = make("tuple", compose.scalar(0, S64), *outputs, *initials, *inputs, *captured)
    state = compose.parameter(0, start.shape, "state")
    step, *carried = compose.elements(state)
    changing, fixed = carried[: len(results)], carried[len(results) :]
    position = (steps - 1 - Term(step)).instruction if is_reverse else step

    def starts(x: Instruction) -> list[Instruction]:
        return [position if d == dimension else compose.scalar(0, S64) for d in range(x.shape.rank)]

    slices = []
    for x in fixed[: len(inputs)]:
        before, after = x.shape.dimensions[:dimension], x.shape.dimensions[dimension + 1 :]
        slices.append(compose.reshape(make("dynamic-slice", x, *starts(x), sizes=[*before, 1, *after]), before + after))
    call = make("call", *slices, *changing[count:], *fixed[len(inputs) :], to_apply=body)
    given = compose.arrays_of(call)
    written = [
        make("dynamic-update-slice", whole, compose.reshape(y, stacked(y, 1)), *starts(whole))
        for whole, y in zip(changing[:count], given, strict=False)
    ]
    following = make("tuple", (Term(step) + 1).instruction, *written, *given[count:], *fixed)
    loop = make(
        "while",
        start,
        condition=HloComputation.reaching("scan_condition", [state], (Term(step) < steps).instruction),
        body=HloComputation.reaching("scan_body", [state], following, [call]),
    )
    return list(compose.elements(loop)[1 : 1 + len(results)]), loop


def _applies_monoid(body: HloComputation) -> bool:
    """Whether the output and the carry are both one such op of the slice and the carry."""
    output, carry = compose.arrays_of(body.root)
    is_plain = output is carry and not body.has_effect and not output.shape.element_type.is_complex
    is_plain = is_plain and not output.shape.element_type.is_small  # It may not hold the op's identity.
    return (
        is_plain and output.opcode in MONOIDS and {*output.operands} == {*body.parameters} and len(body.parameters) == 2
    )


def _cumulative(x: Term, initial: Term, opcode: str, dimension: int, is_reverse: bool) -> Term:
    neutral = compose.scalar(identity(opcode, x.element_type), x.element_type)
    places = [d for d in range(x.shape.rank) if d != dimension]
    spread = Term(compose.broadcast_in_dim(initial.instruction, x.shape.dimensions, places))
    return spread.apply(opcode, compose.cumulative(x.instruction, neutral, opcode, dimension, is_reverse))
