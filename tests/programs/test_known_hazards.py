"""Kinds of program that other compilers have got wrong. Inputs are parameters unless a test says otherwise."""

import functools
import itertools

import ml_dtypes
import numpy as np
import pytest
from support.arrays import assert_matches, edge_values, types_of
from support.platforms import build, client_for, reducer, run

import xlacore as xc
from xlacore import ops
from xlacore.element_type import F32, F64, S32

pytestmark = pytest.mark.parametrize("platform", ["interpreter", "cpu", "cuda"])
FLOATS = types_of("f")


def each(platform, function, cases):
    """Runs the function on every case's arguments, in one program."""
    count = len(cases[0])

    def together(*xs):
        return [ops.tuple(*function(*xs[start : start + count])) for start in range(0, len(xs), count)]

    return zip(cases, run(platform, together, *itertools.chain(*cases)), strict=True)


@pytest.mark.parametrize("length", [4, 1001, 300_000])
def test_an_update_that_reads_its_own_target(platform, length):
    numbers = ops.ScatterDimensionNumbers([0], [], [0], 0)
    replace = reducer(lambda old, new: ops.copy(new), S32)

    def updates(x, one):
        y = [x + k for k in range(1, 6)]
        return [
            ops.dynamic_update_slice(y[0], y[0][:-1], [1]),
            ops.dynamic_update_slice(y[1], y[1][1:], [one - 1]),
            ops.dynamic_update_slice(y[2], y[2][::-1][1:], [one]),
            ops.dynamic_update_slice(y[3], ops.dynamic_slice(y[3], [one - 1], [length - 1]), [one]),
            ops.scatter(y[4], one[None], y[4][:-1], replace, numbers),
        ]

    x = np.arange(length, dtype=np.int32)
    shifted = np.r_[x[:1], x[:-1]]
    expected = shifted + 1, np.r_[x[1:], x[-1:]] + 2, np.r_[x[:1], x[-2::-1]] + 3, shifted + 4, shifted + 5
    assert_matches(run(platform, updates, x, np.int32(1)), expected)


def test_a_loop_whose_state_is_permuted(platform):
    state = "(s32[], s32[40,40], s32[40,40], s32[40,40])"
    condition = build(lambda s: s[0] < 5, state)
    body = build(lambda s: [s[0] + 1, s[2], s[1].transpose([1, 0]), s[3][::-1] + s[1]], state)
    a, b, c = given = np.arange(4800, dtype=np.int32).reshape(3, 40, 40)
    for _ in range(5):
        a, b, c = b, a.T, c[::-1] + a
    assert_matches(run(platform, lambda *xs: ops.while_(condition, body, ops.tuple(0, *xs)), *given)[1:], (a, b, c))


@pytest.mark.parametrize("as_constant", [False, True])
def test_nan_survives_max_and_min(platform, as_constant):
    cases = [(np.where(np.eye(n), np.nan, 1).astype(t.dtype),) for t in FLOATS for n in (2, 37)]
    given = {xc.Shape.of(x): x for (x,) in cases}

    def extremes(x):
        x, size = x.builder.constant(given[x.shape]) if as_constant else x, x.shape.dimensions[0]
        for function, initial in ((ops.max, -np.inf), (ops.min, np.inf)):
            combine = reducer(function, x.element_type)
            yield from (ops.reduce(x, initial, combine, [d]) for d in range(2))
            yield ops.reduce_window(x, initial, combine, [1, size])
            yield function(x[0], x[1])[:2]
        yield ops.clamp(0, x[0, 0], 2)

    for _, results in each(platform, extremes, cases):
        assert all(np.isnan(result).all() for result in results)


def test_subnormals_are_kept(platform):
    def functions(x):
        return [ops.log(x), ops.sqrt(x), x + x, x * 0.5, ops.sign(x), x > 0, ops.max(x, 0), ops.sin(x)]

    infos = [ml_dtypes.finfo(t.dtype) for t in FLOATS]
    cases = [
        (np.float32([1e-38]),),
        *((np.array([i.smallest_subnormal, float(i.tiny) * 0.75], i.dtype),) for i in infos),
    ]
    for (x,), (log, *results) in each(platform, functions, cases):
        wide = x.astype(np.float64)
        assert_matches(log, np.log(wide).astype(x.dtype), 1)
        exact = [value.astype(x.dtype) for value in (np.sqrt(wide), 2 * wide, wide / 2, np.sign(wide))]
        assert_matches(tuple(results), (*exact, wide > 0, x, x))
        assert len(x) > 1 or log[0] == pytest.approx(-87.49824, abs=1e-5)


def test_multiply_adds_are_not_contracted(platform):
    pairs = (683, 7), (171, 7), (2396747, 7), (2**52 + 3, 7)
    cases = [tuple(np.full(19, v, t.dtype) for v in pair * 2) for t, pair in zip(FLOATS, pairs, strict=True)]
    for _, results in each(platform, lambda p, q, r, s: [p * q - r * s, p * q + -(r * s), -(p * q) + r * s], cases):
        assert all((result == 0).all() for result in results)


def test_no_rewrite_changes_a_value(platform):
    def identities(x):
        exact = [x * 0, x + 0, x - x, x / x, 0 - x, 0 / x, x / 3, 1 / (1 / x), (x + 1) - 1, (x * 3) * 5, (x + 1) + 2]
        return [*exact, x == x, ~(x < 1), x.astype(np.float16).astype(np.float32)]

    for (x,), results in each(platform, identities, [(edge_values(t),) for t in (F32, F64)]):
        with np.errstate(all="ignore"):
            assert_matches(results, tuple(identities(x)))
    results = run(
        platform, lambda x: [ops.log(ops.exp(x)), ops.exp(ops.log(-x)), ops.sqrt(-x) * ops.sqrt(-x)], np.float32(89)
    )
    assert_matches(results, tuple(np.float32([np.inf, np.nan, np.nan])))


def test_bounded_functions_keep_their_bounds(platform):
    sweep = np.concatenate(
        [np.linspace(7, 9, 20_001), np.linspace(2, 40, 20_000), np.pi / 2 + np.linspace(-0.01, 0.01, 999)]
    )
    cases = [(np.r_[sweep, -sweep].astype(t.dtype),) for t in FLOATS]
    functions = ops.tanh, ops.erf, ops.logistic, ops.sin, ops.cos
    for _, results in each(platform, lambda x: [function(x) for function in functions], cases):
        assert all((abs(result) <= 1).all() for result in results)
        assert (results[2] >= 0).all()


def test_long_sums_stay_accurate(platform):
    add, count = reducer(ops.add, F32), 1_000_000

    def sums(x, columns):
        running = ops.reduce_window(x, 0, add, [count], None, [(count - 1, 0)])
        return [ops.reduce_all(x, 0, add), ops.reduce(columns, 0, add, [0]), x @ (x > 0).astype(F32), running[-1]]

    for total in run(platform, sums, np.full(count, 0.1, np.float32), np.full((count, 3), 0.1, np.float32)):
        assert (abs(total - 100_000) < 1).all()
    halves = [(np.ones(4096, t.dtype),) for t in FLOATS[:2]]
    for _, totals in each(platform, lambda x: [ops.reduce_all(x, 0, reducer(ops.add, x.element_type)), x @ x], halves):
        assert totals == (4096, 4096)


def test_integer_division_never_traps(platform):
    types = types_of("iu")
    cases = [(np.array([3, np.iinfo(t.dtype).min], t.dtype), np.array([0, -1]).astype(t.dtype)) for t in types]
    for (x, y), results in each(platform, lambda x, y: [x / y, ops.rem(x, y), x[0] / 0, x[1] / y[1]], cases):
        assert [result.tolist() for result in results] == [[y[1], x[1]], [3, 0], y[1], x[1]]


def test_indices_of_every_type_keep_their_value(platform):
    add, x = reducer(ops.add, S32), np.arange(200, dtype=np.int32)
    gather, scatter = ops.GatherDimensionNumbers([], [0], [0], 1), ops.ScatterDimensionNumbers([], [0], [0], 1)

    def accesses(x, at):
        return [
            ops.concat_in_dim([ops.dynamic_slice(x, [at[k]], [1]) for k in range(4)], 0),
            ops.gather(x, at, gather, [1]),
            ops.dynamic_update_slice(x, -x[1:2], [at[1]]),
            ops.scatter(x * 0, at, x[1:5], add, scatter),
        ]

    limits = [np.iinfo(t.dtype) for t in types_of("iu")]
    cases = [(x, np.array([min(128, i.max), i.max, i.min, i.max // 2 + 6], i.dtype)) for i in limits]
    for (_, at), results in each(platform, accesses, cases):
        clamped = np.int32([min(max(index, 0), 199) for index in at.tolist()])
        added = sum((x == index) * np.int32(k) for k, index in enumerate(at.tolist(), 1))
        assert_matches(results, (clamped, clamped, np.where(x == clamped[1], -1, x), added))


def test_empty_arrays_touch_nothing(platform):
    add, numbers = reducer(ops.add, F32), ops.ScatterDimensionNumbers([], [0], [0], 1)

    def functions(empty, x, at):
        return [
            ops.scatter(empty, at, x, add, numbers),
            ops.scatter(x, at[:0], empty, add, numbers),
            ops.gather(x, at[:0], ops.GatherDimensionNumbers([], [0], [0], 1), [1]),
            ops.dynamic_update_slice(x, empty, [at[0]]),
            ops.reduce_all(empty, 7, add),
            ops.broadcast(empty, [3]) @ empty,
            ops.pad(empty, 7, [(1, 2, 5)]),
            ops.reduce_window(empty, 0, add, [2], None, [(2, 2)]),
            ops.sort(empty),
            x + 0,
        ]

    empty, x = np.float32([]), np.float32([1, 2, 3])
    expected = empty, x, empty, x, np.float32(7), x * 0, x * 0 + 7, x * 0, empty, x
    assert_matches(run(platform, functions, empty, x, np.int32([0, 1, -1])), expected)


def test_a_product_summed_over_each_axis(platform):
    sizes, add = (3, 1, 2, 2, 8, 8, 8), reducer(ops.add, F32)
    axes = [(3,), (0,), (1,), (2,), (4,), (6,), (0, 3), (1, 5), (2, 4, 6)]
    counting = np.arange(np.prod(sizes), dtype=np.float32).reshape(sizes) % 11
    cases = [(np.ones(sizes, np.float32),) * 2, (counting, counting[::-1])]
    for (x, y), results in each(platform, lambda x, y: [ops.reduce(x * y, 0, add, axis) for axis in axes], cases):
        assert_matches(results, tuple((x * y).sum(axis) for axis in axes))


def test_a_named_dot_algorithm_is_honoured_or_refused(platform):
    def product(x, algorithm):
        return ops.dot_general(x, x, (([0], [0]), ((), ())), algorithm=algorithm)

    names = "dot_bf16_bf16_f32", "dot_f16_f16_f32", "dot_f64_f64_f64"
    results = run(platform, lambda x: [product(x, name) for name in names], np.float32([257, 2049]))
    assert results == (256**2 + 2048**2, 257**2 + 2048**2, 257**2 + 2049**2)
    with pytest.raises(xc.UnimplementedError, match="dot_tf32_tf32_f32_x3"):
        run(platform, lambda x: product(x, "dot_tf32_tf32_f32_x3"), np.float32([1]))


def test_a_mapped_computation_draws_for_each_element(platform):
    noisy = build(lambda x: x + ops.rng_uniform(x * 0, 1, "f32[]"), "f32[]")
    draws = run(platform, lambda x: ops.map(x, noisy), np.zeros((2, 5), np.float32), seed=3)
    assert len(set(draws.flat)) == 10


def test_vast_padding_and_strides_cost_nothing(platform):
    far, add = 1 << 50, reducer(ops.add, S32)

    def functions(x):
        kernel = x[None, None, :2]
        return [
            ops.reduce_window(x, 0, add, [2], [far], [(far, far)]),
            ops.conv_general_dilated(x[None, None], kernel, [far], [(0, 0)], [far], [far])[0, 0],
            ops.pad(x, 0, [(-far, 1 - far, far - 1)]),
        ]

    assert [x.tolist() for x in run(platform, functions, np.int32([1, 2, 3]))] == [[0, 3, 0], [5, 8], [2, 0]]


@pytest.mark.parametrize("length", [17, 1000])
def test_a_reducer_that_is_not_associative_folds_in_order(platform, length):
    x, horner = np.arange(length, dtype=np.int32) ** 2, reducer(lambda total, term: total * 3 - term, S32)
    expected = functools.reduce(lambda total, term: (total * 3 - term) % 2**32, x.tolist(), 5)
    results = run(platform, lambda p: [ops.reduce(y, 5, horner, [0]) for y in (p, p.builder.constant(x))], x)
    assert [int(result) % 2**32 for result in results] == [expected] * 2


@pytest.mark.parametrize("element_type", [F32, F64])
def test_a_power_of_one_half_is_no_square_root(platform, element_type):
    x = np.array([-np.inf, -0.0], element_type.dtype)
    for result in run(platform, lambda p: [y**0.5 for y in (p, p.builder.constant(x))], x):
        assert result.tolist() == [np.inf, 0] and not np.signbit(result).any()


@pytest.mark.parametrize("donate", [(), range(0, 450, 2)])
def test_hundreds_of_buffers_pass_through(platform, donate):
    client = client_for(platform)
    xs = [np.arange((3, 100, 1001)[k % 3], dtype=np.int32) + k for k in range(450)]
    computation = build(lambda *ps: [p + 1 if k % 5 == 0 else p for k, p in enumerate(ps)], *map(xc.Shape.of, xs))
    results = client.transfer(client.compile(computation, donate=donate).run(list(map(client.transfer_to_server, xs))))
    for k, (result, x) in enumerate(zip(results, xs, strict=True)):
        assert_matches(result, x + (k % 5 == 0))
