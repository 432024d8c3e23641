"""HLO's integer arithmetic, which wraps and never traps."""

from __future__ import annotations

import operator
from collections.abc import Callable

from xlacore.codegen.flow import Variable
from xlacore.codegen.rare import replace_where
from xlacore.codegen.values import Value, mangled, maximum, minimum, select, unify
from xlacore.element_type import F32, F64, PRED, S32


def _quotient(x: Value, y: Value) -> Value:
    """The quotient, or anything where the divisor is 0."""
    is_signed = x.type.is_signed
    if y.constant is not None:
        return x if y.constant == 0 else -x if is_signed and y.constant == -1 else x // y
    target, bits = x.function.target, x.type.bits
    # No processor divides vectors of integers. A float with more bits never rounds up to the next whole number.
    has_float_vectors = not target.is_gpu and target.computes(F64)
    by_floats = max(x.lanes, y.lanes) > 1 and has_float_vectors and (bits < 64 or target.has_avx512)
    if by_floats and bits < 32:
        return (x.cast(F32) / y.cast(F32)).cast(S32).cast(x.type)
    is_unsafe = (y + 1).bitcast(y.type.unsigned) < 2 if is_signed else y == 0
    divisor = select(is_unsafe, 1, y)
    quotient = (x.cast(F64) / divisor.cast(F64)).cast(x.type) if by_floats else x // divisor
    if by_floats and bits == 64:
        quotient = replace_where(abs(x.cast(F64)) >= 2.0**52, quotient, lambda: x // divisor, unlikely=False)
    return select(is_unsafe, -x, quotient) if is_signed else quotient


def _divide(x: Value, y: Value) -> Value:
    return select(y == 0, -1, _quotient(x, y))


def _remainder(x: Value, y: Value) -> Value:
    return select(y == 0, x, x - _quotient(x, y) * y)


def _shift(opcode: str, x: Value, amount: Value) -> Value:
    bits = x.type.bits
    if amount.constant is not None:
        return x.binary(opcode, amount) if 0 <= amount.constant < bits else x.like(0)
    # LLVM 22 would leave the test to a GPU's own shift, which sees only the low 32 bits of the amount.
    shifted = x.binary(opcode, amount & bits - 1 if x.function.target.is_gpu and bits > 32 else amount)
    return select(amount.bitcast(x.type.unsigned) < bits, shifted, 0)


def _shift_right_arithmetic(x: Value, amount: Value) -> Value:
    last = x.type.bits - 1
    if amount.constant is not None:
        return x.binary("ashr", amount if 0 <= amount.constant < last else last)
    return x.binary("ashr", minimum(amount.bitcast(x.type.unsigned), last).bitcast(x.type))


def whole_power(x: Value, exponent: int) -> Value:
    """By repeated squaring, for an exponent that is not negative."""
    result = x if exponent else x.like(1)
    for bit in bin(exponent)[3:]:
        result = result * result * x if bit == "1" else result * result
    return result


def _power(x: Value, y: Value) -> Value:
    if y.constant is not None and y.constant >= 0:
        return whole_power(x, int(y.constant))
    count = (select(y < 0, y & 1, y) if y.type.is_signed else y).bitcast(y.type.unsigned)
    product, square, left = Variable(unify(1, x, y)[0]), Variable(x), Variable(count)
    with x.function.forever() as leave:
        base, bits = square.get(), left.get()
        product.set(product.get() * select((bits & 1) != 0, base, 1))
        leave.when(~(bits > 1).any())
        square.set(base * base)
        left.set(bits >> 1)
    return select((y < 0) & (abs(x) != 1), 0, product.get()) if y.type.is_signed else product.get()


def _count_bits(name: str, x: Value, *flags: Value) -> Value:
    return x.function.intrinsic(f"llvm.{name}.{mangled(x.type, x.lanes)}", x.type, x.lanes, x, *flags)


LOWERINGS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _divide,
    "remainder": _remainder,
    "power": _power,
    "square": lambda x: x * x,
    "negate": operator.neg,
    "abs": lambda x: abs(x) if x.type.is_signed else x,
    "sign": lambda x: minimum(maximum(x, -1) if x.type.is_signed else x, 1),
    "maximum": maximum,
    "minimum": minimum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift-left": lambda x, amount: _shift("shl", x, amount),
    "shift-right-logical": lambda x, amount: _shift("lshr", x, amount),
    "shift-right-arithmetic": _shift_right_arithmetic,
    "popcnt": lambda x: _count_bits("ctpop", x),
    "count-leading-zeros": lambda x: _count_bits("ctlz", x, x.function.constant(False, PRED)),
}
