"""The integers under 8 bits and the floats under 16."""

import os
import random

import numpy as np
import pytest
from support.arrays import ELEMENT_TYPES, SMALL_TYPES, assert_matches, edge_values
from support.elementwise_cases import elementwise_program
from support.platforms import PROCESSORS, build, client_for, reducer, run
from support.program_pool import preferred_types
from support.random_programs import random_program

import xlacore as xc
from xlacore import ops
from xlacore.element_type import BF16, F16, F32, F64, PRED, S8, S32, S64, U8, U16, U64

T = xc.ElementType
PLATFORMS = ("interpreter", "cpu", "cuda")
FLOATS = [t for t in SMALL_TYPES if t.is_float]
each_type = pytest.mark.parametrize("small", SMALL_TYPES, ids=str)


def _sources(small):
    """Every f16, bf16 and small value; and in wider types, those and the ties between them, with their neighbours."""
    values = np.unique(edge_values(small).astype(np.float64))
    values = np.concatenate([values, 2 * values[np.isfinite(values)][-1:] - values[np.isfinite(values)][-2:-1]])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, -values, edge_values(F64), [-np.nan, 2.0**-130]])
    for wide in (F32, F64):
        x = points.astype(wide.dtype)
        yield np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    whole = points[np.abs(points) < 2**52].astype(np.int64)
    for integer in (S8, U16, S32, S64, U64):
        yield np.concatenate([whole - 1, whole, whole + 1]).astype(integer.dtype)
    yield from (np.arange(1 << 16, dtype=np.uint16).view(half.dtype) for half in (F16, BF16))
    yield from map(edge_values, (PRED, *SMALL_TYPES))


def _by_ml_dtypes(x, target):
    """NumPy leaves a float that an integer type cannot hold undefined, where xlacore saturates."""
    source = T.of(x.dtype)
    x = x.astype(F32.dtype if source.is_float else S8.dtype) if source.ml_dtypes_name else x
    if source.is_float and target.is_integer:
        least, greatest = target.bounds
        numbers = np.clip(np.nan_to_num(x.astype(np.float64)), -(2.0**70), 2.0**70).tolist()
        return np.array([min(max(int(n), least), greatest) for n in numbers], target.dtype)
    return x.astype(target.dtype)


@each_type
@np.errstate(all="ignore")
def test_conversions_equal_ml_dtypes(small):
    sources, values = list(_sources(small)), edge_values(small)
    for platform in ("interpreter", "cpu"):
        results = run(platform, lambda *xs: [x.astype(small) for x in xs], *sources)
        for x, result in zip(sources, results, strict=True):
            expected = x if x.dtype == small.dtype else _by_ml_dtypes(x, small)
            assert_matches(result.view(np.uint8), expected.view(np.uint8), name=f"{platform} {x.dtype}", inputs=[x])
        results = run(platform, lambda x: [x.astype(t) for t in ELEMENT_TYPES], values)
        for target, result in zip(ELEMENT_TYPES, results, strict=True):
            assert_matches(result, _by_ml_dtypes(values, target), name=f"{platform} {target}", inputs=[values])


@each_type
@np.errstate(all="ignore")
def test_arithmetic_equals_ml_dtypes_on_every_pair(small):
    x, y = np.meshgrid(*[edge_values(small)] * 2)
    functions = [np.add, np.subtract, np.multiply, np.less, np.equal] + [np.divide] * (
        small.is_float and small.bits == 8
    )
    own = [ops.add, ops.sub, ops.mul, ops.lt, ops.eq, ops.div][: len(functions)]
    for function, result in zip(functions, run("cpu", lambda a, b: [f(a, b) for f in own], x, y), strict=True):
        assert_matches(result, function(x, y), name=function.__name__, inputs=[x, y])


@pytest.mark.parametrize(
    "small", SMALL_TYPES if "XLACORE_RANDOM_PROGRAMS" in os.environ else SMALL_TYPES[1::3], ids=str
)
def test_elementwise_ops(small):
    elementwise_program(small).check("cpu", verify_passes=True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("XLACORE_RANDOM_PROGRAMS", "30"))))
def test_random_programs(seed):
    choices = random.Random(seed)
    types = choices.sample(SMALL_TYPES, 2) + preferred_types(choices)[: seed % 2]
    program = random_program(seed, choices.randint(1, 10), choices.choice((20, 300, 3000)), types)
    program.check("cpu", cpu=PROCESSORS[seed % len(PROCESSORS)], verify_passes=True)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_bitcasts_put_the_first_element_in_the_lowest_bits(platform):
    def function(word):
        nibbles, bits = word.bitcast(T.S4), word.bitcast(PRED)
        return (
            nibbles,
            bits,
            nibbles.bitcast(T.U2),
            nibbles.bitcast(T.F4E2M1FN),
            bits.bitcast(F16),
            nibbles.bitcast(U16),
        )

    nibbles, bits, pairs, floats, half, word = run(platform, function, np.uint16(0xC3A1))
    assert nibbles.tolist() == [1, -6, 3, -4]
    assert bits.tolist() == [digit == "1" for digit in reversed(f"{0xC3A1:b}")]
    assert pairs.tolist() == [[1, 0], [2, 2], [3, 0], [0, 3]]
    assert floats.tolist() == [0.5, -1, 1.5, -2]
    assert half.view(np.uint16) == word == 0xC3A1


@pytest.mark.parametrize("platform", PLATFORMS)
def test_products_and_long_sums_accumulate_in_wider_types(platform):
    def function(x, q):
        product = ops.dot_general(q, q, (([0], [0]), ([], [])), preferred_element_type=S32)
        return x @ x, ops.reduce(x, 0, reducer(ops.add, x.element_type), [0]), product, q @ q

    ones, sevens = np.ones(96, T.F8E4M3FN.dtype), np.full(5, -7, T.S4.dtype)
    assert [x.item() for x in run(platform, function, ones, sevens)] == [96, 96, 245, 245 % 16]


@pytest.mark.parametrize("small", FLOATS, ids=str)
def test_sorting_puts_nan_last(small):
    values = np.random.default_rng(0).permutation(edge_values(small))
    np.testing.assert_array_equal(run("cpu", ops.sort, values).astype(float), np.sort(values.astype(float)))


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_host_sees_the_types_themselves(platform):
    xc.register_custom_call("small_double", lambda x: (x + x, x.astype(np.float32).astype(T.S4.dtype)))
    shapes = xc.Shape.tuple("f8e4m3fn[3]", "s4[3]")
    x = np.array([1, -2, 3.5], T.F8E4M3FN.dtype)

    def function(x):
        results = ops.custom_call("small_double", [-x], shapes)
        return results[0], results[1], ops.cross_replica_sum(x)

    assert [y.tolist() for y in run(platform, function, x)] == [[-2, 4, -7], [-1, 2, -3], [1, -2, 3.5]]


def test_the_bits_above_an_element_are_ignored():
    assert run("cpu", lambda x: x.astype(S32), np.uint8([0xF9, 0x71]).view(T.S4.dtype)).tolist() == [-7, 1]


@each_type
def test_constants_survive_every_format(small):
    client, values = client_for("interpreter"), edge_values(small)
    computation = build(lambda x: ops.concat_in_dim([x, x.builder.constant(values)], 0), f"{small}[0]")
    name = f"f{small.name[1:]}" if small.is_float else f"{'s' if small.is_signed else 'u'}i{small.bits}"
    words = [f"{code:#04x}" if x != x or np.isinf(x) else repr(x) for code, x in enumerate(values.tolist())]
    programs = [client.load_hlo(computation.to_hlo_text()), client.load_snapshot(computation.snapshot())]
    for body in (f"[{', '.join(words)}]", f'"0x{values.tobytes().hex()}"'):
        tensor = f"tensor<{len(values)}x{name}>"
        text = f"%0 = stablehlo.constant dense<{body}> : {tensor}\n return %0 : {tensor}"
        programs.append(client.load_stablehlo(f"func.func @main(%x: tensor<0x{name}>) -> {tensor} {{ {text} }}"))
    for program in programs:
        result = client.compile(program)(values[:0])
        assert (result.dtype, result.tobytes()) == (values.dtype, values.tobytes())


def test_what_does_not_fit_is_refused():
    with pytest.raises(xc.InvalidArgumentError, match="8 does not fit in s4"):
        build(lambda x: x + 8, "s4[]")
    with pytest.raises(xc.InvalidArgumentError, match="6 bits convert only to 6"):
        build(lambda x: x.bitcast(U8), "f6e2m3fn[]")
    with pytest.raises(xc.InvalidArgumentError, match="0 to 3 fit"):
        client_for("cpu").load_hlo("HloModule m\nENTRY e { ROOT c = u2[] constant(4) }")
    executable = client_for("cpu").compile(build(lambda x: x, "f8e4m3fn[2]"))
    for other in (T.F8E4M3, T.F8E5M2, T.U4, U8):
        with pytest.raises(xc.InvalidArgumentError, match="never cast"):
            executable(np.ones(2, other.dtype))
