"""Instructions with Python's operators, in which expansions are written. The builder's `Op` is one too."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn, Self

from xlacore.element_type import PRED, ElementType
from xlacore.errors import InvalidArgumentError
from xlacore.hlo.compose import basic_slice, broadcast_to, convert, elementwise, lift, matmul, reshape, transpose
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import DEFINITIONS, make
from xlacore.shape import Shape


class Term:
    """An instruction with Python's operators. Scalars take the other operand's type, and arrays broadcast."""

    __slots__ = ("instruction",)
    __array_ufunc__ = None  # Makes `array + term` reach `__radd__`.
    __hash__ = object.__hash__
    __iter__ = None

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction

    def _wrap(self, instruction: Instruction) -> Self:
        return type(self)(instruction)

    def _unwrap(self, value: Any) -> Any:
        return value.instruction if isinstance(value, Term) else value

    @property
    def shape(self) -> Shape:
        return self.instruction.shape

    @property
    def element_type(self) -> ElementType:
        return self.instruction.shape.element_type

    def apply(self, opcode: str, /, *others: Any, **attributes: Any) -> Self:
        """Any op, with this as its first operand. An elementwise one takes scalars and broadcasts."""
        combine = elementwise if opcode in DEFINITIONS and DEFINITIONS[opcode].elementwise else make
        return self._wrap(combine(opcode, self.instruction, *map(self._unwrap, others), **attributes))

    def select(self, on_true: Any, on_false: Any) -> Self:
        """Chooses by this predicate."""
        return self.apply("select", on_true, on_false)

    def astype(self, element_type: Any) -> Self:
        """The values in another type."""
        return self._wrap(convert(self.instruction, ElementType.of(element_type)))

    def bitcast(self, element_type: Any) -> Self:
        """The same bits as another type."""
        return self.apply("bitcast-convert", element_type=element_type)

    def reshape(self, sizes: Iterable[int]) -> Self:
        """The same elements, in row-major order, with other dimensions."""
        return self._wrap(reshape(self.instruction, sizes))

    def transpose(self, dimensions: Iterable[int]) -> Self:
        """Dimension i of the result is dimension `dimensions[i]` of this."""
        return self._wrap(transpose(self.instruction, dimensions))

    def broadcast_to(self, sizes: Iterable[int]) -> Self:
        """Repeated to those sizes, as by NumPy."""
        return self._wrap(broadcast_to(self.instruction, Shape.array(PRED, sizes).dimensions))

    def __getitem__(self, key: Any) -> Self:
        if self.shape.is_tuple:
            return self.apply("get-tuple-element", index=key)
        return self._wrap(basic_slice(self.instruction, key))

    def __matmul__(self, other: Any) -> Self:
        return self._wrap(matmul(self.instruction, lift(self._unwrap(other), self.element_type, "dot")))

    def __rmatmul__(self, other: Any) -> Self:
        return self._wrap(matmul(lift(self._unwrap(other), self.element_type, "dot"), self.instruction))

    def __neg__(self) -> Self:
        return self.apply("negate")

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return self.apply("abs")

    def __invert__(self) -> Self:
        return self.apply("not")

    def __rshift__(self, amount: Any) -> Self:
        return self.apply(self._right_shift, amount)

    def __rrshift__(self, other: Any) -> Self:
        return self._wrap(elementwise(self._right_shift, self._unwrap(other), self.instruction))

    @property
    def _right_shift(self) -> str:
        return "shift-right-arithmetic" if self.element_type.is_signed else "shift-right-logical"

    def __bool__(self) -> NoReturn:
        raise InvalidArgumentError("an op has no value until it runs; branch on it with select or conditional")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.shape} {self.instruction.opcode}>"

    def __add__(self, other: Any) -> Self:
        return self._wrap(elementwise("add", self.instruction, self._unwrap(other)))

    def __radd__(self, other: Any) -> Self:
        return self._wrap(elementwise("add", self._unwrap(other), self.instruction))

    def __sub__(self, other: Any) -> Self:
        return self._wrap(elementwise("subtract", self.instruction, self._unwrap(other)))

    def __rsub__(self, other: Any) -> Self:
        return self._wrap(elementwise("subtract", self._unwrap(other), self.instruction))

    def __mul__(self, other: Any) -> Self:
        return self._wrap(elementwise("multiply", self.instruction, self._unwrap(other)))

    def __rmul__(self, other: Any) -> Self:
        return self._wrap(elementwise("multiply", self._unwrap(other), self.instruction))

    def __truediv__(self, other: Any) -> Self:
        return self._wrap(elementwise("divide", self.instruction, self._unwrap(other)))

    def __rtruediv__(self, other: Any) -> Self:
        return self._wrap(elementwise("divide", self._unwrap(other), self.instruction))

    def __pow__(self, other: Any) -> Self:
        return self._wrap(elementwise("power", self.instruction, self._unwrap(other)))

    def __rpow__(self, other: Any) -> Self:
        return self._wrap(elementwise("power", self._unwrap(other), self.instruction))

    def __and__(self, other: Any) -> Self:
        return self._wrap(elementwise("and", self.instruction, self._unwrap(other)))

    def __rand__(self, other: Any) -> Self:
        return self._wrap(elementwise("and", self._unwrap(other), self.instruction))

    def __or__(self, other: Any) -> Self:
        return self._wrap(elementwise("or", self.instruction, self._unwrap(other)))

    def __ror__(self, other: Any) -> Self:
        return self._wrap(elementwise("or", self._unwrap(other), self.instruction))

    def __xor__(self, other: Any) -> Self:
        return self._wrap(elementwise("xor", self.instruction, self._unwrap(other)))

    def __rxor__(self, other: Any) -> Self:
        return self._wrap(elementwise("xor", self._unwrap(other), self.instruction))

    def __lshift__(self, other: Any) -> Self:
        return self._wrap(elementwise("shift-left", self.instruction, self._unwrap(other)))

    def __rlshift__(self, other: Any) -> Self:
        return self._wrap(elementwise("shift-left", self._unwrap(other), self.instruction))

    def __eq__(self, other: Any) -> Self:  # type: ignore[override]
        return self.apply("compare", other, direction="EQ")

    def __ne__(self, other: Any) -> Self:  # type: ignore[override]
        return self.apply("compare", other, direction="NE")

    def __lt__(self, other: Any) -> Self:
        return self.apply("compare", other, direction="LT")

    def __le__(self, other: Any) -> Self:
        return self.apply("compare", other, direction="LE")

    def __gt__(self, other: Any) -> Self:
        return self.apply("compare", other, direction="GT")

    def __ge__(self, other: Any) -> Self:
        return self.apply("compare", other, direction="GE")
