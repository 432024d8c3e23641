"""Tridiagonal solves, and the Hessenberg, tridiagonal and Schur forms, against LAPACK and their definitions."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from support.platforms import run

from xlacore import ops

each_platform = pytest.mark.parametrize("platform", ["interpreter", "cpu", "cuda"])
each_size = pytest.mark.parametrize(
    ("platform", "size", "dtype"),
    [
        *(("interpreter", size, dtype) for size in (1, 6) for dtype in (np.float64, np.complex128)),
        *(("cpu", size, dtype) for size in (1, 2, 9, 66) for dtype in (np.float64, np.complex128)),
        ("cuda", 5, np.float64),
    ],
)


def normal(dtype, *sizes):
    parts = np.random.default_rng(sizes).standard_normal((2, *sizes))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def lapack(name, a):
    return scipy.linalg.get_lapack_funcs(name, [a])


@pytest.mark.parametrize(
    ("platform", "dtype", "sizes"),
    [
        *(("interpreter", dtype, (2, 7, 3)) for dtype in (np.float32, np.complex128)),
        *(
            ("cpu", np.float32, sizes)
            for sizes in [(1, 1), (2, 1), (3, 2), (2, 19, 9, 1), (2, 30, 21), (0, 3, 1), (2, 0, 1)]
        ),
        ("cpu", np.complex128, (5, 8, 2)),
        ("cuda", np.float64, (20, 6, 2)),
    ],
)
def test_tridiagonal_solve_pivots_and_ignores_the_corners(platform, dtype, sizes):
    (dl, d, du), b, rows = normal(dtype, 3, *sizes[:-1]), normal(dtype, *sizes), sizes[-2]
    if rows > 1:
        d[..., 0] = 0
    a = sum(x[..., None].astype(complex) * np.eye(rows, k=k) for k, x in enumerate((dl, d, du), -1))
    dl[..., :1] = du[..., -1:] = np.nan
    for perturb in (False, True):
        x = run(platform, lambda *xs, perturb=perturb: ops.tridiagonal_solve(*xs, perturb), dl, d, du, b)
        assert (x.dtype, x.shape) == (b.dtype, b.shape)
        assert_allclose(a @ x, b, atol=32 * np.finfo(dtype).eps * np.abs(x).max(initial=1))


@each_platform
def test_a_singular_system_spoils_only_itself(platform):
    dl, du = np.float32([[0, 1], [0, 0], [0, 0]]), np.float32([[3, 0], [0, 0], [0, 0]])
    arguments = dl, np.float32([[1, 3], [0, 0], [2, 2**-60]]), du, np.float32([[[1], [4]]] * 3)
    x = run(platform, ops.tridiagonal_solve, *arguments)
    assert_array_equal(x[..., 0], [[np.nan] * 2, [np.nan] * 2, [0.5, 2**62]])
    x = run(platform, lambda *xs: ops.tridiagonal_solve(*xs, perturb_singular=True), *arguments)[..., 0]
    assert np.isfinite(x).all() and (np.abs(x[:2]) > 1e6).all() and x[2].tolist() == [0.5, 2**62]
    assert x[0, 0] / x[0, 1] == pytest.approx(-3)  # The null vector.


@each_size
def test_hessenberg(platform, size, dtype):
    a = normal(dtype, 2, size, size)
    for matrix, reduced, taus in zip(a, *run(platform, ops.hessenberg, a), strict=True):
        expected = lapack("gehrd", a)(matrix) if size > 1 else (matrix, [])
        assert_allclose(reduced, expected[0], atol=1e-10)
        assert_allclose(taus, expected[1], atol=1e-10)


@each_size
@pytest.mark.parametrize("lower", [True, False])
def test_tridiagonal(platform, size, dtype, lower):
    a = normal(dtype, 2, size, size)
    if size > 64:  # Whether LAPACK keeps an imaginary part on the diagonal depends on its blocking.
        a = np.where(np.eye(size), a.real, a)
    routine = lapack("hetrd" if a.dtype.kind == "c" else "sytrd", a)
    for matrix, *results in zip(a, *run(platform, lambda x: ops.tridiagonal(x, lower), a), strict=True):
        expected = routine(matrix, lower=lower) if size > 1 else (matrix.real, matrix[0].real, [], [])
        for result, wanted in zip(results, expected, strict=False):
            assert_allclose(result, wanted, atol=1e-10)


@each_size
def test_schur(platform, size, dtype):
    a = normal(dtype, 3, size, size)
    a[2, 0, 0] = np.inf
    form, vectors = run(platform, ops.schur, a)
    assert np.isnan(form[2]).all() and np.isnan(vectors[2]).all()
    assert not np.tril(form[:2], -1 if a.dtype.kind == "c" else -2).any()
    assert_allclose((vectors @ form @ vectors.mT.conj())[:2], a[:2], atol=1e-11)
    assert_allclose(vectors[0] @ vectors[0].T.conj(), np.eye(size), atol=1e-12)


@each_platform
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_pivoted_qr_of_a_huge_column(platform, dtype):
    huge = np.finfo(dtype).max / 8
    a = np.array([[5, 4 * huge], [10, 3 * huge], [0, 0]], dtype) * dtype(1.25)
    factors, order, taus = run(platform, lambda x: x.apply("pivoted-qr"), a)
    assert order.tolist() == [1, 0]
    assert_allclose(np.triu(factors)[:2], [[-6.25 * huge, -12.5], [0, 6.25]], rtol=1e-6)
    assert_allclose([taus[0], factors[1, 0]], [1.8, 1 / 3], rtol=1e-6)
