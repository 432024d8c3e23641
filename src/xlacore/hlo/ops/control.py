"""Parameters, tuples, calls and control flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xlacore.element_type import PRED, S32
from xlacore.hlo.cost import computation_cost, total_cost
from xlacore.hlo.definition import Attribute, Attributes, Cost, Kind, OpDefinition
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops.attributes import COMPUTATION, FLAG, INT, SHAPE
from xlacore.hlo.ops.rules import require, require_signature
from xlacore.shape import Shape, array_shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator

PREDICATE = array_shape(PRED, ())


def _infer_parameter(_: Sequence[Shape], attributes: Attributes) -> Shape:
    require(attributes["number"] >= 0, "the number cannot be negative; got {}", attributes["number"])
    shape: Shape = attributes["shape"]
    return shape.row_major()


def _infer_element(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    shape, index = shapes[0], int(attributes["index"])
    require(shape.is_tuple, "the operand must be a tuple; got {}", shape)
    require(0 <= index < len(shape.elements), "the index must name an element of {}; got {}", shape, index)
    return shape.elements[index]


def result_of_call(computation: HloComputation, shapes: Sequence[Shape]) -> Shape:
    require_signature(computation, shapes, None, "the computation")
    return computation.root.shape


def _infer_while(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require_signature(attributes["condition"], shapes, PREDICATE, "the condition")
    require_signature(attributes["body"], shapes, shapes[0], "the body")
    return shapes[0]


def _evaluate_while(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> Any:
    state = operands[0]
    while evaluator.run(instruction["condition"], [state]):
        evaluator.environment.poll()
        state = evaluator.run(instruction["body"], [state])
    return state


def _infer_conditional(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    branches = attributes["branches"]
    require(branches, "needs at least one branch")
    require(
        len(shapes) == len(branches) + 1,
        "needs a selector and an operand for each of {} branches; got {} operands",
        *(len(branches), len(shapes)),
    )
    require(shapes[0] in (PREDICATE, array_shape(S32, ())), "the selector must be pred[] or s32[]; got {}", shapes[0])
    require(shapes[0] != PREDICATE or len(branches) == 2, "a predicate picks one of 2 branches; got {}", len(branches))
    result: Shape = branches[0].root.shape
    for number, branch in enumerate(branches):
        require_signature(branch, [shapes[number + 1]], result, f"branch {number}")
    return result


def branch_taken(selector: Any, count: int) -> int:
    """True picks the first branch, and a number out of range the last."""
    number = int(not selector) if selector.dtype == bool else int(selector)
    return number if 0 <= number < count else count - 1


def _evaluate_conditional(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> Any:
    number = branch_taken(operands[0], len(instruction["branches"]))
    return evaluator.run(instruction["branches"][number], [operands[number + 1]])


def _called_cost(instruction: Instruction) -> Cost:
    return total_cost(map(computation_cost, instruction.called))


DEFINITIONS = (
    OpDefinition(
        "parameter",
        _infer_parameter,
        lambda _, i, arguments: arguments[i["number"]],  # The evaluator passes the arguments in place of operands.
        {"number": INT, "shape": SHAPE, "name": Attribute(Kind.STRING, ""), "donated": FLAG},
        0,
    ),
    OpDefinition("tuple", lambda shapes, _: Shape.tuple(*shapes), lambda _, __, xs: tuple(xs)),
    OpDefinition("get-tuple-element", _infer_element, lambda _, i, xs: xs[0][i["index"]], {"index": INT}, 1),
    OpDefinition("opt-barrier", lambda shapes, _: shapes[0], lambda _, __, xs: xs[0], arity=1),
    OpDefinition(
        "call",
        lambda shapes, attributes: result_of_call(attributes["to_apply"], shapes),
        lambda evaluator, i, xs: evaluator.run(i["to_apply"], xs),
        {"to_apply": COMPUTATION},
        cost=_called_cost,
    ),
    OpDefinition(
        "while", _infer_while, _evaluate_while, {"condition": COMPUTATION, "body": COMPUTATION}, 1, _called_cost
    ),
    OpDefinition(
        "conditional",
        _infer_conditional,
        _evaluate_conditional,
        {"branches": Attribute(Kind.COMPUTATIONS)},
        cost=lambda i: Cost(*map(max, zip(*map(computation_cost, i.called), strict=True))),
    ),
)
