import re

import numpy as np
import pytest
from support.arrays import assert_matches, edge_values, types_of
from support.elementwise_cases import ROWS, accepts, operands_for, ulps_for, variants
from support.lanes import TARGETS, Kernel
from support.sweeps import any_bits

from xlacore.codegen.conversion import convert
from xlacore.codegen.elementwise import apply_opcode
from xlacore.codegen.llvm import emit_assembly
from xlacore.codegen.math import FUNCTIONS
from xlacore.codegen.target import Target
from xlacore.element_type import BF16, F16, F32, F64, PRED, S8, S32, S64, U8, U16, U64
from xlacore.hlo.compose import parameter
from xlacore.hlo.ops import DEFINITIONS, arithmetic, make
from xlacore.shape import Shape

REAL_TYPES = types_of("biuf")
targets = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def evaluate(opcode, *operands, **attributes):
    instruction = make(opcode, *(parameter(n, Shape.of(x)) for n, x in enumerate(operands)), **attributes)
    return instruction.definition.evaluate(None, instruction, operands)


def exact_cases(element_type):
    """Each opcode and attributes whose result the rules fix bit for bit, but for select, convert and complex."""
    for opcode in ROWS:
        is_exact = accepts(opcode, element_type) and not ulps_for(opcode, element_type)
        if is_exact and opcode not in ("select", "convert", "complex"):
            yield from ((opcode, attributes) for attributes in variants(opcode, element_type))


@pytest.mark.parametrize("element_type", REAL_TYPES, ids=str)
@pytest.mark.parametrize(("target", "lanes"), [*((name, 4) for name in TARGETS), ("host", 1)])
def test_exact_ops_equal_their_numpy_meaning(element_type, target, lanes):
    cases, operands = list(exact_cases(element_type)), operands_for("clamp", element_type)

    def emit(*values):
        return [apply_opcode(opcode, *values[: DEFINITIONS[opcode].arity], **more) for opcode, more in cases]

    results = Kernel(emit, [element_type] * 3, TARGETS[target], lanes)(*operands)
    for (opcode, attributes), result in zip(cases, results, strict=True):
        own = operands[: DEFINITIONS[opcode].arity]
        assert_matches(result, evaluate(opcode, *own, **attributes), name=f"{opcode} {attributes}", inputs=own)


@pytest.mark.parametrize("element_type", [S8, U8, S32, U64, F16, F32], ids=str)
def test_a_constant_operand_changes_nothing(element_type):
    opcodes = ["divide", "maximum", "minimum"]
    if element_type.is_integer:
        opcodes += ["remainder", "power", "shift-left", "shift-right-logical", "shift-right-arithmetic"]
    x = edge_values(element_type)
    cases = [(opcode, y) for opcode in opcodes for y in x]
    results = Kernel(lambda x: [apply_opcode(opcode, x, x.like(y)) for opcode, y in cases], [element_type], lanes=2)(x)
    for (opcode, y), result in zip(cases, results, strict=True):
        assert_matches(result, evaluate(opcode, x, np.full_like(x, y)), name=f"{opcode} {y}", inputs=(x,))


@pytest.mark.parametrize("element_type", [S8, U8, U16, S32, S64, U64], ids=str)
def test_integer_division_through_floats_is_exact(element_type):
    x, y = any_bits(element_type.dtype, 400_000, np.random.default_rng(0)).reshape(2, -1)
    y = y >> (x & element_type.bits - 1)
    x = np.concatenate([x, x - evaluate("remainder", x, y) - 1])
    y = np.tile(y, 2)
    assert_matches(
        Kernel(lambda x, y: apply_opcode("divide", x, y), [element_type] * 2)(x, y), evaluate("divide", x, y)
    )


def conversion_sources(source):
    """Every value of a narrow type. For a wider one, the ties of each narrower float and their neighbours."""
    if source is PRED:
        return np.array([False, True])
    if source.bits <= 16:
        return np.arange(1 << source.bits).astype(source.unsigned.dtype).view(source.dtype)
    rng = np.random.default_rng(0)
    exponents = rng.integers(-150, 130, 3000) if source.is_float else rng.integers(0, 40, 3000)
    with np.errstate(all="ignore"):
        ties = [
            np.ldexp(rng.integers(1 << bits, 2 << bits, 3000) | 1, exponents - bits * source.is_float)
            for bits in (8, 11, 24)
        ]
        centres = arithmetic.convert(np.concatenate([*ties, 2.0 ** np.arange(-30, 66)]), source)
    centres = np.concatenate([centres, -centres]).view(source.signed.dtype)
    neighbours = np.concatenate([centres - 1, centres, centres + 1]).view(source.dtype)
    return np.concatenate([edge_values(source), neighbours, any_bits(source.dtype, 5000, rng)])


@targets
@pytest.mark.parametrize("source", REAL_TYPES, ids=str)
def test_conversions_round_once_and_saturate(source, target):
    x = conversion_sources(source)
    results = Kernel(lambda x: [convert(x, to) for to in REAL_TYPES], [source], target)(x)
    for to, result in zip(REAL_TYPES, results, strict=True):
        assert_matches(result, evaluate("convert", x, element_type=to), name=str(to), inputs=(x,))


@pytest.mark.parametrize("element_type", [F16, BF16, F32, F64], ids=str)
def test_moving_a_nan_keeps_its_payload(element_type):
    bits = np.array([np.inf], element_type.dtype).view(element_type.unsigned.dtype) | 1

    def emit(x):
        return [
            apply_opcode("abs", apply_opcode("negate", x)),
            apply_opcode("select", x.bitcast(x.type.signed) > 0, x, x.like(0)),
        ]

    for result in Kernel(emit, [element_type])(bits.view(element_type.dtype)):
        assert result.view(bits.dtype) == bits


FOREIGN_TARGETS = {
    "x86-64": Target("x86_64-unknown-linux-gnu", "x86-64"),
    "aarch64": Target("aarch64-unknown-linux-gnu", "generic"),
    "nvptx": Target("nvptx64-nvidia-cuda", "sm_80"),
}


@pytest.mark.parametrize("element_type", [F16, BF16, F64, S64, U8], ids=str)
@pytest.mark.parametrize("target", FOREIGN_TARGETS.values(), ids=FOREIGN_TARGETS)
def test_nothing_calls_a_library(element_type, target):
    cases = [*exact_cases(element_type), *(("convert", {"element_type": to}) for to in REAL_TYPES)]
    if element_type in (F16, F64):
        cases += [(opcode, {}) for opcode in FUNCTIONS if opcode != "polygamma"]

    def emit(*values):
        return [apply_opcode(opcode, *values[: DEFINITIONS[opcode].arity], **more) for opcode, more in cases]

    kernel = Kernel(emit, [element_type] * 3, target, 1 if target.is_gpu else 2)
    assembly = emit_assembly(kernel.module.text(), target)
    called = re.findall(r"^\s*(?:callq?|bl)\s+(\S+)|\.extern.*?(\w+)$", assembly, re.MULTILINE)
    assert [name for names in called for name in names if name and "xlacore_" not in name] == []


@pytest.mark.parametrize("element_type", [S64, BF16, F64], ids=str)
def test_scalars_and_constants_mix_with_vectors(element_type):
    opcodes = ("power", "remainder", "divide", "maximum", "atan2", "next-after", "zeta", "polygamma")
    x, three = np.array([0, 1, 2, 5], element_type.dtype), np.full(4, 3, element_type.dtype)
    for opcode in (opcode for opcode in opcodes if accepts(opcode, element_type)):

        def emit(x, y, opcode=opcode):
            return [apply_opcode(opcode, *pair) for one in (y.lane(0), y.like(3)) for pair in ((x, one), (one, x))]

        expected = (evaluate(opcode, x, three), evaluate(opcode, three, x)) * 2
        results = Kernel(emit, [element_type] * 2, lanes=4)(x, three)
        assert_matches(tuple(results), expected, ulps_for(opcode, element_type), name=opcode)
