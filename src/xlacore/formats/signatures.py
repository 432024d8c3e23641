"""How both importers pass several values as one, and drop tokens from a program's signature."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.shape import Shape


def pack(values: Sequence[Instruction]) -> Instruction:
    """One value bare, and any other number as a tuple."""
    return values[0] if len(values) == 1 else make("tuple", *values)


def pack_shapes(shapes: Sequence[Shape]) -> Shape:
    return shapes[0] if len(shapes) == 1 else Shape.tuple(*shapes)


def unpack(value: Instruction, count: int) -> Sequence[Instruction]:
    """The inverse of `pack`."""
    return (value,) if count == 1 else elements(value)


def elements(value: Instruction) -> Sequence[Instruction]:
    if value.opcode == "tuple":
        return value.operands
    return [make("get-tuple-element", value, index=index) for index in range(len(value.shape.elements))]


def has_token(shape: Shape) -> bool:
    return shape.is_token or any(map(has_token, shape.elements))


def shape_without_tokens(shape: Shape) -> Shape:
    if not has_token(shape):
        return shape
    return pack_shapes([shape_without_tokens(element) for element in shape.elements if not element.is_token])


def without_tokens(entry: HloComputation) -> HloComputation:
    """`entry` with no token among its parameters or results. Its effects keep their order without them."""
    if not any(has_token(value.shape) for value in (*entry.parameters, entry.root)):
        return entry
    parameters: list[Instruction] = []
    replaced = {}
    for old in entry.parameters:
        if old.shape.is_token:
            replaced[old] = make("after-all")
            continue
        changes = {"number": len(parameters), "shape": shape_without_tokens(old["shape"])}
        parameters.append(make("parameter", **{**old.attributes, **changes}))
        replaced[old] = _restore_tokens(parameters[-1], old.shape)
    for old in entry.instructions:
        if old not in replaced:
            replaced[old] = old.with_operands([replaced[operand] for operand in old.operands])
    root = _strip_tokens(replaced[entry.root])
    return HloComputation.reaching(entry.name, parameters, root, [replaced[effect] for effect in entry.effects])


def _strip_tokens(value: Instruction) -> Instruction:
    if not has_token(value.shape):
        return value
    return pack([_strip_tokens(element) for element in elements(value) if not element.shape.is_token])


def _restore_tokens(value: Instruction, shape: Shape) -> Instruction:
    if not has_token(shape):
        return value
    data: Iterator[Instruction] = iter(unpack(value, sum(not element.is_token for element in shape.elements)))
    return make("tuple", *(make("after-all") if e.is_token else _restore_tokens(next(data), e) for e in shape.elements))
