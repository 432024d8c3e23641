"""Each ufunc in terms of ops, over operands that have the types of its loop."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from xlacore.element_type import F32, F64, PRED, S64, U8, U64
from xlacore.hlo import compose
from xlacore.hlo.ir import HloComputation, Instruction
from xlacore.hlo.ops import make
from xlacore.hlo.term import Term
from xlacore.numpy.tracing import current
from xlacore.passes.expand.complex_parts import has_sign_bit
from xlacore.passes.simplify.folding import splat_value

Formula = Callable[..., Any]

_MAX_MULTIPLIED_POWER = 100  # NumPy takes whole powers of a complex number below this by multiplying.


def op(opcode: str) -> Formula:
    return lambda x, *others: x.apply(opcode, *others)


def _for_floats(opcode: str) -> Formula:
    """Of a function that leaves an integer as it is."""
    return lambda x: _by_parts(op(opcode), x) if x.element_type.kind in "fc" else x


def _by_parts(formula: Formula, x: Term) -> Any:
    return (
        formula(x.apply("real")).apply("complex", formula(x.apply("imag"))) if x.element_type.is_complex else formula(x)
    )


def _either_part(test: Formula) -> Formula:
    def formula(x: Term) -> Any:
        if x.element_type.is_complex:
            return test(x.apply("real")) | test(x.apply("imag"))
        return test(x) if x.element_type.is_float else like(x, False, PRED)

    return formula


def _widened(formula: Formula) -> Formula:
    """NumPy works on f16 in f32."""

    def wide(*operands: Term) -> Any:
        own = operands[0].element_type
        if not own.is_half:
            return formula(*operands)
        result = formula(*(x.astype(F32) for x in operands))
        return tuple(x.astype(own) for x in result) if type(result) is tuple else result.astype(own)

    return wide


def like(x: Term, value: Any, element_type: Any = None) -> Term:
    return Term(compose.full(value, x.shape.with_type(element_type or x.element_type)))


def reduced(x: Term, opcode: str, initial: Any, axes: Any = None) -> Term:
    combine = compose.binary_computation(opcode, x.element_type)
    start = initial if isinstance(initial, Term) else compose.scalar(initial, x.element_type)
    return x.apply("reduce", start, dimensions=range(x.shape.rank) if axes is None else sorted(axes), to_apply=combine)


def any_of(x: Term) -> Term:
    return reduced(x, "or", False)


def scalar_computation(name: str, function: Callable[..., Any], *types: Any) -> HloComputation:
    parameters = [compose.parameter(number, f"{each}[]") for number, each in enumerate(types)]
    result = function(*map(Term, parameters))
    root = make("tuple", *(x.instruction for x in result)) if type(result) is tuple else result.instruction
    return HloComputation.reaching(name, parameters, root)


def _uniform(x: Term) -> Any:
    """Its one value, if it is a constant."""
    source: Instruction = x.instruction
    while source.opcode in ("broadcast", "reshape"):
        source = source.operands[0]
    return splat_value(source)


def _absolute(x: Term) -> Term:
    return x if x.element_type.kind in "bu" else abs(x)


def _sign(x: Term) -> Term:
    if x.element_type.kind == "u":
        return (x != 0).astype(x.element_type)
    return (x == 0).select(0, x.apply("sign"))


def copysign(x: Term, sign: Term) -> Term:
    return has_sign_bit(sign).select(-abs(x), abs(x))


@_widened
def _divmod(a: Term, b: Term) -> tuple[Term, Term]:
    rest = a.apply("remainder", b)
    overshoots = (rest != 0) & ((rest < 0) != (b < 0))
    modulus = overshoots.select(rest + b, rest)
    if a.element_type.is_integer:
        return (b == 0).select(0, a / b - overshoots.astype(a.element_type)), (b == 0).select(0, modulus)
    quotient = (a - rest) / b
    quotient = overshoots.select(quotient - 1, quotient)
    floor = quotient.apply("floor")
    floor = (quotient == 0).select(copysign(like(a, 0), a / b), (quotient - floor > 0.5).select(floor + 1, floor))
    return (b == 0).select(a / b, floor), (rest == 0).select(copysign(like(a, 0), b), modulus)


def _fmod(a: Term, b: Term) -> Term:
    rest = a.apply("remainder", b)
    return (b == 0).select(0, rest) if a.element_type.is_integer else rest


def _power(x: Term, exponent: Term) -> Term:
    own, known = x.element_type, _uniform(exponent)
    if own.is_integer:
        if own.is_signed and (known is None or known < 0):
            error = ValueError("Integers to negative integer powers are not allowed.")
            current().check(any_of(exponent < 0), lambda _: ValueError(*error.args))
        return x.apply("power", exponent)
    if known is not None and known.imag == 0 and float(known.real).is_integer():
        count = int(known.real)
        if count in (-1, 0, 1, 2) or (own.is_complex and abs(count) < _MAX_MULTIPLIED_POWER):
            return _multiplied(x, count) if count >= 0 else 1 / _multiplied(x, -count)
    if known == 0.5:
        return x.apply("sqrt")
    power = x.apply("power", exponent)
    if own.is_complex:
        return (exponent == 0).select(1, ((x == 0) & (exponent.apply("real") > 0)).select(0, power))
    is_one_number = (
        known is None and exponent.instruction.opcode == "broadcast" and not exponent.instruction["dimensions"]
    )
    return (exponent == 2).select(x * x, power) if is_one_number else power


def _multiplied(x: Term, count: int) -> Term:
    if count < 2:
        return x if count else like(x, 1)
    rest = _multiplied(x * x, count // 2)
    return x * rest if count % 2 else rest


def _reciprocal(x: Term) -> Term:
    return (_absolute(x) == 1).select(x, 0) if x.element_type.is_integer else 1 / x


@_widened
def _hypot(a: Term, b: Term) -> Term:
    return abs(a.apply("complex", b))


def _log_of_sum(log: Formula, exp: str) -> Formula:
    def formula(a: Term, b: Term) -> Any:
        larger = a.apply("maximum", b)
        return (a == b).select(a + log(like(a, 1)), larger + log((-abs(a - b)).apply(exp)))

    return _widened(formula)


def _ignoring_nan(opcode: str) -> Formula:
    return lambda a, b: (b != b).select(a, (a != a).select(b, a.apply(opcode, b)))


def _comparison(compare: Formula) -> Formula:
    def formula(a: Term, b: Term) -> Any:
        if a.element_type is b.element_type:
            return compare(a, b)
        # An s64 against a u64.
        is_negative, against_any = (a < 0, compare(0, 1)) if a.element_type is S64 else (b < 0, compare(1, 0))
        return is_negative.select(against_any, compare(a.astype(U64), b.astype(U64)))

    return formula


def _logical(opcode: str) -> Formula:
    return lambda *operands: op(opcode)(*(x if x.element_type is PRED else x != 0 for x in operands))


def _modf(x: Term) -> tuple[Term, Term]:
    whole = _truncated(x)
    return copysign((abs(x) == math.inf).select(0, x - whole), x), whole


def _truncated(x: Term) -> Term:
    return (x < 0).select(x.apply("ceil"), x.apply("floor")) if x.element_type.is_float else x


def _ldexp(x: Term, exponent: Term) -> Term:
    """In f64 and three steps, none of which but the last can round."""
    exponent, wide = exponent.apply("maximum", -2200).apply("minimum", 2200), x.astype(F64)
    last = exponent.apply("maximum", -1022).apply("minimum", 1023)
    for part in ((exponent - last) / 2, exponent - last - (exponent - last) / 2, last):
        wide *= part.astype(F64).apply("exp2")
    return wide.astype(x.element_type)


def _log10(x: Term) -> Any:
    if x.element_type.is_complex:
        return _by_parts(lambda part: part * (1 / math.log(10)), x.apply("log"))
    wide = x.astype(F64)
    estimate = wide.apply("log") / math.log(10)
    whole = estimate.apply("round-nearest-even")
    # Programs count digits by it, so a power of ten must give its exponent.
    return (
        ((abs(estimate - whole) < 1e-13) & (like(wide, 10).apply("power", whole) == wide))
        .select(whole, estimate)
        .astype(x.element_type)
    )


_OPCODES = {
    np.add: "add", np.subtract: "subtract", np.multiply: "multiply", np.divide: "divide", np.maximum: "maximum",
    np.minimum: "minimum", np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor", np.invert: "not",
    np.left_shift: "shift-left", np.sqrt: "sqrt", np.cbrt: "cbrt", np.exp: "exponential", np.exp2: "exp2",
    np.expm1: "exponential-minus-one", np.log: "log", np.log2: "log2", np.log1p: "log-plus-one", np.sin: "sine",
    np.cos: "cosine", np.tan: "tan", np.arcsin: "asin", np.arccos: "acos", np.arctan: "atan", np.arctan2: "atan2",
    np.sinh: "sinh", np.cosh: "cosh", np.tanh: "tanh", np.arcsinh: "asinh", np.arccosh: "acosh", np.arctanh: "atanh",
    np.nextafter: "next-after", np.negative: "negate", np.fabs: "abs",
}  # fmt: skip
_COMPARISONS = {
    np.equal: operator.eq, np.not_equal: operator.ne, np.less: operator.lt, np.less_equal: operator.le,
    np.greater: operator.gt, np.greater_equal: operator.ge,
}  # fmt: skip
COMPARISONS = frozenset(_COMPARISONS)
_is_nan, _is_infinite = _either_part(lambda x: x != x), _either_part(lambda x: abs(x) == math.inf)

FORMULAS: dict[np.ufunc, Formula] = {
    **{ufunc: op(opcode) for ufunc, opcode in _OPCODES.items()},
    **{ufunc: _comparison(compare) for ufunc, compare in _COMPARISONS.items()},
    np.positive: lambda x: x,
    np.absolute: _absolute,
    np.sign: _sign,
    np.square: lambda x: x * x,
    np.reciprocal: _reciprocal,
    np.conjugate: lambda x: Term(compose.conjugate(x.instruction)),
    np.power: _power,
    np.float_power: _power,
    np.divmod: _divmod,
    np.floor_divide: lambda a, b: _divmod(a, b)[0],
    np.remainder: lambda a, b: _divmod(a, b)[1],
    np.fmod: _fmod,
    np.right_shift: operator.rshift,
    np.bitwise_count: lambda x: _absolute(x).apply("popcnt").astype(U8),
    np.floor: _for_floats("floor"),
    np.ceil: _for_floats("ceil"),
    np.rint: _for_floats("round-nearest-even"),
    np.trunc: _truncated,
    np.modf: _modf,
    np.ldexp: _ldexp,
    np.log10: _log10,
    np.logaddexp: _log_of_sum(op("log-plus-one"), "exponential"),
    np.logaddexp2: _log_of_sum(lambda x: x.apply("log-plus-one") * (1 / math.log(2)), "exp2"),
    np.hypot: _hypot,
    **dict.fromkeys((np.deg2rad, np.radians), _widened(lambda x: x * (like(x, math.pi) / 180))),
    **dict.fromkeys((np.rad2deg, np.degrees), _widened(lambda x: x * (180 / like(x, math.pi)))),
    np.fmax: _ignoring_nan("maximum"),
    np.fmin: _ignoring_nan("minimum"),
    np.copysign: copysign,
    np.signbit: has_sign_bit,
    np.heaviside: lambda x, at_zero: (x == 0).select(at_zero, (x != x).select(x, (x > 0).astype(x.element_type))),
    np.isnan: _is_nan,
    np.isinf: _is_infinite,
    np.isfinite: lambda x: ~(_is_nan(x) | _is_infinite(x)),
    np.logical_and: _logical("and"),
    np.logical_or: _logical("or"),
    np.logical_xor: _logical("xor"),
    np.logical_not: _logical("not"),
}
