"""The table of operations, and `make`, which applies one."""

from __future__ import annotations

from typing import Any

from xlacore.errors import InvalidArgumentError, UnimplementedError
from xlacore.hlo.definition import OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import (
    algorithms,
    batch_norm,
    collectives,
    contraction,
    control,
    decompositions,
    effects,
    elementwise,
    gather_scatter,
    irregular,
    lapack,
    linalg,
    linalg_in_place,
    lowered,
    movement,
    random,
    reduction,
    sorting,
    special,
    transforms,
)
from xlacore.hlo.ops.attributes import normalised

DEFINITIONS: dict[str, OpDefinition] = {
    definition.name: definition
    for family in (
        algorithms,
        batch_norm,
        collectives,
        contraction,
        control,
        decompositions,
        effects,
        elementwise,
        gather_scatter,
        irregular,
        lapack,
        linalg,
        linalg_in_place,
        lowered,
        movement,
        random,
        reduction,
        sorting,
        special,
        transforms,
    )
    for definition in family.DEFINITIONS
}


def make(opcode: str, /, *operands: Instruction, **attributes: Any) -> Instruction:
    """A checked instruction: attributes are normalised by the op's schema, and its shape rule gives the shape."""
    definition = DEFINITIONS.get(opcode)
    if definition is None:
        raise UnimplementedError(f"the operation {opcode!r} is not supported")
    try:
        if definition.arity is not None and definition.arity != len(operands):
            raise InvalidArgumentError(f"takes {definition.arity} operand(s); got {len(operands)}")
        if attributes or definition.attributes:
            attributes = normalised(definition.attributes, attributes)
        shapes = []
        for operand in operands:  # In Python 3.11 a comprehension is a call, and this runs for every op.
            shapes.append(operand.shape)
        shape = definition.infer(shapes, attributes)
    except InvalidArgumentError as error:
        # Rules state only what is wrong, so that families can share them.
        raise InvalidArgumentError(f"{opcode}: {str(error).removeprefix(f'{opcode}: ')}") from None
    return Instruction(definition, operands, attributes, shape)
