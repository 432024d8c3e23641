"""HLO's elementwise operations on real, integer and pred values of any lane count."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from xlacore.codegen import integers
from xlacore.codegen.conversion import convert, narrow, reduce_precision, widen
from xlacore.codegen.math import FUNCTIONS, primitives
from xlacore.codegen.math.fused import fused_multiply_add
from xlacore.codegen.math.roots import square_root
from xlacore.codegen.values import Value, select
from xlacore.element_type import F16, PRED
from xlacore.errors import InternalError
from xlacore.hlo.ir import HloComputation, Instruction

Lowering = Callable[..., Value]

_RELATIONS: dict[str, Lowering] = {
    "EQ": operator.eq, "NE": operator.ne, "LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge,
}  # fmt: skip


def lower_elementwise(instruction: Instruction, operands: Sequence[Value]) -> Value:
    """The instruction's value. It may have one lane though an operand has more, if it does not depend on that one."""
    return apply_opcode(instruction.opcode, *operands, **instruction.attributes)


def apply_opcode(opcode: str, /, *operands: Value, **attributes: object) -> Value:
    """An elementwise op, or a bitcast-convert between types of one width, by its name."""
    if opcode in _ANY_TYPE:
        return _ANY_TYPE[opcode](*operands, **attributes)
    element_type = operands[0].type
    if element_type.is_half and opcode in _FLOAT:
        result = _FLOAT[opcode](*map(widen, operands))
        return result if result.type is PRED else narrow(result, element_type, opcode not in FUNCTIONS)
    table = _FLOAT if element_type.is_float else _PRED if element_type is PRED else integers.LOWERINGS
    lowering = table.get(opcode) or (_FLOAT_BITS.get(opcode) if element_type.is_float else None)
    if lowering is None:
        raise InternalError(f"{opcode} of {element_type} has no elementwise lowering")
    return lowering(*operands)


def _is_lanewise(instruction: Instruction) -> bool:
    passes_through = ("parameter", "constant", "get-tuple-element", "tuple", "reshape", "broadcast", "bitcast-convert")
    return instruction.shape.size == 1 and (instruction.definition.elementwise or instruction.opcode in passes_through)


def apply_computation(computation: HloComputation, arguments: Sequence[Value]) -> list[Value]:
    """The results of a scalar computation, applied in each lane. All have the lanes of the widest argument."""
    function = arguments[0].function
    if not all(map(_is_lanewise, computation.instructions)):
        return function.module.call_in_each_lane(computation, arguments)
    values: dict[Instruction, list[Value]] = {}
    for instruction in computation.instructions:
        opcode = instruction.opcode
        operands = [value for operand in instruction.operands for value in values[operand]]
        if opcode == "parameter":
            operands = [arguments[instruction["number"]]]
        elif opcode == "constant":
            operands = [function.constant(instruction["literal"].reshape(())[()], instruction.shape.element_type)]
        elif opcode == "get-tuple-element":
            operands = [operands[instruction["index"]]]
        elif opcode not in ("tuple", "reshape", "broadcast"):
            operands = [lower_elementwise(instruction, operands)]
        values[instruction] = operands
    lanes = max(argument.lanes for argument in arguments)
    return [value.spread(lanes) for value in values[computation.root]]


def total_order_key(x: Value) -> Value:
    """Signed integers that order floats as -NaN < -inf < -0 < +0 < +inf < +NaN."""
    bits = x.bitcast(x.type.signed)
    return bits ^ (bits >> x.type.bits - 1) & ~_sign_bit(x)


def _sign_bit(x: Value) -> int:
    return -1 << x.type.bits - 1


def _compare(x: Value, y: Value, direction: str, total_order: bool = False) -> Value:
    key = total_order_key if total_order else widen
    return _RELATIONS[direction](key(x), key(y))


def _clamp(low: Value, x: Value, high: Value) -> Value:
    return apply_opcode("minimum", apply_opcode("maximum", x, low), high)


def _negate(x: Value) -> Value:
    return (x.bitcast(x.type.signed) ^ _sign_bit(x)).bitcast(x.type) if x.type.is_half else -x


def _absolute(x: Value) -> Value:
    return (x.bitcast(x.type.signed) & ~_sign_bit(x)).bitcast(x.type) if x.type.is_half else abs(x)


def _is_finite(x: Value) -> Value:
    if x.type.is_half:
        return _absolute(x).bitcast(x.type.signed) < (0x7C00 if x.type is F16 else 0x7F80)
    return abs(x) < float("inf")


def _next_after(x: Value, y: Value) -> Value:
    source, goal = widen(x), widen(y)
    bits = x.bitcast(x.type.signed)
    stepped = bits + select((source < goal) == (source > 0.0), bits.like(1), -1)
    from_zero = y.bitcast(bits.type) & _sign_bit(x) | 1
    result = select(source == goal, y, select(source == 0.0, from_zero, stepped).bitcast(x.type))
    return select(source.binary("fcmp uno", goal, PRED), float("nan"), result)


def _fusible(opcode: str) -> Lowering:
    """Under fast math, LLVM may join a product and a sum into one rounding."""
    return lambda x, y: x.binary(f"{opcode} contract" if x.function.module.fast_math else opcode, y)


def _divide(x: Value, y: Value) -> Value:
    if x.function.module.fast_math and y.lanes < x.lanes:
        return x * (1.0 / y)
    return x / y


_ANY_TYPE: dict[str, Lowering] = {
    "copy": lambda x: x,
    "real": lambda x: x,
    "imag": lambda x: x.like(0),
    "select": select,
    "compare": _compare,
    "clamp": _clamp,
    "fma": fused_multiply_add,
    "convert": convert,
    "bitcast-convert": lambda x, element_type: x.bitcast(element_type),
    "reduce-precision": reduce_precision,
}

_PRED: dict[str, Lowering] = {
    **dict.fromkeys(("and", "multiply", "minimum"), operator.and_),
    **dict.fromkeys(("or", "add", "maximum"), operator.or_),
    "xor": operator.xor,
    "not": operator.invert,
}

# These work on the bits of f16 and bf16 too.
_FLOAT_BITS: dict[str, Lowering] = {
    "negate": _negate,
    "abs": _absolute,
    "is-finite": _is_finite,
    "next-after": _next_after,
}

# These take f32 or f64. f32 has enough bits that rounding an exact op's result again, to a half type, is harmless.
_FLOAT: dict[str, Lowering] = {
    "add": _fusible("fadd"),
    "subtract": _fusible("fsub"),
    "multiply": _fusible("fmul"),
    "divide": _divide,
    "square": lambda x: x * x,
    "sqrt": square_root,
    "maximum": primitives.float_maximum,
    "minimum": primitives.float_minimum,
    "sign": lambda x: select(x.binary("fcmp one", 0.0, PRED), primitives.copy_sign(1.0, x), x),
    "floor": primitives.floor,
    "ceil": primitives.ceil,
    "round-nearest-even": primitives.round_to_even,
    "round-nearest-afz": primitives.round_away,
    **FUNCTIONS,
}
