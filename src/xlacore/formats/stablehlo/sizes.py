"""The arithmetic on sizes in a program with symbolic shapes, which is done as it is read.

`get_dimension_size` gives a constant, since every value has a shape by then. Whatever few integers are computed from
constants become constants too, and so reach the ops that take their sizes as operands.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xlacore.element_type import PRED
from xlacore.formats.stablehlo.application import is_constant
from xlacore.hlo import compose
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloComputation, Instruction, operands_of, post_order
from xlacore.limits import MAX_RANK
from xlacore.literal import Array
from xlacore.shape import Shape

_MOST_SIZES = 2 * MAX_RANK  # A padding has two for each dimension.
# Beside the elementwise ops. Each takes time for its few elements alone.
_FOLDED = frozenset(
    {"broadcast", "concatenate", "constant", "dynamic-slice", "iota", "reshape", "reverse", "slice", "transpose"}
)


def _may_hold_sizes(shape: Shape) -> bool:
    is_whole = shape.is_array and (shape.element_type.is_integer or shape.element_type is PRED)
    return is_whole and shape.size <= _MOST_SIZES


def is_known(value: Instruction) -> bool:
    return is_constant(value) and _may_hold_sizes(value.shape)


def value_of(value: Instruction) -> Array:
    """Of what depends on constants alone."""
    return np.array(Evaluator().run(HloComputation.reaching("sizes", [], value), []), order="C")


def _is_cheap(step: Instruction) -> bool:
    return (step.definition.elementwise or step.opcode in _FOLDED) and step.shape.size <= _MOST_SIZES


def folded(result: Instruction, operands: Sequence[Instruction]) -> Instruction:
    """What an operation gave for those operands, as a constant if it may be a size."""
    if result.opcode == "constant" or not (_may_hold_sizes(result.shape) and all(map(is_known, operands))):
        return result
    if not all(map(_is_cheap, post_order([result], operands_of))):
        return result
    literal = value_of(result)
    literal.flags.writeable = False
    return compose.constant(literal)
