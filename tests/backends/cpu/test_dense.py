"""Dots and convolutions on the CPU, against the interpreter and against NumPy in higher precision."""

import platform
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from support.arrays import assert_matches
from support.contractions import convolution_case, einsum_case, random_convolution, random_dot
from support.machines import AVX512, MANY_CORES, run_on, runnable, schedules_on
from support.objects import AARCH64, compile_objects, run_objects
from support.platforms import Output, Program, build, client_for, interpret, run

import xlacore as xc
from xlacore import ElementType, ops

CPUS = [None, "x86-64-v3", "x86-64"] if platform.machine() == "x86_64" else [None]
F32 = (ElementType.F32, ElementType.F32)
NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")


def check(cases, cpu):
    def function(*parameters):
        return [case.function(*parameters[2 * n : 2 * n + 2]) for n, case in enumerate(cases)]

    arguments = [argument for case in cases for argument in case.arguments]
    computation = build(function, *map(xc.Shape.of, arguments))
    results = client_for("cpu").compile(computation, debug_options=xc.DebugOptions(cpu=cpu))(*arguments)
    expected = Program(computation, arguments, [Output(case.name) for case in cases]).expected()
    assert not [case.name for case, x, y in zip(cases, results, expected, strict=True) if not np.array_equal(x, y)]


def normal(*sizes, dtype=np.float32):
    return np.random.default_rng(sizes).standard_normal(sizes).astype(dtype)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("draw", [random_dot, random_convolution])
def test_random_contractions(draw, cpu):
    generator = np.random.default_rng(CPUS.index(cpu))
    check([draw(generator) for _ in range(50)], cpu)


@pytest.mark.parametrize("cpu", CPUS)
def test_products_of_many_blocks(cpu):
    generator = np.random.default_rng(1)
    shapes = [
        ("ik,kj,", {"i": 301, "k": 2309, "j": 211}),
        ("ki,jk,", {"i": 97, "k": 6007, "j": 131}),
        ("ki,kj,", {"i": 19, "k": 70_001, "j": 33}),
        ("ik,jk,", {"i": 3, "k": 90_001, "j": 5}),
        ("k,kj,", {"k": 1031, "j": 1499}),
        ("ik,k,", {"i": 1021, "k": 1531}),
        ("k,k,", {"k": 1_000_003}),
        ("bij,bjk,b", {"b": 5003, "i": 3, "j": 3, "k": 3}),
        ("bi,bi,b", {"b": 9001, "i": 37}),
        ("i,j,", {"i": 601, "j": 499}),
    ]
    check([einsum_case(generator, formula, sizes, F32) for formula, sizes in shapes], cpu)


@pytest.mark.parametrize("cpu", CPUS)
def test_convolutions_of_many_blocks(cpu):
    generator, same, swapped = np.random.default_rng(2), [(1, 1)] * 2, ("CHWN", "IHWO", "HWNC")
    shapes = [
        ([2, 7, 7, 515], [3, 3, 515, 70], NHWC, [1, 1], same, {}),
        ([2, 37, 29, 31], [45, 37, 3, 3], NCHW, [2, 1], same, {}),
        ([1, 61, 59, 3], [7, 7, 3, 20], NHWC, [2, 2], [(2, 3)] * 2, {}),
        ([2, 41, 43, 50], [3, 3, 1, 50], NHWC, [1, 1], same, {"feature_group_count": 50}),
        ([2, 13, 11, 450], [3, 5, 450, 33], NHWC, [1, 1], [(2, 1), (3, 4)], {"lhs_dilation": [2, 3]}),
        ([1, 20, 9, 9], [6, 20, 1, 2], NCHW, [1, 1], [(0, 2), (1, 3)], {"lhs_dilation": [3, 4]}),
        ([9, 31, 31, 21], [9, 31, 31, 35], swapped, [1, 1], same, {}),
        ([3, 23, 23, 18], [3, 12, 12, 18], swapped, [1, 1], same, {"rhs_dilation": [2, 2], "batch_group_count": 18}),
        ([1, 2, 6, 9000], [4, 2, 2, 3], NCHW, [1, 700], [(1, 0), (5, 5)], {}),
    ]  # fmt: skip
    check([convolution_case(generator, *shape, F32, **options) for *shape, options in shapes], cpu)


SHORT_ROWS = [
    ([1, 7, 7, 200], [3, 3, 200, 128], NHWC, [1, 1], [(1, 1)] * 2, {}),
    ([3, 7, 7, 700], [3, 3, 700, 64], NHWC, [1, 1], [(1, 1)] * 2, {"window_reversal": [True, True]}),
    ([1, 13, 13, 90], [3, 3, 90, 70], NHWC, [2, 2], [(1, 1)] * 2, {}),
    ([1, 37, 7, 40], [5, 1, 40, 64], NHWC, [1, 1], [(4, 4), (0, 0)], {"rhs_dilation": [2, 1]}),
    ([2, 14, 14, 300], [1, 1, 300, 192], NHWC, [2, 2], [(0, 0)] * 2, {}),
]


@pytest.mark.parametrize("machine", [AVX512, MANY_CORES], ids=["2 cores", "64 cores"])
@pytest.mark.parametrize(("x", "w", "layouts", "strides", "padding", "options"), SHORT_ROWS)
def test_tiles_wrap_over_short_rows(x, w, layouts, strides, padding, options, machine):
    def function(x, w):
        return ops.max(ops.conv_general_dilated(x, w, strides, padding, dimension_numbers=layouts, **options), -20)

    x, w = np.rint(normal(*x)), np.rint(normal(*w))
    computation, expected = build(function, xc.Shape.of(x), xc.Shape.of(w)), interpret(function, x, w)
    (schedules,) = schedules_on(runnable(machine), computation)
    wrapping = [number for number, schedule in enumerate(schedules) if "rows wrap" in str(schedule)]
    assert any("rows wrap" in str(schedule) for schedule in schedules_on(machine, computation)[0])
    for number in wrapping[:2]:
        np.testing.assert_array_equal(run_on(machine, computation, [x, w], number), expected)


def test_wrapped_tiles_leave_tasks_for_many_cores():
    def function(x, w):
        return ops.conv_general_dilated(x, w, [1, 1], "SAME", dimension_numbers=NHWC)

    arguments = [normal(1, 14, 14, 256), normal(3, 3, 256, 256)]
    computation = build(function, *map(xc.Shape.of, arguments))
    ((schedule, *_),) = schedules_on(MANY_CORES, computation)
    assert schedule.sections[0].tasks >= 28
    assert_matches(*(run_on(machine, computation, arguments) for machine in (AVX512, MANY_CORES)))


def test_long_sums_stay_near_pairwise_ones():
    def function(a, b, x, y):
        return [a @ b, ops.dot(x, x), ops.transpose(y, [1, 0]) @ y]

    generator = np.random.default_rng(3)
    arguments = [generator.random(sizes, np.float32) for sizes in [(9, 40_000), (40_000, 70), 1 << 22, (400_000, 16)]]
    a, b, x, y = (argument.astype(np.float64) for argument in arguments)
    for result, exact in zip(run("cpu", function, *arguments), [a @ b, x @ x, y.T @ y], strict=True):
        np.testing.assert_allclose(result, exact, rtol=6e-7)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_types_add_up_in_f32(dtype):
    ones = np.ones((5, 4096), dtype)
    assert_matches(run("cpu", lambda a, b: a @ b, ones, ones.T.copy()), np.full((5, 5), 4096, dtype))


def test_short_dots_keep_index_order():
    terms = np.tile(np.float32([2**24, 1, 1, -(2**24), 1, 2**25, 2, -(2**25)] * 2), (40, 1))
    ones = np.ones((33, 16), np.float32)

    def function(a, b):
        folded = [ops.reshape(x, [x.shape.dimensions[0], 4, 4]) for x in (a, b)]
        return [ops.dot(a, b[0]), a @ ops.transpose(b, [1, 0]), ops.dot_general(*folded, (([2, 1], [2, 1]), ([], [])))]

    assert_matches(run("cpu", function, terms, ones), interpret(function, terms, ones))


@pytest.mark.parametrize("cpu", CPUS)
def test_a_batch_of_tiny_products_rounds_as_its_kernel_would(cpu):
    a, b = normal(300, 3, 4), normal(300, 4, 2)
    computation = build(lambda a, b: a @ b, xc.Shape.of(a), xc.Shape.of(b))
    expanded, kernel = (
        client_for("cpu").compile(computation, debug_options=xc.DebugOptions(cpu=cpu, disable_passes=skipped))
        for skipped in ((), ("tiny-dots",))
    )
    assert " dot(" in kernel.hlo_text() and " dot(" not in expanded.hlo_text()
    assert_matches(expanded(a, b), kernel(a, b))


def test_a_short_convolution_rounds_each_product():
    def function(x, w):
        return ops.conv_general_dilated(x, w, [1], "SAME", dimension_numbers=("NWC", "WIO", "NWC"))

    x, w = normal(2, 50, 3), normal(5, 3, 20)
    padded, expected = np.pad(x, [(0, 0), (2, 2), (0, 0)]), np.zeros((2, 50, 20), np.float32)
    for tap, channel in np.ndindex(5, 3):
        expected += padded[:, tap : tap + 50, channel, None] * w[tap, channel]
    assert_matches(run("cpu", function, x, w), expected)


def test_an_infinity_reaches_only_the_sums_that_it_is_in():
    a, b, x, w = normal(23, 37), normal(37, 19), normal(1, 4, 9, 9), normal(5, 4, 3, 3)
    a[22, 36] = x[0, 1, 4, 4] = np.inf

    def function(a, b, x, w):
        return [a @ b, ops.dot(a, a[0]), ops.conv_general_dilated(x, w, [1, 1], [(2, 2)] * 2, [2, 2])]

    for result, expected in zip(run("cpu", function, a, b, x, w), interpret(function, a, b, x, w), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-4)


def test_layers_of_stacked_weights_share_one_kernel():
    def function(x, weights, biases):
        for layer in range(3):
            x = ops.tanh(x @ weights[layer] + biases[layer])
        return x

    arguments = x, weights, biases = normal(7, 40), normal(3, 40, 40) / 8, normal(3, 40)
    executable = client_for("cpu").compile(build(function, *map(xc.Shape.of, arguments)))
    for layer in range(3):
        x = np.tanh(x.astype(np.float64) @ weights[layer] + biases[layer])
    np.testing.assert_allclose(executable(*arguments), x, atol=1e-5)
    assert executable.hlo_text().count(" dot(") == 1


def test_sums_do_not_depend_on_the_thread_count():
    script = """
import hashlib, sys, numpy as np, xlacore as xc
client = xc.ClientLibrary.get_or_create_local_client(xc.LocalClientOptions("cpu", 1, int(sys.argv[1])))
x = np.random.default_rng(0).standard_normal((50_000, 24), np.float32)
builder = xc.ComputationBuilder(client, "gram")
p = builder.parameter(0, xc.Shape.of(x))
print(hashlib.sha1(client.compile(builder.build(xc.ops.transpose(p, [1, 0]) @ p))(x)).hexdigest())
"""
    assert len({subprocess.check_output([sys.executable, "-c", script, threads]) for threads in "13"}) == 1


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    ("dtype", "wide"),
    [(np.int8, np.int32), (np.uint8, np.int32), (np.int16, np.int32), (ml_dtypes.bfloat16, np.float32)],
)
def test_narrow_factors_in_pairs(dtype, wide, cpu):
    def function(a, b, x, w):
        numbers = [(([1], [1]), ([], [])), (([0], [0]), ([], []))]
        products = [ops.dot_general(a, b, each, preferred_element_type=wide) for each in numbers]
        return [*products, ops.conv_general_dilated(x, w, [1, 2], "SAME", None, None, NHWC, 2, 1, "DEFAULT", wide)]

    generator = np.random.default_rng(5)
    low, high = (-100, 100) if wide is np.float32 else (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    shapes = [(70, 810), (70, 810), (2, 9, 11, 12), (3, 3, 6, 38)]
    arguments = [generator.integers(low, high, sizes).astype(dtype) for sizes in shapes]
    arguments[0][:2] = arguments[1][:2] = low
    computation = build(function, *map(xc.Shape.of, arguments))
    executable = client_for("cpu").compile(computation, debug_options=xc.DebugOptions(cpu=cpu))
    assert_matches(executable(*arguments), interpret(function, *arguments))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_bytes_in_fours(dtype, tmp_path):
    def function(a, b, x, w):
        products = [
            ops.dot_general(*pair, (([1], [1]), ([], [])), preferred_element_type="s32")
            for pair in [(a, b), (b, a[:26])]
        ]
        return [*products, ops.conv_general_dilated(x, w, [1, 2], "SAME", None, None, NHWC, 1, 1, "DEFAULT", "s32")]

    generator, shapes = np.random.default_rng(7), [(70, 1804), (33, 1804), (9, 4, 11, 12), (3, 3, 12, 38)]
    arguments = [generator.integers(0, 256, sizes, np.uint8).view(dtype) for sizes in shapes]
    arguments[0][:2] = arguments[1][:2] = np.uint8([[128], [255]]).view(dtype)
    computation, expected = build(function, *map(xc.Shape.of, arguments)), interpret(function, *arguments)
    assert_matches(client_for("cpu").compile(computation)(*arguments), expected)
    for triple, cpu in [
        ("x86_64-linux", "cascadelake"),
        ("x86_64-linux", "alderlake"),
        ("aarch64-linux", "neoverse-n1"),
    ]:
        instance, options = xc.AotComputationInstance(computation, "bytes"), xc.DebugOptions(dump_to=tmp_path)
        compile_objects([instance], triple=triple, cpu=cpu, debug_options=options)
        assert re.search("vpdpbusd|[su]dot", (tmp_path / "bytes.s").read_text())
    if AARCH64.is_installed:
        assert_matches(
            run_objects(tmp_path, [(computation, arguments, expected)], AARCH64, cpu="neoverse-n1")[0], tuple(expected)
        )


@pytest.mark.parametrize(("small", "other"), [(2.0**-130, 2.0**20), (2.0**-70, 2.0**-70), (2.0**-56, -(2.0**-56))])
def test_bf16_products_keep_subnormals(small, other):
    a, b = np.zeros((300, 64), ml_dtypes.bfloat16), np.zeros((64, 200), ml_dtypes.bfloat16)
    a[:, 0] = b[0] = 1
    a[250], b[33] = 0, other
    a[250, 33] = small
    result = run("cpu", lambda a, b: ops.dot(a, b, preferred_element_type="f32"), a, b)
    assert_matches(result, (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32))


def test_a_tiny_bf16_changes_no_other_sum():
    """It sends its block down another path, and blocks overlap, so both paths must round alike."""
    a, b = normal(100, 512, dtype=ml_dtypes.bfloat16), normal(512, 90, dtype=ml_dtypes.bfloat16)
    a[:, 7] = 0
    computation = build(lambda a, b: ops.dot(a, b, preferred_element_type="f32"), xc.Shape.of(a), xc.Shape.of(b))
    executable = client_for("cpu").compile(computation)
    expected = executable(a, b)
    b[7] = 2.0**-100
    assert_matches(executable(a, b), expected)


@pytest.mark.parametrize("channels", [3, 700])
def test_pooling_ends_a_convolutions_epilogue(channels):
    def function(x, w, bias):
        hidden = ops.max(ops.conv_general_dilated(x, w, [1, 1], "SAME", None, None, NHWC) + bias, 0)
        reducer = build(ops.add, "f32[]", "f32[]")
        return ops.reduce_window(hidden, np.float32(5), reducer, [1, 2, 3, 1], [1, 2, 3, 1])

    arguments = [np.rint(normal(*sizes)) for sizes in [(2, 15, 23, channels), (3, 3, channels, 41), (41,)]]
    executable = client_for("cpu").compile(build(function, *map(xc.Shape.of, arguments)))
    assert executable.hlo_text().count(" fusion(") == 1
    assert_matches(executable(*arguments), interpret(function, *arguments))


def test_a_relu_and_its_gradients_mask_need_one_stored_array():
    def function(x, w):
        z = x @ w
        is_active, hidden = z > 0, ops.max(z, 0)
        return ops.select(is_active, hidden @ w, x)

    x, w = np.rint(normal(100, 64)), np.rint(normal(64, 64))
    x[3, 5] = np.nan
    executable = client_for("cpu").compile(build(function, xc.Shape.of(x), xc.Shape.of(w)))
    assert executable.hlo_text().count(" fusion(") == 2
    assert_matches(executable(x, w), interpret(function, x, w))


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.int4])
def test_weights_are_dequantised_inside_the_product(dtype):
    def function(x, w, scales):
        return x @ ops.reshape((ops.convert_element_type(w, "f32") - 1) * scales, [96, 50])

    arguments = np.rint(normal(5, 96)), np.rint(normal(3, 32, 50)).astype(dtype), np.rint(normal(3, 1, 50))
    executable = client_for("cpu").compile(build(function, *map(xc.Shape.of, arguments)))
    assert executable.hlo_text().count(" fusion(") == 1
    np.testing.assert_array_equal(executable(*arguments), interpret(function, *arguments))


def test_vast_dilations_cost_only_the_work():
    x, w, far = np.float32([[[1, 2]]]), np.float32([[[3, 5]]]), 2**40 + 1
    wide_taps = run("cpu", lambda x, w: ops.conv_general_dilated(x, w, [1], [(2, far)], [2], [far]), x, w)
    wide_holes = run("cpu", lambda x, w: ops.conv_general_dilated(x, w, [1], [(1, 2 - far)], [far]), x, w)
    np.testing.assert_equal([wide_taps.ravel(), wide_holes.ravel()], [[0, 0, 3, 0, 6], [5, 3, 0]])


PADDED = [
    ([9, 1, 1, 40], [4, 4, 40, 70], NHWC, [1, 1], [(3, 3)] * 2, {}),
    ([9, 2, 3, 500], [5, 3, 500, 33], NHWC, [1, 1], [(4, 6), (1, 2)], {"window_reversal": [True, False]}),
    ([13, 3, 3, 130], [4, 3, 130, 64], NHWC, [1, 1], [(2, 2)] * 2, {"lhs_dilation": [2, 2]}),
    ([1, 30, 19, 19], [50, 30, 3, 3], NCHW, [1, 2], [(14, 14)] * 2, {"rhs_dilation": [14, 14]}),
    ([1, 1, 1, 3000], [1, 1, 1, 2000], NCHW, [1, 1], [(0, 0), (1999, 1999)], {}),
    ([2, 5, 5, 20], [4, 4, 20, 3], NHWC, [1, 1], [(3, 3)] * 2, {"lhs_dilation": [4, 4]}),
]


@pytest.mark.parametrize("cpu", CPUS)
def test_convolutions_that_are_mostly_padding(cpu):
    generator = np.random.default_rng(6)
    types = [F32, (ElementType.S8, ElementType.S32), (ElementType.BF16, ElementType.F32)]
    check([convolution_case(generator, *shape, t, **options) for *shape, options in PADDED for t in types], cpu)


@pytest.mark.parametrize("rare", [1, np.inf, np.nan])
@pytest.mark.parametrize(("x", "w", "layouts", "strides", "padding", "options"), [PADDED[k] for k in (0, 1, 3)])
def test_padding_is_passed_over_but_still_meets_an_infinite_weight(x, w, layouts, strides, padding, options, rare):
    def function(x, w):
        return ops.conv_general_dilated(x, w, strides, padding, dimension_numbers=layouts, **options)

    x, w = np.rint(normal(*x)), np.rint(normal(*w))
    w[-1, -1, -1, -1] = w[0, 1, 0, 2] = rare
    ((schedule, *_),) = schedules_on(AVX512, build(function, xc.Shape.of(x), xc.Shape.of(w)))
    assert "passes over the padding" in str(schedule)
    np.testing.assert_array_equal(run("cpu", function, x, w), interpret(function, x, w))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    ("sizes", "summed", "dtype"),
    [((1, 400, 131), 1, "f4"), ((1, 301, 200), 2, "f8"), ((3, 50_001, 21), 1, "f4"), ((5, 3, 999), 2, "i4")],
)
def test_a_product_with_its_own_transpose_is_mirrored(sizes, summed, dtype, cpu):
    def function(x, y):  # The epilogue is not symmetric, nor is a product of two parts of one array.
        numbers = ([summed], [summed]), ([0], [0])
        return [ops.dot_general(x, x, numbers) - y, ops.dot_general(x, ops.rev(x, [3 - summed]), numbers)]

    arguments = [np.rint(2 * normal(*each)).astype(dtype) for each in (sizes, (sizes[0], *[sizes[3 - summed]] * 2))]
    computation = build(function, *map(xc.Shape.of, arguments))
    assert sorted("mirrors" in str(each[0]) for each in schedules_on(AVX512, computation)) == [False, True]
    executable = client_for("cpu").compile(computation, debug_options=xc.DebugOptions(cpu=cpu))
    assert_matches(executable(*arguments), interpret(function, *arguments))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(("size", "left", "summed", "right"), [(2, 6, 5, 6), (3, 4, 3, 2), (2, 9, 2, 2), (2, 3, 3, 9)])
def test_contractions_of_short_axes_in_any_order(size, left, summed, right, dtype):
    def shuffled(x):
        return ops.transpose(x, np.random.default_rng(x.shape.rank).permutation(x.shape.rank).tolist())

    def function(a, b):
        numbers = (list(range(summed)), list(range(summed))), ([], [])
        once = shuffled(ops.dot_general(shuffled(a), shuffled(b), numbers))
        return [once, shuffled(ops.dot_general(once, b if right < left else a, numbers))]

    parts = [np.rint(normal(2, *[size] * (free + summed))) for free in (left, right)]
    arguments = [(real + 1j * imag if dtype is np.complex64 else real).astype(dtype) for real, imag in parts]
    for result, expected in zip(run("cpu", function, *arguments), interpret(function, *arguments), strict=True):
        np.testing.assert_array_equal(result, expected)
