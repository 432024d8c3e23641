"""Turns Python functions over terms into computations and loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xlacore.element_type import S32, S64
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, operands_of, post_order, remap
from xlacore.hlo.ops import make
from xlacore.hlo.term import Term
from xlacore.shape import Shape


def as_call(function: Callable[..., Term | Sequence[Term]]) -> Callable[[Instruction], Instruction]:
    """An expansion from a function of the operands and attributes. It is traced once for each signature."""

    @functools.lru_cache(maxsize=64)
    def traced(opcode: str, shapes: tuple[Shape, ...], attributes: tuple[tuple[str, Any], ...]) -> HloComputation:
        parameters = [compose.parameter(number, shape) for number, shape in enumerate(shapes)]
        result = function(*map(Term, parameters), **dict(attributes))
        root = result.instruction if isinstance(result, Term) else _tuple(result)
        return HloComputation.reaching(opcode.replace("-", "_"), parameters, root)

    def expansion(instruction: Instruction) -> Instruction:
        shapes = tuple(operand.shape for operand in instruction.operands)
        callee = traced(instruction.opcode, shapes, tuple(instruction.attributes.items()))
        return make("call", *instruction.operands, to_apply=callee)

    return expansion


def _tuple(terms: Sequence[Term]) -> Instruction:
    return make("tuple", *(term.instruction for term in terms))


def repeat(count: int, step: Callable[..., Sequence[Term]], *state: Term) -> list[Term]:
    """A loop of `state = step(i, *state)`. The terms that `step` closes over are carried along unchanged.

    Finding those walks back to the parameters, so use it inside `as_call`, where they are near.
    """
    initial = [Term(compose.scalar(0, S32 if count < 1 << 31 else S64)), *state]
    stand_ins = [Term(compose.parameter(number, term.shape)) for number, term in enumerate(initial)]
    results = [term.instruction for term in (stand_ins[0] + 1, *step(*stand_ins))]
    order = post_order(results, operands_of)
    varying = {term.instruction for term in stand_ins}
    constant: set[Instruction] = set()
    for instruction in order:
        if not varying.isdisjoint(instruction.operands):
            varying.add(instruction)
        elif instruction.opcode != "parameter" and constant.issuperset(instruction.operands):
            constant.add(instruction)
    used = [*results, *(operand for i in order if i in varying for operand in i.operands)]
    captured = [i for i in dict.fromkeys(used) if i not in varying and i not in constant]

    start = make("tuple", *(term.instruction for term in initial), *captured)
    carried = Term(compose.parameter(0, start.shape))
    inside = {old: carried[n].instruction for n, old in enumerate([*(t.instruction for t in stand_ins), *captured])}
    remap(filter(varying.__contains__, order), inside)
    following = make("tuple", *(inside.get(old, old) for old in (*results, *captured)))
    condition = HloComputation.reaching("condition", [carried.instruction], (carried[0] < count).instruction)
    body = HloComputation.reaching("body", [carried.instruction], following)
    final = Term(make("while", start, condition=condition, body=body))
    return [final[1 + number] for number in range(len(state))]


def reduce_by(x: Term, opcode: str, initial: complex, dimensions: Sequence[int]) -> Term:
    """Reduces by one op, and keeps the dimensions with a size of 1."""
    reducer = compose.binary_computation(opcode, x.element_type)
    total = x.apply("reduce", compose.scalar(initial, x.element_type), dimensions=dimensions, to_apply=reducer)
    return total.reshape(1 if d in dimensions else size for d, size in enumerate(x.shape.dimensions))


def join(parts: Sequence[Term], dimension: int) -> Term:
    kept = [part for part in parts if part.shape.dimensions[dimension]] or parts[:1]
    return kept[0] if len(kept) == 1 else kept[0].apply("concatenate", *kept[1:], dimension=dimension)
