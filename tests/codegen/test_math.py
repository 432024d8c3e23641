import ml_dtypes
import mpmath
import numpy as np
import pytest
from support.arrays import assert_matches
from support.lanes import TARGETS, Kernel, run_opcode
from support.platforms import build, client_for, run
from support.sweeps import (
    FUNCTIONS,
    SLOW_REFERENCES,
    all_pairs,
    any_bits,
    arguments,
    edge_values,
    reference,
    ulp_errors,
)

from xlacore.codegen.elementwise import apply_opcode

UNARY = [opcode for opcode, (_, intervals) in FUNCTIONS.items() if len(intervals[0]) == 2]
floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
targets = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


@floats
@pytest.mark.parametrize("opcode", FUNCTIONS)
def test_within_three_ulp_on_each_target(opcode, dtype):
    operands = arguments(opcode, dtype, 300 if opcode in SLOW_REFERENCES else 2000)
    exact = reference(opcode, *operands)
    for name, target in TARGETS.items():
        errors = ulp_errors(run_opcode(opcode, *operands, target=target), exact)
        assert errors.max() <= 3, (name, [x[errors.argmax()] for x in operands])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_is_almost_correctly_rounded(dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    results = Kernel(lambda x: [apply_opcode(opcode, x) for opcode in UNARY], [dtype])(x)
    for opcode, result in zip(UNARY, results, strict=True):
        with np.errstate(all="ignore"):
            errors = ulp_errors(result, FUNCTIONS[opcode][0](x.astype(np.float64)))
        assert errors.max() < 0.501, (opcode, x[errors.argmax()])


@floats
@pytest.mark.parametrize("lanes", [1, 3, 40])
def test_a_value_does_not_depend_on_the_lane_count(dtype, lanes):
    opcodes = ["exponential", "log", "rsqrt", "sine", "erf-inv"]
    x = arguments("sine", dtype, 200)[0]

    def results(lanes):
        return tuple(Kernel(lambda x: [apply_opcode(opcode, x) for opcode in opcodes], [dtype], lanes=lanes)(x))

    assert_matches(results(lanes), results(8))


@floats
@targets
def test_bounds_hold(dtype, target):
    x = np.concatenate([np.linspace(-40, 40, 400_001), np.arange(1, 20_000) * np.pi / 2]).astype(dtype)
    bounds = {"tanh": (-1, 1), "erf": (-1, 1), "sine": (-1, 1), "cosine": (-1, 1), "logistic": (0, 1), "erfc": (0, 2)}
    bounds |= {"cosh": (1, np.inf), "exponential-minus-one": (-1, np.inf)}
    results = Kernel(lambda x: [apply_opcode(opcode, x) for opcode in bounds], [dtype], target)(x)
    for (opcode, (low, high)), result in zip(bounds.items(), results, strict=True):
        assert low <= result.min() and result.max() <= high, opcode


@floats
@targets
def test_arguments_nearest_to_a_multiple_of_a_right_angle(dtype, target):
    turns = np.concatenate([np.arange(1, 200_000), np.arange(1, 50_000) * 9_999_991]).astype(np.longdouble)
    hardest = 16367173 * 2.0**72 if dtype is np.float32 else 6381956970095103 * 2.0**797
    x = np.append(turns * np.arccos(np.longdouble(0)), hardest).astype(dtype)
    for opcode in ("sine", "cosine", "tan"):
        assert ulp_errors(run_opcode(opcode, x, target=target), reference(opcode, x)).max() < 2


@floats
@pytest.mark.parametrize(
    ("opcode", "function", "zeros"),
    [
        ("lgamma", lambda x: mpmath.log(abs(mpmath.gamma(x))), (1, 2, -2.457, -2.7477, -3.1436, -3.9553, -5.0082)),
        ("digamma", mpmath.digamma, (1.46, -0.504, -1.573, -2.611, -9.7027)),
    ],
)
def test_gamma_functions_are_accurate_beside_their_zeros(dtype, opcode, function, zeros):
    with mpmath.workprec(200):
        nearest = np.array([float(mpmath.findroot(function, (zero, zero + 1e-4))) for zero in zeros], dtype)
    x = (nearest[:, None] + np.spacing(nearest)[:, None] * np.array([-1000, -2, -1, 0, 1, 2, 1000], dtype)).ravel()
    errors = ulp_errors(run_opcode(opcode, x), reference(opcode, x))
    assert errors.max() <= 3, x[errors.argmax()]


@floats
@targets
def test_exact_powers_and_roots_are_exact(dtype, target):
    base, exponent = (grid.ravel() for grid in np.meshgrid(np.arange(-15, 16), np.arange(7)))
    assert_matches(
        run_opcode("power", base.astype(dtype), exponent.astype(dtype), target=target), (base**exponent).astype(dtype)
    )
    whole = np.arange(-255, 256).astype(dtype)
    assert_matches(run_opcode("cbrt", whole * whole * whole, target=target), whole)


@floats
def test_constant_exponents_keep_the_bound_and_the_special_values(dtype):
    exponents = [0, 1, 2, 3, 4, 7, 64, -1, -2, -3, -64, 0.5, -0.5, 1.5]
    x = arguments("log", dtype, 2000)[0]
    results = Kernel(lambda x: [apply_opcode("power", x, x.like(y)) for y in exponents], [dtype])(x)
    for y, result in zip(exponents, results, strict=True):
        assert ulp_errors(result, reference("power", x, np.full_like(x, y))).max() <= 3, y


@floats
@targets
def test_remainder_is_exact(dtype, target):
    rng = np.random.default_rng(0)
    divisors = rng.uniform(-9, 9, 5000).astype(dtype)
    near_multiples = [divisors * np.floor(np.exp2(rng.uniform(0, 60, 5000))).astype(dtype), divisors]
    tiny = (np.exp2(rng.uniform(0, 70, (2, 5000))) * float(np.finfo(dtype).smallest_subnormal)).astype(dtype)
    samples = all_pairs(edge_values(dtype)), any_bits(dtype, 20_000, rng).reshape(2, -1), near_multiples, tiny
    x, y = np.concatenate(samples, axis=1)
    with np.errstate(all="ignore"):
        assert_matches(run_opcode("remainder", x, y, target=target), np.fmod(x, y), inputs=(x, y))


@pytest.mark.parametrize("size", [1, 100])
def test_compiled_programs_reach_the_slow_paths(size):
    x, y = np.float32(np.geomspace(1e30, 1, size)), np.linspace(-2.4570247382208006, -2.4, size)
    sine, lgamma = run("cpu", lambda x, y: [x.apply("sine"), y.apply("lgamma")], x, y)
    assert ulp_errors(sine, reference("sine", x)).max() <= 3
    assert ulp_errors(lgamma, reference("lgamma", y)).max() <= 3


def test_fast_math_stays_close():
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 100)).astype(np.float32)
    computation = build(lambda x, y: (x * y + x) / 3, "f32[100]", "f32[100]")
    exact = (np.float64(x) * y + x) / 3
    assert ulp_errors(client_for("cpu").compile(computation, fast_math=True)(x, y), exact).max() <= 3
