"""Typed LLVM values, with Python's operators.

A value is a scalar or a vector of lanes. Scalars and Python numbers spread over the other operand's lanes. The
operators are the machine's own: they check nothing, and `elementwise.py` builds HLO's meaning on top of them.
f16 and bf16 values are only their bits: widen them to compute. Complex types never get this far.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Union

import numpy as np

from xlacore.element_type import BF16, F16, F32, F64, PRED, ElementType
from xlacore.errors import InternalError
from xlacore.integer_math import floor_power_of_two

if TYPE_CHECKING:
    from xlacore.codegen.function import Function, Scope

Operand = Union["Value", int, float]

_SCALAR_TYPES = {t: f"i{t.bits}" for t in ElementType if t.is_integer} | {
    PRED: "i1", F16: "i16", BF16: "i16", F32: "float", F64: "double",
}  # fmt: skip


def llvm_type(element_type: ElementType, lanes: int = 1) -> str:
    scalar = _SCALAR_TYPES[element_type]
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def mangled(element_type: ElementType, lanes: int = 1) -> str:
    """A type as the name of an overloaded intrinsic spells it."""
    scalar = str(element_type) if element_type in (F32, F64) else _SCALAR_TYPES[element_type]
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


def constant_text(number: Any, element_type: ElementType) -> str:
    if element_type is PRED:
        return "true" if number else "false"
    if element_type.is_integer:
        half = 1 << (element_type.bits - 1)
        return str((int(number) + half) % (2 * half) - half)
    if element_type.is_half:
        return str(int(np.asarray(number, element_type.dtype).view(np.int16)))
    if element_type is F32:
        number = np.float32(number)
        if number != number:  # Widening would quieten a signalling NaN.
            bits = int(number.view(np.uint32))
            return f"0x{(bits >> 31 << 63) | (0x7FF << 52) | ((bits & 0x7FFFFF) << 29):016X}"
    return "0x" + struct.pack(">d", number).hex()


class Value:
    """The result of an instruction, or a constant. `constant` is the number in every lane, if that is known."""

    __slots__ = ("compared", "constant", "function", "lanes", "scope", "text", "type", "typed")

    def __init__(
        self, function: Function, element_type: ElementType, lanes: int, text: str, scope: Scope, constant: Any = None
    ) -> None:
        self.function = function
        self.type = element_type
        self.lanes = lanes
        self.text = text
        self.scope = scope
        self.constant = constant
        self.compared: ElementType | None = None  # For a mask, the type of the elements that it came from.
        scalar = _SCALAR_TYPES[element_type]
        self.typed = f"{scalar} {text}" if lanes == 1 else f"<{lanes} x {scalar}> {text}"  # As an operand is written.

    @property
    def llvm_type(self) -> str:
        return llvm_type(self.type, self.lanes)

    def like(self, number: Operand) -> Value:
        """A Python number as a scalar of this value's type."""
        return number if isinstance(number, Value) else self.function.constant(number, self.type)

    def spread(self, lanes: int) -> Value:
        """A scalar in every lane; a vector of that many lanes itself."""
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise InternalError(f"cannot spread {self.lanes} lanes over {lanes}")
        if self.constant is not None:
            return self.function.constant(self.constant, self.type, lanes)
        vector = llvm_type(self.type, lanes)
        first = self._derive(f"insertelement {vector} poison, {self.typed}, i32 0", self.type, lanes)
        mask = f"<{lanes} x i32> zeroinitializer"
        return first._derive(f"shufflevector {first.typed}, {vector} poison, {mask}", self.type, lanes)

    def _derive(self, text: str, element_type: ElementType, lanes: int) -> Value:
        return self.function.pure(text, element_type, lanes, self)

    def binary(self, opcode: str, other: Operand, result: ElementType | None = None) -> Value:
        """Any two-operand LLVM instruction, such as "fadd contract" or "fcmp uno"."""
        left, right = self, self.like(other)
        if left.type is not right.type:
            raise InternalError(f"{opcode} of {left.type} and {right.type}")
        if left.lanes != right.lanes:
            lanes = max(left.lanes, right.lanes)
            left, right = left.spread(lanes), right.spread(lanes)
        return self.function.pure(f"{opcode} {left.typed}, {right.text}", result or left.type, left.lanes, left, right)

    def _arithmetic(self, opcode: str, other: Operand, identity: int) -> Value:
        if self.type.is_float:
            return self.binary("f" + opcode, other)
        right = self.like(other)
        if right.constant == identity and right.lanes <= self.lanes:
            return self
        if self.constant == identity and self.lanes <= right.lanes and opcode != "sub":
            return right
        return self.binary(opcode, right)

    def _logic(self, opcode: str, other: Operand) -> Value:
        """Where masks are ordinary registers, LLVM would pack several into one for this, and unpack the result.

        So they are combined as integers of the compared elements' width.
        """
        right, target = self.like(other), self.function.target
        compared = self.compared or right.compared
        if compared is None or not target.is_x86 or target.has_avx512 or compared.bits < 32:
            return self.binary(opcode, right)
        if max(self.lanes, right.lanes) <= target.lanes(compared):
            return self.binary(opcode, right)
        return (self._all_bits(compared.signed).binary(opcode, right._all_bits(compared.signed))) < 0

    def _all_bits(self, integer: ElementType) -> Value:
        """A mask as integers that are -1 where it is set."""
        return self._derive(f"sext {self.typed} to {llvm_type(integer, self.lanes)}", integer, self.lanes)

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic("add", other, 0)

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic("sub", other, 0)

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic("mul", other, 1)

    def __truediv__(self, other: Operand) -> Value:
        return self.binary("fdiv", other)

    def __floordiv__(self, other: Operand) -> Value:
        """Integer division towards zero. The divisor must be valid even where the result is not used."""
        return self.binary("sdiv" if self.type.is_signed else "udiv", other)

    def __mod__(self, other: Operand) -> Value:
        return self.binary("srem" if self.type.is_signed else "urem", other)

    def __and__(self, other: Operand) -> Value:
        return self._logic("and", other)

    def __or__(self, other: Operand) -> Value:
        return self._logic("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self._logic("xor", other)

    def __lshift__(self, other: Operand) -> Value:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self.binary("ashr" if self.type.is_signed else "lshr", other)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __rsub__(self, other: Operand) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: Operand) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self._derive(f"fneg {self.typed}", self.type, self.lanes) if self.type.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return intrinsic("fabs", self) if self.type.is_float else select(self < 0, -self, self)

    def _compare(self, relation: str, other: Operand) -> Value:
        if self.type.is_float:
            opcode = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            opcode = f"icmp {'' if relation in ('eq', 'ne') else 's' if self.type.is_signed else 'u'}{relation}"
        mask = self.binary(opcode, other, PRED)
        mask.compared = self.type
        return mask

    def __lt__(self, other: Operand) -> Value:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare("ge", other)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._compare("eq", other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._compare("ne", other)

    __hash__ = object.__hash__
    __array_ufunc__ = None  # A NumPy scalar on the left defers to the operators here.

    def __bool__(self) -> NoReturn:
        raise InternalError("a generated value has no truth in Python; use select() or Function.when()")

    def cast(self, target: ElementType) -> Value:
        """C's cast among integers, f32 and f64. A float outside the integer's range gives poison."""
        source = self.type
        if source is target:
            return self
        if target is PRED:
            return self != 0
        if source.is_float:
            opcode = "fptosi" if target.is_signed else "fptoui"
            if target.is_float:
                opcode = "fpext" if target.bits > source.bits else "fptrunc"
        elif target.is_float:
            opcode = "sitofp" if source.is_signed else "uitofp"
        elif source is PRED or target.bits > source.bits:
            opcode = "sext" if source.is_signed else "zext"
        elif target.bits < source.bits:
            opcode = "trunc"
        else:
            return self.bitcast(target)
        return self._derive(f"{opcode} {self.typed} to {llvm_type(target, self.lanes)}", target, self.lanes)

    def bitcast(self, target: ElementType) -> Value:
        """The same bits as another type; the lane count follows. A pred is one bit, so masks become integers."""
        source_bits, target_bits = (1 if t is PRED else t.bits for t in (self.type, target))
        lanes = self.lanes * source_bits // target_bits
        if target is self.type:
            return self
        if llvm_type(target, lanes) == self.llvm_type:
            return Value(self.function, target, lanes, self.text, self.scope)
        return self._derive(f"bitcast {self.typed} to {llvm_type(target, lanes)}", target, lanes)

    def lane(self, position: int | Value) -> Value:
        if self.lanes == 1:
            return self
        if self.constant is not None:
            return self.like(self.constant)
        if isinstance(position, Value):
            return self.function.pure(f"extractelement {self.typed}, {position.typed}", self.type, 1, self, position)
        return self._derive(f"extractelement {self.typed}, i32 {position}", self.type, 1)

    def with_lane(self, position: int, scalar: Value) -> Value:
        text = f"insertelement {self.typed}, {scalar.typed}, i32 {position}"
        return self.function.pure(text, self.type, self.lanes, self, scalar)

    def shuffle(self, positions: Sequence[int], other: Value | None = None) -> Value:
        """The given lanes of this vector followed by `other`, which is as long. Position -1 may hold anything."""
        lanes = len(positions)
        if lanes == 1:
            return (self if other is None or positions[0] < self.lanes else other).lane(positions[0] % self.lanes)
        if self.lanes == 1:
            return self.spread(lanes) if other is None else pack([self, other]).shuffle(positions)
        if lanes == self.lanes and list(positions) == list(range(lanes)):
            return self
        second = f"{self.llvm_type} poison" if other is None else other.typed
        mask = ", ".join(["i32 poison" if position < 0 else f"i32 {position}" for position in positions])
        text = f"shufflevector {self.typed}, {second}, <{lanes} x i32> <{mask}>"
        return self.function.pure(text, self.type, lanes, self, self if other is None else other)

    def any(self) -> Value:
        """Whether any lane of a mask is set."""
        if self.lanes == 1:
            return self
        if self.lanes > self.function.target.mask_lanes:
            half = (self.lanes + 1) // 2
            return (self.shuffle(range(half)) | self.shuffle(range(self.lanes - half, self.lanes))).any()
        return self.function.intrinsic(f"llvm.vector.reduce.or.{mangled(PRED, self.lanes)}", PRED, 1, self)

    def __repr__(self) -> str:
        return f"<{self.typed}>"


def unify(*operands: Operand) -> list[Value]:
    """The operands with one lane count; Python numbers take the first value's type."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    lanes = max([value.lanes for value in values])
    return [values[0].like(operand).spread(lanes) for operand in operands]


def select(condition: Value, on_true: Operand, on_false: Operand) -> Value:
    first, second = unify(on_true, on_false)
    if condition.lanes > 1:
        first, second = first.spread(condition.lanes), second.spread(condition.lanes)
    if condition.constant is not None:
        return first if condition.constant else second
    text = f"select {condition.typed}, {first.typed}, {second.typed}"
    return condition.function.pure(text, first.type, first.lanes, condition, first, second)


def intrinsic(name: str, *operands: Operand) -> Value:
    """An LLVM intrinsic overloaded on its operands' one type, such as "sqrt" or "copysign"."""
    values = unify(*operands)
    first = values[0]
    return first.function.intrinsic(f"llvm.{name}.{mangled(first.type, first.lanes)}", first.type, first.lanes, *values)


def multiply_add(a: Value, b: Operand, c: Operand) -> Value:
    """`a * b + c`: for floats in one rounding where the target can, and in two where it cannot."""
    return intrinsic("fma", a, b, c) if a.type.is_float and a.function.target.has_fma else a * b + c


def minimum(a: Value, b: Operand) -> Value:
    """The smaller one. Floats propagate NaN, and -0 is below +0."""
    return intrinsic("minimum" if a.type.is_float else "smin" if a.type.is_signed else "umin", a, b)


def maximum(a: Value, b: Operand) -> Value:
    """The larger one. Floats propagate NaN, and +0 is above -0."""
    return intrinsic("maximum" if a.type.is_float else "smax" if a.type.is_signed else "umax", a, b)


def pack(scalars: Sequence[Value]) -> Value:
    """One vector of the scalars."""
    first = scalars[0]
    if all(scalar is first for scalar in scalars):
        return first.spread(len(scalars))
    vector = first.function.constants([0 if s.constant is None else s.constant for s in scalars], first.type)
    for position, scalar in enumerate(scalars):
        if scalar.constant is None:
            vector = vector.with_lane(position, scalar)
    return vector


def concatenate(vectors: Sequence[Value]) -> Value:
    """One vector of all the lanes, in order."""
    if len(vectors) == 1:
        return vectors[0]
    if all(vector.lanes == 1 for vector in vectors):
        return pack(vectors)
    middle = floor_power_of_two(len(vectors) - 1)
    low, high = concatenate(vectors[:middle]), concatenate(vectors[middle:])
    width = max(low.lanes, high.lanes)
    first, second = (half.shuffle([*range(half.lanes), *[-1] * (width - half.lanes)]) for half in (low, high))
    return first.shuffle([*range(low.lanes), *range(width, width + high.lanes)], second)


def by_registers(compute: Callable[..., Value], step: int, *operands: Value) -> Value:
    """Applies a function of exactly `step` lanes to operands of any one lane count."""
    lanes = operands[0].lanes
    pieces = [
        compute(*(x.shuffle([min(lane, lanes - 1) for lane in range(start, start + step)]) for x in operands))
        for start in range(0, lanes, step)
    ]
    return concatenate(pieces).shuffle(range(lanes))
