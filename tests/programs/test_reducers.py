"""A reducer that is not known to be associative folds in index order, wherever it is used."""

import functools
import itertools

import numpy as np
import pytest
from support.arrays import assert_matches
from support.platforms import build, client_for, counted_loop, reducer, run

import xlacore as xc
from xlacore import ops

pytestmark = pytest.mark.parametrize("platform", ["interpreter", "cpu", "cuda"])

REDUCERS = {
    "squares": lambda a, v: a + v * v,
    "hash": lambda a, v: a * 31 + v,
    "difference": lambda a, v: v - a,
    "last": lambda a, v: v,
}


def terms(*sizes):
    return np.random.default_rng(0).integers(1 << 32, size=sizes, dtype=np.uint32)


def folded_windows(function, x, initial, sizes, strides, padding):
    base = np.pad(x, padding, constant_values=initial)
    windows = np.lib.stride_tricks.sliding_window_view(base, sizes)[*(slice(None, None, n) for n in strides)]
    taps = (windows[..., *tap] for tap in itertools.product(*map(range, sizes)))
    return functools.reduce(function, taps, np.full(windows.shape[: x.ndim], initial, x.dtype))


def cumulative(xs, initials, computation, reverse=False):
    length = xs[0].shape.dimensions[0]
    return ops.reduce_window(xs, initials, computation, [length], None, [(length - 1, 0)[:: -1 if reverse else 1]])


def is_linear(platform, function, *arguments):
    text = client_for(platform).compile(build(function, *map(xc.Shape.of, arguments))).hlo_text()
    return platform == "interpreter" or (" scan(" in text and " reduce-window(" not in text)


def test_the_sum_of_seventeen_squares(platform):
    squares = reducer(REDUCERS["squares"], np.float32)
    for length in (17, 500):
        result = run(platform, lambda x: ops.reduce_window(x, 0, squares, [17]), np.full(length, 2, np.float32))
        assert (result == 68).all()


@pytest.mark.parametrize("initial", [0, 3])
@pytest.mark.parametrize("name", REDUCERS)
def test_windows(platform, name, initial):
    geometries = [
        ((1, 23), (1, 1), [(0, 0), (0, 0)]),
        ((1, 70), (1, 1), [(0, 0), (30, 5)]),
        ((5, 6), (1, 2), [(2, 2), (0, 1)]),
        ((1, 50), (1, 11), [(0, 0), (0, 0)]),
        ((3, 10), (3, 10), [(0, 0), (0, 0)]),
        ((1, 150), (1, 1), [(0, 0), (149, 0)]),
        ((1, 170), (1, 3), [(0, 0), (160, 11)]),
        ((1, 150), (1, 1), [(0, 0), (0, 149)]),
        ((20, 1), (1, 1), [(19, 0), (0, 0)]),
        ((20, 150), (1, 1), [(19, 0), (0, 2)]),
    ]
    x, computation = terms(20, 150), reducer(REDUCERS[name], np.uint32)
    results = run(platform, lambda x: [ops.reduce_window(x, initial, computation, *each) for each in geometries], x)
    for result, geometry in zip(results, geometries, strict=True):
        assert_matches(result, folded_windows(REDUCERS[name], x, initial, *geometry), name=str(geometry))


@pytest.mark.parametrize("reverse", [False, True])
def test_an_associative_reducer_whose_initial_value_is_no_identity(platform, reverse):
    """The map x -> 5 is its own square, but forgets whatever came before it."""
    compose, (scales, shifts) = reducer(lambda a, b, c, d: [a * c, b * c + d], np.uint32, np.uint32), terms(2, 300) | 1
    _, result = run(platform, lambda *xs: cumulative(xs, [0, 5], compose, reverse), scales, shifts)
    expected = [5] * 300
    for k, (scale, shift) in enumerate(zip(scales.tolist(), shifts.tolist(), strict=True)):
        if not reverse:
            expected[k] = (expected[k - 1] * scale + shift) % 2**32
        else:  # Only the first window does not end in padding.
            expected[0] = (expected[0] * scale + shift) % 2**32
    assert result.tolist() == expected


def test_a_forward_cumulative_window_is_linear_for_any_reducer(platform):
    def function(x):
        return cumulative([x], [0], reducer(lambda a, v: a * 0.5 + v, np.float32))

    x = np.random.default_rng(0).standard_normal(120_000, np.float32)
    expected = np.float32(list(itertools.accumulate(x, lambda a, v: a * np.float32(0.5) + v)))
    assert is_linear(platform, function, x)
    assert_matches(run(platform, function, x), expected)


def test_a_cumulative_window_within_a_loop(platform):
    def function(x):
        return counted_loop(20, lambda _, x: [cumulative([x], [0], reducer(REDUCERS["hash"], np.uint32))], x)[0]

    expected = x = terms(40)
    for _ in range(20):
        expected = folded_windows(REDUCERS["hash"], expected, 0, [40], [1], [(39, 0)])
    assert_matches(run(platform, function, x), expected)


def log_add_exp(a, b):
    return ops.select(a - b != a - b, a + b, ops.max(a, b) + ops.log1p(ops.exp(-abs(a - b))))


@pytest.mark.parametrize(
    ("combine", "initial", "dtype", "accumulate"),
    [
        (REDUCERS["squares"], 0, np.float64, lambda x: np.cumsum(x * x)),
        (log_add_exp, -np.inf, np.float64, np.logaddexp.accumulate),
        (ops.mul, 1, np.complex128, np.cumprod),
        (lambda a, b: ops.select((a > b) | (a != a), a, b), -np.inf, np.float64, np.maximum.accumulate),
    ],
)
def test_reverse_cumulative_windows_are_linear_where_they_can_be(platform, combine, initial, dtype, accumulate):
    def function(x):
        return cumulative([x], [initial], reducer(combine, dtype), reverse=True)

    x = np.exp(np.random.default_rng(0).standard_normal(5000) * (1j if dtype is np.complex128 else 1))
    assert is_linear(platform, function, x)
    np.testing.assert_allclose(run(platform, function, x), accumulate(x[::-1])[::-1], rtol=1e-11)


def test_fast_math_takes_a_reducer_to_be_associative(platform):
    saturating = reducer(lambda a, b: ops.min(a + b, 1000), np.int32)
    computation = build(lambda x: cumulative([x], [0], saturating, reverse=True), "s32[2000]")
    executable = client_for(platform).compile(computation, fast_math=True)
    assert platform == "interpreter" or " scan(" in executable.hlo_text()
    assert_matches(executable(np.ones(2000, np.int32)), np.minimum(np.arange(2000, 0, -1, np.int32), 1000))


def test_reductions_and_scatters(platform):
    combine = REDUCERS["hash"]
    computation, x, at = reducer(combine, np.uint32), terms(50, 90), np.arange(4500, dtype=np.int32) % 3

    def function(x, at):
        flat, numbers = x.reshape([4500]), ops.ScatterDimensionNumbers([], [0], [0], 1)
        first = reducer(lambda a, b: a == a, np.uint32)
        return [
            ops.reduce(ops.transpose(x, [1, 0]), 3, computation, [0, 1]),
            ops.scatter(flat[:3], at, flat, computation, numbers),
            ops.select_and_scatter_with_general_padding(
                flat[:40], first, [40], [1], [(39, 0)], flat[:40], np.uint32(3), computation
            )[0],
        ]

    def fold(initial, values):
        return functools.reduce(combine, values.tolist(), int(initial)) % 2**32

    total, scattered, selected = run(platform, function, x, at)
    assert total == fold(3, x.T.ravel()) and selected == fold(3, x[0, :40])
    assert scattered.tolist() == [fold(x[0, k], x.ravel()[k::3]) for k in range(3)]


def test_a_long_select_and_scatter_of_complex_numbers_selects_in_order(platform):
    def keeps(a, b):  # No order: the best so far stays unless the next is much better.
        return ops.real(a) + 1 > ops.real(b)

    def function(x, source):
        select, add = reducer(keeps, np.complex64), reducer(ops.add, np.complex64)
        return ops.select_and_scatter(x, select, [30], [1], "VALID", source, np.complex64(0), add)

    x, expected = np.random.default_rng(0).standard_normal(200).astype(np.complex64), np.zeros(200, np.complex64)
    for start in range(171):
        expected[functools.reduce(lambda i, j: i if x[i].real + 1 > x[j].real else j, range(start, start + 30))] += 1
    assert_matches(run(platform, function, x, np.ones(171, np.complex64)), expected)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 1, 3, 2)])
def test_a_pool_after_a_convolution(platform, order):
    def function(x, kernel):
        y = ops.conv(x, kernel, [1, 1], "SAME")
        return y, ops.reduce_window(ops.transpose(y, order), 0, reducer(combine, np.float32), window, window)

    def combine(a, v):
        return a * 2 + v

    window, generator = (1, 1, 2, 2), np.random.default_rng(0)
    x, kernel = (generator.integers(3, size=sizes).astype(np.float32) for sizes in ((2, 8, 12, 12), (16, 8, 3, 3)))
    y = run("interpreter", function, x, kernel)[0].transpose(order)
    pooled = run(platform, lambda *xs: function(*xs)[1], x, kernel)
    assert_matches(pooled, folded_windows(combine, y, 0, window, window, [(0, 0)] * 4))
