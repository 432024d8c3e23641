"""The kernels of factorisations and solves, against the interpreter's double precision."""

import itertools

import numpy as np
import pytest
from support.platforms import PROCESSORS, build, client_for, interpret

import xlacore as xc
from xlacore import ops

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]
pytestmark = pytest.mark.parametrize(
    ("dtype", "cpu"), [*itertools.product(DTYPES, PROCESSORS[:1]), *zip(DTYPES, PROCESSORS[1:] * 2, strict=False)]
)


def normal(rng, dtype, *sizes):
    real, imag = rng.standard_normal((2, *sizes))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def positive(rng, dtype, batch, size):
    a = normal(rng, dtype, batch, size, size)
    return (a @ a.mT.conj() / size + np.eye(size)).astype(dtype)


def by_kernels(cpu, function, *arguments):
    computation = build(function, *map(xc.Shape.of, arguments))
    executable = client_for("cpu").compile(computation, debug_options=xc.DebugOptions(cpu=cpu))
    assert " linalg(" in executable.hlo_text() and " lapack(" not in executable.hlo_text()
    return executable(*arguments)


def assert_near(actual, expected, roundings=100):
    tolerance = roundings * np.finfo(actual.dtype).eps * np.nanmax(abs(expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def assert_agrees(cpu, function, *arguments, roundings=100):
    for pair in zip(by_kernels(cpu, function, *arguments), interpret(function, *arguments), strict=True):
        assert_near(*pair, roundings)


@pytest.mark.parametrize(("batch", "size"), [(1, 9), (3, 37), (2, 301)])
def test_cholesky_reads_one_triangle(rng, dtype, cpu, batch, size):
    a = np.where(np.tri(size, dtype=bool), positive(rng, dtype, batch, size), np.nan)
    a[1:2, size // 2, size // 2] = -1
    assert_agrees(cpu, lambda a, b: [ops.cholesky(a), ops.cholesky(b, lower=False)], a, a.mT.copy(), roundings=10)


@pytest.mark.parametrize(("batch", "size", "count"), [(1, 9, 1), (3, 21, 70), (1, 350, 3)])
def test_solves_read_one_triangle(rng, dtype, cpu, batch, size, count):
    def solves(a, b):
        ways = itertools.product([True, False], [True, False], ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
        triangles, sides = (a.transpose([0, 2, 1]), a), (b.transpose([0, 2, 1]), b)
        return [
            ops.triangular_solve(triangles[lower], sides[left], left, lower, number % 5 == 0, how)
            for number, (left, lower, how) in enumerate(ways)
        ]

    a = np.where(
        np.tri(size, dtype=bool), normal(rng, dtype, batch, size, size) / size + 2 * np.eye(size, dtype=dtype), np.nan
    )
    assert_agrees(cpu, solves, a, normal(rng, dtype, batch, size, count), roundings=10)


SHAPES = [(1, 9, 9), (3, 37, 21), (2, 21, 70), (1, 7000, 20), (2, 70, 4)]


@pytest.mark.parametrize("sizes", [*SHAPES, (2, 263, 250), (1, 100, 900)], ids=str)
def test_lu(rng, dtype, cpu, sizes):
    """Rounding may choose other pivots than the interpreter's, so this checks what defines them."""
    a, steps = normal(rng, dtype, *sizes), min(sizes[1:])
    a[0, :, 3] = 0
    factors, pivots = by_kernels(cpu, ops.lu, a)
    for matrix, swaps in zip(a, pivots, strict=True):
        for step, row in enumerate(swaps):
            matrix[[step, row]] = matrix[[row, step]]
    lower = np.tril(factors, -1)[..., :steps] + np.eye(sizes[1], steps)
    assert_near(a, lower @ np.triu(factors)[:, :steps])
    assert abs(lower).max() <= (2**0.5 if a.dtype.kind == "c" else 1) and pivots[0, 3] == 3


def test_pivots_stay_inside_a_matrix_that_is_not_finite(rng, dtype, cpu):
    a = normal(rng, dtype, 3, 19, 19)
    a[0, 7, 0], a[1, 18, 2], a[2] = np.nan, np.inf, np.nan
    _, pivots = by_kernels(cpu, ops.lu, a)
    assert pivots[0, 0] == 7 and ((np.arange(19) <= pivots) & (pivots < 19)).all()


@pytest.mark.parametrize("sizes", [*SHAPES, (2, 150, 141), (1, 30, 700)], ids=str)
def test_qr_and_its_reflectors(rng, dtype, cpu, sizes):
    def function(a, b):
        factors, taus = ops.qr(a)[0], ops.qr(a)[1]
        products = [ops.householder_multiply(factors, taus, b, adjoint) for adjoint in (False, True)]
        return [factors, taus, ops.householder_product(factors[..., : min(sizes[1:])], taus), *products]

    assert_agrees(cpu, function, normal(rng, dtype, *sizes), normal(rng, dtype, *sizes[:2], 6), roundings=1000)


@pytest.mark.parametrize(("batch", "size"), [(1, 9), (3, 38), (2, 293)])
def test_reductions_from_both_sides(rng, dtype, cpu, batch, size):
    """Their later reflectors are sensitive to rounding, so this checks that they give the matrix back."""
    a = normal(rng, dtype, batch, size, size)
    hermitian = np.tril(a, -1) + np.tril(a, -1).mT.conj() + np.tril(np.triu(a.real))
    half = np.where(np.tri(size, dtype=bool), a, np.nan)
    (general, taus), (banded, diagonal, beside, scales) = by_kernels(
        cpu, lambda a, half: [ops.hessenberg(a), ops.tridiagonal(half)], a, half
    )
    below = np.tril(np.triu(banded, -1), -1)
    tridiagonal = below + below.mT + np.tril(np.triu(banded))
    for whole, form, stored, tau in [
        (a, np.triu(general, -1), general, taus),
        (hermitian, tridiagonal, banded, scales),
    ]:
        q = np.tile(np.eye(size, dtype=complex), (batch, 1, 1))
        q[:, 1:, 1:] = interpret(ops.householder_product, np.tril(stored[:, 1:, :-1]), tau)
        assert_near(whole, q @ form @ q.mT.conj())
    assert (diagonal == banded.diagonal(0, 1, 2)).all() and (beside == banded.diagonal(-1, 1, 2)).all()
    assert np.isnan(banded[:, ~np.tri(size, dtype=bool)]).all()


def test_long_columns_are_reflected_by_products(rng, dtype, cpu):
    def function(a, b):
        factors, taus = ops.qr(a)[0], ops.qr(a)[1]
        there = ops.householder_multiply(factors, taus, b, adjoint=True)
        return [factors, ops.householder_product(factors, taus), there, ops.householder_multiply(factors, taus, there)]

    a, b = normal(rng, dtype, 2, 2, 8400 // np.dtype(dtype).itemsize, 203)
    factors, q, there, back = by_kernels(cpu, function, a, b)
    r = np.triu(factors[:, :203])
    for actual, expected in [(r, np.linalg.qr(a, "r")), (a, q @ r), (there[:, :203], q.mT.conj() @ b), (back, b)]:
        assert_near(actual, expected)
