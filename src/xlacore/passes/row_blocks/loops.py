"""Chooses each group's dimension and block, and builds its loop."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xlacore.element_type import S64
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, post_order
from xlacore.hlo.ops import make
from xlacore.hlo.term import Term
from xlacore.host import MIB
from xlacore.integer_math import ceil_div
from xlacore.passes.row_blocks.groups import Group, find_groups
from xlacore.passes.row_blocks.slicing import Slicing, UnsliceableError, starts_along, sum_type

# These fix the order of a gradient's sums, so they depend on no machine. A source of the first size outgrows most
# last-level caches. A block of the second has work for 64 cores, and a few of them still fit.
_LEAST_BYTES, _BLOCK_BYTES = 32 * MIB, 4 * MIB
_SOURCES_TRIED = 4  # To find one that leads to all the sinks. The gradient of attention has two.


class _Plan(NamedTuple):
    slicing: Slicing
    size: int  # Of the dimension.
    length: int  # Of a block along it.


def block_wide_products(computation: HloComputation, least_bytes: int = _LEAST_BYTES) -> HloComputation:
    found = (_plan(group) for group in find_groups(computation, least_bytes))
    plans = {sink: plan for plan in found if plan for sink in plan.slicing.results}
    if not plans:
        return computation

    def needs(instruction: Instruction) -> Sequence[Instruction]:
        return [x for x, _ in plans[instruction].slicing.inputs] if instruction in plans else instruction.operands

    new: dict[Instruction, Instruction] = {}
    for instruction in post_order([*computation.parameters, *computation.effects, computation.root], needs):
        if instruction not in plans:
            new[instruction] = instruction.remapped(new)
        elif instruction not in new:
            new.update(_looped(plans[instruction], new))
    effects = [new[effect] for effect in computation.effects]
    return HloComputation.reaching(computation.name, computation.parameters, new[computation.root], effects)


def _plan(group: Group) -> _Plan | None:
    """The outermost dimension that can be sliced. Batches come first, whose steps share no operand."""
    sources = [instruction for instruction in group.core if instruction.opcode == "dot"][:_SOURCES_TRIED]
    for source, (d, size) in [(each, pair) for each in sources for pair in enumerate(each.shape.dimensions)]:
        with contextlib.suppress(UnsliceableError):
            slicing = Slicing(group, source, d)
            # Each step reads or adds to these again, which must cost less than its own work.
            parts = [*slicing.inputs, *slicing.results.items()]
            repeated = [x.shape.nbytes for x, k in parts if k is None]
            steps = min(ceil_div(source.shape.nbytes, max([_BLOCK_BYTES, *repeated])), size)
            if steps > 1:
                return _Plan(slicing, size, _block_length(size, steps))
    return None


def _block_length(size: int, steps: int) -> int:
    """One that divides the size, if there is one nearly as long as those steps need, since a rest is compiled too."""
    most = size // steps
    return next((length for length in range(most, most // 2, -1) if size % length == 0), most)


def _looped(plan: _Plan, new: Mapping[Instruction, Instruction]) -> dict[Instruction, Instruction]:
    """The value of each sink."""
    slicing, results = plan.slicing, plan.slicing.results
    inputs = list(dict.fromkeys(x for x, _ in slicing.inputs))

    def advanced(
        state: Sequence[Instruction], values: Sequence[Instruction], start: Instruction, length: int
    ) -> list[Instruction]:
        parts = slicing.step(dict(zip(inputs, values, strict=True)), start, length)
        return [
            make("add", old, part)
            if d is None
            else make("dynamic-update-slice", old, part, *starts_along(old, d, start))
            for old, part, d in zip(state, parts, results.values(), strict=True)
        ]

    initial = [
        compose.full(0, sink.shape.with_type(sum_type(sink))) if d is None else make("undefined", shape=sink.shape)
        for sink, d in results.items()
    ]
    operands = [compose.scalar(0, S64), *initial, *(new[x] for x in inputs)]
    parameters = [compose.parameter(number, operand.shape) for number, operand in enumerate(operands)]
    counter, carried = Term(parameters[0]), 1 + len(initial)
    steps, rest = divmod(plan.size, plan.length)
    following = advanced(parameters[1:carried], parameters[carried:], (counter * plan.length).instruction, plan.length)
    body = HloComputation.reaching("block", parameters, make("tuple", (counter + 1).instruction, *following))
    condition = HloComputation.reaching("has_block", parameters, (counter < steps).instruction)
    body = block_wide_products(body, 2 * _BLOCK_BYTES)  # One item of a batch may still be too large.
    loop = make("loop", *operands, condition=condition, body=body, carried=carried)
    state = list(compose.elements(loop)[1:])
    if rest:
        state = advanced(state, operands[carried:], compose.scalar(plan.size - rest, S64), rest)
    return {sink: compose.convert(value, sink.shape.element_type) for sink, value in zip(results, state, strict=True)}
