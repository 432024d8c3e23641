"""Writes the parts of a concatenation straight into their places, where choosing per element would cost more."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xlacore.element_type import S64
from xlacore.hlo import compose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import make
from xlacore.shape import Shape

# Kernels unroll an innermost stretch this short, so which part an element comes from is known at compile time.
UNROLLED_ELEMENTS = 8
# Up to this many parts that compute nothing, or this many elements, choosing per element costs less.
_CHOSEN_PARTS = 3
_CHOSEN_ELEMENTS = 16


def is_unrolled(concatenate: Instruction) -> bool:
    return math.prod(concatenate.shape.dimensions[concatenate["dimension"] :]) <= UNROLLED_ELEMENTS


def assemble_in_place(instruction: Instruction) -> Instruction | None:
    shape, parts = instruction.shape, instruction.operands
    if instruction.opcode != "concatenate" or shape.size <= _CHOSEN_ELEMENTS or is_unrolled(instruction):
        return None
    computes = any(part.definition.elementwise and part.opcode != "negate" for part in parts)
    if len(parts) <= _CHOSEN_PARTS and not computes:
        return None
    dimension = instruction["dimension"]
    rows = math.prod(shape.dimensions[:dimension])
    if rows > _CHOSEN_ELEMENTS and shape.size == rows * len(parts):
        # Each part is one column. Writing it as a row, and transposing once, touches each cache line once.
        stacked = make("concatenate", *(compose.reshape(part, (1, rows)) for part in parts), dimension=0)
        return compose.reshape(compose.transpose(assemble_in_place(stacked) or stacked, (1, 0)), shape.dimensions)
    return written_in_turn(parts, dimension, shape)


def written_in_turn(parts: Sequence[Instruction], dimension: int, shape: Shape) -> Instruction:
    result, offset = make("undefined", shape=shape), 0
    starts = [compose.scalar(0, S64)] * shape.rank
    for part in parts:
        starts[dimension] = compose.scalar(offset, S64)
        result = make("dynamic-update-slice", result, part, *starts)
        offset += part.shape.dimensions[dimension]
    return result
