"""`map`, as its computation over whole arrays, or else as a loop over the elements."""

from __future__ import annotations

from collections.abc import Sequence

from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction, callees_first
from xlacore.hlo.ops import make
from xlacore.hlo.scalar_functions import IDENTITIES_ON_SCALARS, is_elementwise
from xlacore.hlo.term import Term
from xlacore.passes.expand.tracing import as_call, repeat
from xlacore.shape import Dimensions, Shape


def _widened(shape: Shape, sizes: Dimensions) -> Shape:
    if shape.is_tuple:
        return Shape.tuple(*(_widened(element, sizes) for element in shape.elements))
    return shape.with_dimensions(sizes) if shape.is_array else shape


def _over_arrays(computation: HloComputation, sizes: Dimensions) -> HloComputation:
    """The same computation with an array of those sizes for each scalar."""
    widened: dict[HloComputation, HloComputation] = {}
    for each in callees_first(computation):
        new: dict[Instruction, Instruction] = {}
        for old in each.instructions:
            operands = [new[operand] for operand in old.operands]
            if old.opcode == "parameter":
                new[old] = compose.parameter(old["number"], _widened(old.shape, sizes))
            elif old.opcode == "constant":
                new[old] = compose.broadcast_to(old, sizes)
            elif old.opcode == "call":
                new[old] = make("call", *operands, to_apply=widened[old["to_apply"]])
            elif old.opcode in IDENTITIES_ON_SCALARS:
                new[old] = operands[0]
            else:
                new[old] = make(old.opcode, *operands, **old.attributes)
        widened[each] = HloComputation.reaching(each.name, [new[p] for p in each.parameters], new[each.root])
    return widened[computation]


def _element_by_element(*operands: Term, to_apply: HloComputation) -> Term:
    shape = operands[0].shape
    flat = [x.reshape([shape.size]) for x in operands]

    def step(i: Term, result: Term) -> Sequence[Term]:
        first, *others = (x.apply("dynamic-slice", i, sizes=[1]).reshape([]) for x in flat)
        return [result.apply("dynamic-update-slice", first.apply("call", *others, to_apply=to_apply).reshape([1]), i)]

    result = Term(compose.full(0, flat[0].shape.with_type(to_apply.root.shape.element_type)))
    return (repeat(shape.size, step, result)[0] if shape.size else result).reshape(shape.dimensions)


def _map(instruction: Instruction) -> Instruction:
    computation = instruction["to_apply"]
    if not is_elementwise(computation):
        return as_call(_element_by_element)(instruction)
    return make("call", *instruction.operands, to_apply=_over_arrays(computation, instruction.shape.dimensions))


EXPANSIONS = {"map": _map}
