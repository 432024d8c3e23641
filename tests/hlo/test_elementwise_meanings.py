"""The interpreter's elementwise ops, against Python's integers, exact fractions, NumPy and mpmath."""

import math
from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np
import pytest
from support.arrays import ELEMENT_TYPES, assert_matches, edge_values, types_of
from support.elementwise_cases import ROWS, accepts, elementwise_program, operands_for, ordinary_operands
from support.platforms import interpret

from xlacore import ops
from xlacore.element_type import BF16, C64, C128, F32, F64
from xlacore.hlo.ops import DEFINITIONS

pytestmark = pytest.mark.filterwarnings("error")
inf, nan = math.inf, math.nan


def evaluate(opcode, *operands, **attributes):
    return interpret(lambda x, *others: x.apply(opcode, *others, **attributes), *operands)


def test_every_elementwise_op_has_a_row():
    assert set(ROWS) == {name for name, op in DEFINITIONS.items() if op.elementwise and not op.internal}


@pytest.mark.parametrize("element_type", ELEMENT_TYPES, ids=str)
def test_edge_values_raise_no_warning(element_type):
    program = elementwise_program(element_type)
    assert [x.dtype for x in program.expected()] == [s.dtype for s in program.computation.hlo.root.shape.elements]


def _quotient(x, y):
    return math.trunc(Fraction(x, y)) if y else -1


def _power(x, y, bits):
    return pow(x, abs(y), 1 << bits) if y >= 0 or abs(x) == 1 else 0


INTEGER_MEANINGS = {
    "negate": lambda x, _: -x,
    "not": lambda x, _: ~x,
    "popcnt": lambda x, bits: (x % (1 << bits)).bit_count(),
    "count-leading-zeros": lambda x, bits: bits - (x % (1 << bits)).bit_length(),
    "add": lambda x, y, _: x + y,
    "multiply": lambda x, y, _: x * y,
    "divide": lambda x, y, _: _quotient(x, y),
    "remainder": lambda x, y, _: x - y * _quotient(x, y),
    "power": _power,
    "shift-left": lambda x, y, bits: x << y if 0 <= y < bits else 0,
    "shift-right-logical": lambda x, y, bits: x % (1 << bits) >> y if y >= 0 else 0,
    "shift-right-arithmetic": lambda x, y, bits: (
        (x + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1) >> y % (1 << bits)
    ),
}


@pytest.mark.parametrize("element_type", types_of("iu"), ids=str)
def test_integers_wrap_and_never_trap(element_type):
    for opcode, meaning in INTEGER_MEANINGS.items():
        operands, bits = operands_for(opcode, element_type), element_type.bits
        expected = [meaning(*xs, bits) % (1 << bits) for xs in zip(*(x.tolist() for x in operands), strict=True)]
        expected = np.array(expected, element_type.unsigned.dtype).view(element_type.dtype)
        assert_matches(evaluate(opcode, *operands), expected, name=opcode, inputs=operands)


@pytest.mark.parametrize("element_type", types_of("f"), ids=str)
def test_basic_float_arithmetic_equals_numpy(element_type):
    functions = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide, "sqrt": np.sqrt}
    functions |= {"remainder": np.fmod, "floor": np.floor, "round-nearest-even": np.rint, "next-after": np.nextafter}
    for opcode, function in functions.items():
        operands = operands_for(opcode, element_type)
        if opcode == "next-after":  # NumPy gives its first operand for equal ones, and C its second.
            operands = [x[operands[0].astype(float) != operands[1].astype(float)] for x in operands]
        with np.errstate(all="ignore"):
            expected = function(*operands)
        assert_matches(evaluate(opcode, *operands), expected, name=opcode, inputs=operands)


@pytest.mark.parametrize("element_type", [F32, F64, C64, C128], ids=str)
@pytest.mark.parametrize("opcode", [opcode for opcode, row in ROWS.items() if row.reference])
def test_transcendentals_are_within_one_ulp(opcode, element_type):
    if not accepts(opcode, element_type):
        assert element_type.is_complex
        return
    operands = ordinary_operands(opcode, element_type, np.random.default_rng(1), 16)
    with mpmath.workprec(100):
        exact = [
            complex(ROWS[opcode].reference(*map(mpmath.mpmathify, xs)))
            for xs in zip(*(x.tolist() for x in operands), strict=True)
        ]
    expected = (np.array(exact) if element_type.is_complex else np.real(exact)).astype(element_type.dtype)
    assert_matches(evaluate(opcode, *operands), expected, 1, name=opcode, inputs=operands)


@pytest.mark.parametrize(
    ("opcode", "points"),
    [
        ("erf", [(1e-300,), (-1.4999,), (1.5,), (5.9,)]),
        ("erfc", [(1.4999,), (1.5,), (26.5,), (-7,)]),
        ("erf-inv", [(1e-300,), (0.0099,), (0.9001,), (1 - 2**-53,), (-1 + 1e-9,)]),
        ("lgamma", [(1 + 1e-12,), (2 - 1e-12,), (1e-300,), (19.99,), (1e300,), (-0.5,), (-100.25,), (-1e-20,)]),
        ("digamma", [(1e-10,), (1,), (1e20,), (-0.25,), (-77.5,)]),
        ("bessel-i1e", [(1e-200,), (29.9,), (30,), (-1e10,)]),
        ("zeta", [(1.001, 1), (60, 0.5), (3, -2.25), (2, -10.5), (5, 1e9)]),
        ("polygamma", [(0, 3), (1, -0.5), (12, 40)]),
    ],
)
def test_special_functions_at_hard_points(opcode, points):
    with mpmath.workprec(200):
        expected = np.array([float(mpmath.re(ROWS[opcode].reference(*point))) for point in points])
    operands = np.array(points, float).T
    assert_matches(evaluate(opcode, *operands), expected, 1, name=opcode, inputs=operands)


@pytest.mark.parametrize("element_type", types_of("f"), ids=str)
def test_special_values(element_type):
    table = {
        "maximum": [(-0.0, 0.0, 0.0), (0.0, -0.0, 0.0), (nan, 1, nan), (1, nan, nan)],
        "minimum": [(-0.0, 0.0, -0.0), (0.0, -0.0, -0.0), (nan, 1, nan), (1, nan, nan)],
        "sign": [(-0.0, -0.0), (nan, nan), (-inf, -1)],
        "round-nearest-afz": [(2.5, 3), (-0.5, -1), (-0.25, -0.0), (inf, inf)],
        "rsqrt": [(0.0, inf), (-0.0, -inf), (inf, 0.0)],
        "logistic": [(-inf, 0.0), (inf, 1), (nan, nan)],
        "erf": [(-0.0, -0.0), (-inf, -1), (nan, nan)],
        "erfc": [(inf, 0.0), (-inf, 2), (nan, nan)],
        "erf-inv": [(-0.0, -0.0), (-1, -inf), (1.5, nan), (nan, nan)],
        "lgamma": [(1, 0.0), (2, 0.0), (0.0, inf), (-3, inf), (-inf, inf), (nan, nan)],
        "digamma": [(0.0, nan), (-2, nan), (inf, inf), (-inf, nan)],
        "bessel-i1e": [(-0.0, -0.0), (inf, 0.0), (nan, nan)],
        "zeta": [(1, 2, inf), (0.5, 2, nan), (2, -1, inf), (3, -1, nan), (2.5, -0.5, nan)],
        "polygamma": [(-1, 2, nan), (1.5, 2, nan)],
    }
    for opcode, rows in table.items():
        *operands, expected = np.array(rows).astype(element_type.dtype).T
        assert_matches(evaluate(opcode, *operands), expected, name=opcode, inputs=operands)


@pytest.mark.parametrize("source", types_of("f"), ids=str)
def test_floats_saturate_into_integers(source):
    x = edge_values(source)
    for target in types_of("iu"):
        limits = np.iinfo(target.dtype)
        expected = [0 if math.isnan(v) else int(min(max(v, limits.min), limits.max)) for v in map(float, x)]
        assert_matches(evaluate("convert", x, element_type=target), np.array(expected, target.dtype), inputs=[x])


@pytest.mark.parametrize(
    ("dtype", "tie", "nudge"),
    [("f8", 257.0, 2.0**-40), ("i4", 257 << 22, 1), ("i8", -257 << 54, -1), ("u8", 257 << 55, 1)],
)
def test_conversion_to_bf16_rounds_once(dtype, tie, nudge):
    x = np.array([tie - nudge, tie, tie + nudge], dtype)
    expected = (np.array([256, 256, 258]) * (tie / 257)).astype(BF16.dtype)
    assert_matches(evaluate("convert", x, element_type=BF16), expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_reduce_precision_is_a_round_trip_without_subnormals(dtype):
    info, (x,) = ml_dtypes.finfo(dtype), operands_for("reduce-precision", F32)
    x = x[~(np.abs(x) < np.finfo(F32.dtype).tiny)]
    with np.errstate(all="ignore"):
        expected = np.where(np.abs(x) < float(info.tiny), np.copysign(0, x), x.astype(dtype).astype(x.dtype))
    assert_matches(interpret(lambda x: ops.reduce_precision(x, info.nexp, info.nmant), x), expected, inputs=[x])


def test_total_order_and_complex_order():
    rising = np.array([-nan, -inf, -1, -0.0, 0.0, 1, inf, nan], np.float32)
    assert evaluate("compare", rising[:-1], rising[1:], direction="LT", total_order=True).all()
    rising = np.array([1 + 5j, 2 - 1j, 2 + 1j], np.complex64)
    assert evaluate("compare", rising[:-1], rising[1:], direction="LT").all()
    assert_matches(evaluate("maximum", rising[:-1], rising[1:]), rising[1:])


def test_complex_products_are_unfused():
    z = np.full(64, 2396747 + 7j, np.complex64)
    assert (evaluate("multiply", z, z.conj()).imag == 0).all()


def test_bitcasts_split_and_join_little_endian():
    x = np.array([0x01020304, 0xA0B0C0D0], np.uint32)
    parts = interpret(lambda x: ops.bitcast_convert_type(x, "u8"), x)
    assert parts.tolist() == [[4, 3, 2, 1], [0xD0, 0xC0, 0xB0, 0xA0]]
    assert_matches(interpret(lambda x: ops.bitcast_convert_type(x, "u32"), parts), x)
