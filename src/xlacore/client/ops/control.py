"""Tuples, calls and control flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

from xlacore.client.builder import ComputationBuilder, Op, Operand
from xlacore.client.computation import Computation
from xlacore.client.ops.common import apply, callee, like, several, split_builder
from xlacore.hlo.ir import HloComputation
from xlacore.hlo.ops.rules import require
from xlacore.shape import Shape

__all__ = ["call", "conditional", "custom_call", "get_tuple_element", "optimization_barrier", "tuple", "while_"]


def tuple(*elements: Operand | ComputationBuilder) -> Op:
    """A tuple of values. `tuple(builder)` is the empty one."""
    builder, operands = split_builder(elements)
    return apply("tuple", *operands, builder=builder)


def get_tuple_element(tuple_data: Op, index: int) -> Op:
    """One element of a tuple, as `tuple_data[index]` is."""
    return apply("get-tuple-element", tuple_data, index=index)


def optimization_barrier(operand: Op) -> Op:
    """The same value. Work on it is not shared with work on the operand, and waits until all of a tuple is ready."""
    return apply("opt-barrier", operand)


def _arguments(opcode: str, computation: HloComputation, operands: Sequence[Any]) -> list[Any]:
    """Python scalars take their parameters' types. The shape rule reports a wrong count."""
    typed = [like(opcode, x, parameter.shape) for x, parameter in zip(operands, computation.parameters, strict=False)]
    return [*typed, *operands[len(typed) :]]


@overload
def call(computation: Computation, /, *operands: Operand) -> Op: ...
@overload
def call(builder: ComputationBuilder, computation: Computation, /, *operands: Operand) -> Op: ...
def call(*arguments: Any) -> Op:
    """`call(computation, *operands)` runs that version of it. With no op among the operands, pass the builder first."""
    builder, rest = split_builder(arguments)
    require(rest, "call: needs a computation")
    computation, *operands = rest
    called = callee("call", computation)
    return apply("call", *_arguments("call", called, operands), builder=builder, to_apply=called)


def while_(condition: Computation, body: Computation, init: Op) -> Op:
    """Replaces the state by `body(state)` for as long as `condition(state)` holds, and gives the last state."""
    return apply("while", init, condition=callee("while", condition), body=callee("while", body))


@overload
def conditional(
    predicate: Op,
    true_operand: Operand,
    true_computation: Computation,
    false_operand: Operand,
    false_computation: Computation,
    /,
) -> Op: ...
@overload
def conditional(branch_index: Op, computations: Sequence[Computation], operands: Sequence[Operand], /) -> Op: ...
def conditional(selector: Op, /, *arguments: Any) -> Op:
    """Runs one branch on its operand.

    `conditional(predicate, true_operand, true_computation, false_operand, false_computation)` is an if.
    `conditional(index, computations, operands)` is a switch, where an index out of range takes the last branch.
    """
    require(len(arguments) in (2, 4), "conditional: takes 3 or 5 arguments; got {}", len(arguments) + 1)
    computations, operands = arguments if len(arguments) == 2 else (arguments[1::2], arguments[::2])
    branches = [callee("conditional", computation) for computation in several(computations)]
    return apply("conditional", selector, *several(operands), branches=branches)


@overload
def custom_call(
    call_target_name: str,
    operands: Sequence[Operand],
    /,
    shape: Shape | str,
    opaque: str = "",
    has_side_effect: bool = False,
) -> Op: ...
@overload
def custom_call(
    builder: ComputationBuilder,
    call_target_name: str,
    operands: Sequence[Operand],
    /,
    shape: Shape | str,
    opaque: str = "",
    has_side_effect: bool = False,
) -> Op: ...
def custom_call(*arguments: Any, **options: Any) -> Op:
    """`custom_call(name, operands, shape, opaque="", has_side_effect=False)` calls a registered target.

    With no op among the operands, pass the builder first. Unless it has a side effect, an unused call may be dropped.
    """
    builder, rest = split_builder(arguments)
    return _custom_call(builder, *rest, **options)


def _custom_call(
    builder: ComputationBuilder | None,
    call_target_name: str,
    operands: Sequence[Operand],
    shape: Shape | str,
    opaque: str = "",
    has_side_effect: bool = False,
) -> Op:
    return apply(
        "custom-call",
        *several(operands),
        builder=builder,
        target=call_target_name,
        shape=shape,
        has_side_effect=has_side_effect,
        backend_config=opaque,
    )
