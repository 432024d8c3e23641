"""One row for each elementwise op, and a program for each element type that runs every row."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np
from support.arrays import ELEMENT_TYPES, edge_values, random_array
from support.platforms import Output, Program, client_for

import xlacore as xc
from xlacore.hlo.ops import DEFINITIONS
from xlacore.hlo.ops.elementwise import DIRECTIONS, OPERAND_KINDS


class Row(NamedTuple):
    """An exact op has an empty row. Any other has its mpmath function, and each operand's range of ordinary values."""

    reference: Callable | None = None
    ranges: tuple = ((-6, 6),)
    edges: bool = True  # Whether real results are within 3 ULP at the edge values too.


_EXACT = (
    "abs", "negate", "sign", "square", "not", "popcnt", "count-leading-zeros", "ceil", "floor", "round-nearest-afz",
    "round-nearest-even", "is-finite", "real", "imag", "copy", "add", "subtract", "multiply", "divide", "remainder",
    "maximum", "minimum", "and", "or", "xor", "shift-left", "shift-right-logical", "shift-right-arithmetic", "complex",
    "next-after", "clamp", "fma", "compare", "convert", "reduce-precision", "select",
)  # fmt: skip
ROWS = {
    **dict.fromkeys(_EXACT, Row()),
    "sqrt": Row(mpmath.sqrt, ((0, 50),)),
    "rsqrt": Row(lambda x: 1 / mpmath.sqrt(x), ((0.01, 50),)),
    "cbrt": Row(lambda x: mpmath.cbrt(x) if x.imag else mpmath.sign(x) * mpmath.cbrt(abs(x))),
    "exponential": Row(mpmath.exp),
    "exponential-minus-one": Row(mpmath.expm1),
    "log": Row(mpmath.log, ((0.01, 50),)),
    "log-plus-one": Row(mpmath.log1p, ((-0.9, 3),)),
    "exp2": Row(lambda x: 2**x),
    "log2": Row(lambda x: mpmath.log(x, 2), ((0.01, 50),)),
    "logistic": Row(mpmath.sigmoid),
    "sine": Row(mpmath.sin),
    "cosine": Row(mpmath.cos),
    "tan": Row(mpmath.tan),
    "sinh": Row(mpmath.sinh),
    "cosh": Row(mpmath.cosh),
    "tanh": Row(mpmath.tanh),
    "asin": Row(mpmath.asin, ((-1, 1),)),
    "acos": Row(mpmath.acos, ((-1, 1),)),
    "atan": Row(mpmath.atan),
    "asinh": Row(mpmath.asinh),
    "acosh": Row(mpmath.acosh, ((1, 9),)),
    "atanh": Row(mpmath.atanh, ((-0.99, 0.99),)),
    "atan2": Row(lambda y, x: -1j * mpmath.log((x + 1j * y) / mpmath.sqrt(x * x + y * y)), ((-6, 6), (-6, 6))),
    "power": Row(mpmath.power, ((0.1, 4), (-2, 2))),
    "erf": Row(mpmath.erf),
    "erfc": Row(mpmath.erfc, ((-3, 9),)),
    "erf-inv": Row(mpmath.erfinv, ((-0.99, 0.99),)),
    "lgamma": Row(mpmath.loggamma, ((0.01, 30),)),
    "digamma": Row(mpmath.digamma, ((1.6, 30),)),
    "bessel-i1e": Row(lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), ((-40, 40),)),
    "zeta": Row(mpmath.zeta, ((1.1, 8), (0.3, 9)), edges=False),
    "polygamma": Row(mpmath.polygamma, (range(1, 5), (0.5, 9)), edges=False),
}

_VARIANTS = {
    "compare": lambda t: [{"direction": d, "total_order": o} for d in DIRECTIONS for o in {False, t.is_float}],
    "convert": lambda _: [{"element_type": target} for target in ELEMENT_TYPES],
    "reduce-precision": lambda _: [
        {"exponent_bits": e, "mantissa_bits": m} for e, m in ((5, 10), (8, 7), (4, 3), (1, 0), (11, 52))
    ],
}
_ROUNDED_ON_COMPLEX = ("abs", "sign", "divide")


def accepts(opcode, element_type):
    return element_type.kind in OPERAND_KINDS.get(opcode, "biufc") and not (
        opcode == "complex" and element_type.is_narrow_float
    )


def variants(opcode, element_type):
    """The attributes worth trying."""
    return _VARIANTS[opcode](element_type) if opcode in _VARIANTS else [{}]


def ulps_for(opcode, element_type):
    """How far from the interpreter's a result may be."""
    rounded = ROWS[opcode].reference is not None
    if element_type.is_complex:
        return 8 * (rounded or opcode in _ROUNDED_ON_COMPLEX)
    return (1 if element_type.is_small else 3) * (rounded and element_type.is_float and opcode != "sqrt")


def ordinary_operands(opcode, element_type, generator, sizes):
    """Values in the row's ranges."""
    operands = []
    for bounds in (ROWS[opcode].ranges * 3)[: DEFINITIONS[opcode].arity]:
        values = generator.choice(bounds, sizes) if isinstance(bounds, range) else generator.uniform(*bounds, sizes)
        if element_type.is_complex:
            values = values + 1j * generator.uniform(-2, 2, sizes)
        operands.append(np.asarray(values).astype(element_type.dtype))
    return operands


def operands_for(opcode, element_type):
    """Every pair of edge values, then ordinary ones, to an odd length."""
    generator, arity = np.random.default_rng(0), DEFINITIONS[opcode].arity
    edges = edge_values(element_type)
    length = len(edges) ** min(arity, 2) + 100 | 1
    if ulps_for(opcode, element_type):
        operands = ordinary_operands(opcode, element_type, generator, length)
        if element_type.is_complex or not ROWS[opcode].edges:
            return operands
    else:
        operands = [random_array(generator, element_type, length, edges=0.2) for _ in range(arity)]
    for operand, column in zip(
        operands, zip(*itertools.product(edges, repeat=min(arity, 2)), strict=True), strict=False
    ):
        operand[: len(column)] = column
    return [generator.random(length) < 0.5, *operands[1:]] if opcode == "select" else operands


def elementwise_program(element_type, opcodes=tuple(ROWS)):
    builder = xc.ComputationBuilder(client_for("interpreter"), f"elementwise_{element_type}")
    arguments, results, outputs = [], [], []
    for opcode in opcodes:
        if accepts(opcode, element_type):
            operands = operands_for(opcode, element_type)
            first, *others = (builder.parameter(len(arguments) + n, xc.Shape.of(x)) for n, x in enumerate(operands))
            arguments += operands
            for attributes in variants(opcode, element_type):
                results.append(first.apply(opcode, *others, **attributes))
                outputs.append(Output(f"{opcode} {attributes}", ulps_for(opcode, element_type), inputs=tuple(operands)))
    return Program(builder.build(xc.ops.tuple(builder, *results)), arguments, outputs)
