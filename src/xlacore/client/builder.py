"""Builds computations, one checked op at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Protocol, Self, TypeAlias

import numpy as np

from xlacore.client.callers import set_origins_to_caller
from xlacore.client.computation import Computation
from xlacore.client.numpy_advice import refusal
from xlacore.errors import InvalidArgumentError
from xlacore.hlo import compose
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloComputation, HloModule, Instruction, operands_of, post_order
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import require
from xlacore.hlo.term import Term
from xlacore.hlo.values import copy_of
from xlacore.literal import as_array
from xlacore.service.tracker import ComputationTracker
from xlacore.shape import Shape

_OWN_FRAMES = 2  # At the least: that of `add`, and that of the op's function.
_allocate = object.__new__


class _HasTracker(Protocol):
    @property
    def computation_tracker(self) -> ComputationTracker: ...


class Op(Term):
    """A value in a computation being built. It has `.shape`, Python's operators and NumPy's basic slicing."""

    __slots__ = ("builder",)

    def __init__(self, builder: ComputationBuilder, instruction: Instruction) -> None:
        self.builder = builder
        self.instruction = instruction

    def _wrap(self, instruction: Instruction) -> Self:
        return self.builder.add(instruction)  # type: ignore[return-value]

    def _unwrap(self, value: Any) -> Any:
        builder = self.builder
        return value.instruction if type(value) is Op and value.builder is builder else builder.unwrap(value)

    # Without these, NumPy would take an op for a scalar of type `object`, and `np.flip(op)` would be `op`.
    def __array_function__(self, function: Callable[..., Any], *_: Any) -> NoReturn:
        raise refusal(function.__name__)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise refusal("array")


# What an op function takes in place of an op: a Python scalar, or an array that becomes a constant.
Operand: TypeAlias = "Op | complex | np.generic | np.ndarray[Any, Any]"


class ComputationBuilder:
    """Adds ops to one computation. A bad op raises at once and adds nothing. Use it from one thread at a time."""

    def __init__(self, client: _HasTracker, name: str) -> None:
        require(hasattr(client, "computation_tracker"), "a builder needs a client; got {!r:.80}", client)
        require(isinstance(name, str), "a computation's name is a string; got {!r:.80}", name)
        self.client = client
        self.name = name
        tracker = client.computation_tracker
        self._tracked = tracker.resolve(tracker.new_computation(name))
        self._parameter_numbers: set[int] = set()
        self._last: Instruction | None = None
        self._return_value: Instruction | None = None
        self._token: Instruction | None = None

    def parameter(self, number: int, shape: Shape | str, name: str | None = None) -> Op:
        """The computation's argument of that number. Numbers start at 0 and leave no gaps, in any order."""
        instruction = compose.parameter(number, shape, "" if name is None else name)
        number = instruction["number"]
        require(number not in self._parameter_numbers, "parameter: {} has a parameter {} already", self.name, number)
        self._parameter_numbers.add(number)
        return self.add(instruction)

    def constant(self, literal: Any) -> Op:
        """A copy of the literal. A Python bool, int, float or complex becomes pred, s32, f32 or c64."""
        return self.add(_constant(literal))

    def set_return_value(self, op: Op) -> None:
        """Makes the op the root of the next `build`, whatever is added meanwhile."""
        self._return_value = self._own(op)

    def build(self, root: Op | None = None) -> Computation:
        """Fixes a version. Its result is `root`, else the return value that was set, else the last value added."""
        result = self._own(root) if root is not None else self._return_value or self._last
        if result is None:
            raise InvalidArgumentError(f"{self.name}: there is nothing to build; add an op first")
        computation = Computation(self.client.computation_tracker, self._tracked.handle, self._tracked.commit(result))
        if root is None:
            self._last = result
        self._return_value = None
        return computation

    def create_sub_builder(self, name: str) -> ComputationBuilder:
        """A builder for a computation that this one will call."""
        return ComputationBuilder(self.client, name)

    def is_constant(self, op: Op) -> bool:
        """Whether the op's value depends on no parameter, side effect, replica or custom call."""
        return self._run_time_input(op) is None

    def compute_constant(self, op: Op) -> Any:
        """The value of a constant op, as a literal."""
        blocker = self._run_time_input(op)
        require(blocker is None, "compute_constant: the value depends on {}, which is not constant", blocker)
        return copy_of(Evaluator().run(HloComputation.reaching(self.name, (), op.instruction), ()))

    def add(self, instruction: Instruction) -> Op:
        """Appends an instruction over this builder's ops. `xlacore.ops` is written with this and `unwrap`."""
        if instruction.definition.internal:  # These trust their attributes, so they could reach any memory.
            raise InvalidArgumentError(f"{instruction.opcode}: only the compiler may use this operation")
        if instruction.origin is None:
            set_origins_to_caller(instruction, _OWN_FRAMES)
        self._tracked.append(instruction)
        self._last = instruction
        op = _allocate(Op)  # A constructor in Python would add a tenth to an op's time.
        op.builder, op.instruction = self, instruction
        return op

    def unwrap(self, value: Any) -> Any:
        """The instruction of one of this builder's ops. Whatever is not an op passes through."""
        if not isinstance(value, Op):
            return value
        if value.builder is not self:
            raise InvalidArgumentError(
                f"{value!r} belongs to the builder {value.builder.name!r}, and cannot be used in {self.name!r}"
            )
        return value.instruction

    def add_ordered(self, effect: Callable[[Instruction], Instruction]) -> Op:
        """Appends the effect, made from the latest token. Gives its data, or an empty tuple if it has none."""
        instruction = effect(self._token or make("after-all"))
        if instruction.shape.is_token:
            self._token = instruction
            return self.add_statement(instruction)
        self._token = make("get-tuple-element", instruction, index=1)
        return self.add(make("get-tuple-element", instruction, index=0))

    def add_statement(self, instruction: Instruction) -> Op:
        """Appends an effect that has no value, and so does not take the place of the default root."""
        set_origins_to_caller(instruction, _OWN_FRAMES)
        self._tracked.append(instruction)
        nothing = make("tuple")
        self._last = self._last or nothing
        return Op(self, nothing)

    def _own(self, op: Op) -> Instruction:
        require(isinstance(op, Op), "{}: expected an op; got {!r:.80}", self.name, op)
        instruction: Instruction = self.unwrap(op)
        return instruction

    def _run_time_input(self, op: Op) -> Instruction | None:
        for instruction in post_order([self._own(op)], operands_of):
            called = (i for callee in instruction.called for i in HloModule("", callee).instructions())
            varies = instruction.definition.reads_run_state or any(i.definition.reads_run_state for i in called)
            if varies or instruction.has_effect or instruction.opcode == "parameter":
                return instruction
        return None

    def __repr__(self) -> str:
        return f"<ComputationBuilder {self.name}>"


def _constant(literal: Any) -> Instruction:
    if isinstance(literal, tuple):
        Shape.of(literal)  # Bounds the nesting.
        return make("tuple", *map(_constant, literal))
    if type(literal) in (bool, int, float, complex):
        return compose.lift(literal, None, "constant")
    array = np.array(as_array(literal), order="C")
    array.flags.writeable = False
    return compose.constant(array)


def builder_of(opcode: str, values: Iterable[Any]) -> ComputationBuilder:
    """The builder of the first op among the values."""
    for value in values:
        if isinstance(value, Op):
            return value.builder
    raise InvalidArgumentError(f"{opcode}: at least one operand must be an op; make one with the builder's `constant`")
