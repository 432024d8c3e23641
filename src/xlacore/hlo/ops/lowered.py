"""The operations that only passes make.

In the lowered form parameters are arrays, and there are no calls until `passes.straight_lines` makes some. A tuple is
only a root, an operand of a host op, or the result of an op with several, read through get-tuple-element. Tokens
connect nothing: effects run in the order of the instruction list.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from xlacore.hlo.definition import Attribute, Attributes, Kind, OpDefinition
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.attributes import COMPUTATION, INT, OPTIONAL_INTS, SHAPE, STRING
from xlacore.hlo.ops.control import PREDICATE, branch_taken, result_of_call
from xlacore.hlo.ops.rules import require, require_signature
from xlacore.hlo.values import from_leaves, leaves_of
from xlacore.shape import Shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator

Item = TypeVar("Item")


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


def hero_of(fusion: Instruction) -> Instruction:
    """The instruction that a kernel is built around, unless its kind is "loops"."""
    computation: HloComputation = fusion["computation"]
    return next(i for i in computation.instructions if i.opcode == fusion["kind"])


def host_op(instruction: Instruction) -> Instruction:
    """The op that the host runs for an instruction."""
    return instruction.called[0].root if instruction.opcode == "on-bytes" else instruction


def by_branch(branches: Sequence[HloComputation], operands: Sequence[Item]) -> list[Sequence[Item]]:
    """Divides a switch's operands, or what stands for them, among its branches. The selector is left out."""
    ends = itertools.accumulate([len(branch.parameters) for branch in branches], initial=1)
    return [operands[begin:end] for begin, end in itertools.pairwise(ends)]


def _infer_switch(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    branches = attributes["branches"]
    require(len(shapes) == 1 + sum(len(b.parameters) for b in branches), "needs an operand for each parameter")
    result: Shape = branches[0].root.shape
    for branch, own in zip(branches, by_branch(branches, shapes), strict=True):
        require_signature(branch, own, result, "a branch")
    return result


def _evaluate_switch(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> Any:
    branches = instruction["branches"]
    number = branch_taken(operands[0], len(branches))
    return evaluator.run(branches[number], by_branch(branches, operands)[number])


def _evaluate_on_bytes(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> Any:
    def viewed(value: Any, shape: Shape) -> Any:
        return from_leaves(
            shape, (x.view(leaf.dtype) for x, leaf in zip(leaves_of(value), shape.leaves(), strict=True))
        )

    computation: HloComputation = instruction["computation"]
    evaluator.environment.destinations = None  # They are bytes, and the op would write values.
    result = evaluator.run(
        computation, [viewed(x, p.shape) for x, p in zip(operands, computation.parameters, strict=True)]
    )
    return viewed(result, instruction.shape)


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
    # A conditional. After the selector come the operands of each branch in turn. A branch gives a tuple of arrays.
    OpDefinition("switch", _infer_switch, _evaluate_switch, {"branches": Attribute(Kind.COMPUTATIONS)}, internal=True),
    # Its operands, as a tuple. What is computed from that is neither merged with the same work on the operands, nor
    # begun before they are all ready. No backend sees it.
    OpDefinition("barrier", lambda shapes, _: Shape.tuple(*shapes), lambda _, __, xs: tuple(xs), internal=True),
    # One kernel. `kind` is "loops", or the opcode of the one instruction that the kernel is built around.
    # `stages` are the positions of the instructions that are stored rather than recomputed where they are used.
    # A stage reads the stages before it only at its own position along the first `shared_rank` dimensions.
    # The exceptions: with an `overlapped_tile` it may read their neighbours, and with `block_rows` it may reduce
    # each block of so many of their rows.
    # `is_repeated` says that a loop runs it at every step.
    # `backend_config` says which of the backend's schedules it takes; 0 is the default.
    # `reasons` has a line for each stage, saying why it was not fused, if fusion was asked to explain itself.
    OpDefinition(
        "fusion",
        lambda shapes, attributes: result_of_call(attributes["computation"], shapes),
        lambda evaluator, i, xs: evaluator.run(i["computation"], xs),
        {
            "computation": COMPUTATION,
            "kind": STRING,
            "stages": OPTIONAL_INTS,
            "shared_rank": Attribute(Kind.INT, 0),
            "overlapped_tile": OPTIONAL_INTS,
            "block_rows": Attribute(Kind.INT, 0),
            "is_repeated": Attribute(Kind.BOOL, False),
            "backend_config": Attribute(Kind.INT, 0),
            "reasons": Attribute(Kind.STRING, ""),
        },
        internal=True,
    ),
    # A host op on small types, which backends do not know: its computation, with u8 in their place on the outside.
    OpDefinition(
        "on-bytes",
        lambda _, attributes: attributes["shape"],
        _evaluate_on_bytes,
        {"computation": COMPUTATION, "shape": SHAPE},
        reads_run_state=True,
        on_host=True,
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
