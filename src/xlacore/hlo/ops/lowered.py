"""The operations that only passes make.

In the lowered form parameters are arrays, and there are no calls until `passes.straight_lines` makes some. A tuple is
only a root, an operand of a host op, or the result of an op with several, read through get-tuple-element. Tokens
connect nothing: effects run in the order of the instruction list.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlacore.hlo.definition import Attribute, Attributes, Kind, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.attributes import COMPUTATION, INT, OPTIONAL_INTS, SHAPE, STRING
from xlacore.hlo.ops.control import PREDICATE, branch_taken, result_of_call
from xlacore.hlo.ops.rules import require_signature
from xlacore.shape import Shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator


def _infer_loop(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    carried = Shape.tuple(*shapes[: attributes["carried"]])
    require_signature(attributes["condition"], shapes, PREDICATE, "the condition")
    require_signature(attributes["body"], shapes, carried, "the body")
    return carried


def _evaluate_loop(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> Any:
    state, captured = tuple(operands[: instruction["carried"]]), operands[instruction["carried"] :]
    while evaluator.run(instruction["condition"], [*state, *captured]):
        evaluator.environment.poll()
        state = evaluator.run(instruction["body"], [*state, *captured])
    return state


def _infer_switch(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    result: Shape = attributes["branches"][0].root.shape
    for branch in attributes["branches"]:
        require_signature(branch, shapes[1:], result, "a branch")
    return result


def _evaluate_switch(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> Any:
    branches = instruction["branches"]
    return evaluator.run(branches[branch_taken(operands[0], len(branches))], operands[1:])


DEFINITIONS = (
    # A while loop over separate arrays. The first `carried` operands are its state, and the rest never change.
    # The condition and the body take them all; the body gives a tuple of the next state, as does the loop.
    OpDefinition(
        "loop",
        _infer_loop,
        _evaluate_loop,
        {"condition": COMPUTATION, "body": COMPUTATION, "carried": INT},
        internal=True,
    ),
    # A conditional. Every branch takes all the operands after the selector, and gives a tuple of arrays.
    OpDefinition("switch", _infer_switch, _evaluate_switch, {"branches": Attribute(Kind.COMPUTATIONS)}, internal=True),
    # One kernel. `kind` is "loops", or the opcode of the one instruction that the kernel is built around.
    # `stages` are the positions of the instructions that are stored rather than recomputed where they are used.
    # A stage reads the stages before it only at its own position along the first `shared_rank` dimensions.
    OpDefinition(
        "fusion",
        lambda shapes, attributes: result_of_call(attributes["computation"], shapes),
        lambda evaluator, i, xs: evaluator.run(i["computation"], xs),
        {"computation": COMPUTATION, "kind": STRING, "stages": OPTIONAL_INTS, "shared_rank": Attribute(Kind.INT, 0)},
        internal=True,
    ),
    # An array whose every element is overwritten before it is read.
    OpDefinition(
        "undefined",
        lambda _, attributes: attributes["shape"],
        lambda _, i, __: np.zeros(i.shape.dimensions, i.shape.dtype),
        {"shape": SHAPE},
        0,
        internal=True,
    ),
)
