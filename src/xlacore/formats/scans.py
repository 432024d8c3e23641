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
    count, steps = len(compose.arrays_of(body.root)) - len(initials), lengths.pop()
    require(count >= 0, "the body must give each of the {} carries; got {}", len(initials), body.root.shape)
    if is_associative and steps and len(inputs) == len(initials) == count == 1 and (opcode := _monoid(body)):
        totals = _cumulative(inputs[0], initials[0], opcode, dimension, is_reverse)
        last = compose.basic_slice(totals, (*[slice(None)] * dimension, 0 if is_reverse else -1))
        return [totals, last], totals
    return _loop(inputs, initials, captured, body, dimension, steps, is_reverse)


def _loop(
    inputs: Sequence[Instruction],
    initials: Sequence[Instruction],
    captured: Sequence[Instruction],
    body: HloComputation,
    dimension: int,
    steps: int,
    is_reverse: bool,
) -> tuple[list[Instruction], Instruction]:
    results = compose.arrays_of(body.root)
    count = len(results) - len(initials)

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


def _monoid(body: HloComputation) -> str | None:
    """The op, if the output and the carry are both one such op of the slice and the carry."""
    output, carry = compose.arrays_of(body.root)
    own = output.shape.element_type
    if output is not carry or body.has_effect or own.is_complex or own.is_small:  # These may lack the op's identity.
        return None
    takes_both = len(body.parameters) == 2 and {*output.operands} == {*body.parameters}
    return output.opcode if takes_both and output.opcode in MONOIDS else None


def _cumulative(x: Instruction, initial: Instruction, opcode: str, dimension: int, is_reverse: bool) -> Instruction:
    neutral = compose.scalar(identity(opcode, x.shape.element_type), x.shape.element_type)
    places = [d for d in range(x.shape.rank) if d != dimension]
    spread = compose.broadcast_in_dim(initial, x.shape.dimensions, places)
    return make(opcode, spread, compose.cumulative(x, neutral, opcode, dimension, is_reverse))
