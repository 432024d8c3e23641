"""Elementwise operations. Python scalars take the other operand's type, and operands broadcast as in NumPy."""

from __future__ import annotations

from typing import Any, Protocol

from xlacore.client.builder import Op, Operand, builder_of
from xlacore.client.ops.common import Ints, apply, checked, integers
from xlacore.hlo import compose
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import require

__all__ = [
    "abs", "acos", "acosh", "add", "and_", "asin", "asinh", "atan", "atan2", "atanh", "bessel_i1e",
    "bitcast_convert_type", "cbrt", "ceil", "clamp", "clz", "compare", "complex", "conj", "convert_element_type",
    "copy", "cos", "cosh", "digamma", "div", "eq", "erf", "erf_inv", "erfc", "exp", "exp2", "expm1", "floor", "fma",
    "ge", "gt", "imag", "is_finite", "le", "lgamma", "log", "log1p", "log2", "logistic", "lt", "max", "min", "mul",
    "ne", "neg", "next_after", "not_", "or_", "polygamma", "population_count", "pow", "real", "reciprocal",
    "reduce_precision", "rem", "round", "round_nearest_even", "rsqrt", "select", "shift_left",
    "shift_right_arithmetic", "shift_right_logical", "sign", "sin", "sinh", "sqrt", "square", "sub", "tan", "tanh",
    "xor", "zeta",
]  # fmt: skip


class _Unary(Protocol):
    def __call__(self, x: Op) -> Op: ...


class _Binary(Protocol):
    def __call__(self, lhs: Operand, rhs: Operand, broadcast_dimensions: Ints = ()) -> Op: ...


_UNPLACED: Ints = ()  # The default `broadcast_dimensions`, which needs no check.


def _unary(name: str, opcode: str, doc: str) -> _Unary:
    def function(x: Op) -> Op:
        return (x if type(x) is Op else checked(opcode, x)).builder.add(make(opcode, x.instruction))

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


def _binary(name: str, opcode: str, doc: str, **attributes: Any) -> _Binary:
    def function(lhs: Operand, rhs: Operand, broadcast_dimensions: Ints = _UNPLACED) -> Op:
        return _elementwise(opcode, (lhs, rhs), broadcast_dimensions, **attributes)

    function.__name__, function.__qualname__ = name, name
    function.__doc__ = f"{doc}\n\n`broadcast_dimensions` places the operand of lower rank, if not as NumPy would."
    return function


def _elementwise(
    opcode: str, operands: tuple[Any, ...], broadcast_dimensions: Ints = _UNPLACED, **attributes: Any
) -> Op:
    builder = builder_of(opcode, operands)
    values = [builder.unwrap(operand) for operand in operands]
    if broadcast_dimensions is not _UNPLACED:
        broadcast_dimensions = integers(opcode, "broadcast_dimensions", broadcast_dimensions)
    if broadcast_dimensions:
        values = compose.lift_together(values, opcode)
        lower = int(values[1].shape.rank <= values[0].shape.rank)
        shape, rank = values[lower].shape, values[1 - lower].shape.rank
        fits = len(broadcast_dimensions) == shape.rank
        require(
            fits,
            "{}: broadcast_dimensions must place each dimension of {}; got {}",
            opcode,
            shape,
            broadcast_dimensions,
        )
        sizes = dict(zip(broadcast_dimensions, shape.dimensions, strict=True))
        values[lower] = compose.broadcast_in_dim(
            values[lower], [sizes.get(d, 1) for d in range(rank)], broadcast_dimensions
        )
    return builder.add(compose.elementwise(opcode, *values, **attributes))


abs = _unary("abs", "abs", "The absolute value; of a complex number, its length.")
neg = _unary("neg", "negate", "`-x`. Integers wrap.")
sign = _unary("sign", "sign", "-1, 0 or 1, keeping NaN and the sign of a zero; of a complex number, `x / abs(x)`.")
square = _unary("square", "square", "`x * x`.")
not_ = _unary("not_", "not", "Logical not of a pred; the complement of an integer.")
population_count = _unary("population_count", "popcnt", "The number of bits that are set.")
clz = _unary("clz", "count-leading-zeros", "The number of leading zero bits.")
ceil = _unary("ceil", "ceil", "Rounds up.")
floor = _unary("floor", "floor", "Rounds down.")
round = _unary("round", "round-nearest-afz", "Rounds to the nearest integer, with ties away from zero.")
round_nearest_even = _unary(
    "round_nearest_even", "round-nearest-even", "Rounds to the nearest integer, with ties to even."
)
is_finite = _unary("is_finite", "is-finite", "Whether `x` is neither infinite nor NaN.")
real = _unary("real", "real", "The real part.")
imag = _unary("imag", "imag", "The imaginary part; 0 for a real number.")
copy = _unary("copy", "copy", "The same value.")
sqrt = _unary("sqrt", "sqrt", "The square root.")
rsqrt = _unary("rsqrt", "rsqrt", "`1 / sqrt(x)`.")
cbrt = _unary("cbrt", "cbrt", "The cube root.")
exp = _unary("exp", "exponential", "e to the power `x`.")
exp2 = _unary("exp2", "exp2", "`2 ** x`, exact for a whole number.")
log2 = _unary("log2", "log2", "The binary logarithm, exact for a power of two.")
expm1 = _unary("expm1", "exponential-minus-one", "`exp(x) - 1`, accurate near 0.")
log = _unary("log", "log", "The natural logarithm.")
log1p = _unary("log1p", "log-plus-one", "`log(1 + x)`, accurate near 0.")
logistic = _unary("logistic", "logistic", "`1 / (1 + exp(-x))`.")
sin = _unary("sin", "sine", "The sine.")
cos = _unary("cos", "cosine", "The cosine.")
tan = _unary("tan", "tan", "The tangent.")
asin = _unary("asin", "asin", "The inverse sine.")
acos = _unary("acos", "acos", "The inverse cosine.")
atan = _unary("atan", "atan", "The inverse tangent.")
sinh = _unary("sinh", "sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "tanh", "The hyperbolic tangent.")
asinh = _unary("asinh", "asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "atanh", "The inverse hyperbolic tangent.")
erf = _unary("erf", "erf", "The error function.")
erfc = _unary("erfc", "erfc", "`1 - erf(x)`, accurate for large `x`.")
erf_inv = _unary("erf_inv", "erf-inv", "The inverse of the error function.")
lgamma = _unary("lgamma", "lgamma", "The logarithm of the gamma function's absolute value.")
digamma = _unary("digamma", "digamma", "The derivative of `lgamma`.")
bessel_i1e = _unary("bessel_i1e", "bessel-i1e", "The modified Bessel function of order 1, times `exp(-abs(x))`.")

add = _binary("add", "add", "`lhs + rhs`.")
sub = _binary("sub", "subtract", "`lhs - rhs`.")
mul = _binary("mul", "multiply", "`lhs * rhs`.")
div = _binary("div", "divide", "`lhs / rhs`. Integers round toward zero, and dividing one by 0 sets all bits.")
rem = _binary("rem", "remainder", "The remainder of `div`, with the sign of `lhs`.")
max = _binary("max", "maximum", "The greater value, or NaN if either is.")
min = _binary("min", "minimum", "The lesser value, or NaN if either is.")
pow = _binary("pow", "power", "`lhs ** rhs`.")
atan2 = _binary("atan2", "atan2", "The angle of the point with y = `lhs` and x = `rhs`.")
and_ = _binary("and_", "and", "Logical or bitwise and.")
or_ = _binary("or_", "or", "Logical or bitwise or.")
xor = _binary("xor", "xor", "Logical or bitwise exclusive or.")
shift_left = _binary("shift_left", "shift-left", "`lhs << rhs`; 0 from the width on.")
shift_right_arithmetic = _binary(
    "shift_right_arithmetic", "shift-right-arithmetic", "Shifts right, filling with the top bit."
)
shift_right_logical = _binary("shift_right_logical", "shift-right-logical", "Shifts right, filling with zeros.")
complex = _binary("complex", "complex", "The complex number with these real and imaginary parts.")
next_after = _binary("next_after", "next-after", "The float next to `lhs` in the direction of `rhs`.")
zeta = _binary("zeta", "zeta", "The Hurwitz zeta function: the sum over k of `(rhs + k) ** -lhs`.")
polygamma = _binary("polygamma", "polygamma", "The derivative of order `lhs` of `digamma`, at `rhs`.")

eq = _binary("eq", "compare", "`lhs == rhs`.", direction="EQ")
ne = _binary("ne", "compare", "`lhs != rhs`.", direction="NE")
lt = _binary("lt", "compare", "`lhs < rhs`.", direction="LT")
le = _binary("le", "compare", "`lhs <= rhs`.", direction="LE")
gt = _binary("gt", "compare", "`lhs > rhs`.", direction="GT")
ge = _binary("ge", "compare", "`lhs >= rhs`.", direction="GE")


def compare(lhs: Operand, rhs: Operand, direction: str, total_order: bool = False) -> Op:
    """Compares by "EQ", "NE", "LT", "LE", "GT" or "GE". The total order is -NaN < -inf < -0 < +0 < +inf < +NaN."""
    return _elementwise("compare", (lhs, rhs), direction=direction, total_order=total_order)


def select(pred: Operand, on_true: Operand, on_false: Operand) -> Op:
    """`on_true` where `pred` holds, and `on_false` elsewhere."""
    return _elementwise("select", (pred, on_true, on_false))


def clamp(min: Operand, operand: Operand, max: Operand) -> Op:
    """The operand, raised to `min` and then lowered to `max`."""
    return _elementwise("clamp", (min, operand, max))


def fma(a: Operand, b: Operand, c: Operand) -> Op:
    """`a * b + c`, rounded once."""
    return _elementwise("fma", (a, b, c))


def conj(x: Op) -> Op:
    """The complex conjugate; a real number itself."""
    return complex(real(x), -imag(x)) if checked("conj", x).element_type.is_complex else copy(x)


def reciprocal(x: Op) -> Op:
    """`1 / x`."""
    return div(1, x)


def convert_element_type(operand: Op, new_element_type: Any) -> Op:
    """The values in another type, named as in XLA ("f32") or by a dtype. Floats saturate into integers."""
    return apply("convert", operand, element_type=new_element_type)


def bitcast_convert_type(operand: Op, new_element_type: Any) -> Op:
    """The same bits as another type. A narrower one adds a last dimension, and a wider one consumes it."""
    return apply("bitcast-convert", operand, element_type=new_element_type)


def reduce_precision(operand: Op, exponent_bits: int, mantissa_bits: int) -> Op:
    """Rounds to a float format of that many bits, keeping the type."""
    return apply("reduce-precision", operand, exponent_bits=exponent_bits, mantissa_bits=mantissa_bits)
