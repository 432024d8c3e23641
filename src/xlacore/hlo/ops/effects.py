"""Operations that reach outside the program: feeds, channels, tracing and custom calls. Tokens order them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from xlacore.hlo.definition import Attribute, Attributes, Kind, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.attributes import FLAG, INT, SHAPE, STRING
from xlacore.hlo.ops.rules import require
from xlacore.shape import TOKEN_SHAPE, Shape

if TYPE_CHECKING:
    from xlacore.hlo.evaluator import Evaluator


def _require_token(shape: Shape) -> Shape:
    require(shape.is_token, "the operand that orders it must be a token; got {}", shape)
    return shape


def _require_data(shape: Shape) -> Shape:
    require(not shape.is_token, "a token cannot be transferred")
    for element in shape.elements:
        _require_data(element)
    return shape


def _infer_after_all(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    for shape in shapes:
        _require_token(shape)
    return TOKEN_SHAPE


def _infer_input(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    return Shape.tuple(_require_data(attributes["shape"]).row_major(), _require_token(shapes[0]))


def _infer_output(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    _require_data(shapes[0])
    return _require_token(shapes[1])


def _infer_custom_call(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    require(attributes["target"], "the target's name cannot be empty")
    shape: Shape = attributes["shape"]
    return shape.row_major()


def _infeed(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> Any:
    return evaluator.environment.infeed(instruction.shape.elements[0]), None


def _outfeed(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> None:
    evaluator.environment.outfeed(instruction.operands[0].shape, operands[0])


def _send(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> None:
    evaluator.environment.send(instruction["channel_id"], instruction.operands[0].shape, operands[0])


def _recv(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> Any:
    return evaluator.environment.recv(instruction["channel_id"], instruction.shape.elements[0]), None


def _trace(evaluator: Evaluator, instruction: Instruction, operands: Sequence[Any]) -> tuple[()]:
    evaluator.environment.trace(instruction["tag"], operands[0])
    return ()


def _effect(
    name: str, infer: Callable[..., Shape], evaluate: Callable[..., Any], arity: int, **attributes: Attribute
) -> OpDefinition:
    return OpDefinition(name, infer, evaluate, attributes, arity, effectful=True, on_host=True)


DEFINITIONS = (
    OpDefinition("after-all", _infer_after_all, lambda *_: None),
    _effect("infeed", _infer_input, _infeed, 1, shape=SHAPE),
    _effect("outfeed", _infer_output, _outfeed, 2),
    _effect("send", _infer_output, _send, 2, channel_id=INT),
    _effect("recv", _infer_input, _recv, 1, shape=SHAPE, channel_id=INT),
    _effect("trace", lambda *_: Shape.tuple(), _trace, 1, tag=STRING),
    OpDefinition(
        "custom-call",
        _infer_custom_call,
        lambda evaluator, instruction, operands: evaluator.environment.custom_call(instruction, operands),
        {
            "target": STRING,
            "shape": SHAPE,
            "has_side_effect": FLAG,
            "backend_config": Attribute(Kind.STRING, ""),
        },
        reads_run_state=True,  # The target may be replaced after compiling, so it is never folded.
        on_host=True,
    ),
)
