"""Operations that map each element on its own.

Their NumPy meanings read no dimensions from the instruction, so the evaluator can run a scalar
computation over whole arrays.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xlacore.element_type import C64, C128, F32, F64, PRED, ElementType
from xlacore.hlo.definition import Attribute, Attributes, Cost, OpDefinition
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops import arithmetic
from xlacore.hlo.ops.arithmetic import Array, Function, halves_in_f32, in_higher_precision
from xlacore.hlo.ops.attributes import ELEMENT_TYPE, FLAG, INT, STRING
from xlacore.hlo.ops.rules import (
    ANY,
    BITS,
    FLOATING,
    INEXACT,
    INTEGER,
    NUMBER,
    require,
    require_array,
    require_choice,
    require_same_dimensions,
    require_same_type,
)
from xlacore.shape import Shape, array_shape

ResultType = Callable[[ElementType, Attributes], ElementType]

# The kinds of element type that each op with operands of one type accepts.
OPERAND_KINDS: dict[str, str] = {}


def define(
    name: str,
    arity: int,
    kinds: str,
    meaning: Function,
    *,
    result: ResultType | None = None,
    attributes: Mapping[str, Attribute] | None = None,
    transcendental: bool = False,
) -> OpDefinition:
    """An op over operands of one shape. `meaning` takes them and the attributes, and its result is rounded."""

    def infer(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
        if (first := shapes[0]).element_type.kind not in kinds:
            require_array(first, kinds)
        for shape in shapes:
            if shape is not first:
                require_same_type(first, shape)
                require_same_dimensions((first, shape))
        return first if result is None else first.with_type(result(first.element_type, attributes))

    def evaluate(_: object, instruction: Instruction, operands: Sequence[Array]) -> Array:
        own_meaning = meaning
        if (own := instruction.operands[0].shape.element_type).is_small:
            from xlacore.hlo.ops.small_meanings import small_meaning

            own_meaning = small_meaning(name, meaning, own)
        with np.errstate(all="ignore"):
            return arithmetic.convert(own_meaning(*operands, **instruction.attributes), instruction.shape.element_type)

    OPERAND_KINDS[name] = kinds
    cost = _transcendental_cost if transcendental else flop_per_element
    return OpDefinition(
        name, infer, evaluate, attributes or {}, arity, cost, elementwise=True, transcendental=transcendental
    )


def define_exact(
    name: str, arity: int, kinds: str, meaning: Function, result: ResultType | None = None
) -> OpDefinition:
    return define(name, arity, kinds, halves_in_f32(meaning), result=result)


def define_transcendental(name: str, arity: int, kinds: str, meaning: Function) -> OpDefinition:
    return define(name, arity, kinds, in_higher_precision(meaning), transcendental=True)


def flop_per_element(instruction: Instruction) -> Cost:
    return Cost(flops=instruction.shape.size)


def _transcendental_cost(instruction: Instruction) -> Cost:
    return Cost(transcendentals=instruction.shape.size)


def _real_type(element_type: ElementType, _: Attributes) -> ElementType:
    return element_type.real


def _complex_type(element_type: ElementType, _: Attributes) -> ElementType:
    require(element_type in (F32, F64), "the parts must be f32 or f64; got {}", element_type)
    return C64 if element_type is F32 else C128


def _converted_type(_: ElementType, attributes: Attributes) -> ElementType:
    target: ElementType = attributes["element_type"]
    require(target.kind in ANY, "cannot convert to {}", target)
    return target


def _reduced_type(element_type: ElementType, attributes: Attributes) -> ElementType:
    require(attributes["exponent_bits"] >= 1, "exponent_bits must be at least 1; got {}", attributes["exponent_bits"])
    require(attributes["mantissa_bits"] >= 0, "mantissa_bits cannot be negative; got {}", attributes["mantissa_bits"])
    return element_type


_COMPARISONS: dict[str, Function] = {
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": arithmetic.less,
    "LE": lambda x, y: arithmetic.less(x, y, or_equal=True),
    "GT": lambda x, y: arithmetic.less(y, x),
    "GE": lambda x, y: arithmetic.less(y, x, or_equal=True),
}
DIRECTIONS = tuple(_COMPARISONS)


def _compared_type(element_type: ElementType, attributes: Attributes) -> ElementType:
    require_choice(attributes, "direction", DIRECTIONS)
    require(element_type.is_float or not attributes["total_order"], "total_order needs floats; got {}", element_type)
    return PRED


def _compare(x: Array, y: Array, direction: str, total_order: bool) -> Any:
    if total_order:
        x, y = arithmetic.total_order_key(x), arithmetic.total_order_key(y)
    return _COMPARISONS[direction](x, y)


def _clamp(low: Array, x: Array, high: Array) -> Any:
    return arithmetic.minimum(arithmetic.maximum(x, low), high)


def _infer_select(shapes: Sequence[Shape], _: Attributes) -> Shape:
    require_array(shapes[0], "b", "the predicate")
    require_same_type(shapes[1], shapes[2])
    require_same_dimensions(shapes)
    return shapes[1]


def bitcast_width(element_type: ElementType) -> int:
    """The bits that an element gives to a bitcast. A pred has one, though it takes a byte."""
    return 1 if element_type is PRED else element_type.bits


def _infer_bitcast(shapes: Sequence[Shape], attributes: Attributes) -> Shape:
    shape, target = require_array(shapes[0]), attributes["element_type"]
    source, dimensions = shape.element_type, shape.dimensions
    require(
        source.real is target.real or {source.kind, target.kind} <= set("biuf") or source.kind == target.kind,
        "real types convert to each other, and complex types to each other or their parts; got {} to {}",
        shape,
        target,
    )
    before, after = bitcast_width(source), bitcast_width(target)
    require(before == after or 6 not in (before, after), "6 bits convert only to 6; got {} to {}", shape, target)
    if after < before:
        dimensions += (before // after,)
    elif after > before:
        count = after // before
        require(dimensions[-1:] == (count,), "the last dimension must be {} to make {}; got {}", count, target, shape)
        dimensions = dimensions[:-1]
    return array_shape(target, dimensions)


def _evaluate_bitcast(_: object, instruction: Instruction, operands: Sequence[Array]) -> Array:
    x, shape = operands[0], instruction.shape
    before, after = bitcast_width(arithmetic.type_of(x)), bitcast_width(shape.element_type)
    if before == after:
        return x.view(shape.dtype)
    if min(before, after) < 8:
        stored = x.ravel().view(np.uint8).reshape(-1, x.itemsize)
        bits = np.unpackbits(stored, axis=1, count=before, bitorder="little")
        x = np.packbits(bits.reshape(-1, after), axis=1, bitorder="little")
    return x.ravel().view(shape.dtype).reshape(shape.dimensions)


DEFINITIONS = (
    define_exact("abs", 1, "ifc", arithmetic.absolute, _real_type),
    define_exact("negate", 1, NUMBER, np.negative),
    define_exact("sign", 1, "ifc", arithmetic.sign),
    define_exact("square", 1, NUMBER, arithmetic.square),
    define_exact("not", 1, BITS, np.invert),
    define_exact("popcnt", 1, INTEGER, lambda x: np.bitwise_count(arithmetic.unsigned(x))),
    define_exact("count-leading-zeros", 1, INTEGER, arithmetic.count_leading_zeros),
    define_exact("ceil", 1, FLOATING, np.ceil),
    define_exact("floor", 1, FLOATING, np.floor),
    define_exact("round-nearest-afz", 1, FLOATING, arithmetic.round_half_away),
    define_exact("round-nearest-even", 1, FLOATING, np.rint),
    define_exact("is-finite", 1, FLOATING, np.isfinite, lambda *_: PRED),
    define_exact("real", 1, INEXACT, np.real, _real_type),
    define_exact("imag", 1, INEXACT, np.imag, _real_type),
    define("copy", 1, ANY, lambda x: x),
    define(
        "sqrt",
        1,
        INEXACT,
        halves_in_f32(lambda x: np.sqrt(arithmetic.widen(x) if x.dtype.kind == "c" else x)),
        transcendental=True,
    ),
    define_transcendental("rsqrt", 1, INEXACT, lambda x: 1 / np.sqrt(x)),
    define_transcendental("cbrt", 1, INEXACT, arithmetic.cbrt),
    define_transcendental("exponential", 1, INEXACT, np.exp),
    define_transcendental("exponential-minus-one", 1, INEXACT, arithmetic.expm1),
    define_transcendental("exp2", 1, INEXACT, np.exp2),
    define_transcendental("log2", 1, INEXACT, np.log2),
    define_transcendental("log", 1, INEXACT, np.log),
    define_transcendental("log-plus-one", 1, INEXACT, arithmetic.log1p),
    define_transcendental("logistic", 1, INEXACT, arithmetic.logistic),
    define_transcendental("sine", 1, INEXACT, np.sin),
    define_transcendental("cosine", 1, INEXACT, np.cos),
    define_transcendental("tan", 1, INEXACT, arithmetic.tan),
    define_transcendental("sinh", 1, INEXACT, np.sinh),
    define_transcendental("cosh", 1, INEXACT, np.cosh),
    define_transcendental("tanh", 1, INEXACT, arithmetic.tanh),
    define_transcendental("asin", 1, INEXACT, np.arcsin),
    define_transcendental("acos", 1, INEXACT, np.arccos),
    define_transcendental("atan", 1, INEXACT, np.arctan),
    define_transcendental("asinh", 1, INEXACT, np.arcsinh),
    define_transcendental("acosh", 1, INEXACT, np.arccosh),
    define_transcendental("atanh", 1, INEXACT, np.arctanh),
    define_transcendental("atan2", 2, INEXACT, arithmetic.atan2),
    define("power", 2, NUMBER, arithmetic.power, transcendental=True),
    define_exact("add", 2, ANY, np.add),
    define_exact("subtract", 2, NUMBER, np.subtract),
    define_exact("multiply", 2, ANY, arithmetic.multiply),
    define_exact("divide", 2, NUMBER, arithmetic.divide),
    define_exact("remainder", 2, "iuf", arithmetic.remainder),
    define_exact("maximum", 2, ANY, arithmetic.maximum),
    define_exact("minimum", 2, ANY, arithmetic.minimum),
    define_exact("and", 2, BITS, np.bitwise_and),
    define_exact("or", 2, BITS, np.bitwise_or),
    define_exact("xor", 2, BITS, np.bitwise_xor),
    define_exact("shift-left", 2, INTEGER, lambda x, amount: arithmetic.shift(x, amount, np.left_shift)),
    define_exact("shift-right-logical", 2, INTEGER, lambda x, amount: arithmetic.shift(x, amount, np.right_shift)),
    define_exact("shift-right-arithmetic", 2, INTEGER, arithmetic.shift_right_arithmetic),
    define_exact("complex", 2, FLOATING, arithmetic.make_complex, _complex_type),
    define("next-after", 2, FLOATING, arithmetic.next_after),
    define("fma", 3, FLOATING, arithmetic.fused_multiply_add),
    define_exact("clamp", 3, ANY, _clamp),
    define("compare", 2, ANY, _compare, result=_compared_type, attributes={"direction": STRING, "total_order": FLAG}),
    define(
        "convert",
        1,
        ANY,
        lambda x, element_type: x,
        result=_converted_type,
        attributes={"element_type": ELEMENT_TYPE},
    ),
    define(
        "reduce-precision",
        1,
        FLOATING,
        arithmetic.reduce_precision,
        result=_reduced_type,
        attributes={"exponent_bits": INT, "mantissa_bits": INT},
    ),
    OpDefinition(
        "select", _infer_select, lambda _, __, xs: np.where(*xs), arity=3, cost=flop_per_element, elementwise=True
    ),
    OpDefinition("bitcast-convert", _infer_bitcast, _evaluate_bitcast, {"element_type": ELEMENT_TYPE}, 1),
)
