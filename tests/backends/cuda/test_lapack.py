"""Decompositions and large factorisations, which leave the GPU for the host's LAPACK."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.platforms import build, client_for, counted_loop

import xlacore as xc
from xlacore import ops


def run_through_lapack(function, *arguments):
    """Twice, since the steps around the host's become graphs on their second run."""
    executable = client_for("cuda").compile(build(function, *map(xc.Shape.of, arguments)))
    assert " lapack(" in executable.hlo_text()
    executable(*map(np.ones_like, arguments))
    return executable(*arguments)


def assert_near(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=500 * np.finfo(actual.dtype).eps * abs(expected).max())


def positive_definite(dtype, *sizes):
    real, imag = np.random.default_rng(0).standard_normal((2, *sizes))
    a = real + 1j * imag if np.dtype(dtype).kind == "c" else real
    return (a @ a.mT.conj() / sizes[-1] + np.eye(sizes[-1])).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_decompositions(dtype):
    a = positive_definite(dtype, 3, 6, 6)
    (values, vectors), (singular, u, vh) = run_through_lapack(
        lambda x: [x.apply("eigh", lower=True), x[:, :4].apply("svd", compute_uv=True, full_matrices=False)], a
    )
    assert_near(values, np.linalg.eigvalsh(a))
    assert_near(a @ vectors, vectors * values[:, None])
    assert_near(u * singular[:, None] @ vh, a[:, :4])


@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_large_factorisations(dtype):
    def function(x):
        factor = ops.cholesky(x, lower=True)
        return [factor, ops.triangular_solve(factor, x[:, :, :5], left_side=True, lower=True)]

    a = positive_definite(dtype, 2, 70, 70)
    a[1, 3, 3] = -1
    factor, solution = run_through_lapack(function, a)
    assert_near(factor[0], np.linalg.cholesky(a[0]))
    assert_near(factor[0] @ solution[0], a[0, :, :5])
    assert np.isnan(factor[1]).all()


def test_a_small_loop_around_a_decomposition():
    def function(a):
        return counted_loop(3, lambda _, x: [x + x.apply("eigh", lower=True)[0][None, :]], a)[0]

    a = expected = positive_definite(np.float64, 4, 4)
    for _ in range(3):
        expected = expected + np.linalg.eigvalsh(expected)
    assert_near(run_through_lapack(function, a), expected)


def test_reflectors_are_applied_on_the_device():
    def there_and_back(a, b):
        factors, taus = ops.qr(a)[0], ops.qr(a)[1]
        there = ops.householder_multiply(factors, taus, b, adjoint=True)
        return [
            ops.triangular_solve(factors[:3], there[:3], lower=False),
            ops.householder_multiply(factors, taus, there),
        ]

    a, b = np.random.default_rng(0).standard_normal((2, 500, 3))
    solution, back = client_for("cuda").compile(build(there_and_back, "f64[500,3]", "f64[500,3]"))(a, b)
    assert_near(solution, np.linalg.lstsq(a, b)[0])
    assert_near(back, b)
