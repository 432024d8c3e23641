"""The interpreter's other ops, against NumPy, SciPy and jaxlib."""

import functools
import itertools

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from jax import lax
from support import program_steps as steps
from support.arrays import assert_matches, sample, types_of
from support.jaxlib_runs import run_in_jaxlib
from support.platforms import build, interpret, reducer
from support.random_programs import structural_program

import xlacore as xc
from xlacore import ops
from xlacore.element_type import BF16, C64, F16, F32, F64, S32, U8, U32, U64

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("step", "element_type", "count"),
    [
        *(
            (step, S32, 3)
            for step in (steps.broadcast, steps.transpose, steps.reverse, steps.slice_, steps.concatenate)
        ),
        *((step, S32, 6) for step in (steps.gather, steps.scatter, steps.dot, steps.convolution)),
        *((step, S32, 3) for step in (steps.select_and_scatter, steps.sort, steps.top_k)),
        *((step, F32, 3) for step in (steps.fft, steps.batch_norm)),
        *((steps.rng_bit_generator, element_type, 4) for element_type in (U8, U32, U64)),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_random_attributes_agree_with_jaxlib(step, element_type, count):
    program = structural_program(element_type, [step] * count, edges=0)
    program.assert_results(run_in_jaxlib(program.computation, program.arguments))


@pytest.mark.parametrize("config", [[(1, 2, 0), (0, 0, 2)], [(-1, 0, 1), (-2, -1, 2)], [(-4, 3, 0), (5, -6, 0)]])
def test_pad(config):
    x = sample(S32, 3, 4)
    assert_matches(interpret(lambda x: ops.pad(x, 99, config), x), np.asarray(lax.pad(x, np.int32(99), config)))


@pytest.mark.parametrize("element_type", types_of("f"), ids=str)
def test_short_sums_go_in_index_order_from_the_initial_value(element_type):
    x, add, initial = sample(element_type, 50, 4, 4), reducer(ops.add, element_type), element_type.dtype.type(100)
    expected = functools.reduce(np.add, x.reshape(50, 16).T, initial)
    assert_matches(interpret(lambda x: ops.reduce(x, 100, add, [2, 1]), x), expected)
    assert_matches(interpret(lambda x: ops.reduce_window(x, 100, add, [1, 4, 4]), x), expected.reshape(50, 1, 1))


@pytest.mark.parametrize("element_type", [F16, BF16], ids=str)
def test_long_sums_of_halves_accumulate_in_f32(element_type):
    x, add = sample(element_type, 5000), reducer(ops.add, element_type)
    expected = x.astype(float).sum().astype(x.dtype)
    results = interpret(
        lambda x: [ops.reduce_all(x, 0, add), ops.reduce_window(x, 0, add, [5000])[0], x @ (x * 0 + 1)], x
    )
    assert_matches(results, (expected,) * 3)


@pytest.mark.parametrize("length", [0, 1, 16, 17, 45])
def test_a_reducer_need_not_commute(length):
    first_positive = reducer(lambda a, b: ops.select(a > 0, a, b), S32)
    x = sample(S32, 9, length)
    expected = [next((v for v in row if v > 0), row[-1] if length else 0) for row in x]
    assert interpret(lambda x: ops.reduce(x, 0, first_positive, [1]), x).tolist() == expected


@pytest.mark.parametrize("sizes", [(2, 3), (5, 7), (1, 21)])
def test_windows_with_strides_padding_and_dilations(sizes):
    x, geometry = sample(S32, 11, 50), {"base_dilation": (2, 1), "window_dilation": (1, 2)}
    padding, add = [(2, 1), (-1, 3)], reducer(ops.add, S32)
    result = interpret(
        lambda x: ops.reduce_window_with_general_padding(x, 0, add, sizes, (2, 3), *geometry.values(), padding), x
    )
    assert_matches(result, np.asarray(lax.reduce_window(x, 0, lax.add, sizes, (2, 3), padding, **geometry)))


def test_padding_holds_the_initial_value():
    result = interpret(
        lambda x: ops.reduce_window(x, 100, reducer(ops.add, S32), [2], None, [(1, 0)]), np.int32([1, 2])
    )
    assert result.tolist() == [201, 103]


def test_a_cumulative_sum_of_a_long_array():
    x, add = sample(S32, 50_000), reducer(ops.add, S32)
    result = interpret(lambda x: ops.reduce_window(x, 0, add, [50_000], None, [(49_999, 0)]), x)
    assert_matches(result, x.cumsum(dtype=np.int32))


def test_scatter_goes_in_index_order_and_drops_whole_windows():
    digits = reducer(lambda old, new: old * 10 + new, S32)
    numbers = ops.ScatterDimensionNumbers([1], [], [0])
    arguments = np.zeros(3, np.int32), np.int8([[1], [0], [2], [-1], [1]]), np.arange(10, dtype=np.int32).reshape(5, 2)
    assert interpret(lambda x, at, new: ops.scatter(x, at, new, digits, numbers), *arguments).tolist() == [2, 38, 19]


def test_a_comparator_with_control_flow_runs_element_by_element():
    keep, flip = build(ops.copy, "s32[]"), build(ops.neg, "s32[]")
    by_size = reducer(lambda *xs: ops.lt(*(ops.conditional(x < 0, x, flip, x, keep) for x in xs)), S32)
    x = sample(S32, 13)
    assert interpret(lambda x: ops.sort(x, by_size, is_stable=True), x).tolist() == sorted(x.tolist(), key=abs)


def test_an_inconsistent_comparator_still_permutes():
    x = sample(S32, 37)
    result = interpret(lambda x: ops.sort(x, reducer(lambda a, b: (a * 3 + b) & 2 == 0, S32)), x)
    assert sorted(result.tolist()) == sorted(x.tolist())


@pytest.mark.parametrize("element_type", [F64, C64], ids=str)
@pytest.mark.parametrize("sizes", [(5, 5), (7, 3), (3, 6)])
def test_lu_and_qr_follow_lapack(element_type, sizes):
    a, k = sample(element_type, 2, *sizes), min(sizes)
    getrf, geqrf, orgqr = scipy.linalg.get_lapack_funcs(("getrf", "geqrf", "orgqr"), [a])
    lu, qr = interpret(lambda a: [ops.lu(a), ops.qr(a)], a)
    q = interpret(ops.householder_product, qr[0][..., :k], qr[1])
    for n in range(2):
        assert_matches((lu[0][n], lu[1][n]), getrf(a[n])[:2], 32, scaled=True)
        assert_matches((qr[0][n], qr[1][n]), geqrf(a[n])[:2], 32, scaled=True)
        assert_matches(q[n], orgqr(qr[0][n, :, :k], qr[1][n])[0], 32, scaled=True)


@pytest.mark.parametrize("lower", [True, False])
def test_cholesky_reads_one_triangle_and_fails_with_nan(lower):
    root = sample(C64, 6, 6)
    a = root @ root.conj().T + np.eye(6, dtype=root.dtype)
    given = np.where(np.tri(6, dtype=bool) if lower else np.tri(6, dtype=bool).T, np.stack([a, -a]), np.nan)
    good, bad = interpret(lambda a: ops.cholesky(a, lower), given)
    assert_matches(good, scipy.linalg.cholesky(a, lower), 32, scaled=True)
    assert np.isnan(bad).all()


def test_triangular_solve_in_every_form():
    a, b = sample(C64, 4, 4) / 4 + 3 * np.eye(4, dtype=np.complex64), sample(C64, 4, 4)
    forms = {"NO_TRANSPOSE": lambda m: m, "TRANSPOSE": np.transpose, "ADJOINT": lambda m: m.conj().T}
    for left, lower, unit, how in itertools.product((True, False), (True, False), (True, False), forms):
        x = interpret(
            functools.partial(ops.triangular_solve, left_side=left, lower=lower, unit_diagonal=unit, transpose_a=how),
            a,
            b,
        )
        matrix = forms[how](np.where(np.eye(4, dtype=bool) & unit, 1, np.tril(a) if lower else np.triu(a)))
        assert_matches(matrix @ x if left else x @ matrix, b, 32, scaled=True)


@pytest.mark.parametrize("element_type", types_of("iuf"), ids=str)
def test_uniform_numbers_fill_their_range_and_exclude_its_end(element_type):
    shape, low = xc.Shape.array(element_type, [20_000]), element_type.dtype.type(3)
    first, second = interpret(lambda low: [ops.rng_uniform(low, 11, shape) for _ in range(2)], low, seed=5)
    counts = np.bincount(first.astype(int) - 3)
    assert len(counts) == 8
    assert abs(counts - 2500).max() < 200
    assert abs(np.corrcoef(first.astype(float), second.astype(float))[0, 1]) < 0.03


@pytest.mark.parametrize("element_type", [F32, F64], ids=str)
def test_normal_and_bernoulli_numbers(element_type):
    def draw(x):
        return [ops.rng_normal(x, 2, f"{element_type}[5000]"), ops.rng_bernoulli(x, "u32[5000]")]

    normal, coins = interpret(draw, element_type.dtype.type(0.25), seed=7)
    assert scipy.stats.kstest(normal, scipy.stats.norm(0.25, 2).cdf).pvalue > 0.01
    assert abs(coins.mean() - 0.25) < 0.02


@pytest.mark.parametrize("lengths", [(45,), (48, 45), (3, 48, 46), (3, 2048, 1)])
def test_large_transforms_agree_with_double_precision(lengths):
    real = np.random.default_rng(0).standard_normal((4, 3, 48, 45)[: 4 - len(lengths)] + lengths).astype(np.float32)
    z, axes = real + 1j * real[::-1], range(-len(lengths), 0)
    half = z[..., : lengths[-1] // 2 + 1]
    for kind, x in (("FFT", z), ("IFFT", z), ("RFFT", real), ("IRFFT", half)):
        result = interpret(lambda p, kind=kind: ops.fft(p, kind, lengths), x)
        expected = getattr(np.fft, f"{kind.lower()}n")(x * np.ones(1), lengths, axes)
        assert np.abs(result - expected).max() < 1e-6 * np.abs(expected).max()
