"""A case for each way in which a kernel can be scheduled. Small whole numbers make sums exact in any order."""

import ml_dtypes
import numpy as np
import pytest
from support.arrays import assert_matches
from support.gpu.cases import ADD, CASES, arguments_for, program_of
from support.platforms import build, client_for, counted_loop, interpret, reducer, run

import xlacore as xc
from xlacore import ops
from xlacore.backends.cuda import contractions, planning, serial
from xlacore.backends.cuda.kernels.kernel import Schedule
from xlacore.backends.cuda.plan import Batch, Launch, LibraryCall, Repeat, Switch, While, walk


def plan_of(computation):
    return client_for("cuda").compile(computation)._program().executable.plan


def steps_of(computation, kind):
    batches = [step for step in walk(plan_of(computation).steps) if isinstance(step, Batch)]
    return [step for batch in batches for step in batch.steps if isinstance(step, kind)]


@pytest.mark.parametrize("schedule", [Schedule(), Schedule(128, 4), Schedule(512, 2)], ids=str)
@pytest.mark.parametrize("family", CASES)
def test_every_schedule(family, schedule, monkeypatch):
    monkeypatch.setattr(planning, "Schedule", lambda: schedule)
    program_of(family).check("cuda")


def test_float_updates_are_added_in_index_order():
    generator = np.random.default_rng(0)
    updates = (generator.standard_normal((5000, 3)) * 10.0 ** generator.integers(-4, 5, (5000, 1))).astype(np.float32)
    at, expected = generator.integers(0, 7, 5000, np.int32), np.zeros((7, 3), np.float32)
    numbers = ops.ScatterDimensionNumbers([1], [0], [0], 1)
    result = run("cuda", lambda x, at, updates: ops.scatter(x, at, updates, ADD, numbers), expected, at, updates)
    np.add.at(expected, at, updates)
    assert_matches(result, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.bool_])
@pytest.mark.parametrize(("sizes", "axis"), [((4, 33_001), 1), ((2100, 9), 0)])
def test_a_long_argmax_is_shared_among_blocks(sizes, axis, dtype):
    rows = np.random.default_rng(0).integers(-5, 5, (sizes[1 - axis], sizes[axis])).astype(np.float32)
    is_float = dtype is np.float32
    rows[0], rows[1], rows[2, -1] = (-np.inf, np.inf, 9) if is_float else (-128, 0, 9)
    rows[3, [700, 2000, -2]] = np.nan if is_float else 7
    x = (rows if axis else rows.T).astype(dtype, order="C")
    ends = (-np.inf, np.inf) if is_float else (False, True) if dtype is np.bool_ else (-128, 127)

    def extremes(x):
        def first(is_better, start):
            def choose(a, i, b, j):
                keeps = is_better(a, b) | (a != a)
                return ops.select(keeps, a, b), ops.select(keeps | ((a == b) & (i < j)), i, j)

            positions = ops.iota(x.builder, xc.Shape.array("s32", sizes), axis)
            return ops.reduce([x, positions], [start, 0], reducer(choose, x.element_type, "s32"), [axis])[1]

        return [first(lambda a, b: a > b, ends[0]), first(lambda a, b: a < b, ends[1])]

    assert max(launch.blocks for launch in steps_of(build(extremes, xc.Shape.of(x)), Launch)) > 2 * (1 + axis)
    np.testing.assert_array_equal(run("cuda", extremes, x), [x.argmax(axis), x.argmin(axis)])


def test_a_comparator_that_is_no_order_loses_no_element():
    x = np.random.default_rng(0).permutation(5000).astype(np.int32)
    nonsense = reducer(lambda a, b: ((a * 7919 ^ b * 104729) & 64) == 0, "s32")
    assert_matches(np.sort(run("cuda", lambda x: ops.sort(x, nonsense), x)), np.sort(x))


def test_dots_reach_cublas_in_every_arrangement(monkeypatch):
    monkeypatch.setattr(contractions, "LIBRARY_PRODUCTS", 1)
    cases = [
        ("f32[9,20]", "f32[20,11]", ([1], [0]), ([], []), None),
        ("f64[20,9]", "f64[11,20]", ([0], [1]), ([], []), None),
        ("f16[9,3,20]", "f16[11,3,20]", ([2], [2]), ([1], [1]), None),
        ("bf16[3,20,9]", "bf16[20,11,3]", ([1], [0]), ([0], [2]), "f32"),
        ("f32[4,9,5]", "f32[5,4,2,6]", ([0, 2], [1, 0]), ([], []), "f64"),
        ("f32[9,20]", "f32[20,11]", ([1], [0]), ([], []), "bf16"),
        ("c64[9,20]", "c64[20,11]", ([1], [0]), ([], []), None),
    ]
    shapes = [shape for case in cases for shape in case[:2]]

    def dots(*xs):
        return [
            ops.dot_general(*xs[2 * k : 2 * k + 2], (summed, batch), "DEFAULT", result)
            for k, (_, _, summed, batch, result) in enumerate(cases)
        ]

    arguments = arguments_for(shapes)
    assert len(steps_of(build(dots, *shapes), LibraryCall)) >= len(cases)
    assert_matches(run("cuda", dots, *arguments), interpret(dots, *arguments))


@pytest.mark.parametrize(("precision", "allows_tf32"), [("DEFAULT", False), ("HIGHEST", False), ("HIGH", True)])
def test_only_high_precision_permits_tf32(precision, allows_tf32):
    square = build(lambda x: ops.dot_general(x, x, (([1], [0]), ([], [])), precision), "f32[256,256]")
    assert [step.call.allows_tf32 for step in steps_of(square, LibraryCall)] == [allows_tf32]
    x = np.eye(256, dtype=np.float32) * np.float32(1 + 2**-20)
    assert allows_tf32 or client_for("cuda").compile(square)(x)[0, 0] == np.float32(1 + 2**-19)


@pytest.mark.parametrize("patch_bytes", [1 << 30, 100_000])
def test_a_large_convolution_is_a_matrix_product(patch_bytes, monkeypatch):
    monkeypatch.setattr(contractions, "PATCH_BYTES", patch_bytes)
    monkeypatch.setattr(contractions, "LIBRARY_PRODUCTS", 1000)
    shapes = "f32[2,16,20,19]", "f32[24,8,3,3]"

    def convolve(x, w):
        return ops.conv_general_dilated(x, w, (1, 2), [(1, 2), (0, 1)], feature_group_count=2)

    assert (len(steps_of(build(convolve, *shapes), LibraryCall)) > 1) == (patch_bytes < 1 << 30)
    assert_matches(run("cuda", convolve, *arguments_for(shapes)), interpret(convolve, *arguments_for(shapes)))


@pytest.mark.parametrize("complex_type", ["c64", "c128"])
def test_transforms_reach_cufft(complex_type):
    shapes = f"{complex_type}[3,4,6]", f"f{int(complex_type[1:]) // 2}[3,1,10]"

    def transforms(z, x):
        inverses = [ops.fft(z, "IFFT", [3, 4, 6]), ops.fft(z, "IRFFT", [4, 10]), ops.fft(z, "IRFFT", [11])]
        return [ops.fft(z, "FFT", [4, 6]), ops.fft(x, "RFFT", [3, 1, 10]), *inverses]

    arguments = arguments_for(shapes)
    assert len(steps_of(build(transforms, *shapes), LibraryCall)) == 5
    assert_matches(run("cuda", transforms, *arguments), interpret(transforms, *arguments), 8, scaled=True)


@pytest.mark.parametrize(("size", "threads"), [(4, 1), (96, 256)])
def test_a_small_loop_is_one_kernel(size, threads):
    def program(h, w):
        return counted_loop(20, lambda _, h, w: (ops.rem(h @ w + h[::-1], 7), w), h, w)[0]

    shapes = f"f32[{size}]", f"f32[{size},{size}]"
    launches = [step for step in steps_of(build(program, *shapes), Launch) if step.label != "copy"]
    assert [(step.blocks, step.threads) for step in launches] == [(1, threads)]
    assert_matches(run("cuda", program, *arguments_for(shapes)), interpret(program, *arguments_for(shapes)))


@pytest.mark.parametrize("steps", [9, 301])
def test_a_counted_loop_over_large_arrays_asks_the_host_nothing(steps, monkeypatch):
    monkeypatch.setattr(serial, "BLOCK_ELEMENTS", 100)

    def program(x, y):
        return counted_loop(steps, lambda k, x, y: (ops.rem(y[::-1] + k.astype("f32"), 11), x), x, y)

    arguments = arguments_for(["f32[999]"] * 2)
    kinds = {type(step) for step in walk(plan_of(build(program, "f32[999]", "f32[999]")).steps)}
    assert kinds == ({Batch} if steps < 100 else {Batch, Repeat})
    assert_matches(run("cuda", program, *arguments), interpret(program, *arguments))


@pytest.mark.parametrize("size", [3, 100, 40_000])
def test_loops_and_branches_that_depend_on_values(size, monkeypatch):
    monkeypatch.setattr(serial, "KERNEL_SECONDS", 2e-5)
    shape = f"s32[{size}]"
    branches = [build(function, shape) for function in (lambda x: x + 1, lambda x: x[::-1] * 2, lambda x: x + 3)]
    step = build(lambda x: ops.conditional(x[0] & 3, branches, [x] * 3), shape)
    computation = build(lambda x: ops.while_(build(lambda x: x[1] < 500, shape), step, x), shape)
    kinds = {type(step) for step in walk(plan_of(computation).steps)}
    assert kinds == {Batch, While} | ({Switch} if size > 1000 else set())
    for x in (np.arange(size, dtype=np.int32), np.full(size, 600, np.int32)):
        assert_matches(client_for("cuda").compile(computation)(x), client_for("interpreter").compile(computation)(x))


def test_random_draws_go_on_across_kernels_and_inside_loops():
    def program(x):
        def noisy(_, y):
            return (y + ops.rng_uniform(y.builder.constant(np.float32(0)), 1, y.shape),)

        return [noisy(0, x)[0], *counted_loop(20, noisy, x), *counted_loop(20, noisy, x[:2]), noisy(0, x)[0]]

    x = np.zeros(50, np.float32)
    assert_matches(run("cuda", program, x, seed=5), interpret(program, x, seed=5))


def test_views_between_small_and_large_types():
    def program(x, z):
        def step(_, x, z):
            words = ops.bitcast_convert_type(x, "u32") + 1
            return ops.bitcast_convert_type(words, "u8"), z * z[::-1]

        return counted_loop(11, step, x, z)

    arguments = np.arange(20, dtype=np.uint8).reshape(5, 4), np.complex64([1, 1j, -1])
    assert_matches(run("cuda", program, *arguments), interpret(program, *arguments))


def test_a_kernel_may_have_more_arrays_than_old_ptx_allows():
    arguments = [np.full(17, k, ml_dtypes.bfloat16) for k in range(2)] * 290

    def nested(*xs):
        while len(xs) > 1:
            xs = [ops.max(*xs[k : k + 2]) if k + 1 < len(xs) else xs[k] for k in range(0, len(xs), 2)]
        return xs[0]

    executable = client_for("cuda").compile(build(nested, *map(xc.Shape.of, arguments)))
    assert ".version 8.1" in executable.assembly()
    assert_matches(executable(*arguments), arguments[1])
